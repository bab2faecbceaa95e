"""Approves the post only if it follows the plan and every quotation is in the source."""

import json

from handover import output_of, run_input
from library import read_passages

lines = output_of("writer").splitlines()
quotes = [line.removeprefix("> ") for line in lines if line.startswith("> ")]
known = {passage.text for passage in read_passages(run_input()["source"])}
headings = [section["heading"] for section in json.loads(output_of("planner"))["sections"]]

problems = [f"Not in the source: {quote}" for quote in quotes if quote not in known]
problems += [f"Section missing: {heading}" for heading in headings if f"## {heading}" not in lines]
if not quotes:
    problems.append("It quotes nothing.")
print(json.dumps({"approved": not problems, "quotes_checked": len(quotes), "problems": problems}))
