"""The README's animation: the example quadruped, walking where it is told and being pushed.

python benchmarks/animation.py [PROJECT]     without a trained project, it trains one first
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import WORK
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

import realgap
from realgap.core import rotation
from realgap.demo import EXAMPLES
from realgap.play.episodes import Show
from realgap.project.policy import usable_policy
from realgap.project.world import world
from realgap.render.meshes import Geom, primitive
from realgap.render.scenery import PAINTS, Part, Scenery, Viewpoint
from realgap.render.spectator import Painter

OUT = Path(__file__).parents[1] / "docs" / "animation.webp"
STEPS = 200_000
SIZE = 760, 300
# From a time in s: the caption, the goal, and a push to the side in m/s.
SCRIPT = [
    (0.0, "Walking forward", (0.6, 0, 0), 0),
    (2.4, "Pushed from the side", (0.6, 0, 0), 0.7),
    (4.0, "Turning", (0.3, 0, -0.9), 0),
]
START, END = 0.6, 6.6  # s
INK, QUIET = (31, 41, 51), (97, 110, 124)


class Jointed(Scenery):
    """With a ball at the top of each thigh, where the model leaves a gap."""

    def parts(self) -> list[Part]:
        ball = primitive(Geom.mjGEOM_SPHERE, np.array([0.032]))
        thighs = [b for b in range(self.model.nbody) if self.model.body(b).name.endswith("thigh")]
        return [*super().parts(), *(Part(body, ball, PAINTS[0][:3]) for body in thighs)]


def frames(project: realgap.Project) -> Iterator[Image.Image]:
    arena, font = world(project), findfont("DejaVu Sans")
    robots = arena.population.sample(np.random.default_rng(0), 256)
    nominal = np.median(robots, axis=0, keepdims=True)
    nominal[:, arena.population.names.index("base/push")] = 0  # Only the script pushes.
    show = Show(arena, usable_policy(project), 0, nominal)
    sim, large, small = show.env.sim, *(ImageFont.truetype(font, size) for size in (19, 13))
    show.scenery = Jointed(sim.rig)
    show.scenery.viewpoint = Viewpoint(rotation.yaw(sim.qpos[0, 3:7]) + 2.1, -0.3, 1.1)
    painter = Painter(show.scenery, SIZE)
    for step, moment in enumerate(itertools.takewhile(lambda m: m.time < END, show.moments(1))):
        since, caption, show.env.state.goal[0], push = max(a for a in SCRIPT if a[0] <= moment.time)
        if moment.time - since < show.period - 1e-9:
            sim.qvel[0, :3] += rotation.rotate(sim.qpos[0, 3:7], np.array([0, push, 0]))
        if moment.time >= START and step % 2 == 0:
            pen = ImageDraw.Draw(frame := painter.picture())
            pen.text((18, 14), caption, INK, large)
            pen.text((18, 40), f"simulated, after {STEPS:,} training steps", QUIET, small)
            yield frame


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else WORK / "animation"
    if not folder.exists():
        realgap.init(EXAMPLES / "quadruped.xml", folder, task="walk").train(steps=STEPS)
    first, *rest = frames(realgap.Project(folder))
    first.save(OUT, save_all=True, append_images=rest, duration=40, loop=0, quality=78, method=4)
    print(f"Wrote {OUT}: {1 + len(rest)} frames, {OUT.stat().st_size / 1e6:.2f} MB.")


if __name__ == "__main__":
    main()
