"""A policy live in a browser, with sliders for its goal and its robot, and pushes."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import viser

from realgap.core import rotation
from realgap.core.policy import Policy
from realgap.env.environment import Environment, World
from realgap.play.episodes import Moment, Show, in_real_time
from realgap.render.scenery import Part, Scenery
from realgap.sim.catalog import KINDS
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench

HOST = "127.0.0.1"
FRAME = 0.03  # s, at least, between poses that are sent
REACH = 8  # plausible errors that a parameter's slider runs each way
SHOVES = {"Ahead": (1, 0, 0), "Back": (-1, 0, 0), "Left": (0, 1, 0), "Right": (0, -1, 0)}
TWISTS = {"One way": 1, "The other": -1}


class Server(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """viser would open a public tunnel for any client that asked."""


def serve(
    world: World, policy: Policy, seed: int, episodes: int | None, port: int, say: Callable
) -> Iterator[Moment]:
    """It serves for as long as its moments are taken. A `port` in use gives way to the next."""
    bench = Bench(world.through(policy.interface), policy.network, seed)
    axes = Axes(bench)
    nominal = axes.widened(bench.typical[None])
    show = Show(bench.setting(axes.names).world, policy, seed, nominal)
    with ExitStack() as closing:
        with redirect_stdout(io.StringIO()):  # its banner
            server = Server(HOST, port, label="realgap", verbose=False)
        closing.callback(server.stop)
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        status, stage = server.gui.add_markdown(""), Stage(server, show.scenery)
        goals = Environment(bench.world, 64, seed).state.goal
        controls, every = (
            Controls(server.gui, show, axes, goals),
            max(1, round(FRAME / show.period)),
        )
        say(f"Open http://{HOST}:{server.get_port()} in a browser. Ctrl-C stops it.")
        last = ""
        for step, moment in enumerate(in_real_time(show, episodes, say)):
            controls.apply()
            if step % every == 0:
                stage.update()
            last = f" The last was a {moment.ending}." if moment.ending else last
            status.content = f"Episode {moment.episode}, {moment.time:.0f} s.{last}"
            yield moment


class Stage:
    """A scenery in viser's scene. The world moves under a camera that only the user turns."""

    def __init__(self, server: Server, scenery: Scenery) -> None:
        self.server, self.scenery, view = server, scenery, scenery.viewpoint
        server.initial_camera.position = -1.3 * view.distance * view.axes[2]
        server.initial_camera.look_at, server.initial_camera.fov = (0, 0, 0), np.radians(45)
        frame = partial(server.scene.add_frame, show_axes=False)
        self.world = frame("/world")
        self.bodies = [frame(f"/world/{body}") for body in range(scenery.model.nbody)]
        self.shown: dict[int, tuple[Part, Any]] = {}
        if scenery.floor is not None:
            tile, place = scenery.tile, (0, 0, scenery.floor)
            lines = {
                "cell_size": tile,
                "section_size": 4 * tile,
                "fade_distance": 8 * view.distance,
            }
            server.scene.add_grid("/world/floor", infinite_grid=True, position=place, **lines)

    def update(self) -> None:
        scenery = self.scenery
        parts = {id(part): part for part in scenery.near(scenery.focus[None])}
        with self.server.atomic():
            for key in self.shown.keys() - parts.keys():
                self.shown.pop(key)[1].remove()
            for key in parts.keys() - self.shown.keys():
                body, mesh, colour, _ = part = parts[key]
                name, rgb = f"/world/{body}/{key}", np.round(255 * np.array(colour)).astype(int)
                self.shown[key] = part, self.server.scene.add_mesh_simple(name, *mesh, color=rgb)
            self.world.position = -scenery.focus
            for frame, pose in zip(self.bodies, scenery.poses, strict=True):
                frame.position, frame.wxyz = pose[:3], pose[3:]


class Controls:
    """viser calls back from its own threads, so what the user asks for waits for `apply`."""

    def __init__(self, gui: Any, show: Show, axes: Axes, goals: np.ndarray) -> None:
        self.show, self.axes, self.nominal = show, axes, show.env.parameters.copy()
        self.asked: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.goals, floating = [], show.env.sim.rig.robot.floating
        if names := show.policy.interface.goals:
            with gui.add_folder("Goal"):
                self.held = gui.add_checkbox("Hold", False, hint="Otherwise the task chooses")
                margin = np.maximum(np.ptp(goals, axis=0) / 4, 0.01)
                for name, low, high in zip(
                    names, goals.min(0) - margin, goals.max(0) + margin, strict=True
                ):
                    self.goals.append(_slider(gui, name, low, high, (low + high) / 2))
                    self.goals[-1].on_update(self._take_goal)
        with gui.add_folder("Push"):
            self.speed = _slider(gui, "m/s" if floating else "rad/s or m/s", 0, 4, 1)
            buttons = gui.add_button_group(
                "Base" if floating else "Joints", [*(SHOVES if floating else TWISTS)]
            )
            buttons.on_click(lambda event: self.asked.put(partial(self._push, event.target.value)))
        with gui.add_folder("Parameters", expand_by_default=False):
            gui.add_button("Back to nominal").on_click(self._reset)
            self.sliders = []
            for axis in axes.all:
                low, high = axis.centre + np.clip(
                    [-REACH * axis.scale, REACH * axis.scale], *axis.ends
                )
                unit = "times nominal" if axis.relative else KINDS[axis.kind].unit
                hint = f"{KINDS[axis.kind].meaning} ({unit})"
                self.sliders.append(_slider(gui, axis.pattern, low, high, axis.centre, hint))
                self.sliders[-1].on_update(lambda _: self.asked.put(self._rebuild))
        self.middles = [slider.value for slider in self.sliders]

    def apply(self) -> None:
        while not self.asked.empty():
            self.asked.get()()
        goal = self.show.env.state.goal[0]
        for k, slider in enumerate(self.goals):
            if self.held.value:
                goal[k] = slider.value
            else:
                slider.value = round(
                    float(np.clip(goal[k], slider.min, slider.max)), slider.precision
                )

    def _take_goal(self, event: Any) -> None:
        if event.client:  # and not `apply`
            self.held.value = True

    def _push(self, way: str) -> None:
        sim = self.show.env.sim
        if way in TWISTS:
            sim.qvel[0, sim.rig.dofs] += TWISTS[way] * self.speed.value
        else:
            heading = rotation.from_vector(rotation.yaw(sim.qpos[0, 3:7]) * np.array([0, 0, 1.0]))
            sim.qvel[0, :3] += rotation.rotate(heading, self.speed.value * np.array(SHOVES[way]))

    def _reset(self, _: Any) -> None:
        for slider, middle in zip(self.sliders, self.middles, strict=True):
            slider.value = middle

    def _rebuild(self) -> None:
        """Some parameters, such as a sensor's delay, act only from an episode's start."""
        robot = self.nominal.copy()
        for axis, slider, middle in zip(self.axes.all, self.sliders, self.middles, strict=True):
            if slider.value != middle:
                moved = axis.moved(self.nominal, np.array([slider.value - axis.centre]))
                robot[:, axis.columns] = moved[:, axis.columns]
        self.show.change(robot)


def _slider(gui: Any, name: str, low: float, high: float, value: float, hint: Any = None) -> Any:
    digits = int(2 - np.floor(np.log10(max(high - low, 1e-9))))
    low, high, value = (round(float(number), digits) for number in (low, high, value))
    return gui.add_slider(name, low, high, 10.0**-digits, value, hint=hint, marks=())
