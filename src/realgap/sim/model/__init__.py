"""Model import: MJCF, URDF and xacro become one self-contained MJCF, and that becomes a `Robot`."""

import importlib
from typing import TYPE_CHECKING, Any

from realgap.sim.model.options import RobotOptions

if TYPE_CHECKING:
    from realgap.sim.model.load import Imported, import_model, load_robot, open_model

__all__ = ["Imported", "RobotOptions", "import_model", "load_robot", "open_model"]


def __getattr__(name: str) -> Any:
    # Lazy, so that reading a project's settings does not load MuJoCo.
    if name in __all__:
        return getattr(importlib.import_module("realgap.sim.model.load"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
