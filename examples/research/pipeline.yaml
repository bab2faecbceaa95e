# Searches every page of a folder at once, and reports on those that answered in time:
#   headway run examples/research/pipeline.yaml --input question="when is an effect retried"
name: research
deadline: 2m

inputs:
  question: how is a stage stopped
  source: ../../docs

stages:
  pages:
    call: research:list_pages

  readers:
    for_each: pages
    call: research:read_page
    strategy: best_effort     # a page that fails or hangs costs only its own finding
    concurrency: 4
    attempt_timeout: 10s
    budget: 1m

  report:
    call: research:write_report
    gate: {contains: "pages read"}
