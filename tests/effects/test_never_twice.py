"""Publishers that go wrong after posting, with real processes and a service that counts."""

import json
import shlex

import pytest

from headway import Pipeline, RunFailed, current

POST = """python -c "import os, urllib.request as u; u.urlopen(os.environ['SERVICE'] + '/post', b'x')" """
AFTER_POSTING = {
    "hangs": ("sleep 600", 4),
    "is killed": ("kill -9 $$", 4),
    "loses its connection": ("echo 'curl: (52) Empty reply from server' >&2; exit 52", 4),
    "meets a 429": ("echo 'Error code: 429 - rate_limit_exceeded' >&2; exit 1", 1),
}


def write(folder, **stages):
    (folder / "p.yaml").write_text(json.dumps({"deadline": "2m", "retry": {"base": 0}, "stages": stages}))


@pytest.mark.parametrize("trouble", AFTER_POSTING)
def test_a_publisher_that_posted_is_never_run_again_unasked(trouble, tmp_path, service, cli):
    then, exit_code = AFTER_POSTING[trouble]
    write(tmp_path, publisher={"run": f"{POST}; {then}", "effect": True, "attempt_timeout": 4})
    assert cli("run", "p.yaml", "--key", "k")[0] == exit_code
    assert cli("run", "p.yaml", "--key", "k")[0] == exit_code
    assert cli("resume", "last")[0] == exit_code
    assert cli("retry", "last")[0] == cli("dlq", "retry", "last")[0] == 2
    assert len(service.posts) == 1


def test_the_command_that_is_offered_settles_the_doubt(tmp_path, service, cli):
    write(tmp_path, publisher={"run": f"{POST}; kill -9 $$", "effect": True}, after={"run": "echo done"})
    _, run = cli("run", "p.yaml")
    assert run["next_steps"][0] in cli.stderr
    exit_code, run = cli(*shlex.split(run["next_steps"][0])[1:])
    assert (exit_code, run["output"], len(service.posts)) == (0, "done\n", 1)
    assert cli("dlq", "show", "last")[1]["status"] == "resolved"


def test_a_persons_output_must_pass_the_gate_and_may_be_given_again(tmp_path, cli):
    write(tmp_path, pay={"run": "kill -9 $$", "compensate": "touch refunded", "gate": {"json": True}})
    (tmp_path / "receipt.json").write_text('{"id": 7}')
    cli("run", "p.yaml")
    assert cli("reconcile", "last", "pay", "--happened")[0] == 4
    assert cli("reconcile", "last", "pay", "--happened", "--output", "receipt.json")[1]["output"] == {"id": 7}
    assert not (tmp_path / "refunded").exists()


@pytest.mark.parametrize(
    "verdict",
    [
        '{"approved": "true"}',
        '{"approved": 1}',
        '{"Approved": true}',
        '{"approved": null}',
        '{"review": {"approved": true}}',
        '[{"approved": true}]',
        '"{\\"approved\\": true}"',
        '{"approved": false, "approved": true}',
        '{"approved": true',
        '{"approved": true} but only if the title changes',
        "true",
        "APPROVED",
        "",
    ],
)
def test_no_other_verdict_publishes(verdict, tmp_path):
    pipeline = Pipeline("p", deadline="1m")
    pipeline.add("reviewer", run=["printf", "%s", verdict])
    pipeline.add("publisher", run=["touch", tmp_path / "published"], approved_by="reviewer")
    with pytest.raises(RunFailed) as failed:
        pipeline.run()
    assert (failed.value.run.status, (tmp_path / "published").exists()) == ("REJECTED", False)


def test_a_key_follows_the_run_key_stage_and_item_and_changes_with_a_wanted_repeat(tmp_path):
    def keys_in(home, run_key):
        pipeline = Pipeline("p", deadline="1m", home=tmp_path / home)

        @pipeline.stage(for_each=["same", "same"], compensate=lambda: None)
        def pay() -> str:
            return current().key

        run = pipeline.run(run_key=run_key)
        again = pipeline.retry(run.run_id, from_stage="pay", repeat_effects=True)
        return [result["output"] for record in (run, again) for result in record.output["results"]]

    first = keys_in("one", "order-1")
    assert len(set(first)) == 4
    assert keys_in("two", "order-1") == first
    assert set(keys_in("three", "order-2")).isdisjoint(first)


def test_a_key_does_not_return_the_run_of_another_file_with_the_same_name(tmp_path, cli):
    for project in ("one", "two"):
        (tmp_path / project).mkdir()
        write(tmp_path / project, only={"run": f"echo {project}"})
    assert cli("run", "one/p.yaml", "--key", "monday")[0] == 0
    assert cli("run", "two/p.yaml", "--key", "monday")[0] == 2
    assert "Give it a name" in cli.stderr
