"""AI-agent pipelines that finish on time or fail cleanly."""

from importlib import import_module

# Names load on first use, so that `headway --help`, a keeper and a bare `@retry` each pay only for
# what they touch. `__init__.pyi` lists the same names for type checkers.
_NAMES_BY_MODULE = {
    "api.pipeline": ["Pipeline"],
    "runtime.context": ["current"],
    "core.status": ["ArtifactState", "RunStatus", "StageStatus"],
    "core.errors": [
        "AllModelsFailed",
        "CircuitOpenError",
        "DeadlineExceeded",
        "HeadwayError",
        "InDoubtError",
        "LogicalError",
        "PermanentError",
        "PipelineError",
        "Rejected",
        "RunFailed",
        "StoreError",
        "TransientError",
        "UsageError",
    ],
    "execution.steps.waits": ["await_for", "wait_for"],
    "api.models": ["Models"],
    "execution.steps.decorator": ["step"],
    "models.govern": ["govern"],
    "policies.breaker": ["CircuitBreaker"],
    "policies.classify": ["classify"],
    "policies.deadline": ["deadline", "remaining"],
    "policies.gather": ["gather"],
    "policies.idempotent": ["idempotent"],
    "policies.retry": ["retry"],
    "views.records": ["RunRecord"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBPACKAGES = ("insight", "testing")

__all__ = sorted(_MODULE_OF)
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name in _SUBPACKAGES:
        return import_module(f"headway.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'headway' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"headway.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
