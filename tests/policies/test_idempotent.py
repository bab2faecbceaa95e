import asyncio
import dataclasses
import functools
import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from collections import namedtuple
from datetime import date
from decimal import Decimal
from pathlib import Path

import attrs
import msgspec
import pydantic
import pytest

from headway import DeadlineExceeded, InDoubtError, TransientError, UsageError, deadline, idempotent, retry
from headway.policies.idempotent import claims
from headway.store import open_store
from tests.policies.scripted import Scripted


class Receipt(pydantic.BaseModel):
    day: date


@dataclasses.dataclass
class Order:
    id: int


def once(script, **options):
    return idempotent(**options)(lambda *args, **kwargs: script())


def test_a_repeat_gets_the_first_result_until_the_ttl_passes(clock):
    call = once(Scripted(None, "second"), ttl="1h")
    assert [call(), call()] == [None, None]
    clock.sleep(3601)
    assert call() == "second"


def test_calls_are_the_same_however_their_arguments_are_spelled():
    script = Scripted(*range(9))
    send = idempotent(lambda to, options=None: script())
    assert send("a") == send(to="a") == send("a", None) != send("b")
    assert send("a", {"x": 1, 2: {"p", "q"}}) == send("a", {2: {"q", "p"}, "x": 1})


def test_different_arguments_are_different_calls():
    day = date(2027, 1, 2)
    values = [
        1,
        "1",
        True,
        None,
        [1],
        {"1": 1},
        {1: 1},
        b"1",
        day,
        str(day),
        Order(1),
        Order(2),
        Receipt(day=day),
    ]
    call = once(Scripted(*range(99)))
    assert [call(value) for value in values * 2] == [*range(len(values))] * 2


def test_an_object_that_cannot_be_compared_needs_a_key():
    script = Scripted(1, 2)
    with pytest.raises(UsageError, match="key=lambda"):
        once(script)(script)
    call = once(script, key=lambda client, order: order.id)
    assert [call(object(), Order(7)), call(object(), Order(7)), call(object(), Order(8))] == [1, 1, 2]


def test_a_stage_key_scopes_a_call_unless_it_has_its_own(enter_stage):
    scoped, keyed = once(Scripted(1, 2)), once(Scripted(1, 2), key=lambda: "k")
    seen = [(scoped(), keyed()) for key in "aab" if enter_stage(key=key)]
    assert seen == [(1, 1), (1, 1), (2, 1)]


@pytest.mark.parametrize(
    "result", [{"a": [1.5, "한"]}, (1, 2), Order(1), Receipt(day=date.min), date.max, b"x"]
)
def test_a_result_comes_back_as_its_own_type(result):
    call = once(Scripted(result, "again"))
    assert call() is result
    assert call() == result


def test_a_return_annotation_describes_nested_results():
    @idempotent
    def orders() -> dict[int, list[Order]]:
        return {1: [Order(2)]}

    assert orders() == orders() == {1: [Order(2)]}


def test_a_result_that_cannot_be_kept_is_still_not_run_again():
    script = Scripted(object())
    once(script)()
    with pytest.raises(UsageError, match="already run"):
        once(script)()
    assert script.calls == 1


@pytest.mark.parametrize("error", [TransientError(kind="timeout"), ValueError, ConnectionRefusedError])
def test_a_call_that_reported_its_failure_may_run_again(error):
    assert retry(base=0)(once(Scripted(error, "ok")))() == "ok"


@pytest.mark.parametrize("error", [TimeoutError, ConnectionResetError, KeyboardInterrupt])
def test_a_call_that_may_have_landed_is_in_doubt_until_answered(error):
    call = once(script := Scripted(error, "ran"))
    with pytest.raises(error):
        call()
    with pytest.raises(InDoubtError) as raised:
        retry(call)()
    idempotent.resolve(raised.value.key, {"id": 7})
    assert (call(), script.calls) == ({"id": 7}, 1)
    with pytest.raises(UsageError, match="in doubt"):
        idempotent.clear(raised.value.key)


def test_concurrent_tasks_run_it_once_and_wait_within_their_deadlines(clock):
    script = Scripted(1, 2)

    @idempotent
    async def slow():
        await asyncio.sleep(5)
        return script()

    async def main():
        return await asyncio.gather(*(slow() for _ in range(9)), deadline(1)(slow)(), return_exceptions=True)

    *results, late = clock.run(main())
    assert results == [1] * 9 and isinstance(late, DeadlineExceeded)


def test_calling_itself_is_refused_rather_than_waited_for():
    @idempotent
    def loop():
        loop()

    with pytest.raises(UsageError, match="itself"):
        loop()


def test_a_caller_on_another_machine_is_trusted_only_for_its_lease(home, clock):
    call = once(script := Scripted(TimeoutError))
    with pytest.raises(TimeoutError):
        call()
    shared = open_store(home).shared
    [key] = shared.all(claims.CALLS, claims.Entry)
    elsewhere = claims.Entry("running", "elsewhere", clock.wall() + 30)
    shared.update(claims.CALLS, key, claims.Entry, lambda _: (elsewhere, None))
    with pytest.raises(InDoubtError):
        call()
    assert 30 <= clock.now < 31 and script.calls == 1


SENDER = """
import os, sys, time, headway

@headway.idempotent
def send(to):
    with open("sent", "a") as log:
        log.write("x")
    time.sleep(float(sys.argv[1]))
    return os.getpid()

print(send("ada"))
"""


@pytest.fixture
def sender(tmp_path):
    (tmp_path / "sender.py").write_text(SENDER)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda seconds: subprocess.Popen(
        [sys.executable, "sender.py", str(seconds)], cwd=tmp_path, **pipes
    )


def test_racing_processes_run_it_once(sender, tmp_path, home):
    answers = {process.communicate()[0] for process in [sender(0.3) for _ in range(5)]}
    assert len(answers) == 1 and int(*answers) and (tmp_path / "sent").read_text() == "x"
    assert not os.listdir(home / "calls")


def test_after_a_kill_the_printed_command_clears_the_doubt(sender, tmp_path):
    sent = tmp_path / "sent"
    victim = sender(60)
    while not (sent.exists() and sent.read_text()):
        assert victim.poll() is None
        time.sleep(0.01)
    waiter = sender(0)
    victim.kill()
    victim.communicate()
    complaint = waiter.communicate()[1]
    assert "InDoubtError" in complaint and sent.read_text() == "x"
    subprocess.run(re.search("It did not: (.*)", complaint)[1], shell=True, check=True, env={})
    assert int(sender(0).communicate()[0]) and sent.read_text() == "xx"


def test_lambdas_and_closures_never_get_each_others_results():
    def sender(channel):
        return idempotent(lambda to: [channel, to])

    email, sms = idempotent(lambda to: ["email", to]), idempotent(lambda to: ["sms", to])
    assert (email(1), sms(1)) == (["email", 1], ["sms", 1])
    assert sender("email")(1) == sender("email")(1) == ["email", 1]
    with pytest.raises(UsageError, match="key="):
        sender("sms")(1)


@pytest.mark.parametrize("result", [{"a": (1, [2])}, b"\xff", {1: {b"x"}, (2, 3): {"bytes": ""}}])
def test_built_in_values_come_back_exactly(result):
    call = once(Scripted(result))
    assert call() == call() == result


class Channel:
    def __init__(self, name):
        self.name, self.lock, self.itself = name, threading.Lock(), self

    def __call__(self, to):
        return self.name


@dataclasses.dataclass
class Account:
    name: str

    def send(self, to, **options):
        return self.name


def tagged(to, **options):
    return options["name"]


def closure(held, read):
    return lambda to: read(held)


def wrapped(name):
    @functools.wraps(tagged)
    def wrapper(to):
        return tagged(to, name=name)

    return wrapper


def assigning(name):
    def send(to):
        nonlocal name
        name += "!"
        return name[:-1]

    return send


def filled_in_later(name):
    settings = {}
    send = idempotent(lambda to: settings["name"])
    settings["name"] = name
    return send


HOLDERS = {
    "list": lambda name: closure([name], lambda held: held[0]),
    "dict": lambda name: closure({"to": {name}}, lambda held: min(held["to"])),
    "object": lambda name: closure(Channel(name), lambda held: held.name),
    "closure": lambda name: closure(lambda: name, lambda held: held()),
    "default": lambda name: closure(lambda name=name: name, lambda held: held()),
    "method": lambda name: closure(Account(name).send, lambda held: held(1)),
    "callable object": Channel,
    "retried callable object": lambda name: retry(Channel(name)),
    "decorator": wrapped,
    "nonlocal": assigning,
}


@pytest.mark.parametrize("make", [*HOLDERS.values(), filled_in_later], ids=[*HOLDERS, "filled in later"])
def test_a_function_that_holds_other_values_is_refused_and_one_that_holds_the_same_is_a_repeat(make):
    def send(name):
        return (make(name) if make is filled_in_later else idempotent(make(name)))(1)

    assert send("email") == send("email") == "email"
    with pytest.raises(UsageError, match="key="):
        send("sms")


@pytest.mark.parametrize(
    "make",
    [
        lambda name: Account(name).send,
        lambda name: retry(Account(name).send),
        lambda name: functools.partial(Account(name).send, urgent=True),
        lambda name: functools.partial(tagged, name=name),
        lambda name: retry(functools.partial(tagged, name=name)),
    ],
)
def test_what_a_method_or_partial_has_bound_is_an_argument(make):
    assert [idempotent(make(name))(1) for name in ("email", "sms", "email")] == ["email", "sms", "email"]


def test_what_cannot_be_read_matches_only_in_the_same_function():
    def counter(database):
        return idempotent(lambda: database.execute("SELECT random()").fetchone()[0])

    first, second = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    count = counter(first)
    assert count() == count()
    with pytest.raises(UsageError, match="key="):
        counter(second)()
    first.close(), second.close()


def test_a_functions_own_changes_do_not_make_it_another_but_those_of_others_do():
    sent = []

    def sender():
        return idempotent(lambda to: sent.append(to))

    for send in (sender(), sender()):
        send("a"), send("b"), send("a")
    assert sent == ["a", "b"]
    sent.append("from elsewhere")
    with pytest.raises(UsageError, match="key="):
        sender()("a")


def test_a_captured_variable_that_has_moved_on_is_noticed():
    user = "ada"
    greet = idempotent(lambda: user)
    assert greet() == "ada"
    user = "bob"
    with pytest.raises(UsageError, match="key="):
        greet()


def test_named_tuples_of_other_types_are_other_arguments():
    call = once(Scripted(1, 2))
    assert [call(namedtuple(name, "id")(7)) for name in ("Charge", "Refund")] == [1, 2]


RESTARTED = """
import functools, os, headway

def traced(function):
    log = open(os.devnull, "w")
    return functools.wraps(function)(lambda: log.write("x") and function())

@headway.idempotent
@traced
def defined():
    return os.getpid()

def make(seen):
    return headway.idempotent(lambda: seen.add("more") or os.getpid())

print(defined(), make(set("abcdefgh"))())
"""


def test_another_process_makes_the_same_call(tmp_path):
    (tmp_path / "restarted.py").write_text(RESTARTED)
    first, second = (subprocess.check_output([sys.executable, tmp_path / "restarted.py"]) for _ in range(2))
    assert first == second


class Login(pydantic.BaseModel):
    token: pydantic.SecretStr

    @pydantic.field_serializer("token")
    def reveal(self, token):
        return token.get_secret_value()


class Excluding(pydantic.BaseModel):
    to: str = pydantic.Field("nobody", exclude=True)


@pytest.mark.parametrize(
    ("result", "fault"),
    [(Login(token="abc123"), '"token" is a secret.*environment'), (Excluding(to="abc123"), '"to" would be')],
)
def test_a_repeat_is_told_which_field_was_not_stored(result, fault, home):
    call = once(Scripted(result))
    assert call() is result
    with pytest.raises(UsageError, match=f"already run.*{fault}"):
        call()
    assert "abc123" not in str(open_store(home).shared.all(claims.CALLS, claims.Entry))


def test_a_doubt_is_not_resolved_with_a_secret():
    call = once(Scripted(TimeoutError))
    with pytest.raises(TimeoutError):
        call()
    with pytest.raises(InDoubtError) as raised:
        call()
    with pytest.raises(UsageError, match="is a secret"):
        idempotent.resolve(raised.value.key, Login(token="abc123"))
    idempotent.resolve(raised.value.key, 7)
    assert call() == 7


@dataclasses.dataclass
class Initialised:
    account: dataclasses.InitVar[str]
    unset: int = dataclasses.field(init=False)

    def __post_init__(self, account):
        self._account = account


class Private(pydantic.BaseModel):
    _account: str = ""


class Open(msgspec.Struct, dict=True):
    id: int = 1


@attrs.define(slots=False)
class Defined:
    id: int = 1


class Slotted(list):
    __slots__ = ("_account",)


def carrying(kind, *contents):
    def make(account):
        value = kind(*contents)
        value._account = account
        return value

    return make


@pytest.mark.parametrize(
    "make",
    [
        Initialised,
        pydantic.SecretStr,
        pydantic.Secret[str],
        lambda token: Login(token=token),
        lambda to: Excluding(to=to),
        lambda token: Defined(pydantic.SecretStr(token)),
        lambda name: type(name, (list,), {})(),
        carrying(Order, 1),
        *map(carrying, (Private, Open, Defined, Slotted)),
        *(carrying(type("Sub", (base,), {})) for base in (list, dict, str, tuple, set, namedtuple("N", ""))),
    ],
)
def test_all_that_an_object_holds_tells_calls_apart(make):
    call = once(Scripted(1, 2, 3))
    assert [call(make(account)) for account in ("alice", "bob", "alice")] == [1, 2, 1]


def test_filling_a_cache_does_not_make_another_call():
    @dataclasses.dataclass
    class Client:
        folder: Path
        others: tuple = (uuid.UUID(int=1), re.IGNORECASE, Decimal(1))

        @functools.cached_property
        def session(self):
            return object(), hash(self.folder), self.folder.parts

        @idempotent
        def charge(self):
            return self.session and os.urandom(8)

    client = Client(Path("a/b"))
    assert client.charge() == client.charge()
