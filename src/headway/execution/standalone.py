"""A supervised command outside any run, such as the agent behind `Models.ask`."""

from __future__ import annotations

import os
import signal

from headway.core.events import Ended
from headway.execution.job import StopSignal
from headway.execution.keepers.launch import Launch
from headway.execution.keepers.watch import NotStarted
from headway.execution.timekeeper import Ending, Timekeeper
from headway.runtime.gateway_variables import without_gateway
from headway.runtime.stage_variables import encoded
from headway.runtime.supervisor import CommandRequest, CommandResult

GRACE_SECONDS = 2.0


async def run_supervised(request: CommandRequest) -> CommandResult:
    """Works like `Supervisor.run`, in this process's own folder and environment."""
    time = Timekeeper(request.ends_at, GRACE_SECONDS, StopSignal(), lambda: None)
    launch = Launch(request, lambda: encoded({**without_gateway(os.environ), **request.env}), os.getcwd())
    try:
        return await launch.run(time)
    except NotStarted as failed:
        raise failed.error from None
    except Ending as ending:
        return launch.result(-signal.SIGKILL, cut_off=ending.ended is Ended.TIMED_OUT)
    finally:
        time.close()
