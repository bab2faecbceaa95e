"""The processes that enforce limits, and the runner's handles on them.

    runner ── nursery ── keeper ── a command's tree
                      └─ keeper ── a Python worker and its tree

`nursery`, `keeper`, `slate`, `tree`, `ulimits` and `wire` run outside the runner and import next to nothing.
"""
