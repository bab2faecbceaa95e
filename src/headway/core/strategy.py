"""When a fan-out, or a `gather`, has its answer."""

from headway.core.spec import Strategy


def verdict(strategy: Strategy, quorum: int, total: int, succeeded: int, failed: int) -> bool | None:
    """True or False once the rest no longer matter; None until then."""
    if total == 0:
        return True
    needed = total if strategy == "fail_fast" else quorum
    if strategy == "best_effort" and succeeded + failed < total:
        return None
    if succeeded >= needed:
        return True
    return False if total - failed < needed else None
