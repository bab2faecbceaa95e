"""Images and PDFs go with a prompt, in each API's own form."""

import json
from base64 import b64encode

import pytest

import headway
import headway.testing
from headway import Models
from tests.models.media import PNG, pdf
from tests.models.pipelines import calls_of, run, run_file, write
from tests.models.provider import say

PDF = pdf()
PNG64, PDF64 = b64encode(PNG).decode(), b64encode(PDF).decode()
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG64}", f"data:application/pdf;base64,{PDF64}"
IMAGE = {"type": "image_url", "image_url": {"url": PNG_URL}}
FILE = {"filename": "b.pdf", "file_data": PDF_URL}
TEXT = {"type": "text", "text": "Look."}


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    (tmp_path / "b.pdf").write_bytes(PDF)


def sent_to(request):
    return (request.body.get("messages") or request.body["input"])[-1]["content"]


@pytest.mark.parametrize(
    ("model", "options", "parts"),
    [
        ("openai/m", {}, [IMAGE, {"type": "file", "file": FILE}, TEXT]),
        ("gemini/m", {}, [IMAGE, {"type": "image_url", "image_url": {"url": PDF_URL}}, TEXT]),
        (
            "openai/m",
            {"api": "responses", "params": {"stream": False}},
            [
                {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
                {"type": "input_file", **FILE},
                {**TEXT, "type": "input_text"},
            ],
        ),
        (
            "anthropic/m",
            {},
            [
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG64}},
                {
                    "type": "document",
                    "source": {"type": "base64", "media_type": "application/pdf", "data": PDF64},
                },
                TEXT,
            ],
        ),
    ],
)
def test_each_api_gets_its_own_form(provider, tmp_path, model, options, parts):
    entry = provider.entry(model, **options)

    record = run(tmp_path, {"ask": {"prompt": "Look.", "attach": ["a.png", "b.pdf"]}}, models=[entry])
    answer = Models([entry]).ask("Look.", attach=[PNG, tmp_path / "b.pdf"])

    assert (record.output, answer.text) == ("fine", "fine")
    assert [sent_to(request) for request in provider.requests] == [parts, parts]


@pytest.mark.parametrize(
    ("attach", "types"),
    [
        ("draw", ["image_url", "file"]),
        ("draw/deep/b.pdf", ["file"]),
        (["item", "input.scan", "{{ item[0] }}.png"], ["image_url", "file", "image_url"]),
        ("broken", []),
    ],
)
def test_stages_inputs_and_items_name_files(provider, tmp_path, attach, types):
    draw = 'cat a.png; cd "$HEADWAY_OUT"; mkdir deep; cp "$OLDPWD/b.pdf" deep; echo notes > notes.txt'
    stages = {
        "ask": {"prompt": "Look.", "attach": attach, "for_each": ["a.png"], "needs": []},
        "draw": {"run": draw, "needs": []},
        "broken": {"run": "exit 1", "optional": True, "needs": []},
    }

    run_file(write(tmp_path, stages, models=[provider.entry("openai/m")], inputs={"scan": "b.pdf"}))

    (content,) = map(sent_to, provider.requests)
    assert [part["type"] for part in content] == [*types, "text"] if types else content == "Look."


def test_a_functions_bytes_are_attached_and_a_repair_keeps_them(provider):
    provider.on("m", say("no"), say("[]"))
    pipeline = headway.Pipeline("look", deadline="2m", models=[provider.entry("openai/m")])

    @pipeline.stage(isolation="task")
    async def draw() -> bytes:
        return PNG

    pipeline.add("ask", prompt="Look.", attach=[draw], gate={"json": True})

    assert pipeline.run().output == []
    (message,) = provider.requests[1].body["messages"]
    assert message["content"][:2] == [IMAGE, TEXT] and "not accepted" in message["content"][2]["text"]
    assert headway.testing.run(pipeline, replies={"ask": "[1]"}).output == [1]


@pytest.mark.parametrize(
    ("attach", "complaint"),
    [
        ("missing.png", "missing.png cannot be attached: No such file"),
        ("pipeline.yaml", "is not a PNG"),
        ("./", "is not a file"),
        ("aks", 'no stage "aks". Did you mean "ask"'),
        ("ask", "its own output"),
        ("input.scan", "not an input"),
        ("https://example.com/a.png", "Download the file"),
    ],
)
def test_a_bad_attachment_is_refused_before_the_run(provider, tmp_path, attach, complaint):
    with pytest.raises(headway.UsageError, match=complaint):
        run(tmp_path, {"ask": {"prompt": "Look.", "attach": attach}}, models=[provider.entry("openai/m")])


@pytest.mark.parametrize(
    ("make", "attach", "complaint"),
    [
        ("echo a.png", "make", 'attach "{{ make }}"'),
        ("true", "make/a.png", "left no file a.png"),
        ("true", "{{ make }}", "empty"),
        ("cat a.png; head -c 11000000 /dev/zero", ["make", "make"], "20 MB"),
        ("true", ["a.png"] * 101, "100 files"),
    ],
)
def test_a_bad_attachment_fails_its_stage_unsent(provider, tmp_path, make, attach, complaint):
    stages = {"make": {"run": make}, "ask": {"prompt": "Look.", "attach": attach}}

    stage = run(tmp_path, stages, models=[provider.entry("openai/m")]).stages["ask"]

    assert complaint in stage.error and (stage.failure_kind, provider.requests) == ("invalid_request", [])


def test_an_entry_that_cannot_read_a_pdf_is_passed_over(provider, tmp_path):
    blind = [provider.entry("ollama/a"), {"agent": "codex"}]

    record = run(
        tmp_path, {"ask": {"prompt": "Look.", "attach": "b.pdf"}}, models=[*blind, provider.entry("openai/c")]
    )

    assert calls_of(record.stages["ask"]) == [[("openai/c", "ok")]]


@pytest.mark.parametrize(
    ("model", "options"),
    [("openai/m", {}), ("openai/m", {"api": "responses"}), ("anthropic/m", {}), ("gemini/m", {})],
)
def test_under_a_cap_a_pdf_is_set_aside_by_its_pages(provider, tmp_path, model, options):
    (tmp_path / "long.pdf").write_bytes(pdf(pages=50))
    entry = provider.entry(model, price={"input": 1, "output": 0}, **options)
    stages = {
        "short": {"prompt": "Look.", "attach": ["a.png", "b.pdf"], "optional": True},
        "long": {"prompt": "Look.", "attach": "long.pdf"},
    }

    record = run(tmp_path, stages, models=[entry], spend={"run": 0.06})

    assert "could cost $0.6" in record.stages["long"].error
    assert provider.requests and all(PDF64 in json.dumps(request.body) for request in provider.requests)
