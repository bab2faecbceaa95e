"""Computes `HEADWAY_KEY`, by which an outside service can recognise a repeated request."""

from hashlib import sha256

import msgspec

from headway.core.state import Attempt, Run, Unit

_encode = msgspec.json.Encoder(order="sorted").encode


def effect_key(run: Run, attempt: Attempt, item: object) -> str:
    """Return a key that lasts through resumes and retries, and changes after a compensation or a repeat."""
    epoch = (run.key_generation, attempt.key_epoch)
    identity = (run.pipeline, run.key or run.run_id, *attempt.identity, item, epoch)
    return sha256(_encode(identity)).hexdigest()[:32]


def step_key(step: Unit) -> str:
    """Return a step's key, which derives from its stage's and its identity, and changes as a stage's does."""
    return sha256(_encode((step.step.key, step.effect.key_epoch))).hexdigest()[:32]
