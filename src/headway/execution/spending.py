"""Keeps a stage that spends from starting once a spend cap is reached.

Relayed requests and child runs are held to the caps call by call. A command's other spending is
seen only afterwards, in `HEADWAY_USAGE`. So a command counts as spending if its code names that variable,
or if it has had a cost before. A stage's own `spend` settles the matter: above 0 it spends, at 0 it is free.
"""

from __future__ import annotations

from hashlib import sha256

import msgspec

from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.spec import Command, Prompt
from headway.execution.environment import environment_of
from headway.execution.job import Job
from headway.execution.output import off_loop
from headway.execution.program_files import code_of
from headway.models.spend import reached_cap
from headway.policies.stage import off_the_loop
from headway.runtime.clock import active_clock

_KIND = "spending_commands"
_UNREAD = "unread_costs"
_REMEMBERED_SECONDS = 35 * 86400
_VARIABLE = b"HEADWAY_USAGE"


async def reason_not_to_start(job: Job) -> str | None:
    stage, context, is_free = job.stage, job.context, job.stage.spend == 0
    # A chain may go on to a free model, so a prompt's calls are refused one by one.
    has_own_cap = stage.spend is not None and not isinstance(stage.action, Prompt)
    if not (has_own_cap or _commands(job)):
        return None
    if is_free:
        context = msgspec.structs.replace(
            context, spend_groups=(), spend_run=None, spend_day=None, parents=()
        )
    reached = await off_the_loop(job.store, lambda: reached_cap(job.store, context, allowing_zero=is_free))
    if reached is None:
        unread = await off_the_loop(job.store, lambda: job.store.shared.get(_UNREAD, _revision(job), str))
        if unread and not is_free and await off_loop(_spends, job):
            return unread
        return None
    if has_own_cap:
        return f"{reached}. Raise it to go on."
    if await off_loop(_spends, job):
        return f'{reached}, so it was not started. Raise the cap, or give it "spend: 0" if it costs nothing.'
    return None


def stop_spending(job: Job, fault: str) -> Failure:
    """After a cost that cannot be read, start no command that spends until a person retries the run."""
    message = (
        f'The spend cap cannot hold, since "{job.stage.name}" reported a cost that cannot be read. {fault} '
        'Write lines such as {"cost_usd": 0.20}.'
    )
    until = active_clock.get().wall() + _REMEMBERED_SECONDS
    job.store.shared.update(_UNREAD, _revision(job), str, lambda _: (message, None), expires_at=until)
    return Failure(FailureClass.PERMANENT, FailureKind.SPEND, message)


def _revision(job: Job) -> str:
    return f"{job.run.run_id} {job.run.times_retried}"


def note_cost(job: Job) -> None:
    """Remembers that the stage's command spends. Call it after an attempt that had a cost."""
    if isinstance(command := job.stage.action, Command):
        until = active_clock.get().wall() + _REMEMBERED_SECONDS
        job.store.shared.update(_KIND, _key(job, command), bool, lambda _: (True, None), expires_at=until)


def _commands(job: Job) -> list[Command]:
    return [action for action in (job.stage.action, job.stage.gate.check) if isinstance(action, Command)]


def _key(job: Job, command: Command) -> str:
    return sha256(msgspec.json.encode([job.run.pipeline, job.stage.cwd, command.argv])).hexdigest()


def _spends(job: Job) -> bool:
    return any(
        job.store.shared.get(_KIND, _key(job, command), bool)
        or any(_VARIABLE in code for code in code_of(command, environment_of(job)))
        for command in _commands(job)
    )
