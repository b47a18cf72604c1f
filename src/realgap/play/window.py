"""A policy in MuJoCo's own viewer."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack

import mujoco
import numpy as np

from realgap.play.episodes import Show, in_real_time


def live(show: Show, episodes: int | None, say: Callable[[str], object]) -> None:
    """Until the window is closed."""
    from mujoco import viewer

    earlier, scenery = set(threading.enumerate()), show.scenery
    model, data, (heading, pitch, distance) = scenery.model, scenery.data, scenery.viewpoint
    window = viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
    with ExitStack() as closing:
        for thread in set(threading.enumerate()) - earlier:
            closing.callback(thread.join, 30)  # Python crashes if it exits while this still draws.
        closing.enter_context(window)
        window.cam.azimuth, window.cam.elevation = np.degrees([heading, pitch])
        window.cam.distance, window.cam.lookat = distance, scenery.focus
        if scenery.rig.robot.floating:
            window.cam.type = mujoco.mjtCamera.mjCAMERA_TRACKING
            window.cam.trackbodyid = scenery.rig.bodies[0]
        for _ in in_real_time(show, episodes, say):
            if not window.is_running():
                break
            mujoco.mj_comPos(model, data)  # The camera tracks a centre of mass.
            window.sync()


def no_window() -> str:
    """Why no window can open, if none can. MuJoCo's viewer would end the process."""
    if sys.platform == "darwin":
        return (
            "" if "MJPYTHON_BIN" in os.environ else "On macOS a window needs `mjpython -m realgap`"
        )
    probe = "import glfw; glfw.init(); glfw.window_hint(glfw.VISIBLE, 0); "
    probe += "raise SystemExit(not glfw.create_window(9, 9, '', None, None))"
    opened = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
    return "" if opened else "No window can be opened"
