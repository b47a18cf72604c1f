"""Engines that step the physics in place of MuJoCo's own batch on the CPU."""

import os
from importlib.util import find_spec

from realgap.core.errors import InputError

# JAX would otherwise claim most of the GPU's memory when it first computes, and leave Warp none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Refusal(InputError):
    """Something that MuJoCo Warp cannot simulate."""

    def __init__(self, effect: str) -> None:
        super().__init__(
            f'MuJoCo Warp cannot simulate {effect}. Set backend = "cpu" under [train].'
        )
        self.effect = effect


def gpu() -> str | None:
    """The name of the GPU that both JAX and MuJoCo Warp can use, if there is one."""
    if not (find_spec("mujoco_warp") and find_spec("jax_plugins")):  # Neither is imported yet.
        return None
    import jax

    if (device := jax.devices()[0]).platform != "gpu":
        return None
    from realgap.sim.backends.warp_batch import wp

    return device.device_kind if wp.get_device().is_cuda else None
