"""A `mujoco.batch.Batch` that steps on Warp's device, from NumPy or from inside a JAX program."""

import copy
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS, Batch

from realgap.core import rotation
from realgap.core.arrays import Array, traced
from realgap.core.errors import InputError
from realgap.sim.backends import Refusal
from realgap.sim.backends.traced import lifted

try:
    import mujoco_warp as mjw
    import warp as wp
except ImportError:
    raise InputError('backend = "warp" needs MuJoCo Warp. Run `pip install ".[warp]"`.') from None

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # It would list every kernel.

STATE = ("qpos", "qvel", "act", "qacc_warmstart", "time", "history")
INPUTS = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
UNUSED = ("dof_M0", "bvh_aabb")  # fields of the model that Warp's step does without
MATRICES = {"xmat": "xquat", "site_xmat": "site_xquat"}  # Warp keeps only the quaternions.
Overflow = mjw.OverflowType
FULL = int(
    Overflow.NEFC | Overflow.NJMAX_NNZ | Overflow.BROADPHASE | Overflow.NARROWPHASE | Overflow.CCD
)
MOST_ROOM = 16  # times the first room for contacts and constraints
ALIGNMENT = 64  # numbers
DEVICE = threading.Lock()  # Warp records one graph at a time.
_graphs: Any = weakref.WeakValueDictionary()  # by key, since JAX can pass only a number
_keys = itertools.count()


class WarpBatch(Batch):
    """Its arrays stay the truth, so resets, pushes and new parameters work as on the CPU.

    In a copy that holds `Traced` arrays in their place, a step never leaves the device.
    """

    def __init__(self, model: mujoco.MjModel, count: int, threads: int = 0) -> None:
        super().__init__(model, count, threads)
        self.data_fields: dict[str, Array] = {}
        self.model_fields: dict[str, Array] = {}  # those that differ among the simulations
        self.asked: set[str] = set()  # those of them that callers write
        self.crowded = np.zeros((count, 1), bool)  # Contacts have outgrown their room.
        self.graphs: dict[int, _Graph] = {}  # by their number of substeps
        self.compiled = False  # Once JAX's program holds the graphs, they must stay.
        self._host = weakref.ref(self)  # also from a traced copy
        for name in (*STATE, *INPUTS):
            self.bind(name)

    def bind(self, name: str) -> Array:
        if name == "warning" or name == "eq_active":
            return super().bind(name)
        if name not in self.data_fields:
            host = super().bind(name)
            self.data_fields[name] = host if host.flags.writeable else host.copy()
            self.graphs.clear()
            if name == "xmat":
                self.bind("xquat")
            if name == "site_xmat":  # MuJoCo's own data has none.
                self.data_fields["site_xquat"] = np.zeros((*host.shape[:2], 4))
        return self.data_fields[name]

    def expand(self, name: str) -> Array:
        if name not in self.asked:
            self.asked.add(name)
            self.model_fields[name] = super().expand(name)
            self.graphs.clear()
            if name in ("geom_pos", "body_pos"):  # Warp never moves the world's own geoms.
                self.bind("geom_xpos")
        return self.model_fields[name]

    def set_const(self, ids: Any = None) -> None:
        super().set_const(ids)
        for name in sorted(set(MODEL_FIELDS).difference(self.model_fields)):
            if not self.compiled and (derived := self.expanded(name)) is not None:
                self.model_fields[name] = derived
                self.graphs.clear()

    def forward(self, ids: Any = None, **options: Any) -> None:
        if traced(self.qpos):
            return self.rollout(0, None)
        rows = slice(None) if ids is None else ids
        super().forward(ids, **options)
        for name, array in self.data_fields.items():
            if name in DATA_FIELDS and not (host := super().bind(name)).flags.writeable:
                array[rows] = host[rows]

    def step(self) -> None:  # type: ignore[override]
        self.rollout(1, self.ctrl[:, None])

    def rollout(self, nstep: int, control: Any, record: Sequence = ()) -> None:  # type: ignore[override]
        if not traced(self.qpos) and np.any(self.eq_active != self.model.eq_active0):
            raise Refusal("constraints that are switched during an episode")
        graph = self.graph(nstep)
        controls = [control[:, k] for k in range(nstep)]
        results, overflow = graph(controls, self.model_fields | self.data_fields)
        while not traced(overflow) and np.any(overflow & FULL) and self.make_room():
            results, overflow = graph(controls, self.model_fields | self.data_fields)
        for name, result in results.items():
            self.data_fields[name][...] = result
        for name, quat in MATRICES.items():
            if name in self.data_fields and quat in results:
                axes = np.stack([rotation.rotate(results[quat], axis) for axis in np.eye(3)], -1)
                self.data_fields[name][...] = axes.reshape(self.nsim, -1, 9)
        self.crowded |= overflow[:, None] & FULL > 0
        self.qvel[overflow & (FULL | int(Overflow.BADQACC)) > 0] = np.nan  # It has diverged.

    def restart(self, ended: Array) -> None:
        """There is nothing to do, since the arrays are all that there is of a simulation."""

    def graph(self, substeps: int) -> "_Graph":
        """With no substeps, it brings the outputs up to date."""
        host: Any = self._host()
        host.compiled |= host is not self
        if substeps not in host.graphs:
            host.graphs[substeps] = _Graph(host, substeps)
        return host.graphs[substeps]

    def make_room(self) -> bool:
        """Double the room for contacts, if it is not at its limit. Nothing of JAX's recompiles."""
        cramped = [graph for graph in self.graphs.values() if graph.room < MOST_ROOM]
        for graph in cramped:
            graph.record(2 * graph.room)
        return bool(cramped)


class _Graph:
    """Some substeps as one launch. Every array that changes is a part of one buffer.

    Its inputs come first. MuJoCo's data, which is also the output, comes last.
    """

    def __init__(self, batch: WarpBatch, substeps: int) -> None:
        self.count, self.substeps, self.key = batch.nsim, substeps, next(_keys)
        self.own, self.model, fields = _put(batch)
        self.outputs = [
            n for n, array in batch.data_fields.items() if array.size and n not in MATRICES
        ]
        arrays = batch.model_fields | batch.data_fields
        sizes = {f"control {k}": batch.ctrl.size for k in range(substeps)}
        sizes |= {name: arrays[name].size for name in (*fields, *self.outputs)}
        ends = np.cumsum([-(-size // ALIGNMENT) * ALIGNMENT for size in sizes.values()]).tolist()
        self.places = dict(zip(sizes, itertools.pairwise([0, *ends]), strict=True))
        self.buffer = wp.zeros(ends[-1], wp.float32)
        self.first_output = self.places[self.outputs[0]][0]
        self._data_sizes = {name: (arrays[name].size, arrays[name].dtype) for name in self.outputs}
        for name in fields:
            owner, short = _owner(self.model, name)
            shared = getattr(owner, short)
            setattr(owner, short, self._part(name, shared.dtype, (self.count, *shared.shape[1:])))
        self.record(1)
        _graphs[self.key] = self

    def record(self, room: int) -> None:
        own = self.own
        contacts = 0 if own.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT else 8
        limits = own.nv + own.njnt + 2 * own.ntendon + 6 * own.neq
        most = {"nconmax": contacts * room, "njmax": (limits + 4 * contacts) * room}
        with DEVICE:
            self.room, self.data = room, mjw.make_data(own, self.count, **most)
            for name, (size, dtype) in self._data_sizes.items():
                if not _holds(field := getattr(self.data, name, None), size, dtype):
                    raise Refusal(f"a task that reads MuJoCo's {name}")
                setattr(self.data, name, self._part(name, field.dtype, field.shape))  # type: ignore[union-attr]
            with wp.ScopedCapture() as capture:  # A substep is about a hundred kernels.
                self.data.overflow.zero_()
                for k in range(self.substeps):
                    ctrl = self.data.ctrl
                    wp.copy(ctrl, self._part(f"control {k}", ctrl.dtype, ctrl.shape))
                    mjw.step(self.model, self.data)
                if not self.substeps:
                    mjw.forward(self.model, self.data)
            self.graph = capture.graph
            wp.synchronize_device()

    def __call__(self, controls: list, arrays: dict[str, Array]) -> tuple[dict[str, Array], Array]:
        """MuJoCo's data afterward, and each simulation's `Overflow`."""
        arrays, parts = arrays | {f"control {k}": each for k, each in enumerate(controls)}, []
        for name, (start, end) in self.places.items():
            parts += [arrays[name].ravel(), np.zeros(end - start - arrays[name].size)]
        with np.errstate(over="ignore"):  # An unlimited force becomes infinite, as it should.
            packed = np.concatenate(parts, dtype=np.float32)
        sizes = {"result": len(packed) - self.first_output, "overflow": self.count}
        if traced(packed):
            result, overflow = lifted(_in_jax, self.key, packed, output_dims=sizes)
        else:
            result = wp.empty(sizes["result"], wp.float32, device="cpu")
            overflow = wp.empty(self.count, wp.int32, device="cpu")
            _launch(self.key, wp.array(packed, device="cpu", copy=False), result, overflow)
            result, overflow = result.numpy(), overflow.numpy()
        starts = {name: self.places[name][0] - self.first_output for name in self.outputs}
        return {
            name: result[start : start + arrays[name].size].reshape(arrays[name].shape)
            for name, start in starts.items()
        }, overflow

    def _part(self, name: str, dtype: Any, shape: tuple) -> Any:
        start = self.buffer.ptr + 4 * self.places[name][0]
        return wp.array(ptr=start, dtype=dtype, shape=shape, device=self.buffer.device)


def _launch(
    key: int, packed: wp.array[float], result: wp.array[float], overflow: wp.array[int]
) -> None:
    graph = _graphs[key]
    wp.copy(graph.buffer, packed)
    wp.capture_launch(graph.graph)
    wp.copy(result, graph.buffer, src_offset=graph.first_output, count=result.size)
    wp.copy(overflow, graph.data.overflow)
    if result.device != graph.buffer.device:
        wp.synchronize_device(graph.buffer.device)


# It is given JAX's own memory, and runs in JAX's stream. JAX cannot record the solver's loop.
_in_jax = wp.jax_callable(_launch, 2, wp.JaxCallableGraphMode.NONE)


def _put(batch: WarpBatch) -> tuple[mujoco.MjModel, Any, list[str]]:
    """The model for MuJoCo and for Warp, and its fields that differ among the simulations."""
    own, fields = copy.copy(batch.model), []
    if own.opt.solver == mujoco.mjtSolver.mjSOL_PGS:  # Warp lacks it. Both solve one problem.
        own.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    off = mujoco.mjtDisableBit  # Warp has no midphase, and a cold start was chosen for the CPU.
    own.opt.disableflags &= ~(int(off.mjDSBL_MIDPHASE) | int(off.mjDSBL_WARMSTART))
    given = {name: rows for name, rows in batch.model_fields.items() if rows.size}
    for name, rows in list(given.items()):
        if rows.dtype.kind != "f" and (rows == rows[0]).all():
            setattr(*_owner(own, name), given.pop(name)[0])
    try:
        model = mjw.put_model(own)
    except (NotImplementedError, ValueError) as error:
        raise Refusal(f"this model ({error})") from None
    model.opt.warn_overflow = 0
    for name, rows in given.items():
        owner, short = _owner(model, name)
        shape = getattr(type(owner).__annotations__.get(short), "shape", ())
        if shape[:1] == ("*",) and _holds(getattr(owner, short), rows[0].size, rows.dtype):
            fields.append(name)
        elif name in batch.asked and name not in UNUSED:
            raise Refusal(f"robots that differ in MuJoCo's {name}")
    return own, model, fields


def _owner(model: Any, name: str) -> tuple[Any, str]:
    return (model.opt, name[4:]) if name.startswith("opt.") else (model, name)


def _holds(field: Any, size: int, dtype: np.dtype) -> bool:
    """Whether a field on the device holds that many real numbers."""
    reals = isinstance(field, wp.array) and dtype.kind == "f"
    return reals and field.size * wp.types.type_size_in_bytes(field.dtype) == 4 * size
