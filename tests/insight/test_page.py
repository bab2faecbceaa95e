import shutil
from xml.etree import ElementTree

import pytest

from headway import insight
from headway.insight import plots, views

MARKUP = '<img src=x onerror="alert(1)">'


@pytest.mark.parametrize("rows", [[0], [5], [(9, "timeout")], [0.001, 80_000]])
def test_plots_are_sound_svg_on_odd_data_and_names(chain, latencies, rows):
    found = insight.simulate(chain(1, "2d", "budget: 1d"), latencies=latencies(rows), runs=20)
    plot = plots.latency_plot(MARKUP, found.stage_latency_seconds["s0"], [(MARKUP, 60)])
    assert MARKUP in ElementTree.fromstring(plot).get("aria-label")
    bars = ElementTree.fromstring(views.report_plots(found)["s0"].latency).findall("{*}rect")
    assert len(bars) == len(rows)
    assert all(0 < float(bar.get("x")) < 440 for bar in bars)


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_saved_page_stands_alone_and_fits_a_phone(chain, latencies, cli, tmp_path):
    from playwright.sync_api import sync_playwright

    source = f"*={latencies([4, 5, 6, 5, 4.5, 200, 5.5] * 6)}"
    cli("advise", chain(2, "60s"), "--latencies", source, "--html", "advice.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": 375, "height": 700}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "advice.html").as_uri())
        assert len(requests) == 1
        assert page.get_by_role("img").count() == 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        outside = """[...document.querySelectorAll('svg text')].map(text => text.getBBox())
            .filter(box => box.x < 0 || box.x + box.width > 440).length"""
        assert page.evaluate(outside) == 0
        browser.close()
