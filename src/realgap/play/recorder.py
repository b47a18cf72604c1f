"""Keep the motion of a batch of trials, until it is known which are worth watching."""

from collections.abc import Sequence

import numpy as np

from realgap.env.environment import Environment
from realgap.render.film import Clip, Film, Packed, shoot
from realgap.render.scenery import Fields, Scenery, poses_of, shapes_of

FRAME = 0.04  # s, or longer in an episode that would have more than `FRAMES`
FRAMES = 500


class Recorder:
    """A `Watch` on the first `count` episodes."""

    def __init__(self, count: int) -> None:
        self.rows, self.steps = slice(count), 0
        self.frames: list[Fields] = []

    def __call__(self, env: Environment, running: np.ndarray) -> None:
        if not self.steps:
            self.rig, self.interface = env.sim.rig, env.task.interface
            self.every = max(round(FRAME / self.interface.period), -(-env.length // FRAMES))
            self.shapes = {name: np.array(a[self.rows]) for name, a in shapes_of(env.sim).items()}
            self.lengths = np.zeros(len(running), int)  # steps
        if self.steps % self.every == 0:
            frame, last = {}, self.frames[-1] if self.frames else {}
            for name, rows in poses_of(env.sim, env.state.goal).items():
                frame[name] = np.array(rows[self.rows].clip(-1e9, 1e9), np.float32)
                if np.array_equal(frame[name], last.get(name, ())):  # Much never moves.
                    frame[name] = last[name]
            self.frames.append(frame)
        self.steps += 1
        self.lengths += running

    def film(self, trials: Sequence[tuple[str, int, bool]]) -> Film:
        """Of trials that each have a title, a row and whether they succeeded."""
        film, scenery = Film(), Scenery(self.rig, self.interface.goals)
        period = self.every * self.interface.period
        for title, row, success in trials:
            caption = f"Trial {row + 1} {'succeeded' if success else 'failed'}."
            if (length := self.lengths[row]) < self.steps:
                caption += f" It ended early, at {length * self.interface.period:.1f} s."
            scenery.show(self.shapes, row)
            frames = self.frames[: length // self.every + 1 + round(0.5 / period)]  # and the fall
            poses, focus = shoot(scenery, ({k: a[row] for k, a in f.items()} for f in frames))
            layers, view = [film.layer(scenery.near(focus), poses)], scenery.viewpoint
            clip = Clip(title, caption, period, layers, Packed.of(focus), view, scenery.floor)
            film.clips.append(clip)
        return film
