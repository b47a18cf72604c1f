from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
from toys import WEIGHT, pole_project, pole_world, servo

from realgap.core.policy import Policy

live = pytest.importorskip("realgap.play.browser")

# Software would take seconds over each picture, so the page counts the triangles instead.
UNDRAWN = """window.triangles = 0;
for (const name of ['drawArrays', 'drawElements', 'compileShader', 'linkProgram'])
    WebGL2RenderingContext.prototype[name] = (_, count) => { triangles += count / 3 || 0 };
WebGL2RenderingContext.prototype.getProgramParameter = (_, name) => +(name == 0x8B82);"""


def test_the_sliders_and_the_pushes_reach_the_simulation(browser, monkeypatch):
    world, said, made = pole_world(), [], []
    policy = servo(world)
    policy = Policy(replace(policy.interface, goals=("angle",)), policy.network)
    world = replace(world, task=replace(world.task, seconds=1000))
    monkeypatch.setattr(
        live.Controls,
        "__init__",
        lambda *a, make=live.Controls.__init__: made.append(a[0]) or make(*a),
    )
    with closing(live.serve(world, policy, 0, None, 0, said.append)) as moments:
        next(moments)
        address, (controls,) = said[0].split()[1], made
        env, port = controls.show.env, int(address.rpartition(":")[2])
        listening = {c.laddr for c in psutil.Process().net_connections() if c.laddr.port == port}
        assert listening == {("127.0.0.1", port)}
        page, asked = browser.new_page(viewport={"width": 390, "height": 720}), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: asked.append(request.url))
        page.add_init_script(UNDRAWN)
        page.goto(address)

        def arrives(condition):
            for _ in range(1000):
                if condition():
                    return next(moments)
                page.wait_for_timeout(50)
            pytest.fail("It never reached the server.")

        def enter(name, value):
            row = page.get_by_text(name, exact=True).locator("xpath=ancestor::div[.//input][1]")
            row.locator("input:visible").fill(str(value))

        enter("angle", 0.007)
        arrives(lambda: controls.held.value)
        assert env.state.goal[0, 0] == 0.007

        before = env.sim.qvel[0, 0]
        page.get_by_role("button", name="The other").click()
        arrives(controls.asked.qsize)
        assert env.sim.qvel[0, 0] == pytest.approx(before - 1, abs=0.2)

        # Under this gain the servo, of 4 N m/rad, cannot hold the pole's weight.
        page.get_by_text("Parameters").click()
        enter("motor/*/gain", round(0.6 * WEIGHT / 4, 2))
        arrives(controls.asked.qsize)
        assert next(moments).time == pytest.approx(0.02)
        start = abs(env.sim.qpos[0, 0])
        for _ in range(20):
            next(moments)
        assert abs(env.sim.qpos[0, 0]) > 1.5 * start
        page.wait_for_function("triangles > 300")
        assert np.all([url.startswith((address, "blob:", "data:")) for url in asked])
        page.close()


def test_what_the_browser_cannot_do_is_refused(tmp_path, cli, monkeypatch):
    path = pole_project(tmp_path).path
    code, _, error = cli("play", path, "--browser", "--out", tmp_path / "a.gif")
    assert code == 2 and "writes no video" in error
    monkeypatch.setattr("realgap.project.stages.play.find_spec", lambda name: None)
    code, _, error = cli("play", path, "--browser")
    assert code == 2 and "[viewer]" in error
    assert live.Server.request_share_url(None) is None
