"""A folder of Markdown as passages of prose that can be searched."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

STEM_LETTERS = 5
MIN_WORDS = 24


class Passage(NamedTuple):
    page: str
    heading: str
    text: str


def read_passages(folder):
    """Every paragraph, leaving out code, tables and lists."""
    passages = []
    for path in sorted(Path(folder).rglob("*.md")):
        heading = path.stem
        prose = re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8-sig"))
        for block in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*", r"\n\g<0>\n", prose)):
            text = " ".join(block.split())
            if text.startswith("#"):
                heading = text.lstrip("# ")
            elif (
                len(text.split()) >= MIN_WORDS and text.endswith(".") and not re.match(r"[-|*>]|\d+\.", text)
            ):
                passages.append(Passage(str(path.relative_to(folder)), heading, text))
    return passages


def search(passages, query):
    """The passages that mention the query, best first, scored by BM25."""
    counts = [Counter(stems(f"{passage.heading} {passage.text}")) for passage in passages]
    usual_length = sum(count.total() for count in counts) / max(len(counts), 1)
    rarity = {
        stem: math.log((len(counts) + 1) / (sum(stem in count for count in counts) + 0.5))
        for stem in stems(query)
    }

    def score(count):
        damping = 1.2 * (0.25 + 0.75 * count.total() / usual_length)
        return sum(weight * count[stem] / (count[stem] + damping) for stem, weight in rarity.items())

    scored = sorted(zip(map(score, counts), passages, strict=True), reverse=True)
    return [passage for points, passage in scored if points > 0]


def stems(text):
    return [word[:STEM_LETTERS] for word in re.findall(r"\w+", text.lower()) if word not in ("and", "the")]
