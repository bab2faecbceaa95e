"""Takes the snapshots of all of a pipeline's functions, and checks how they bear on each other."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headway.core.errors import PipelineError, UsageError
from headway.core.nesting import around, batch_of, loop_of
from headway.core.program import Program
from headway.core.spec import Call, PipelineSpec
from headway.execution.python.fresh_process import FreshProcess
from headway.execution.python.function import hints_of
from headway.execution.python.pickling import Importable
from headway.execution.python.state.reach import Reach
from headway.execution.python.state.reference import Question, reference_for
from headway.execution.python.state.refusals import SharedWrites, may_be_refused
from headway.execution.python.state.snapshot import Draft, Snapshot
from headway.execution.python.unfinished_work import exit_callbacks, is_users_callback
from headway.runtime.modules import import_function

if TYPE_CHECKING:
    from headway.execution.python.routes import Route

_Key = tuple[object, bool, bool]


def take_snapshots(program: Program, routes: list[Route], *, has_imported: bool = False) -> None:
    """Gives each route its `snapshot`. Raises `PipelineError` for the first function that is refused."""
    spec = program.spec
    importable, fresh = Importable(spec.folder), FreshProcess(spec.folder, spec.deadline)
    drafts: dict[_Key, Draft] = {}
    keys: list[_Key] = []
    for route in routes:
        with route.explained():
            route.function, stage = route.function_now(program), route.stage
            own_environment, sources = bool(stage.env or stage.cwd), _sources(route, program, importable)
            subject = id(route.function) if route.function else route.call.target
            key: _Key = (
                (subject, *map(id, sources)),
                own_environment,
                any(each.fan_out or each.loop for each in around(spec, stage)),
            )
            keys.append(key)
            if key not in drafts:
                drafts[key] = Draft(route.call.target, route.function, sources, importable, own_environment)
    question = Question.covering([draft.question() for draft in drafts.values() if draft.comparison is None])
    snapshots: dict[_Key, Snapshot] = {}
    for route, key in zip(routes, keys, strict=True):
        with route.explained():
            if key not in snapshots:
                reference = reference_for(question, fresh) if drafts[key].comparison is None else None
                snapshots[key] = Snapshot(drafts[key], reference, is_fan_out=key[2])
            route.snapshot, route.find_imports = snapshots[key], snapshots[key].find_imports
            if route.definition != route.snapshot.definition:  # Otherwise workers have it loaded already.
                route.definition = route.snapshot.definition
    _refuse_shared_writes(program, routes)
    unread = [route for route, key in zip(routes, keys, strict=True) if may_be_refused(drafts[key].reach)]
    if unread and not has_imported:
        _check_once_imported(spec, fresh)


def _sources(route: Route, program: Program, importable: Importable) -> tuple[Any, ...]:
    """A script's class reaches a worker only inside an annotation, so those of the producers go along."""
    stage, spec = route.stage, program.spec
    batch = batch_of(spec, stage)
    names = [
        *route.stages.values(),
        batch and batch.fan_out and batch.fan_out.source,
        route.call is not stage.action and stage.name,
    ]
    actions = [action for name in names if name in spec.by_name for action in _actions_in(spec, str(name))]
    producers = [program.functions[call.target] for call in actions if isinstance(call, Call) and call.inline]
    hints = [
        hints_of(function).get("return", str)
        for function in producers
        if not importable.module(function.__module__) or "<locals>" in getattr(function, "__qualname__", "")
    ]
    return tuple(hint for hint in hints if hint not in (str, bytes, int, float, bool, dict, list))


def _actions_in(spec: PipelineSpec, name: str) -> Iterator[object]:
    yield spec.by_name[name].action
    for member in spec.members(name):
        yield from _actions_in(spec, member.name)


def _refuse_shared_writes(program: Program, routes: list[Route]) -> None:
    writers = [route for route in routes if route.snapshot.writes.written]
    for route in routes if writers else ():
        groups = around(program.spec, route.stage)
        before = {route.stage.name}.union(*(program.graph.ancestors(each.name) for each in groups))
        if loop := loop_of(program.spec, route.stage):
            before.add(loop.name)
        for writer in writers:
            if (
                writer is not route
                and any(each.name in before for each in around(program.spec, writer.stage))
                and (writer.stage is not route.stage or writer.call is route.stage.action)
            ):
                with route.explained():
                    route.snapshot.writes.refuse_reading_after(writer.snapshot.writes, writer.stage.name)
    for callback in filter(is_users_callback, exit_callbacks()) if writers else ():
        names = getattr(getattr(callback, "__func__", callback), "__globals__", None)
        if names is not None and not Importable(program.spec.folder).namespace(names):
            reach = Reach(program.spec.folder)
            reach.add(callback, "atexit")
            for writer in writers:
                with writer.explained():
                    writer.snapshot.writes.refuse_leaving_to(SharedWrites(reach))


def _check_once_imported(spec: PipelineSpec, fresh: FreshProcess) -> None:
    """Modules that this process has not imported are checked in one that does."""
    try:
        refusal = fresh.call(_refusal_of, spec)
    except UsageError:
        return  # The stage's own `env` may be what they need. If not, its attempt reports this.
    if refusal is not None:
        raise PipelineError(refusal[0], stage=refusal[1])


def _refusal_of(spec: PipelineSpec) -> tuple[str, str | None] | None:
    from headway.execution.python.routes import Routes

    program = Program(spec)
    routes = [route for route in Routes(program, in_process=False).remote() if not route.call.inline]
    for route in routes:
        import_function(route.call.target)
    try:
        take_snapshots(program, routes, has_imported=True)
    except PipelineError as error:
        return str(error), error.stage
    return None
