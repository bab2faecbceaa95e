"""Five stages that write a post with a local model, through the official OpenAI SDK.

exports=$(scripts/local-model start) && eval "$exports"
headway run examples/blog_local_model/blog.py --input topic="ocean tides" --input out=out
"""

import os
from pathlib import Path
from typing import Annotated

import openai
from pydantic import BaseModel, Field, field_validator

import headway

blog = headway.Pipeline("blog-local-model", deadline="10m")


class Plan(BaseModel):
    title: Annotated[str, Field(min_length=5, max_length=100)]
    questions: Annotated[
        list[Annotated[str, Field(min_length=10, max_length=100)]], Field(min_length=2, max_length=3)
    ]


class Passage(BaseModel):
    # The server holds the model to the schema, so a small one cannot ramble until it is cut short.
    text: Annotated[str, Field(min_length=40, max_length=400)]

    @field_validator("text")
    @classmethod
    def whole_sentences(cls, text: str) -> str:
        kept = text[: text.rfind(".") + 1]
        return kept if len(kept) >= 40 else text


class Review(BaseModel):
    approved: bool
    comment: str


def ask(prompt, shape):
    client = headway.govern(openai.OpenAI(base_url=os.environ["LOCAL_MODEL_URL"] + "/v1", api_key="none"))
    if feedback := headway.current().feedback:
        prompt += f"\n\nFix this: {feedback}"
    completion = client.chat.completions.parse(
        model=os.environ["LOCAL_MODEL"],
        messages=[{"role": "user", "content": prompt}],
        response_format=shape,
        max_tokens=600,
        temperature=0,
    )
    return completion.choices[0].message.parsed


@blog.stage(budget="3m")
def planner(topic: str) -> Plan:
    return ask(f"Plan a blog post about {topic}. Give a title, and two questions that it answers.", Plan)


@blog.stage(budget="4m", for_each="planner.questions", concurrency=1)
def researcher(item: str, topic: str) -> Passage:
    return ask(f"Answer this question about {topic} in two sentences: {item}", Passage)


@blog.stage(budget="3m", reserve="1m")
def writer(planner: Plan, researcher: dict) -> str:
    opening = ask(f'Write the opening paragraph of a blog post called "{planner.title}".', Passage)
    sections = [f"## {found['item']}\n\n{found['output']['text']}" for found in researcher["results"]]
    return "\n\n".join([f"# {planner.title}", opening.text, *sections]) + "\n"


@blog.stage(budget="2m")
def reviewer(planner: Plan, writer: str) -> Review:
    comment = ask(f"Say in one sentence what this post is about:\n\n{writer}", Passage)
    # A model this small cannot judge a post, so the verdict rests on what can be checked.
    return Review(approved=all(question in writer for question in planner.questions), comment=comment.text)


@blog.stage(approved_by="reviewer", idempotent=True)
def publisher(writer: str, out: str = "out") -> str:
    post = Path(out, "post.md").absolute()
    post.parent.mkdir(parents=True, exist_ok=True)
    post.write_text(writer, encoding="utf-8")
    return str(post)
