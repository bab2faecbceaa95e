# headway check pipeline.yaml     shows how the time is shared
# headway run pipeline.yaml       runs it; add --input topic=volcanoes
name: starter
deadline: 10m               # for the whole run

inputs:
  topic: tides              # a default; leave it empty to require the input

# Each stage waits for the one above. What it prints is its artifact, which later
# stages read from $HEADWAY_IN. Put your own commands in place of these.
stages:
  planner:
    run: printf '%s\n' "What are $HEADWAY_INPUT_TOPIC?" "Why do $HEADWAY_INPUT_TOPIC matter?"
    budget: 2m              # all of its attempts together
    attempt_timeout: 45s    # so that a hang leaves time for another
    gate: {contains: "matter?"}

  writer:
    run: |
      printf '# Notes on %s\n\n' "$HEADWAY_INPUT_TOPIC"
      sed 's/^/- /' "$HEADWAY_IN/planner"
      printf '\nThe end.\n'
    reserve: 3m             # earlier stages must leave it this much
    gate: {contains: "The end."}
