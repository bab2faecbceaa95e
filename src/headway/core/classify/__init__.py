"""Turns an exception, a response or a command's ending into a `Failure`. `vocabulary` holds the rules."""

from headway.core.classify.exceptions import classify
from headway.core.classify.output import classify_exit
from headway.core.classify.responses import classify_response
from headway.core.classify.verdict import after_report, readable

__all__ = ["after_report", "classify", "classify_exit", "classify_response", "readable"]
