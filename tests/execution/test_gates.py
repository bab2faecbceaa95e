import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import BaseModel

from headway import LogicalError
from headway.core.events import Ended
from headway.core.spec import Effect, Gate
from headway.core.status import Role
from tests.execution.rig import sh

TITLED = {"type": "object", "required": ["title"], "properties": {"title": {"type": "string"}}}


class Receipt(BaseModel):
    id: int


def verdict(rig, data, gate, **options):
    """None if `data` passes; else the complaint."""
    (rig.folder / "data").write_bytes(data)
    outcome = rig.attempt("cat data", gate=gate, **options)
    assert rig.artifacts.read(outcome.artifact.body) == data
    if outcome.ended == Ended.OK:
        assert outcome.artifact.format == ("json" if gate.json or gate.schema else "text")
        return None
    assert (outcome.failure.kind, outcome.acted, outcome.artifact.format) == ("gate", True, "text")
    return outcome.failure.message


@pytest.mark.parametrize("padding", [b"", b" " * (2**20 - 3)], ids=["small", "large"])
@pytest.mark.parametrize(
    ("data", "gate", "complaint"),
    [
        (b'{"a": [1, 2, 3]}\n', Gate(json=True), None),
        (b'{"a": [1, 2', Gate(json=True), "not JSON"),
        (b'{"a": 1} {"b": 2}', Gate(json=True), "not JSON"),
        (b'["\xff\xff\xff"]', Gate(json=True), "not JSON"),
        (b"", Gate(json=True), "It is empty"),
        (b"[" * 2_000_000, Gate(json=True), "too deeply"),
        (b'{"title": "t"}', Gate(schema=TITLED), None),
        (b'{"title": 1}', Gate(schema=TITLED), "$.title: 1 is not of type 'string'"),
        ("가나 다\n".encode(), Gate(min_chars=4), None),
        ("가나 다\n".encode(), Gate(min_chars=5), "has 4 characters"),
        ("# 제목\n".encode(), Gate(contains=("# 제목",)), None),
        (b"one \xff", Gate(contains=("one", "two")), 'must contain "two"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_content(rig, padding, data, gate, complaint):
    found = verdict(rig, padding + data, gate)
    assert found is None if complaint is None else complaint in found


def test_a_schema_that_takes_for_ever_is_stopped_at_the_limit(rig):
    gate = Gate(schema={"pattern": "^(a+)+$"})
    outcome = rig.attempt(f"""echo '"{"a" * 60}b"'""", gate=gate, limit=2)
    assert (outcome.ended, outcome.acted) == (Ended.TIMED_OUT, True)


def test_a_remote_ref_is_never_fetched(rig):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            found = verdict(
                rig, b"{}", Gate(schema={"$ref": f"http://127.0.0.1:{server.server_port}/s.json"})
            )
        finally:
            server.shutdown()
    assert "none is fetched" in found and requests == []


def test_a_command_gate_complains_with_its_output_and_cannot_change_the_artifact(rig):
    check = 'chmod u+w "$HEADWAY_ARTIFACT"; grep -q good "$HEADWAY_ARTIFACT" || { echo be good; exit 1; }'
    gate = Gate(check=sh(check + '; echo changed > "$HEADWAY_ARTIFACT"'))
    assert (verdict(rig, b"good", gate), verdict(rig, b"bad", gate)) == (None, "be good")


def test_a_gate_that_exits_75_does_not_make_the_action_harmless(rig):
    assert not rig.attempt("true", gate=Gate(check=sh("exit 75"))).failure.harmless


def test_a_gate_that_hangs_is_cut_off(rig):
    outcome = rig.attempt("printf done", gate=Gate(check=sh("sleep 100")), limit=1.5)
    assert (outcome.ended, outcome.acted, rig.text(outcome)) == (Ended.TIMED_OUT, True, "done")


def test_python_gates(rig):
    def by_variable():
        with open(os.environ["HEADWAY_ARTIFACT"]) as file:
            return f"saw {file.read()}"

    def by_name(topic, it: Receipt):
        assert it.id == 2, f"{topic} needs 2"

    def raising(text):
        raise LogicalError("too short")

    def check(function, data=b'{"id": 1}'):
        return verdict(rig, data, Gate(check=rig.action(function)), input={"topic": "tides"})

    assert check(by_variable, b"x") == "saw x"
    assert check(by_name).startswith("tides needs 2")
    assert check(by_name, b'{"id": 2}') is None
    assert "Receipt" in check(by_name, b"{}")
    assert check(raising) == "too short"
    assert check(lambda text: len(text) > 100) == "The gate returned False."
    assert check(lambda text: True) is check(lambda text: "") is None


@pytest.mark.parametrize("returned", [0, 1, [], ["wrong"]])
def test_a_gates_ambiguous_verdict_is_an_error(rig, returned):
    failure = rig.attempt("true", gate=Gate(check=rig.action(lambda: returned))).failure
    assert failure.failure_class == "permanent" and "no verdict" in failure.message


@pytest.mark.parametrize(
    ("printed", "happened", "output"),
    [
        ('{"happened": true, "output": {"id": 1}}', True, '{"id":1}'),
        ('{"happened": true, "output": "url"}', True, "url"),
        ('{"happened": true}', True, None),
        ('{"happened": false, "output": 1}', False, None),
        ('{"happened": "false"}', None, None),
        ('{"happened": 0}', None, None),
        ("{}", None, None),
        ("", None, None),
        ('checking {"happened": false}', None, None),
    ],
)
def test_a_reconcile_answers_exactly_or_not_at_all(rig, printed, happened, output):
    effect = Effect(reconcile=sh(f"echo '{printed}'"))
    outcome = rig.attempt("false", effect=effect, role=Role.RECONCILE, gate=Gate(min_chars=99))
    assert (outcome.happened, outcome.artifact and rig.text(outcome)) == (happened, output)


def test_a_reconcile_that_fails_has_not_answered(rig):
    effect = Effect(reconcile=sh("""echo '{"happened": false}'; exit 1"""))
    assert rig.attempt("false", effect=effect, role=Role.RECONCILE).happened is None


def test_verify_runs_the_gate_and_annotation_but_not_the_stage(rig):
    def pay() -> Receipt:
        raise AssertionError

    def post() -> str:
        raise AssertionError

    def verify(work, own, **options):
        return rig.attempt(work, role=Role.VERIFY, own=own and rig.artifact(own), **options)

    good = verify(pay, b'{"id": 7}')
    assert (good.ended, good.artifact.format, rig.text(good)) == (Ended.OK, "json", '{"id":7}')
    assert verify(pay, b'{"id": "7"}').failure.kind == verify(pay, None).failure.kind == "gate"
    assert rig.text(verify(post, None)) == rig.text(verify("false", None)) == ""
    assert rig.text(verify(lambda: 1 / 0, None)) == "null"
    assert verify("false", b"[]", gate=Gate(json=True)).artifact.format == "json"


def test_compensate_gets_its_own_artifact_and_leaves_none(rig):
    def refund(it: Receipt | None):
        print(it and it.id)
        return object()

    def compensate(undo, own):
        effect = Effect(compensate=rig.action(undo))
        outcome = rig.attempt("false", effect=effect, role=Role.COMPENSATE, own=own, gate=Gate(min_chars=99))
        assert (outcome.ended, outcome.artifact) == (Ended.OK, None)
        return rig.log

    own, show = rig.artifact(b'{"id": 7}', "json"), 'cat "$HEADWAY_IN/it" 2>/dev/null || echo none'
    assert (compensate(refund, own), compensate(refund, None)) == ("7\n", "None\n")
    assert (compensate(show, own), compensate(show, None)) == ('{"id": 7}', "none\n")
