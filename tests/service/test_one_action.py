"""In Chromium, a press gives one action, on what was aimed at. One server takes all of this module's runs."""

import re
import time
from contextlib import closing
from importlib.resources import files
from typing import NamedTuple

import pytest
from starlette.routing import Route, compile_path

from headway.core.breaker import BreakerRules
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.policies.shared_breakers import SharedBreaker
from headway.service.dashboard.app import ROUTES
from headway.store import open_store
from tests.cli.shell import pipeline, start, wait_for_file
from tests.service.serving import Server, eventually, lines_of

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.browser

CHANGING = 'form[method="post"] button'
NOTE_EFFECT = "echo $HEADWAY_STAGE >> $HEADWAY_RUN_ID"
PIPELINES = {
    "reviews": f"""
        first: {{needs: [], run: {NOTE_EFFECT}, approved_by: human, optional: true}}
        second: {{needs: [], run: {NOTE_EFFECT}, approved_by: human, optional: true}}
    """,
    "drafts": f"""
        write: {{run: echo the same draft}}
        post: {{run: {NOTE_EFFECT}, approved_by: human, on_reject: {{redo: write, times: 3}}}}
    """,
    "doubtful": f"pay: {{run: '{NOTE_EFFECT}; kill -9 $$', effect: true}}",
    "stuck": "pay: {run: 'true', effect: true, compensate: exit 65}\nthen: {run: exit 65}",
    "unsure": "pay: {run: 'kill -9 $$', effect: true, compensate: exit 65}\nthen: {run: exit 65}",
    "failing": f"fail: {{run: '{NOTE_EFFECT}; exit 65'}}",
    "tidy": "work: {run: sleep 170}\nclean: {run: sleep 170, always: true}",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("one_action")


@pytest.fixture(scope="module")
def server(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HEADWAY_HOME", str(folder / "home"))
        for name in ("HEADWAY_STORE", "HEADWAY_TEMPORAL"):
            patch.delenv(name, raising=False)
        served = [pipeline(stages, "deadline: 10m", name) for name, stages in PIPELINES.items()]
        # The server leaves an interrupted run alone once a newer one has replaced it.
        hold = "a: {run: '[ -e began ] || { echo > began; sleep 170; }'}"
        served.append(pipeline(hold, "deadline: 30m\noverlap: replace", "replaced"))
        with start("run", "replaced.yaml") as owner:
            wait_for_file("began")
            owner.kill()
        with start("run", "replaced.yaml") as successor:
            assert successor.wait() == 0
        started = Server(*served)
    with closing(started):
        yield started


class Reader:
    """A page, the changes that it has asked for, and a mouse whose events carry the times that we say."""

    def __init__(self, page, server, path, *, live=True):
        self.page, self._posts = page, []
        self._input = page.context.new_cdp_session(page)
        page.on("request", lambda request: request.method == "POST" and self._posts.append(request))
        if not live:
            page.route("**/events", lambda route: None)
        page.goto(f"{server.url}{path}?token={server.token}")

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True).first

    def middle_of(self, label):
        button = self.button(label)
        button.hover()
        expect(button).to_be_enabled()
        box = button.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def click(self, point, at, count=1):
        """It is sent no earlier than `at`. A busy machine delivers it later, as it would a real one."""
        time.sleep(max(0, at - time.time()))
        event = {"x": point[0], "y": point[1], "button": "left", "clickCount": count, "timestamp": at}
        for kind in ("mousePressed", "mouseReleased"):
            self._input.send("Input.dispatchMouseEvent", {"type": kind, **event})

    def key(self, name, at, *, held=False):
        code, text = {"Enter": (13, "\r"), "Tab": (9, "")}[name]
        event = {"key": name, "windowsVirtualKeyCode": code, "text": text, "timestamp": at}
        self._input.send("Input.dispatchKeyEvent", {"type": "keyDown", "autoRepeat": held, **event})

    def wait_for_control_at(self, point):
        """Returns once the reply to the last change has been drawn, and a control lies at the point."""
        look = """([x, y, changing]) =>
            !document.querySelector("[aria-busy]") && document.elementFromPoint(x, y).matches(changing)"""
        eventually(lambda: self.page.evaluate(look, [*point, CHANGING]))

    def posts(self):
        self.page.evaluate("fetch('/healthz').then(() => null)")  # Requests are reported in order.
        return self._posts

    def told(self, text):
        expect(self.page.get_by_role("alert")).to_contain_text(text)


@pytest.fixture
def effects(folder):
    return lambda run: lines_of(folder / run)


def ended(server, name):
    return server.wait(server.start(name))["run_id"]


def waiting(server, name="reviews"):
    return server.wait(server.start(name), "WAITING")["run_id"]


def run_page(name):
    return lambda server, _: f"/runs/{server.wait(server.start(name), 'WAITING')['run_id']}"


def letters_page(server, _):
    for _ in range(2):
        ended(server, "failing")
    return "/dead-letters"


def discarded_page(server, _):
    run = ended(server, "failing")
    server.post(f"/api/dead-letters/{run}/discard", 200)
    return f"/runs/{run}"


def interrupted_page(server, _):
    return f"/runs/{server.get('/api/runs', pipeline='replaced')[-1]['run_id']}"


def breakers_page(_, folder):
    spent = Failure(FailureClass.PERMANENT, FailureKind.QUOTA, retry_after=3600)
    for name in ("one", "other"):
        breaker = SharedBreaker(open_store(folder / "home"), name, BreakerRules(obey_waits=True))
        breaker.failed(breaker.state().epoch, spent)
    return "/breakers"


class Control(NamedTuple):
    route: str
    prepare: object
    """Makes a page that has the control, and returns its path."""


CONTROLS = {
    "Start a run": Control("/api/runs", lambda *_: "/pipelines"),
    "Approve": Control("/api/runs/{id}/approve", run_page("reviews")),
    "Reject": Control("/api/runs/{id}/reject", run_page("reviews")),
    "Stop the run": Control("/api/runs/{id}/cancel", run_page("reviews")),
    "It happened": Control("/api/runs/{id}/reconcile", run_page("doubtful")),
    "It did not happen": Control("/api/runs/{id}/reconcile", run_page("doubtful")),
    "I have undone it": Control("/api/runs/{id}/reconcile", run_page("stuck")),
    "Try again to put it right": Control("/api/runs/{id}/resume", run_page("stuck")),
    "Resume": Control("/api/runs/{id}/resume", interrupted_page),
    "Redo with a fresh deadline": Control("/api/runs/{id}/retry", run_page("failing")),
    "Retry": Control("/api/dead-letters/{id}/retry", letters_page),
    "Investigate": Control("/api/dead-letters/{id}/investigate", letters_page),
    "Resolve": Control("/api/dead-letters/{id}/resolve", letters_page),
    "Discard": Control("/api/dead-letters/{id}/discard", letters_page),
    "Reopen": Control("/api/dead-letters/{id}/investigate", discarded_page),
    "Close it now": Control("/api/breakers/reset", breakers_page),
}
IN_MENUS = ("Stop the run", "Redo with a fresh deadline")
ONLY_READING = {"Dismiss", "Filter", "Go", "Open", "Show"}

# Every control, even in a closed menu, lies on one spot, so the next one is always under the pointer.
PILED_UP = f"""
    form, .menu {{ position: static !important; }}
    .menu::details-content {{ content-visibility: visible; }}
    {CHANGING} {{ position: fixed; top: 300px; left: 300px; width: 240px; z-index: 1; }}
"""
LIFT = """button => {
    const sheet = new CSSStyleSheet(), steps = [];
    for (let node = button; node.parentElement; node = node.parentElement) {
        steps.unshift(`:nth-child(${[...node.parentElement.children].indexOf(node) + 1})`);
    }
    sheet.replaceSync(`:root > ${steps.join(" > ")} { z-index: 2 !important; }`);
    document.adoptedStyleSheets = [sheet];
}"""


def test_every_control_that_changes_something_is_listed():
    changing_routes = {route.path for route in ROUTES if isinstance(route, Route) and "POST" in route.methods}
    without_a_form = {"/api/runs/{id}/answer"}
    assert changing_routes - without_a_form == {control.route for control in CONTROLS.values()}
    dashboard = files("headway.service.dashboard")
    templates, scripts = (
        "".join(f.read_text() for f in (dashboard / d).iterdir()) for d in ("templates", "static")
    )
    labels = []
    for content in re.findall(r"<button\b[^>]*>(.*?)</button>", templates, re.DOTALL):
        labels += re.findall(r'"([A-Z][a-z ]+)"', content) or [content]
    # These three are written by one loop, whose routes are checked above.
    labels += ["Investigate", "Resolve", "Discard"]
    assert sorted(label for label in labels if label not in ONLY_READING) == sorted(CONTROLS)
    assert not re.search(r'<input[^>]*type="(submit|image)"', templates)
    assert scripts.count('"POST"') == 1, "only the forms may send changes"


@pytest.mark.parametrize("label", CONTROLS)
def test_a_double_click_is_one_action(page, server, folder, label):
    style = (files("headway.service.dashboard") / "static/style.css").read_text() + PILED_UP
    page.route("**/style.css", lambda route: route.fulfill(body=style, content_type="text/css"))
    reader = Reader(page, server, CONTROLS[label].prepare(server, folder))
    page.locator(CHANGING).get_by_text(label, exact=True).first.evaluate(LIFT)
    point, began = (400, 315), time.time()
    reader.click(point, began)
    reader.click(point, began + 0.1)
    # One more click, 300 ms later by its own clock, is held back until the next control has slid under it.
    if label == "Start a run":
        page.wait_for_url("**/runs/*")
    reader.wait_for_control_at(point)
    reader.click(point, began + 0.4)
    [post] = reader.posts()
    assert compile_path(CONTROLS[label].route)[0].match(post.url.removeprefix(server.url))
    assert post.response().ok


@pytest.mark.parametrize(("gap", "count"), [(0.1, 2), (0.2, 1), (0.3, 1)])
def test_a_double_click_approves_one_of_two_posts_and_a_later_click_the_other(
    page, server, effects, gap, count
):
    run = waiting(server)
    reader = Reader(page, server, f"/runs/{run}")
    point, began = reader.middle_of("Approve"), time.time()
    reader.click(point, began)
    reader.wait_for_control_at(point)
    reader.click(point, began + gap, count)
    assert len(reader.posts()) == 1
    assert eventually(lambda: effects(run)) == ["first"]
    reader.button("Approve").click()
    assert server.wait(run)["status"] == "SUCCEEDED" and effects(run) == ["first", "second"]


def test_a_double_click_on_a_link_presses_nothing_on_the_next_page(page, server):
    style = (files("headway.service.dashboard") / "static/style.css").read_text() + PILED_UP
    style += "#needs li:first-child .button { position: fixed; top: 300px; left: 300px; width: 240px; }"
    page.route("**/style.css", lambda route: route.fulfill(body=style, content_type="text/css"))
    waiting(server)
    reader, point = Reader(page, server, "/"), (400, 315)
    reader.click(point, began := time.time())
    page.wait_for_url("**/runs/*")
    reader.wait_for_control_at(point)
    reader.click(point, began + 0.3)
    assert not reader.posts()


def test_nothing_can_be_pressed_before_the_script_has_loaded(page, server):
    run = ended(server, "failing")
    page.route("**/app.js", lambda route: route.abort())
    Reader(page, server, f"/runs/{run}")
    controls = page.locator(CHANGING).all()
    assert controls and not any(control.is_visible() for control in controls)


def test_a_click_just_after_an_update_moved_the_controls_does_nothing(page, server, effects):
    run = waiting(server)
    reader = Reader(page, server, f"/runs/{run}")
    point = reader.middle_of("Approve")
    page.evaluate("""new MutationObserver(() => {
        if (document.querySelectorAll(".review").length === 1) window.slidAt ??= Date.now() / 1000;
    }).observe(document.body, {childList: true, subtree: true})""")
    server.post(f"/api/runs/{run}/reject", 200, stage="first")
    slid_at = eventually(lambda: page.evaluate("window.slidAt"))
    reader.wait_for_control_at(point)
    reader.click(point, slid_at + 0.2)
    assert not reader.posts()
    reader.told("The page changed just as you pressed")
    reader.button("Approve").click()
    assert server.wait(run)["status"] == "SUCCEEDED" and effects(run) == ["second"]


@pytest.mark.parametrize("held", [False, True], ids=["twice", "held"])
def test_enter_repeated_is_one_action(page, server, effects, held):
    run = ended(server, "doubtful")
    reader = Reader(page, server, f"/runs/{run}")
    reader.button("It did not happen").focus()
    reader.key("Enter", began := time.time())
    expect(page.locator("#stage-pay")).to_contain_text("Attempt 2")
    reader.button("It did not happen").focus()
    reader.key("Enter", time.time() + 1 if held else began + 0.3, held=held)
    assert len(reader.posts()) == 1 and effects(run) == ["pay", "pay"]


def test_tab_and_enter_do_not_press_a_control_that_has_only_just_come(page, server):
    run = ended(server, "failing")
    reader, began = Reader(page, server, f"/runs/{run}"), time.time()
    server.post(f"/api/dead-letters/{run}/discard", 200)
    expect(reader.button("Reopen")).to_be_visible()
    page.locator(".menu summary").focus()
    reader.key("Tab", began)
    expect(reader.button("Reopen")).to_be_focused()
    reader.key("Enter", began + 0.1)
    assert not reader.posts()
    reader.told("The page changed just as you pressed")


def test_the_focus_never_passes_to_another_control(page, server):
    run = ended(server, "failing")
    reader = Reader(page, server, f"/runs/{run}")
    reader.button("Investigate").focus()
    server.post(f"/api/dead-letters/{run}/discard", 200)
    expect(reader.button("Reopen")).to_be_enabled()
    page.keyboard.press("Enter")
    assert not reader.posts()


def test_a_note_stays_with_its_card_and_goes_with_it(page, server):
    run = waiting(server)
    reader = Reader(page, server, f"/runs/{run}")
    page.get_by_label("Note").last.fill("For the second.")
    server.post(f"/api/runs/{run}/approve", 200, stage="first")
    expect(page.get_by_label("Note")).to_have_count(1)
    expect(page.get_by_label("Note")).to_have_value("For the second.")
    expect(page.get_by_label("Note")).to_be_focused()
    server.post(f"/api/runs/{run}/approve", 200, stage="second")
    reader.told("What you typed was not sent")


def test_a_note_does_not_pass_to_the_next_question_about_the_same_draft(page, server):
    run = waiting(server, "drafts")
    Reader(page, server, f"/runs/{run}")
    page.get_by_label("Note").fill("For the first draft.")
    server.post(f"/api/runs/{run}/reject", 200)
    expect(page.locator("#stage-write")).to_contain_text("Attempt 2")
    expect(page.get_by_label("Note")).to_have_value("")


def test_the_back_button_does_not_put_a_note_on_a_later_question(page, server):
    run = waiting(server, "drafts")
    Reader(page, server, f"/runs/{run}")
    page.get_by_label("Note").fill("For the first draft.")
    page.get_by_role("link", name="Breakers").click()
    page.wait_for_url("**/breakers")
    server.post(f"/api/runs/{run}/reject", 200)
    server.wait(run, "WAITING")
    page.go_back()
    expect(page.locator("#stage-write")).to_contain_text("Attempt 2")
    assert page.get_by_label("Note").input_value() == ""


def test_typed_input_stays_in_its_field_when_the_pipeline_gains_one(page, serve):
    file = pipeline("a: {run: 'true'}", "deadline: 90s\ninputs: {topic: }")
    Reader(page, serve(file), "/pipelines")
    page.get_by_label("topic").fill("tides")
    pipeline("a: {run: 'true'}", "deadline: 90s\ninputs: {recipient: '', topic: }")
    expect(page.get_by_label("recipient")).to_be_visible()
    assert [page.get_by_label(name).input_value() for name in ("recipient", "topic")] == ["", "tides"]


def test_a_start_whose_reply_was_lost_is_one_run_and_the_next_start_is_another(page, server):
    def lose_reply(route):
        server.http.post("/api/runs", content=route.request.post_data)
        route.abort()

    def count():
        return len(server.get("/api/runs", pipeline="reviews", limit=1000))

    reader, before = Reader(page, server, "/pipelines"), count()
    page.route("**/api/runs", lose_reply, times=1)
    point = reader.middle_of("Start a run")
    reader.click(point, began := time.time())
    reader.told("Failed to fetch")
    reader.click(point, began + 1)
    page.wait_for_url("**/runs/*")
    assert count() == before + 1
    page.go_back()
    reader.click(reader.middle_of("Start a run"), max(time.time(), began + 2))
    page.wait_for_url("**/runs/*")
    assert count() == before + 2


def press_on_two_pages(page, server, path, label, between):
    """The second page hears of no change, as on a laptop that has just woken. Returns its reader."""
    readers = Reader(page, server, path), Reader(page.context.new_page(), server, path, live=False)
    if label in IN_MENUS:
        for reader in readers:
            reader.page.locator(".menu summary").click()
    readers[0].button(label).click()
    assert readers[0].posts()[0].response().ok
    eventually(between)
    readers[1].button(label).click()
    assert readers[1].posts()[0].response().status == 409
    return readers[1]


def test_two_pages_give_one_answer_to_a_doubt(page, server, effects):
    run = ended(server, "doubtful")
    late = press_on_two_pages(
        page, server, f"/runs/{run}", "It did not happen", lambda: len(effects(run)) == 2 and server.wait(run)
    )
    late.told('"pay" was already answered: it did not happen')
    assert effects(run) == ["pay", "pay"]
    # The refusal brings the page up to date, and the new question can be answered.
    expect(late.page.locator("#stage-pay")).to_contain_text("Attempt 2")
    late.button("It happened").click()
    eventually(lambda: server.get(f"/api/runs/{run}")["status"] == "SUCCEEDED")


@pytest.mark.parametrize(("label", "verdict"), [("Approve", "approved"), ("Reject", "rejected")])
def test_two_pages_give_one_verdict(page, server, label, verdict):
    run = waiting(server, "drafts")
    late = press_on_two_pages(page, server, f"/runs/{run}", label, lambda: server.wait(run, "WAITING"))
    late.told(f'"post" was already {verdict} by dashboard')
    assert len(server.get(f"/api/runs/{run}")["stages"]["post"]["verdicts"]) == 1


@pytest.mark.parametrize(
    ("label", "why"), [("Redo with a fresh deadline", "has since ended as FAILED"), ("Retry", "has changed")]
)
def test_two_pages_give_one_retry(page, server, effects, label, why):
    run = ended(server, "failing")
    late = press_on_two_pages(page, server, f"/runs/{run}", label, lambda: server.wait(run))
    late.told(why)
    assert effects(run) == ["fail", "fail"]


@pytest.mark.parametrize(
    ("name", "label", "answer", "body"),
    [
        ("doubtful", "It did not happen", "reconcile", {"stage": "pay", "happened": False}),
        ("drafts", "Approve", "reject", {}),
    ],
)
def test_a_page_that_kept_up_says_that_its_question_is_a_new_one(page, server, name, label, answer, body):
    run = waiting(server, name)
    reader = Reader(page, server, f"/runs/{run}")
    assert server.http.post(f"/api/runs/{run}/{answer}", json=body).is_success
    expect(page.locator("main")).to_contain_text("Attempt 2")
    point = reader.middle_of(label)
    reader.click(point, began := time.time())
    reader.told("this is a new one")
    assert not reader.posts()
    reader.click(point, began + 0.7)
    assert reader.posts()[0].response().ok


def test_a_page_can_undo_an_effect_whose_doubt_it_settled(page, server):
    run = ended(server, "unsure")
    reader = Reader(page, server, f"/runs/{run}")
    reader.button("It happened").click()
    reader.button("I have undone it").click()
    expect(page.locator("h1 .status")).to_have_text("Failed")
    assert [post.post_data_json["attempt"] for post in reader.posts()] == [1, 1]


def test_two_pages_give_one_cancel_and_so_spare_the_cleanup(page, server):
    run = server.start("tidy")

    def is_cleaning():
        return server.get(f"/api/runs/{run}")["stages"]["clean"]["status"] == "RUNNING"

    press_on_two_pages(page, server, f"/runs/{run}", "Stop the run", is_cleaning).told(
        "already being cancelled"
    )
    assert is_cleaning()
