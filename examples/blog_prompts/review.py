"""Approves a post that is about its topic. An approval is too important to leave to the fallback model."""

import json
import os
import re
from pathlib import Path

post = Path(os.environ["HEADWAY_IN"], "writer").read_text(encoding="utf-8").lower()
words = re.findall(r"\w+", os.environ["HEADWAY_INPUT_TOPIC"].lower())
on_topic = any(word in post for word in words)
print(
    json.dumps(
        {"approved": on_topic, "reason": "It is on its topic." if on_topic else "It is off its topic."}
    )
)
