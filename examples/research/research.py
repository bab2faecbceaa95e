import re
from pathlib import Path


def list_pages(source: str) -> list[str]:
    return [str(path) for path in sorted(Path(source).rglob("*.md"))]


def read_page(item: str, question: str) -> dict:
    """The page's sentence that shares most words with the question."""
    sentences = re.findall(r"[A-Z][^.|#\n]*(?:\n[^.|#\n]+)?\.", Path(item).read_text(encoding="utf-8-sig"))
    scored = (
        (len(_words(question) & _words(sentence)), " ".join(sentence.split())) for sentence in sentences
    )
    score, sentence = max(scored, default=(0, ""))
    return {"score": score, "sentence": sentence}


def write_report(readers: dict, question: str) -> str:
    best = sorted(readers["results"], key=lambda result: -result["output"]["score"])[:5]
    lines = [f"- {r['output']['sentence']} ({Path(r['item']).name})" for r in best if r["output"]["score"]]
    tally = f"{len(readers['results'])} pages read, {len(readers['failures'])} failed."
    return "\n".join([f"# {question}", "", *lines, "", tally, ""])


def _words(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}
