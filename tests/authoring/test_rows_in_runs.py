import json

import pytest

import headway
from headway.core.errors import PipelineError, RunFailed, UsageError
from headway.store.artifacts import CHUNK_BYTES


@pytest.fixture
def batch(tmp_path):
    return headway.Pipeline("batch", deadline="1m", home=tmp_path / "home", isolation="task")


def outputs(record):
    return [result["output"] for result in record.output["results"]]


def test_rows_that_straddle_chunks_arrive_whole(batch, tmp_path):
    @batch.stage(for_each={"file": "input.rows"})
    async def size(item: dict) -> int:
        return len(item["text"])

    sizes = [5, CHUNK_BYTES, 0, CHUNK_BYTES * 2, 7]
    (rows := tmp_path / "r.jsonl").write_text("\n".join(json.dumps({"text": "x" * n}) for n in sizes))
    assert outputs(batch.run(rows=rows)) == sizes


def test_a_retry_reads_the_copy_and_a_key_belongs_to_its_rows(batch, tmp_path):
    broken = {"007"}

    @batch.stage(for_each={"file": "input.rows"})
    async def read(item: dict) -> str:
        if item["id"] in broken:
            raise headway.PermanentError("not yet")
        return item["id"]

    (rows := tmp_path / "r.csv").write_text("id;name\n1.50;a\n007;b\n")
    with pytest.raises(RunFailed):
        batch.run(rows=str(rows), run_key="may")
    rows.write_text("id;name\n9;c\n")
    with pytest.raises(UsageError, match="had another input"):
        batch.run(rows=str(rows), run_key="may")
    broken.clear()
    assert outputs(batch.retry("last")) == ["1.50", "007"]


def test_a_written_path_and_a_default_are_from_the_pipelines_folder(tmp_path):
    (tmp_path / "input.csv").write_text("id,name\n1,a\n")
    for head, file in (("", "input.csv"), ("inputs: {rows: input.csv}\n", "input.rows")):
        stages = f"stages:\n  say: {{for_each: {{file: {file}}}, run: 'printf %s $HEADWAY_ITEM'}}"
        (tmp_path / "p.yaml").write_text(f"{head}deadline: 1m\n{stages}")
        record = headway.Pipeline.load(tmp_path / "p.yaml", home=tmp_path / "home").run()
        assert outputs(record) == ['{"id":"1","name":"a"}']


def test_a_file_without_a_column_that_a_prompt_reads_starts_no_run(batch, tmp_path):
    batch.add("ask", prompt="{{ item.text }}", models="openai/x", for_each={"file": "input.rows"})
    (rows := tmp_path / "r.csv").write_text("id,txt\n1,a\n")
    with pytest.raises(UsageError, match='no "text" column'):
        batch.run(rows=rows)
    with pytest.raises(UsageError, match="no runs yet"):
        batch.record()


def test_a_bare_file_name_is_pointed_to_the_right_form(batch):
    batch.add("say", run="true", for_each="rows.csv")
    with pytest.raises(PipelineError, match=r"write \{file: rows.csv\}"):
        batch.run()
