"""This module reads and checks the entries of a model chain, for pipelines and for `headway.Models`."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import asdict, replace

from headway.core.errors import UsageError
from headway.core.spec import ModelEntry, Price
from headway.models.params import check_params
from headway.models.providers import split_model
from headway.runtime import option_kinds
from headway.runtime.json_data import resolved
from headway.runtime.option_errors import OptionError, under
from headway.runtime.option_kinds import ANY_TEXT, FLAG, POSITIVE_DURATION, RATE, TEXT, Kind, number

_ONLY_WITH = {"model": ("base_url", "api_key_env", "params", "api"), "agent": ("args", "allow_denials")}


def _check_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise UsageError("it must start with http:// or https://.")


def _check_variable(name: str) -> None:
    # The value is not shown: it may be the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise UsageError("write the name of the variable that holds the key, such as OPENAI_API_KEY.")


def _entry(options: dict[str, Any]) -> ModelEntry:
    if ("model" in options) == ("agent" in options):
        raise UsageError('an entry takes either "model: provider/name" or "agent: claude" (or codex).')
    for owner, keys in _ONLY_WITH.items():
        for key in keys:
            if key in options and owner not in options:
                raise OptionError(f'only an entry with "{owner}" takes it. Take it out.', key)
    if "api" in options:
        provider, _ = split_model(options["model"])
        if provider.sdk != "openai" or options["api"] not in provider.apis:
            raise OptionError(f"{options['model']} cannot be asked in that API. Take it out.", "api")
    return ModelEntry(**options)


def _check_not_empty(chain: tuple[ModelEntry, ...]) -> None:
    if not chain:
        raise UsageError("a chain needs at least one entry, such as {model: openai/gpt-6.2-sol}.")


_MODEL = TEXT.checked(split_model)
_PRICE = option_kinds.table(
    {
        "input": (number(0), "USD per million tokens of the prompt."),
        "output": (number(0), "USD per million tokens of the reply."),
    },
    "{input: 3, output: 15}",
    required=("input", "output"),
)
ENTRY_KEYS: option_kinds.Keys = {
    "model": (_MODEL, "provider/name, such as anthropic/claude-sonnet-5-6."),
    "agent": (option_kinds.one_of("claude", "codex"), "An agent's command line, given the prompt on stdin."),
    "args": (option_kinds.list_of(ANY_TEXT), "More arguments for the agent."),
    "allow_denials": (option_kinds.FLAG, "Accept an agent's answer though it was denied a tool."),
    "base_url": (
        option_kinds.TEXT_WITH_VARIABLES.checked(_check_url),
        "The server, if not the provider's own.",
    ),
    "api": (option_kinds.one_of("chat", "responses"), "Which of OpenAI's APIs the model is asked in."),
    "api_key_env": (TEXT.checked(_check_variable), "The environment variable that holds the key."),
    "timeout": (POSITIVE_DURATION, "Limit on one whole call."),
    "max_tokens": (number(1, whole=True), "Limit on the reply."),
    "context_tokens": (number(1, whole=True), "The model's context size."),
    "rate": (RATE, "Limit on requests, such as 50/min."),
    "price": (_PRICE.then(lambda price: Price(**price)), "USD per million tokens."),
    "params": (
        option_kinds.mapping_of(option_kinds.JSON, str, "{temperature: 0}").checked(check_params),
        "More fields for each request.",
    ),
}
_WRITTEN_ENTRY = option_kinds.either(
    mapping=option_kinds.table(ENTRY_KEYS, "{model: openai/gpt-6.2-sol}").then(_entry),
    other=_MODEL.then(lambda model: ModelEntry(model=model)),
)


def _read_entry(value: object) -> ModelEntry:
    """Read an entry. A `ModelEntry` gets the same checks, but for its parts that are already parsed."""
    if not isinstance(value, ModelEntry):
        entry: ModelEntry = _WRITTEN_ENTRY.read(value)
        return entry
    defaults = asdict(ModelEntry())
    given = asdict(replace(value, rate=None, price=None))
    _WRITTEN_ENTRY.read({key: option for key, option in given.items() if option != defaults[key]})
    return value


_ENTRY = Kind(_read_entry, _WRITTEN_ENTRY.schema)
CHAIN = option_kinds.list_of(_ENTRY, or_one=True).checked(_check_not_empty)


HEDGE = Kind(
    lambda value: (FLAG if isinstance(resolved(value), bool) else POSITIVE_DURATION).read(value),
    {"anyOf": [{"type": "boolean"}, POSITIVE_DURATION.schema]},
)


def read_chain(entries: object) -> tuple[ModelEntry, ...]:
    """Read a chain from one entry or a list. An entry is a mapping, `provider/name` or a `ModelEntry`."""
    with under("models"):
        chain: tuple[ModelEntry, ...] = CHAIN.read(entries)
    return chain
