"""A `mujoco.batch.Batch` that steps on Warp's device, with one copy each way a call."""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch

from realgap.core.errors import InputError

# JAX would otherwise claim most of the GPU's memory for the learner, when it first computes.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
try:
    import mujoco_warp as mjw
    import warp as wp
except ImportError:
    raise InputError('backend = "warp" needs MuJoCo Warp. Run `pip install ".[warp]"`.') from None

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # It would list every kernel.
STATE = ("qpos", "qvel", "act", "qacc_warmstart", "time", "history")
INPUTS = ("qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
Overflow = mjw.OverflowType
FULL = int(
    Overflow.NEFC | Overflow.NJMAX_NNZ | Overflow.BROADPHASE | Overflow.NARROWPHASE | Overflow.CCD
)
ALIGNMENT = 64  # numbers
DEVICE = threading.Lock()  # Warp records one graph at a time.


def refusal(effect: str, or_else: str = "") -> InputError:
    return InputError(
        f'MuJoCo Warp cannot simulate {effect}. Set backend = "cpu" under [train]{or_else}.'
    )


class WarpBatch(Batch):
    """The host's arrays stay the truth, so resets, pushes and new parameters work as on the CPU."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int = 0) -> None:
        super().__init__(model, count, threads)
        self._outputs: dict[str, np.ndarray] = {}
        self._asked: set[str] = set()  # the model's fields that callers write
        self._trip: _Trip | None = None
        self._constant, self._room = True, 1

    def bind(self, name: str) -> np.ndarray:
        host = super().bind(name)
        if host.flags.writeable or name == "warning":
            return host
        if name not in self._outputs:
            self._outputs[name], self._trip = host.copy(), None
        return self._outputs[name]

    def expand(self, name: str) -> np.ndarray:
        if name not in self._asked:
            self._asked.add(name)
            self._trip = None
        return super().expand(name)

    def set_const(self, ids: Any = None) -> None:
        if self._constant:  # From now on, what it derives differs among the simulations too.
            self._constant, self._trip = False, None
        super().set_const(ids)

    def forward(self, ids: Any = None, **options: Any) -> None:
        rows = slice(None) if ids is None else ids
        super().forward(ids, **options)
        for name, output in self._outputs.items():
            output[rows] = super().bind(name)[rows]

    def step(self) -> None:  # type: ignore[override]
        self.rollout(1, self.ctrl[:, None])

    def rollout(self, nstep: int, control: Any, record: Sequence = ()) -> None:  # type: ignore[override]
        if self.model.neq and np.any(self.eq_active != self.model.eq_active0):
            raise refusal("constraints that are switched during an episode")
        with DEVICE:
            while True:
                if not self._trip or self._trip.substeps != nstep:
                    self._trip = _Trip(self, nstep)
                overflow = self._trip.make(control)
                if not np.any(overflow & FULL) or self._room >= 16:
                    break
                self._room, self._trip = 2 * self._room, None  # Do it again, with more room.
        self._trip.keep()
        self.qvel[overflow & (FULL | int(Overflow.BADQACC)) > 0] = np.nan  # It has diverged.


class _Trip:
    """To the device, through some substeps, and back."""

    def __init__(self, batch: WarpBatch, substeps: int) -> None:
        self.substeps = substeps
        model, data, fields = _put(batch)
        state = [(batch.bind(name), getattr(data, name)) for name in STATE]
        inputs = [(batch.bind(name), getattr(data, name)) for name in INPUTS]
        outputs = [(host, getattr(data, name, None)) for name, host in batch._outputs.items()]
        for name, (host, device) in zip(batch._outputs, outputs, strict=True):
            if not _alike(host, device):
                raise refusal(f"a task that reads MuJoCo's {name}")
        self.control = np.zeros((substeps, *batch.ctrl.shape))
        self.overflow = np.zeros(batch.nsim, np.int32)
        controls = [(each, data.ctrl) for each in self.control]
        self.there = _Load([*controls, *state, *inputs, *fields])
        self.back = _Load([*state, *outputs, (self.overflow, data.overflow)])

        def advance() -> None:
            data.overflow.zero_()
            for field, staged in self.there.staged[substeps:]:
                wp.copy(field, staged)
            for field, staged in self.there.staged[:substeps]:
                wp.copy(field, staged)
                mjw.step(model, data)
            for field, staged in self.back.staged:
                wp.copy(staged, field)

        self.held, self.advance = (model, data), _recorded(advance)

    def make(self, control: np.ndarray) -> np.ndarray:
        """Takes (simulations, substeps, controls), and returns each simulation's `Overflow`."""
        self.control[:] = control.swapaxes(0, 1)
        with np.errstate(over="ignore"):  # An unlimited force becomes infinite, as it should.
            for array, packed in self.there.packed:
                packed[...] = array
        wp.copy(self.there.device, self.there.host)
        self.advance()
        wp.copy(self.back.host, self.back.device)
        wp.synchronize_device()
        return self.back.packed[-1][1]

    def keep(self) -> None:
        for array, packed in self.back.packed:
            array[...] = packed


class _Load:
    """Pairs of an array on the host and its field on the device, packed to cross as one."""

    def __init__(self, pairs: Sequence[tuple[np.ndarray, Any]]) -> None:
        sizes = [-(-array.size // ALIGNMENT) * ALIGNMENT for array, _ in pairs]
        self.device = wp.zeros(sum(sizes), dtype=wp.float32)
        self.host = wp.zeros(sum(sizes), wp.float32, "cpu", pinned=wp.get_device().is_cuda)
        self.packed, self.staged, numbers = [], [], self.host.numpy()
        for (array, field), start in zip(pairs, np.cumsum([0, *sizes]).tolist(), strict=False):
            part = numbers[start : start + array.size].reshape(array.shape)
            self.packed.append((array, part if array.dtype.kind == "f" else part.view(np.int32)))
            place = {"ptr": self.device.ptr + 4 * start, "device": self.device.device}
            self.staged.append((field, wp.array(dtype=field.dtype, shape=field.shape, **place)))


def _put(batch: WarpBatch) -> tuple[Any, Any, list[tuple[np.ndarray, Any]]]:
    """Warp's model and data, and the model's fields that differ among the simulations."""
    own = copy.copy(batch.model)
    if own.opt.solver == mujoco.mjtSolver.mjSOL_PGS:  # Warp lacks it. Both solve one problem.
        own.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    try:
        model = mjw.put_model(own)
    except (NotImplementedError, ValueError) as error:
        raise refusal(f"this model ({error})") from None
    model.opt.warn_overflow, fields = 0, []
    for name in sorted(MODEL_FIELDS):
        if (host := batch.expanded(name)) is None or not host.size:
            continue
        owner, short = (model.opt, name[4:]) if name.startswith("opt.") else (model, name)
        shape = getattr(type(owner).__annotations__.get(short), "shape", ())
        if shape[:1] == ("*",) and _alike(host[:1], shared := getattr(owner, short)):
            setattr(owner, short, wp.empty((batch.nsim, *shared.shape[1:]), shared.dtype))
            fields.append((host, getattr(owner, short)))
        elif name in batch._asked:
            raise refusal(f"robots that differ in MuJoCo's {name}")
    contacts = 0 if own.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT else 8
    limits = own.nv + own.njnt + 2 * own.ntendon + 6 * own.neq
    room = {"nconmax": contacts * batch._room, "njmax": (limits + 4 * contacts) * batch._room}
    return model, mjw.make_data(own, batch.nsim, **room), fields


def _alike(host: np.ndarray, device: Any) -> bool:
    """Whether a field on the device holds the same real numbers as one on the host."""
    reals = isinstance(device, wp.array) and host.dtype.kind == "f"
    return reals and device.size * wp.types.type_size_in_bytes(device.dtype) == 4 * host.size


def _recorded(work: Callable[[], None]) -> Callable[[], None]:
    """A step is about a hundred kernels. As a graph, they cost one launch."""
    with wp.ScopedCapture() as capture:
        work()
    return lambda: wp.capture_launch(capture.graph)
