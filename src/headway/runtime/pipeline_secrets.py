"""Finds the values that a pipeline shows to be secrets by where it puts them, whatever they are called."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, pairwise
from weakref import WeakKeyDictionary

from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import PipelineSpec, StageSpec
from headway.runtime.env_files import env_files_near, spellings_in_files
from headway.runtime.environment import expand, names_in
from headway.runtime.masking import (
    Secrets,
    is_secret_name,
    is_token,
    known_secrets,
    parts_of,
    remember,
    secrets_in,
    spellings_of,
    tokens_in_url,
)

_UNNAMED = "HEADWAY_SECRET"
"""A person is asked to set this variable for a secret that no variable held."""
_ADDRESS_NAME = re.compile(r"(?:^|_)(?:HOST|HOSTNAME|PORT)$")
_LABELLED = re.compile(
    r"(?<![\w-])([\w-]{1,60}+)([\"']?[=:] ?| )"
    r"(?=[\"']?(?:Bearer |Basic )?+([\w+/=.~-][\w+/=.~!@%^*-]*+)(?![(\[]))"
)
_CREDENTIAL_NAME = re.compile(
    r"(?!(?:NO|ASK|WITH)_|.*(?:PAGE|NEXT|CONTINUATION)_)(?:\w*_)?"
    r"(?:\w*(?:PASSWORD|PASSWD|PASSPHRASE|TOKEN)|(?:API|ACCESS|PRIVATE|SECRET)_?KEY|\w+SECRET|PASS|AUTHORIZATION)"
)
"""These names leave no doubt. Others are as often plain data, such as `issue_key` and `secret_id`."""
_ALSO_DATA_NAME = re.compile(r"(?!.*(?:API|ACCESS|AUTH|BEARER|BOT|REFRESH|SESSION))\w*(?:TOKEN|PASS)")
"""An input with such a name may be a word, a coin or a round of editing, so its value has to decide."""
_PASSWORD_OPTION = re.compile(
    r"\bcurl\b[^;|]*? (?:-[fsSLkv]*[uU] ?|--(?:proxy-)?user[ =])[\"']?([^\s:\"']*:[^\s\"']+)"
    r"|\b(?:(?:mysql|mariadb)\S*[^\n;|]*? -p|(?:sshpass|login [^\n;|]*?) ?-p ?|redis-cli[^\n;|]*? -a )"
    r"[\"']?([^\s\"']+)"
)
_learned: WeakKeyDictionary[Program, Secrets] = WeakKeyDictionary()


def secrets_of(program: Program) -> Secrets:
    """Remembers the secrets of `program`, and returns all that this process knows."""
    if _learned.get(program) is not (secrets := known_secrets()):
        for folder in program.spec.folders:
            remember(spellings_in_files(env_files_near(folder)))
        for name, values in _declared(program.spec):
            remember(dict.fromkeys(spellings_of(values), name))
        secrets = _learned[program] = known_secrets()
    return secrets


def remember_input(value: object, name: str = "") -> None:
    """Remember the secrets that a run's input shows by their names or forms.

    Lists are left alone: they hold rows of data, and a run that masked those could never be resumed.
    """
    if isinstance(value, dict):
        for key, inner in value.items():
            remember_input(inner, key)
    elif isinstance(value, str) and len(value) < 20_000:
        variable = _as_variable(name)
        is_named = variable == "SECRET" or bool(_CREDENTIAL_NAME.fullmatch(variable))
        if is_named and _ALSO_DATA_NAME.fullmatch(variable):
            is_named = is_token(value)
        may_hold_one = " " not in value and ("@" in value or "://" not in value)
        found = parts_of(value.strip()) if is_named else secrets_in("", value) if may_hold_one else ()
        if new := [text for text in spellings_of(found) if text not in known_secrets().variables]:
            remember(dict.fromkeys(new, variable if is_named else _UNNAMED))


def alert_with_references(url: str) -> str:
    """Returns `url` with `${NAME}` for a secret that code has copied into it from the environment."""
    for name, value in sorted(os.environ.items(), key=lambda pair: -len(pair[1])):
        if value in url and names_in(f"${{{name}}}") == [name]:
            is_address = "://" in value and url.startswith(value)
            if is_address or is_token(value) or value in known_secrets().variables:
                url = url.replace(value, f"${{{name}}}")
    return url


def secrets_in_alert(url: str) -> Iterator[tuple[str, Iterable[str]]]:
    """Whoever has an alert's URL can post to it, so all that it takes from the environment is secret."""
    for name in names_in(url):
        if not _ADDRESS_NAME.search(name):
            yield name, parts_of(os.environ.get(name, "").strip())


def _declared(spec: PipelineSpec) -> Iterator[tuple[str, Iterable[str]]]:
    """Finds secrets, each with the name of the variable from which another process could get it."""
    for url in spec.alerts:
        yield from secrets_in_alert(url)
    for stage in spec.stages:
        for name, text in stage.env.items():
            yield from _in_setting(name, text)
        for entry in stage.models or spec.models:
            yield from _in_setting("", entry.base_url or "")
            yield _UNNAMED, _in_arguments(entry.args)
            if entry.api_key_env:
                yield entry.api_key_env, parts_of(_variable_of(stage, entry.api_key_env).strip())
    for _, command in spec.commands:
        yield _UNNAMED, _in_arguments(command.argv)


def _in_setting(setting: str, text: str) -> Iterator[tuple[str, Iterable[str]]]:
    try:
        value = expand(text).strip()
    except UsageError:
        return
    secrets = list(secrets_in(setting.upper(), value))
    for name in names_in(text):
        taken = os.environ[name].strip()
        if any(taken in secret for secret in secrets) or taken in tokens_in_url(value):
            yield name, parts_of(taken)
        yield name, tokens_in_url(taken)
    if secrets:
        holders = (name for name, held in os.environ.items() if held == value)
        yield next(holders, setting or _UNNAMED), secrets


def _variable_of(stage: StageSpec, name: str) -> str:
    with suppress(KeyError, UsageError):
        return expand(stage.env[name])
    return os.environ.get(name, "")


def _in_arguments(words: Sequence[str]) -> Iterator[str]:
    """Yield a URL's password, the value of an option such as `--password`, and a token after any label."""
    line = " ".join(words)
    found = [secret for url in re.findall(r"://[^\s\"']+", line) for secret in secrets_in("", f"x{url}")]
    for label, separator, value in _LABELLED.findall(line):
        name = _as_variable(label)
        is_named = separator != " " and value[0] not in "/.~" and _CREDENTIAL_NAME.fullmatch(name)
        if is_named or (label != "--key" and is_secret_name(name) and is_token(value)):
            found.append(value)
    for pair, password in _PASSWORD_OPTION.findall(line):
        password = password or pair.partition(":")[2]
        found.append(password if any(spellings_of([password])) else pair)
    for script in words:
        with suppress(ValueError):
            found += _option_values([word.rstrip(";") for word in shlex.split(script)])
    # In a script, a dollar sign marks a reference to a secret, which is harmless.
    return chain(_option_values(words), (secret for secret in found if "$" not in secret))


def _option_values(words: Sequence[str]) -> Iterator[str]:
    for word, following in pairwise([*words, ""]):
        label, equals, value = word.partition("=")
        if re.fullmatch(r"[\w-]+" if equals else r"-[\w-]+", label):
            value = value if equals else following
            is_script = equals and " " in value
            if _CREDENTIAL_NAME.fullmatch(_as_variable(label)) and not (is_script or value[:1] in "-/@$"):
                yield value


@lru_cache(maxsize=1024)
def _as_variable(name: str) -> str:
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-")).upper()
