"""Model import: MJCF, URDF and xacro become one self-contained MJCF, and that becomes a `Robot`."""

from typing import TYPE_CHECKING

from realgap.core.lazy import lazy
from realgap.importers.options import RobotOptions

if TYPE_CHECKING:
    from realgap.importers.load import Imported, import_model, load_robot, open_model

__all__ = ["Imported", "RobotOptions", "import_model", "load_robot", "open_model"]

# Lazy, so that reading a project's settings does not load MuJoCo.
__getattr__ = lazy(__name__, {"load": __all__})
