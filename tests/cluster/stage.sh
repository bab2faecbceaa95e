#!/bin/sh
# `stage.sh LABEL [FILE]` notes where it runs, and then waits for FILE to exist.
# It holds a lock for as long as it lives, so a second live attempt shows in the trace.
label=$1$HEADWAY_INDEX
exec 9>"lock-$HEADWAY_RUN_ID-$label"
flock -n 9 || echo "TWICE $WHO" >>trace
echo "$label $WHO" >>trace
echo "$label is on $WHO" >&2
while [ -n "$2" ] && [ ! -e "$2" ]; do sleep 0.05 9>&-; done
echo "$WHO"
