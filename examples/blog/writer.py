"""Sets the research out as a post in Markdown."""

import json

from handover import output_of, run_input

notes = json.loads(output_of("researcher"))
pages = sorted({note["page"] for note in notes})

print(f"# {json.loads(output_of('planner'))['title']}\n")
print(f"What {', '.join(pages)} can tell us about {run_input()['topic']}.\n")
for note in notes:
    print(f"## {note['heading']}\n")
    for quote in note["quotes"]:
        print(f"> {quote}\n")
    print(f"From {note['page']}.\n")
print("<!-- end of post -->")
