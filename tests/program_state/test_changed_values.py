"""A stage sees what the program has changed since its modules were imported, or the run is refused."""

import pytest

CONFIG = """
import contextvars, dataclasses, enum, functools, threading, types
DRY_RUN = False
HOSTS = ["production"]
LIMITS = {"mail": {"daily": 100}}
BIG = {str(n): [n] for n in range(2000)}
ALIAS = HOSTS
class Stage(enum.Enum):
    LIVE = "live"
    TEST = "test"
STAGE = Stage.LIVE
@dataclasses.dataclass
class Settings:
    target: str = "production"
    lock: object = dataclasses.field(default_factory=threading.Lock)
    retries = 3
    def describe(self):
        return f"{self.target} {self.retries} {DRY_RUN}"
settings = Settings()
class Slotted:
    __slots__ = ("target",)
slotted = Slotted()
slotted.target = "production"
options = types.SimpleNamespace(target="production")
user = contextvars.ContextVar("user", default="nobody")
local = threading.local()
@functools.cache
def cached_settings():
    return Settings()
def make():
    target = "production"
    def get():
        return target
    def put(value):
        nonlocal target
        target = value
    return get, put
get_target, put_target = make()
def send(to="production", hosts=HOSTS):
    return f"sent to {to} by {hosts}"
def pretend():
    return "pretended"
HANDLERS = {"mail": send}
def read(name):
    return globals()[name]
"""
CHANGES = [
    ("config.DRY_RUN = True", "config.DRY_RUN"),
    ("config.DRY_RUN = 0", "config.DRY_RUN"),
    ("config.DRY_RUN = True", "config.settings.describe()"),
    ("config.DRY_RUN = True", "getattr(config, 'DRY' + '_RUN')"),
    ("config.DRY_RUN = True", "config.read('DRY_RUN')"),
    ("config.DRY_RUN = True", "'{0.DRY_RUN}'.format(config)"),
    ("config.DRY_RUN = True", "__import__('importlib').import_module('con' + 'fig').DRY_RUN"),
    ("del config.DRY_RUN", "hasattr(config, 'DRY_RUN')"),
    ("config.NEW = 1", "getattr(config, 'NEW', None)"),
    ("config.HOSTS.append('test')", "config.ALIAS, config.ALIAS is config.HOSTS"),
    ("config.HOSTS[0] = 'test'", "config.send()"),
    ("config.HOSTS = ['test']", "config.HOSTS, config.ALIAS"),
    ("config.LIMITS['mail']['daily'] = 0", "config.LIMITS"),
    ("config.BIG['7'].append(1)", "config.BIG['7']"),
    ("config.STAGE = config.Stage.TEST", "config.STAGE is config.Stage.TEST"),
    ("config.settings.target = 'test'", "config.settings.describe()"),
    ("config.settings = config.Settings('test')", "config.settings.describe()"),
    ("config.Settings.retries = 0", "config.Settings().describe()"),
    ("config.Settings.describe = lambda self: 'patched'", "config.settings.describe()"),
    ("config.slotted.target = 'test'", "config.slotted.target"),
    ("config.options.target = 'test'", "config.options.target"),
    ("config.user.set('alice')", "config.user.get()"),
    ("config.local.user = 'alice'", "getattr(config.local, 'user', None)"),
    ("config.cached_settings().target = 'test'", "config.cached_settings().target"),
    ("config.put_target('test')", "config.get_target()"),
    ("config.send.__defaults__ = ('test', [])", "config.send()"),
    ("config.send = config.pretend", "config.send()"),
    ("config.send = lambda: 'mine'", "config.send()"),
    ("config.HANDLERS['mail'] = config.pretend", "config.HANDLERS['mail']()"),
]


@pytest.mark.parametrize(("change", "reading"), CHANGES)
@pytest.mark.parametrize("place", ["script", "module"])
def test_a_change_to_a_module_is_seen(program, change, reading, place):
    stage = f"import config\ndef stage(): return repr(({reading}))\n"
    script = f"{stage if place == 'script' else 'import config; from steps import stage'}\n"
    script += f"before = through_pipeline(stage)\n{change}\nassert same(stage) != before"
    program(script, config=CONFIG, steps=stage)


@pytest.mark.parametrize(
    "steps",
    [
        "import config\ndef go(): return config.DRY_RUN",
        "from config import DRY_RUN\ndef go(): return DRY_RUN",
        "from config import *\ndef go(): return DRY_RUN",
        "def go():\n    from config import DRY_RUN\n    return DRY_RUN",
        "def go():\n    from package import inner\n    return inner.value()",
    ],
)
def test_a_function_that_only_workers_import_sees_the_change(program, steps):
    script = """
        import config
        for wanted in (False, True, False):
            config.DRY_RUN = wanted
            assert through_pipeline("steps:go") is wanted
    """
    inner = "from config import DRY_RUN\ndef value(): return DRY_RUN"
    program(script, config="DRY_RUN = False", steps=steps, package__inner=inner)


def test_a_function_that_slices_reaches_its_worker(program):
    # Since Python 3.14 a slice of literals is a constant of the function's code.
    steps = """
        class Grid:
            def __getitem__(self, key): return repr(key)
        def go(): return ["abc"[1:], Grid()[:2, ::3], (lambda text: text[:-1][0:1])("xyz")]
    """
    program("import steps\nsame(steps.go)", steps=steps)


def test_runs_side_by_side_keep_their_own_values(program):
    script = """
        import asyncio, os, time, config
        class Account:
            name = ""
        pipeline = headway.Pipeline("p", deadline="2m")
        @pipeline.stage
        def fetch():
            open(CUSTOMER, "w").close()
            while not os.path.exists("bob"):
                time.sleep(0.01)
        @pipeline.stage
        def send(fetch):
            return [CUSTOMER, config.CUSTOMER, Account.name]
        async def serve(name):
            global CUSTOMER
            CUSTOMER = config.CUSTOMER = Account.name = name
            return (await pipeline.arun()).output
        async def main():
            return await asyncio.gather(serve("alice"), serve("bob"))
        assert asyncio.run(main()) == [["alice"] * 3, ["bob"] * 3]
    """
    program(script, config="CUSTOMER = None")


def test_runs_side_by_side_keep_their_own_environments(program):
    script = """
        import asyncio, os
        pipeline = headway.Pipeline("p", deadline="2m")
        pipeline.add("fetch", run='touch "$CUSTOMER"; until [ -e bob ]; do sleep 0.01; done')
        pipeline.add("shell", run='printf %s "$CUSTOMER $TO"', needs="fetch", env={"TO": "${CUSTOMER}"})
        @pipeline.stage
        def send(shell):
            return [*shell.split(), os.environ["CUSTOMER"]]
        async def serve(name):
            os.environ["CUSTOMER"] = name
            return (await pipeline.arun()).output
        async def main():
            return await asyncio.gather(serve("alice"), serve("bob"))
        assert asyncio.run(main()) == [["alice"] * 3, ["bob"] * 3]
    """
    program(script)


def test_a_task_can_set_a_variable_for_later_stages(program):
    script = """
        import os
        pipeline = headway.Pipeline("p", deadline="2m")
        @pipeline.stage(isolation="task")
        async def log_in():
            os.environ["REGION"] = "north"
        pipeline.add("use", run='printf %s "$REGION"', needs="log_in")
        assert pipeline.run().output == "north"
    """
    program(script)


def test_a_stages_env_is_seen_by_imports_and_through_any_name(program, monkeypatch):
    monkeypatch.setenv("TARGET", "production")
    script = """
        from os import environ, getenv
        import config
        look_up = environ.get
        config.SETTINGS["dry"] = True
        def stage():
            return [environ["TARGET"], getenv("TARGET"), look_up("TARGET"), config.TARGET, config.SETTINGS]
        found = through_pipeline(stage, env={"TARGET": "staging"})
        assert found == [*["staging"] * 4, {"target": "staging", "dry": True}]
    """
    config = "import os\nTARGET = os.environ['TARGET']\nSETTINGS = {'target': TARGET, 'dry': False}"
    program(script, config=config)


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        ("patch.setattr(requests, 'api_key', 'test', raising=False)", "getattr(requests, 'api_key', None)"),
        ("patch.setattr(requests.adapters, 'DEFAULT_RETRIES', 9)", "requests.adapters.DEFAULT_RETRIES"),
        ("patch.setattr(requests.Session, 'send', lambda *_, **__: 'fake')", "send()"),
        ("patch.setattr(json, 'dumps', lambda value: 'fake')", "json.dumps(1)"),
        ("patch.setattr(sys, 'argv', ['job', '--dry-run'])", "sys.argv[1:]"),
        ("decimal.getcontext().prec = 3", "decimal.Decimal(1) / 3"),
        ("socket.setdefaulttimeout(3)", "socket.getdefaulttimeout()"),
        ("os.umask(0o077)", "[mask := os.umask(0), os.umask(mask)]"),
    ],
)
def test_a_librarys_setting_is_seen(program, change, reading):
    script = f"""
        import decimal, json, os, socket, sys, requests
        def send():
            try:
                return requests.get("http://127.0.0.1:1")
            except requests.ConnectionError:
                return "real"
        def stage():
            return repr({reading})
        with pytest.MonkeyPatch.context() as patch, decimal.localcontext():
            patch.setitem(sys.modules, "__main__", sys.modules[__name__])
            before, mask = through_pipeline(stage), os.umask(0o022)
            try:
                {change}
                assert same(stage) != before
            finally:
                socket.setdefaulttimeout(None), os.umask(mask)
    """
    program(script)


def test_a_librarys_key_is_seen_though_the_stage_never_names_it(program, monkeypatch):
    import openai

    monkeypatch.setattr(openai, "api_key", "from the script")
    program("import openai\nassert same(lambda: openai.chat._client.api_key) == 'from the script'")


MAILER = """
import concurrent.futures, httpx, logging, queue, re, sqlite3, threading, uuid
log = logging.getLogger(__name__)
lock, pool, pattern = threading.RLock(), concurrent.futures.ThreadPoolExecutor(1), re.compile("a")
client = httpx.Client(base_url="http://127.0.0.1:1", headers={"x-session": uuid.uuid4().hex})
db = sqlite3.connect(":memory:")
stop = threading.Event()
lazy, opened = None, None
def lazy_client():
    global lazy
    if lazy is None:
        lazy = httpx.Client()
    return lazy
def open_store():
    global opened
    opened = sqlite3.connect(":memory:")
def use_other_store():
    global db
    db = sqlite3.connect("other.db")
def send():
    with lock:
        log.info("sending")
        try:
            client.get("/")
        except httpx.ConnectError:
            pass
        return [client.base_url.port, pool.submit(int).result(), db.execute("select 1").fetchone()[0],
                bool(lazy_client()), bool(pattern.match("a")), stop.is_set(), opened is None]
"""


def test_a_module_with_clients_and_locks_runs_before_and_after_they_are_used(program):
    script = """
        import mailer
        from mailer import client, lock
        assert same(mailer.send) == same(mailer.send) == [1, 0, 1, True, True, False, True]
        assert same(lambda: [lock.acquire(), lock.release(), client.base_url.port])
    """
    program(script, mailer=MAILER)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("mailer.client = httpx.Client(base_url='http://127.0.0.1:2')", "mailer.client"),
        ("mailer.client.base_url = 'http://127.0.0.1:2'", "mailer.client"),
        ("mailer.client.event_hooks['request'].append(lambda request: None)", "mailer.client"),
        ("mailer.db = sqlite3.connect('test.db')", "mailer.db"),
        ("mailer.use_other_store()", "mailer.db"),
        ("mailer.open_store()", "mailer.opened"),
        ("mailer.stop.set()", "mailer.stop"),
        ("mailer.db.row_factory = sqlite3.Row", "mailer.db"),
        ("mailer.db.executescript('create table t(x); insert into t values (1)')", "mailer.db"),
    ],
)
def test_a_client_that_the_program_changed_is_refused_by_name(program, change, name):
    program(f"import httpx, mailer, sqlite3\n{change}\nrefused(mailer.send, '\"{name}\"')", mailer=MAILER)


@pytest.mark.parametrize(
    "patch",
    [
        "'mailer.send'",
        "'mailer.send', autospec=True",
        "'mailer.Sender.deliver'",
        "'smtplib.SMTP'",
        "'smtplib.SMTP.sendmail'",
        "'requests.sessions.Session.request'",
        "'builtins.open'",
    ],
)
@pytest.mark.parametrize("stage", ["lambda: mailer.send()", "'steps:go'"])
def test_a_mock_is_refused_with_the_way_to_test(program, patch, stage):
    mailer = """
        import requests, smtplib
        class Sender:
            def deliver(self):
                open("sent", "w").close()
                return bool(smtplib.SMTP and requests.post)
        def send():
            return Sender().deliver()
    """
    script = f"""
        import mailer, os
        from unittest import mock
        pipeline = headway.Pipeline("p", deadline="2m")
        pipeline.add("it", call={stage})
        assert pipeline.run().output is True
        os.remove("sent")
        with mock.patch({patch}), pytest.raises(headway.PipelineError, match="is a mock.*headway.testing"):
            pipeline.run()
        assert not os.path.exists("sent") and pipeline.run().output is True
    """
    program(script, mailer=mailer, steps="import mailer\ndef go(): return mailer.send()")


def test_a_scripts_closures_caches_and_dynamic_lookups_work_as_they_do_directly(program):
    script = """
        import functools
        RATE = 2
        @functools.cache
        def double(n):
            return n * RATE
        def make():
            total = 0
            def add():
                nonlocal total
                total += 1
            return add, lambda: total
        add, get = make()
        assert through_pipeline(lambda: [add(), get(), double(2)]) == [None, 1, 4]
    """
    program(script)


def test_the_code_that_was_imported_runs_though_its_file_has_been_edited(program):
    script = """
        import pathlib, steps
        pathlib.Path("steps.py").write_text("WORD = 'newer'\\ndef go(): return WORD + '!'")
        assert same(steps.go) == "old"
    """
    program(script, steps="WORD = 'old'\ndef go(): return WORD")


def test_arrays_are_carried_when_they_are_changed_in_place(program):
    script = """
        import model
        def stage():
            return float(model.WEIGHTS.sum())
        assert same(stage) == 0
        model.WEIGHTS[5] = 2
        assert same(stage) == 2
    """
    program(script, model="import numpy\nWEIGHTS = numpy.zeros(1000)")


def test_a_parameter_with_no_annotation_gets_an_instance_of_the_scripts_class(program):
    script = """
        import dataclasses
        @dataclasses.dataclass
        class Plan:
            title: str
        pipeline = headway.Pipeline("p", deadline="2m")
        @pipeline.stage(gate=lambda planner: planner.title == "tides")
        def planner() -> Plan:
            return Plan("tides")
        pipeline.add("writer", call=lambda planner: type(planner).__name__)
        assert pipeline.run().output == "Plan"
    """
    program(script)


@pytest.mark.parametrize(
    "change",
    [
        "session.headers['Authorization'] = 'test'",
        "session.cookies.set('user', 'alice')",
        "session.params['dry'] = 1",
        "session.mount('https://', requests.adapters.HTTPAdapter(max_retries=3))",
        "parser.set_defaults(dry=True)",
    ],
)
def test_a_change_inside_a_librarys_object_is_seen(program, change):
    api = """
        import argparse, requests
        session, parser = requests.Session(), argparse.ArgumentParser()
        session.headers["Authorization"] = "live"
        def stage():
            held = session.headers, session.cookies, session.params, vars(parser.parse_args([]))
            return [*map(dict, held), session.adapters["https://"].max_retries.total]
    """
    program(f"from api import *\nbefore = same(stage)\n{change}\nassert same(stage) != before", api=api)


def test_a_librarys_context_is_refused(program):
    script = """
        import click, pydantic_ai, agents
        with click.Context(click.Command("job")):
            refused(lambda: bool(click.get_current_context(silent=True)), "reads a context")
        assert same(agents.ask) == "real"
        with agents.agent.override(model=agents.TestModel(custom_output_text="fake")):
            refused(agents.ask, '"agents.agent"')
    """
    agents = """
        from pydantic_ai import Agent
        from pydantic_ai.models.test import TestModel
        agent = Agent(TestModel(custom_output_text="real"))
        def ask():
            return agent.run_sync("Hello").output
    """
    program(script, agents=agents)


def test_subclasses_that_the_program_imported_are_found(program):
    base = "class Plugin: pass\ndef stage(): return [each.__name__ for each in Plugin.__subclasses__()]"
    script = "import base, mail\nclass Own(base.Plugin): pass\nassert same(base.stage) == ['Mail', 'Own']"
    program(script, base=base, mail="import base\nclass Mail(base.Plugin): pass")
