"""Finds the passages to quote in each section of the plan."""

import json
import sys

from handover import output_of, run_input
from library import read_passages, search

QUOTES_PER_SECTION = 2

given = run_input()
found = search(read_passages(given["source"]), given["topic"])
notes = []
for section in json.loads(output_of("planner"))["sections"]:
    quotes = [p.text for p in found if (p.page, p.heading) == (section["page"], section["heading"])]
    print(f"{section['page']}, {section['heading']}: {len(quotes)} to choose from", file=sys.stderr)
    notes.append({**section, "quotes": quotes[:QUOTES_PER_SECTION]})
print(json.dumps(notes, indent=2))
