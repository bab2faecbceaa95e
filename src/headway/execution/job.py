"""The contract between an engine and whatever carries out its attempts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from headway.core.artifacts import Artifact
from headway.core.events import Outcome
from headway.core.program import Program
from headway.core.spec import StageSpec
from headway.core.state import Attempt, Run, Unit
from headway.runtime.context import StageContext

if TYPE_CHECKING:
    from headway.core.requests import Reply, Request
    from headway.store import Store
    from headway.store.artifacts import RunArtifacts


class StopSignal(Struct, eq=False):
    """How the engine asks for an attempt to be cut off. It is used on the engine's event loop only."""

    requested: bool = False
    listener: Callable[[], object] | None = None
    """Set by whoever is waiting on the attempt's work, after checking `requested`."""

    def request(self) -> None:
        self.requested = True
        if self.listener is not None:
            self.listener()


class Inputs(Protocol):
    """The validated artifacts of a stage's ancestors in its own run. One object serves all its attempts."""

    def get(self, stage: str) -> Artifact | None:
        """Returns None for an ancestor that has none, such as an optional one that failed."""

    def all(self) -> dict[str, Artifact]: ...

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Arranges for `cleanup` to be called once no attempt will use these inputs again."""


class Requests(Protocol):
    """Takes an attempt's requests to its run's coordinator. It is used on the engine's event loop only."""

    def send(self, request: Request, on_reply: Callable[[Reply], object] | None) -> None:
        """The reply comes once what the request caused is committed."""

    def hurry(self, path: str, ticket: str) -> None:
        """Gets the reply to a request without letting the loop run, or else has the attempt replayed."""


class Job(Struct, kw_only=True):
    program: Program
    stage: StageSpec
    run: Run
    attempt: Attempt
    """Its `role` says which of the stage's actions to run."""
    context: StageContext
    """Holds the limit (`ends_at`), key, item and feedback."""
    input: dict[str, Any]
    """The run's input, shared between jobs: never hand it to code that could change it."""
    input_json: bytes
    inputs: Inputs
    own_artifact: Artifact | None
    """What a `compensate` undoes, a VERIFY checks, or a wait was answered with; None if there is none."""
    artifacts: RunArtifacts
    store: Store
    stop: StopSignal
    on_stopping: Callable[[], None]
    """Call it when the attempt starts being cut off at a limit."""
    requests: Requests
    step: Unit | None = None
    """This is the effect step whose recovery it is. `stage` is then its owner's, with the step's `effect`."""
    is_alone: bool = False
    """No other attempt or run shares its event loop, so none is held up if it blocks for a moment."""

    @property
    def own_name(self) -> str:
        """A `compensate` is given what it undoes under this name."""
        return self.step.spec.name if self.step and self.step.spec else self.stage.short_name


class Executor(Protocol):
    def prepare(self, program: Program) -> Program:
        """Called before each run, which then uses the result: it has the functions' values as they are now.

        Raises `UsageError` if a stage could not be run, and may warm up.
        """

    async def execute(self, job: Job) -> Outcome:
        """Runs one attempt, gate included, and returns once its processes are confirmed dead.

        Whatever the stage does is an `Outcome`. An exception (`StoreError` for a full disk) counts as
        a crash of the runner. If the task is cancelled, the processes are killed before it ends.
        """

    def release(self, artifacts: RunArtifacts) -> None:
        """Called when this process has finished with a run, after its `Inputs` were closed."""
