"""The earlier name of `realgap.importers`."""

from realgap.core.lazy import lazy

__all__ = ["Imported", "RobotOptions", "import_model", "load_robot", "open_model"]  # noqa: F822
__getattr__ = lazy("realgap", {"importers": __all__})
