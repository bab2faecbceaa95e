"""Choosing budgets from evidence.

report     the SLIs of history              reporting, tally, audits, latency
simulate   the SLIs of many virtual runs    simulation, evidence, latency_files, draws
advise     limits that raise completion     advising, search, limits, rewriting
drill      whether limits are safe          drills/
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway.insight.advice import Advice
    from headway.insight.advising import advise
    from headway.insight.drills import Drill, drill
    from headway.insight.reporting import report
    from headway.insight.simulation import simulate
    from headway.insight.slis import Report

__all__ = ["Advice", "Drill", "Report", "advise", "drill", "report", "simulate"]

_MODULE_OF = {
    "Advice": "advice",
    "Drill": "drills",
    "Report": "slis",
    "advise": "advising",
    "drill": "drills",
    "report": "reporting",
    "simulate": "simulation",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
