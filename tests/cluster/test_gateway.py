"""The gateway runs on whichever worker carries out the attempt."""

import sys

import pytest

from tests.gateway.stages import ONE_CALL_USD, PROGRAMS
from tests.models.conftest import no_real_provider, provider  # noqa: F401
from tests.models.provider import refuse, say

pytestmark = pytest.mark.cluster


def test_a_workers_programs_are_metered_retried_and_capped(site, provider, monkeypatch):  # noqa: F811
    provider.on("*", refuse(500), say("hi"))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "the-openai-key")
    ask = f"run: [{sys.executable}, {PROGRAMS / 'ask.py'}]"
    site.pipeline(
        f"items: {{{ask}, for_each: [1, 2, 3]}}\nrefused: {{{ask}, spend: 0.000001}}",
        header="deadline: 1h\nspend: {run: 1}\nretry: {base: 1ms}",
    )
    site.workers(2)

    site.headway("run", "pipeline.yaml", code=1)

    record = site.record()
    assert [len(item.attempts) for item in record.stages["items"].items] == [1, 1, 1]
    assert (record.stages["refused"].failure_kind, len(provider.requests)) == ("spend", 4)
    assert record.cost_usd == pytest.approx(3 * ONE_CALL_USD)
