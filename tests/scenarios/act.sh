#!/bin/sh
# A stage that does as it is told: `act.sh LABEL WORD...` takes word N on attempt N, and the last
# from then on. "a/b/c" is a word per item of a fan-out, and "a+b" one per round of a loop.
# `runners.ScriptedWorld` mirrors this file.
label=$1
shift
skip=$((HEADWAY_ATTEMPT - 1))
while [ "$skip" -gt 0 ] && [ $# -gt 1 ]; do shift; skip=$((skip - 1)); done
word=$(echo "$1" | cut -d/ -f$((${HEADWAY_INDEX:-0} + 1)))
word=$(echo "$word" | cut -d+ -f"${HEADWAY_ROUND:-1}")
echo "$label${HEADWAY_INDEX:+$HEADWAY_INDEX}" >> trace

case $word in
  ok) echo "a whole artifact" ;;
  slow) sleep 0.5; echo "a whole artifact" ;;
  short) echo "a" ;;
  hang) echo "half"; sleep 600 ;;
  busy) exit 75 ;;
  broken) exit 64 ;;
  odd) echo "something odd at $$" >&2; exit 1 ;;
  dropped) echo "curl: (56) Recv failure: Connection reset by peer" >&2; exit 56 ;;
  throttled) echo "HTTP 429 Too Many Requests: rate limit exceeded" >&2; exit 1 ;;
  approve) echo '{"approved": true}' ;;
  refuse) echo '{"approved": false, "why": "too dull"}' ;;
  happened) echo '{"happened": true, "output": "a whole artifact"}' ;;
  never) echo '{"happened": false}' ;;
esac
