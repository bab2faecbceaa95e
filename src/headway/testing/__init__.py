"""Test a pipeline in process, on virtual time, with no network and no shared state."""

from headway.testing.faults import Fault
from headway.testing.stubs import REAL
from headway.testing.trial import run

__all__ = ["REAL", "Fault", "run"]
