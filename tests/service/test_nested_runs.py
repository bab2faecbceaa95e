"""The dashboard's pages and actions on a run that has rows, groups and rounds."""

import html
import re

from tests.cli.shell import pipeline
from tests.service.serving import eventually

NESTED = """
rows:
  for_each: [x, y]
  strategy: best_effort
  stages:
    read: {run: test $HEADWAY_INDEX = 0 && echo the draft}
    parts: {for_each: [1, 2], run: echo part}
    edit: {until: check == "ok", rounds: 2, stages: {check: {run: echo ok}}}
    send: {run: kill -9 $$, approved_by: human}
"""


def pages_from(server, first):
    """Every page that the links of a run lead to."""
    pages, wanted = {}, [first]
    while wanted:
        if (link := wanted.pop()) not in pages:
            pages[link] = server.http.get(link)
            assert pages[link].status_code == 200, f"{link}: {pages[link].text}"
            found = re.findall(r'href="((?:/api)?/runs/\w+/[^"]*)"', pages[link].text)
            wanted += map(html.unescape, found)
    return {link: page.text for link, page in pages.items()}


def test_a_nested_effect_is_approved_and_answered_for_and_every_page_opens(serve):
    server = serve(pipeline(NESTED, "deadline: 90s"))
    run = server.start()
    digest = server.wait(run, "WAITING")["stages"]["rows"]["items"][0]["stages"]["send"]["review_digest"]
    pages = pages_from(server, f"/runs/{run}")
    assert 'name="stage" value="rows/0/send"' in pages[f"/runs/{run}"]
    assert "the draft" in pages[f"/runs/{run}"]
    assert f"/runs/{run}/stages/rows/0/edit/1/check" in pages

    server.post(f"/api/runs/{run}/approve", 200, stage="rows/0/send", digest=digest)
    assert server.wait(run)["status"] == "NEEDS_ATTENTION"
    assert 'name="stage" value="rows/0/send"' in pages_from(server, f"/runs/{run}")[f"/runs/{run}"]

    server.post(f"/api/runs/{run}/reconcile", stage="rows/0/send", happened=True)
    assert eventually(lambda: server.wait(run)["status"] == "SUCCEEDED")
    assert "rows lost 1 of 2 items" in pages_from(server, f"/runs/{run}")[f"/runs/{run}"]
    assert server.http.get(f"/runs/{run}/stages/rows/read").status_code == 404
