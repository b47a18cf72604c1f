import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toys import POLE, pole_log, pole_project, servo

import realgap
from realgap.finetune.summary import Summary
from realgap.logs import write_log
from realgap.project.world import world
from realgap.validate import engines

HOSTILE = "<img src=x>`$a$"
STORED = Path(__file__).parents[1] / "project" / "stored" / "format_1"


def opened(browser, file):
    """The page, with its players paused. It may ask for nothing else, and raise no complaint."""
    size = {"width": 1280, "height": 720}
    page = browser.new_context(offline=True, reduced_motion="reduce", viewport=size).new_page()
    page.set_default_timeout(120_000)
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda said: said.type == "error" and events.append(said.text))
    page.on("pageerror", lambda error: events.append(error))
    page.goto(file.resolve().as_uri())
    page.locator("output").first.get_by_text("s").wait_for()
    assert events == [file.resolve().as_uri()]
    return page


def drawn(player, seconds):
    """The red, green and blue of a player's picture at that time."""
    player.scroll_into_view_if_needed()
    player.locator("output").get_by_text("s").wait_for()
    script = """(player, seconds) => {
        const slider = player.querySelector('[type=range]');
        slider.value = seconds; slider.dispatchEvent(new Event('input'));
        const read = () => player.querySelector('canvas').toDataURL();
        return new Promise(done => requestAnimationFrame(() => done(read())));
    }"""
    png = base64.b64decode(player.evaluate(script, seconds).partition(",")[2])
    return np.moveaxis(np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int), 2, 0)


def lean(where):
    """In rad, of the line through these pixels."""
    rows, columns = np.nonzero(where)
    return abs(np.arctan(np.polyfit(rows, columns, 1)[0]))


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

    assert f"{verdict.successes} of 60 trials" in page.locator("#verdict").inner_text()
    assert "the verdict rests on assumed ranges" in page.locator("#basis").inner_text()
    assert "it ends near <zero>" in page.locator("#basis").inner_text()
    assert "logs succeed less often" in page.locator("#why").inner_text()
    assert "Fit again with those logs" in page.locator("#step").inner_text()
    assert "motor/*/delay" in page.locator("#flags").inner_text()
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
    assert log.is_visible() and not page.locator("img, b").count()

    # The worst trial starts from 0.07 to 0.1 rad, seen 0.3 rad from the side, and it fails.
    red, _, blue = drawn(player := page.locator("#trials"), 0)
    assert 0.055 < lean(blue > red + 60) < 0.11
    assert "failed" in player.locator("figcaption").inner_text()
    assert np.any(drawn(player, 1)[0] != red)
    for width in (1280, 380):
        page.set_viewport_size({"width": width, "height": 720})
        page.evaluate("scrollTo(0, 0)")
        assert page.locator("#summary").evaluate("e => e.getBoundingClientRect().bottom") < 720
        overflows = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
        assert not page.locator("html, .wide").evaluate_all(overflows)


def test_a_project_of_the_first_release_plays_its_trial_and_its_log(browser, tmp_path):
    project = realgap.Project(shutil.copytree(STORED, tmp_path / "p"))
    fit = json.loads((file := project.path / "fit" / "fit.json").read_text())
    for key, angle in {"measured": 0.0, "model": 0.6, "fit": -0.3}.items():
        fit["examples"][key][1] = [[angle * k / 24] for k in range(25)]
    file.write_text(json.dumps(fit))
    page = opened(browser, project.report())
    assert "sampled from the fit" in page.locator("#basis").inner_text()
    assert page.get_by_text("Only the gate was run").is_visible()
    red, _, blue = drawn(page.locator("#trials"), 0)
    assert lean(blue > red + 60) < 0.2  # It hangs.

    (player := page.locator("#replays")).get_by_text("Median error").click()
    red, _, blue = drawn(player, 0.48)
    assert lean(red > blue + 40) == pytest.approx(0.6, abs=0.08)
    assert lean(blue > red + 60) == pytest.approx(0.3, abs=0.08)
    player.get_by_label("nominal model").uncheck()
    red, _, blue = drawn(player, 0.48)
    assert not np.any(red > blue + 40)
