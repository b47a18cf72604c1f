import os
import shutil
from pathlib import Path

import pytest
from toys import POLE, pole_log, pole_project, servo

import realgap
from realgap.finetune.summary import Summary
from realgap.logs import write_log
from realgap.project.world import world
from realgap.validate import engines

HOSTILE = "<img src=x>`$a$"
STORED = Path(__file__).parents[1] / "project" / "stored" / "format_1"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=0)


def opened(browser, file):
    """The page. It may ask for nothing else, and may raise no complaint."""
    page, events = browser.new_context(offline=True).new_page(), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(file.resolve().as_uri())
    assert events == [file.resolve().as_uri()]
    return page


def test_the_report_in_a_browser(browser, tmp_path):
    name = HOSTILE.replace("<", "&lt;").replace(">", "&gt;")
    changes = {
        "[randomization]\n": '[randomization]\n"motor/*/delay" = { uniform = [0.04, 0.08] }\n'
    }
    changes["# drake = true"] = "drake = true"
    project = pole_project(tmp_path, changes, POLE.replace('"rod"', f'"{name}"'))
    for number in range(5):
        log = pole_log(servo(world(project)), gain=0.3)
        write_log(log, tmp_path / "logs" / f"<b>{number}.csv")
    verdict = project.validate(tmp_path / "logs")
    test = {"seconds": 30, "policy": "<i>", "successes": 2, "episodes": 4, "interval": [0.1, 0.9]}
    Summary("residual", 60, [test], [], 0, "").save(project.path / "finetune" / "001")
    page = opened(browser, project.report())

    summary = page.locator("#verdict")
    assert f"{verdict.successes} of 60 trials" in summary.inner_text()
    assert "the verdict rests on assumed ranges" in summary.inner_text()
    assert "it ends near <zero>" in summary.inner_text()
    flags = page.locator("#flags").inner_text()
    assert "motor/*/delay" in flags and "logs succeed less often" in flags
    assert page.locator("#flags").bounding_box()["y"] < 400  # It needs no scrolling to be seen.
    gap = page.locator("#gap ~ div table").first
    assert gap.locator("th").all_inner_texts()[-2:] == ["Predicted gap", "Real gap"]
    assert gap.locator("tr").nth(1).locator("td").last.inner_text().startswith("-100.0%")
    assert "1. motor/*/delay" in page.locator("#margins ~ .figure svg").first.text_content()
    assert ("in Drake" if engines.available() else "[drake]") in page.locator(
        "#engines + p"
    ).inner_text()

    assert "seconds of the robot" in page.locator("#tuning ~ .figure svg").text_content()
    assert "<i>\t30\t2 of 4" in page.locator("#tuning ~ .wide table").first.inner_text()

    log = page.get_by_text("<b>0.csv")
    assert not log.is_visible()
    page.get_by_text("The logs of the policy", exact=True).click()
    assert log.is_visible() and not page.locator("img, b, script").count()

    pose = """seconds => {
        const film = document.querySelector('figure svg');
        film.pauseAnimations(); film.setCurrentTime(seconds);
        return new Promise(done => requestAnimationFrame(() => requestAnimationFrame(
            () => done(film.querySelector('path').getBBox().width))));
    }"""
    assert page.evaluate(pose, 0.0) != page.evaluate(pose, 0.25)
    for width in (1200, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_verdict_of_the_first_release_in_a_browser(browser, tmp_path):
    page = opened(browser, realgap.Project(shutil.copytree(STORED, tmp_path / "p")).report())
    summary = page.locator("#verdict").inner_text()
    assert "drawn from the fit" in summary and "assumed" not in summary
    assert page.get_by_text("Only the gate was run").is_visible()
    assert page.locator("figure svg").is_visible()
