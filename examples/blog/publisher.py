"""Puts the post in the output folder. Readers see all of it or none."""

import json
import os
import re
from pathlib import Path

from handover import output_of, run_input

given, post = run_input(), output_of("writer")
folder = Path(given["out"]).resolve()
folder.mkdir(parents=True, exist_ok=True)
path = folder / (re.sub(r"\W+", "-", given["topic"].lower()).strip("-")[:60] + ".md")

draft = folder / f".{os.environ['HEADWAY_RUN_ID']}.draft"
draft.write_text(post, encoding="utf-8")
draft.replace(path)
print(json.dumps({"published": str(path), "words": len(post.split())}, ensure_ascii=False))
