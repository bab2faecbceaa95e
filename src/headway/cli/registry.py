"""Lists every command in one table. A command's module is imported only when it is used."""

from __future__ import annotations

from importlib import import_module

import click
from click.shell_completion import CompletionItem

from headway import __version__
from headway.cli.env_file import add_env_file_option
from headway.core.suggestions import did_you_mean

# Under each heading, a command maps to its "module:attribute" and to its line in `headway --help`.
SECTIONS = {
    "Write a pipeline": {
        "init": ("pipelines:init", "Write a starter pipeline.yaml."),
        "check": ("pipelines:check", "Validate a pipeline and show its time ledger."),
        "schema": ("pipelines:schema", "Print the JSON Schema of pipeline files."),
    },
    "Run": {
        "run": ("starting:run", "Run a pipeline and print its output."),
        "exec": ("starting:exec_", "Run one command inside a deadline."),
        "step": ("step:step", "Run a command as a step of the stage around it."),
        "cancel": ("steering:cancel", "Stop a run."),
        "approve": ("steering:approve", "Let a waiting stage go ahead."),
        "reject": ("steering:reject", "Refuse a waiting stage."),
        "answer": ("steering:answer", "Answer a run's question."),
    },
    "Look": {
        "runs": ("history:runs", "List runs, newest first."),
        "show": ("history:show", "Show a run's stages, attempts and time."),
        "logs": ("results:logs", "Print what a run's stages logged."),
        "calls": ("calls:calls", "Print a run's model requests and replies."),
        "artifact": ("results:artifact", "Print a stage's output."),
        "breakers": ("breakers:breakers", "List the circuit breakers that runs share."),
    },
    "Recover": {
        "resume": ("recovery:resume", "Go on with an interrupted run."),
        "retry": ("recovery:retry", "Give an ended run a fresh deadline."),
        "reconcile": ("recovery:reconcile", "Say whether an effect in doubt happened."),
        "dlq": ("dlq:dlq", "Work through the runs that ended badly."),
    },
    "Choose budgets": {
        "report": ("insight:report", "Report completion, latency and safety from history."),
        "simulate": ("insight:simulate", "Play many runs on a virtual clock."),
        "advise": ("insight:advise", "Recommend budgets from evidence."),
        "drill": ("insight:drill", "Test a pipeline's budgets against injected faults."),
    },
    "Operate": {
        "schedule": ("service:schedule", "List a pipeline's next slots."),
        "serve": ("service:serve", "Run schedules and the dashboard."),
        "worker": ("worker:worker", "Serve pipelines from a Temporal queue."),
        "prune": ("history:prune", "Delete old runs."),
        "completion": ("completion:completion", "Print a shell completion script."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
_READ_NO_VARIABLES = ("init", "schema", "completion")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, COMMANDS)}")
        module, attribute = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"headway.cli.{module}"), attribute)
        if cmd_name not in _READ_NO_VARIABLES:
            add_env_file_option(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [
            CompletionItem(n, help=line) for n, (_, line) in COMMANDS.items() if n.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="FILE is YAML or script.py[:name]. RUN is an id, a unique prefix of one, or `last`. "
    "State lives in $HEADWAY_HOME.",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def headway() -> None:
    """Run AI-agent pipelines that finish on time or fail cleanly."""


add_env_file_option(headway)
