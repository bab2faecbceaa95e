"""The makers' own `claude` and `codex` (scripts/agent-clis), pointed at the loopback server."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from headway.models.agents.transcript import Transcript
from tests.models.media import PNG, pdf
from tests.models.pipelines import calls_of, run, run_file
from tests.models.provider import call_tool, hang, refuse, say, use_a_tool

CLIS = Path(__file__).parents[2] / ".cache/agent-clis/node_modules/.bin"
CODEX_SETTINGS = """
model = "gpt-5.5"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {apps = false, plugins = false, remote_plugin = false, daemon_updates = false}
"""
CODEX_PROVIDERS = {
    "built in": 'openai_base_url = "URL"',
    "custom": 'model_provider = "mine"\nmodel_providers.mine = {name = "mine", base_url = "URL"}',
}
HELLO = {"ask": {"prompt": "Say the word pelican."}}

pytestmark = pytest.mark.skipif(not (CLIS / "codex").exists(), reason="install them with scripts/agent-clis")


@pytest.fixture(params=["claude", "codex, built in", "codex, custom"])
def agent(request, provider, tmp_path, monkeypatch):
    name, _, codex_provider = request.param.partition(", ")
    home = tmp_path / "user"
    home.mkdir()
    chosen = CODEX_PROVIDERS[codex_provider or "custom"].replace("URL", f"{provider.url}/v1")
    (home / "config.toml").write_text(chosen + CODEX_SETTINGS)
    settings = {
        "PATH": f"{CLIS}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("HOME", "CODEX_HOME"), str(home)),
        **dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY"), "not-a-real-key"),
        **dict.fromkeys(
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"), "1"
        ),
        # As the proxy too, the server would get anything that was meant for elsewhere.
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "HTTPS_PROXY", "https_proxy"), provider.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
    }
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    return name


def model_requests(provider):
    return [request for request in provider.requests if request.body.get("model") not in (None, "spare")]


def test_it_answers(agent, provider, tmp_path):
    provider.on("*", say("pelican", tokens=(1000, 100)))
    entry = {"agent": agent} if agent == "claude" else {"agent": agent, "price": {"input": 1, "output": 10}}

    record = run(tmp_path, HELLO, models=[entry], spend={"run": 5})

    assert (record.output, record.stages["ask"].error) == ("pelican", None)
    assert record.cost_usd > 0
    assert "Say the word pelican." in str(model_requests(provider)[0].body)


@pytest.mark.parametrize(
    ("behaviour", "kinds"),
    [(refuse(500), ("server_error", "overloaded")), (refuse(401, "Invalid API key"), ("auth",))],
)
def test_its_own_retries_are_off(agent, provider, tmp_path, behaviour, kinds):
    provider.on("*", behaviour)

    record = run(tmp_path, HELLO, models=[{"agent": agent}, provider.entry("openai/spare", say("hi"))])

    [[(_, kind), spare]] = calls_of(record.stages["ask"])
    assert kind in kinds and spare == ("openai/spare", "ok")
    assert len(model_requests(provider)) == 1


def test_it_is_stopped_when_its_provider_hangs(agent, provider, tmp_path):
    provider.on("*", hang)
    chain = [{"agent": agent, "timeout": "1s"}, provider.entry("openai/spare", say("hi"))]

    assert calls_of(run(tmp_path, HELLO, models=chain).stages["ask"]) == [
        [(agent, "timeout"), ("openai/spare", "ok")]
    ]


@pytest.mark.parametrize("agent", ["codex, built in", "codex, custom"], indirect=True)
def test_without_the_gateway_codex_is_stopped_by_the_request_that_uses_up_the_cap(agent, provider, tmp_path):
    provider.on("*", *[use_a_tool] * 20, say("done"))
    two_cents_a_request = [{"agent": agent, "price": {"input": 10, "output": 100}}]

    first, second = (
        run(tmp_path, HELLO, models=two_cents_a_request, spend={"day": 0.07}, gateway=False) for _ in range(2)
    )

    assert [record.stages["ask"].failure_kind for record in (first, second)] == ["spend", "spend"]
    assert len(model_requests(provider)) == 4


@pytest.mark.parametrize("agent", ["codex, custom"], indirect=True)
def test_a_free_codex_runs_under_a_cap(agent, provider, tmp_path):
    free = [{"agent": agent, "price": {"input": 0, "output": 0}}]

    assert run(tmp_path, HELLO, models=free, spend={"run": 1}).output == "fine"


only_claude = pytest.mark.parametrize("agent", ["claude"], indirect=True)
only_codex = pytest.mark.parametrize("agent", ["codex, custom"], indirect=True)
PATCH = "*** Begin Patch\n*** Add File: made.txt\n+hi\n*** End Patch\n"
WRITE = call_tool("Write", {"file_path": "made.txt", "content": "hi"})
NEVER_ASK = ["-c", 'approval_policy="never"']


def shell(command, **more):
    return call_tool("exec_command", {"cmd": command, **more})


ESCALATED = shell("touch made.txt", sandbox_permissions="require_escalated", justification="To write.")


@pytest.mark.parametrize(
    ("agent", "args", "call", "tool"),
    [
        ("claude", [], WRITE, "Write"),
        ("claude", ["--permission-mode", "dontAsk"], WRITE, "Write"),
        ("claude", ["--allowedTools", "Write"], call_tool("Bash", {"command": "touch made.txt"}), "Bash"),
        ("codex, custom", [], call_tool("apply_patch", PATCH), "apply_patch"),
        ("codex, custom", NEVER_ASK, call_tool("apply_patch", PATCH), "apply_patch"),
        ("codex, custom", [], shell("echo hi > made.txt"), "exec_command"),
        ("codex, custom", ["--ephemeral"], shell("touch made.txt"), "exec_command"),
        ("codex, custom", [], shell("echo hi > made.txt; echo written"), "exec_command"),
        ("codex, custom", [], ESCALATED, "exec_command"),
        ("codex, custom", NEVER_ASK, ESCALATED, "exec_command"),
        (
            "codex, custom",
            ["--model", "gpt-6.2-sol"],
            call_tool("exec", 'await tools.exec_command({cmd: "touch made.txt"})'),
            "exec_command",
        ),
    ],
    indirect=["agent"],
)
def test_a_denied_tool_fails_and_names_the_flag(agent, provider, tmp_path, args, call, tool):
    provider.on("*", call, say("Done."))

    stage = run(tmp_path, HELLO, models=[{"agent": agent, "args": args}]).stages["ask"]

    assert calls_of(stage) == [[(agent, "invalid_request")]]
    assert tool in stage.error and ("--allowedTools" if agent == "claude" else "--sandbox") in stage.error
    assert not (tmp_path / "made.txt").exists()


@only_codex
@pytest.mark.parametrize(
    ("command", "args"),
    [
        ("echo 'test_sandbox: permission denied'; exit 1", []),
        ("echo 'cp: a: Read-only file system'", []),
        ("echo 'chown: a: Operation not permitted'; exit 1", ["--sandbox", "danger-full-access"]),
    ],
)
def test_a_command_that_only_speaks_of_denials_is_not_one(agent, provider, tmp_path, command, args):
    provider.on("*", shell(command), say("Done."))

    assert run(tmp_path, HELLO, models=[{"agent": agent, "args": args}]).output == "Done."


@only_claude
def test_denials_can_be_allowed(agent, provider, tmp_path):
    provider.on("*", WRITE, say("I may only read."))

    record = run(tmp_path, HELLO, models=[{"agent": agent, "allow_denials": True}])

    assert record.output == "I may only read."


@pytest.mark.parametrize("agent", ["claude", "codex, custom"], indirect=True)
def test_the_example_in_the_docs_edits_and_runs_commands(agent, provider, tmp_path):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    project = tmp_path / "project"
    project.mkdir()
    (project / "fix.yaml").write_text(re.search(r"```yaml\n(name: fix\n.*?)```", page, re.DOTALL)[1])
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=project, check=True)
    check = "python3 -c \"open('checked.txt', 'w').write(open('made.txt').read())\""
    if agent == "claude":
        provider.on("*", WRITE, call_tool("Bash", {"command": check}), say("They pass."))
    else:
        provider.on("*", refuse(401))
        provider.on("gpt-5.5", call_tool("apply_patch", PATCH), shell(check), say("They pass."))

    record = run_file(project / "fix.yaml")

    assert (record.output, calls_of(record.stages["fix"])[-1][-1]) == ("They pass.", (agent, "ok"))
    assert (project / "checked.txt").read_text().strip() == "hi"


@only_claude
@pytest.mark.parametrize(
    ("replies", "kind"),
    [
        ([say("Half an", stop="server_timeout")], "server_error"),
        ([say("Half an", stop="pause_turn")], "server_error"),
        ([say("Half an", stop=None)], "network"),
        ([say("Half an", stop="length"), say(" answer.")], "context_length"),
    ],
)
def test_half_an_answer_from_claude_fails(agent, provider, tmp_path, replies, kind):
    provider.on("*", *replies)

    record = run(tmp_path, HELLO, models=[{"agent": agent}], retry={"attempts": 1})

    assert calls_of(record.stages["ask"]) == [[("claude", kind)]]


@only_claude
def test_structured_output_from_claude_is_a_finished_answer(agent, provider, tmp_path):
    provider.on("*", call_tool("StructuredOutput", {"birds": 1}))
    stages = {"ask": {"prompt": "Count.", "gate": {"schema": {"type": "object"}}}}

    assert run(tmp_path, stages, models=[{"agent": agent}]).output == {"birds": 1}


@pytest.mark.parametrize(
    ("agent", "args"),
    [
        ("claude", ["--continue"]),
        ("claude", ["--continue", "--fork-session"]),
        ("codex, custom", ["resume", "--last"]),
        ("codex, custom", ["--ephemeral", "resume", "--last"]),
        ("codex, custom", ["fork", "THREAD"]),
    ],
    indirect=["agent"],
)
def test_a_resumed_session_is_charged_and_capped_for_this_call_alone(agent, provider, tmp_path, args):
    provider.on("*", say("one", tokens=(100_000, 1000)), say("two", tokens=(1000, 10)))
    entry = {"agent": agent} if agent == "claude" else {"agent": agent, "price": {"input": 1, "output": 10}}
    first = run(tmp_path, HELLO, models=[entry])
    args = [next(tmp_path.rglob("rollout-*.jsonl")).stem[-36:] if arg == "THREAD" else arg for arg in args]

    second = run(
        tmp_path, HELLO, models=[{**entry, "args": args}], spend={"run": first.cost_usd / 2}, gateway=False
    )

    assert (second.output, second.cost_usd) == ("two", pytest.approx(first.cost_usd / 100))


@only_claude
def test_claude_is_asked_in_words_for_a_schema_that_it_would_refuse(agent, provider, tmp_path):
    provider.on("*", say('{"birds": 1}'))
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "x-owner": "me"}

    record = run(
        tmp_path, {"ask": {"prompt": "Count.", "gate": {"schema": schema}}}, models=[{"agent": agent}]
    )

    assert record.output == {"birds": 1} and "x-owner" in str(model_requests(provider)[0].body)


@only_claude
def test_claude_prints_each_piece_of_a_turn_so_that_it_is_not_idle(agent, provider, tmp_path, monkeypatch):
    provider.on("*", say("pelican"))
    heard, feed = bytearray(), Transcript.feed
    monkeypatch.setattr(Transcript, "feed", lambda self, data: heard.extend(data) or feed(self, data))

    assert run(tmp_path, HELLO, models=[{"agent": agent}]).output == "pelican"
    assert b'"text":"pel"' in heard and b'"text":"ican"' in heard


@only_codex
def test_an_image_in_args_does_not_swallow_the_prompt(agent, provider, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)

    assert run(tmp_path, HELLO, models=[{"agent": agent, "args": ["-i", "a.png"]}]).output == "fine"
    sent = str(model_requests(provider)[0].body["input"])
    assert (sent.count("data:image/png"), "pelican" in sent, "could not read" in sent) == (1, True, False)


@pytest.mark.parametrize(
    ("agent", "files"), [("claude", ["a.png", "b.pdf"]), ("codex, custom", ["a.png"])], indirect=["agent"]
)
def test_it_is_given_the_attachments(agent, provider, tmp_path, files):
    (tmp_path / "a.png").write_bytes(PNG)
    (tmp_path / "b.pdf").write_bytes(pdf())

    record = run(tmp_path, {"ask": {**HELLO["ask"], "attach": files}}, models=[{"agent": agent}])

    sent = str(model_requests(provider)[0].body)
    assert record.output == "fine" and "Say the word pelican." in sent
    assert "iVBORw0KGgo" in sent and ("JVBERi0" in sent) == (agent == "claude")
