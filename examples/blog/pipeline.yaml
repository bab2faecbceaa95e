# Writes a post about a topic from a folder of Markdown, with no key or model:
#   headway run examples/blog/pipeline.yaml --input topic="retries and backoff"
name: blog
deadline: 2m
grace: 1s
retry: {base: 200ms}

inputs:
  topic: deadlines and budgets
  source: ../../docs
  out: out
  hang: false               # true: the planner's first attempt hangs

stages:
  planner:
    run: [python3, planner.py]
    budget: 20s             # all of its attempts together
    attempt_timeout: 5s     # so that a hang leaves time for another
    gate: {schema: plan.schema.json}

  researcher:
    run: [python3, researcher.py]
    budget: 30s
    gate: {json: true}

  writer:
    run: [python3, writer.py]
    budget: 30s
    reserve: 10s
    gate: {contains: "<!-- end of post -->"}    # a post that was cut short lacks its last line

  reviewer:
    run: [python3, reviewer.py]
    budget: 15s
    gate: {json: true}

  publisher:
    run: [python3, publisher.py]
    budget: 15s
    approved_by: reviewer
    idempotent: true        # writing the same file again does no harm
    gate: {json: true}
