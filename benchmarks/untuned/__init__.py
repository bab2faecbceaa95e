"""Whole commands at the usual size and at ten times it, each in a fresh process with a fresh home."""

from benchmarks.untuned import crowded_home, fan_outs, many_stages, payloads, starting

PARTS = {
    "starting": starting,
    "stages": many_stages,
    "payloads": payloads,
    "fan-outs": fan_outs,
    "home": crowded_home,
}


def main(parts=()) -> None:
    for name in parts or PARTS:
        PARTS[name].main()
