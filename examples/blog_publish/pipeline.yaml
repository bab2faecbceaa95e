# The blog, published to an HTTP service once, and only if the reviewer approves:
#   python examples/blog_publish/blog_service.py &
#   headway run examples/blog_publish/pipeline.yaml
name: blog-publish
deadline: 5m

inputs:
  topic: effects and doubt
  source: ../../docs
  service: http://127.0.0.1:8765
  hang: false

stages:
  planner: {run: [python3, planner.py], cwd: ../blog, gate: {schema: ../blog/plan.schema.json}}
  researcher: {run: [python3, researcher.py], cwd: ../blog, gate: {json: true}}
  writer: {run: [python3, writer.py], cwd: ../blog, gate: {contains: "<!-- end of post -->"}}
  reviewer: {run: [python3, reviewer.py], cwd: ../blog, gate: {json: true}}

  publisher:
    call: publishing:publish
    attempt_timeout: 20s
    approved_by: reviewer                         # or: human
    reconcile: {call: "publishing:was_published"} # asked when a reply is lost, before any retry
    settle: 2s                                    # the longest that a request may still be on its way
