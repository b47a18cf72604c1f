"""MuJoCo's own batch on the CPU, stepped from inside a JAX program."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError

from realgap.core.arrays import Array, traced
from realgap.sim.backends import callback
from realgap.sim.backends.traced import Traced, plain
from realgap.sim.simulator import Simulator

Arrays = dict[str, np.ndarray]


class HostBatch(Batch):
    """A plain batch, until it is copied with `Traced` arrays in place of its own.

    The copy's calls go to the `Stepper` of its `handle`, with whatever was written since the last.
    """

    def __init__(self, model: mujoco.MjModel, count: int, threads: int = 0) -> None:
        super().__init__(model, count, threads)
        self.data_fields: dict[str, Array] = {}
        self.model_fields: dict[str, Array] = {}
        self.handle = np.zeros(count, int)
        self.crowded = np.zeros((count, 1), bool)  # MuJoCo has room for any contacts.
        for name in ("qpos", "qvel", "ctrl", "qfrc_applied"):
            self.bind(name)

    def bind(self, name: str) -> Array:
        if name not in self.data_fields:
            self.data_fields[name] = super().bind(name)
        return self.data_fields[name]

    def expand(self, name: str) -> Array:
        if name not in self.model_fields:
            self.model_fields[name] = super().expand(name)
        return self.model_fields[name]

    def forward(self, ids: Any = None, **options: Any) -> Any:
        return self._call("forward") if traced(self.qpos) else super().forward(ids, **options)

    def step(self) -> Any:  # type: ignore[override]
        return self._call("step") if traced(self.qpos) else super().step()

    def rollout(self, nstep: int, control: Any, record: Sequence = ()) -> Any:  # type: ignore[override]
        if traced(self.qpos):
            return self._call("step", control=control)
        return super().rollout(nstep, control, record=record)

    def restart(self, ended: Traced) -> None:
        """These simulations become the stepper's `fresh` ones."""
        self._call("restart", ended=ended)

    def snapshot(self) -> Arrays:
        """All that differs among the simulations."""
        fields = {name: self.expanded(name) for name in MODEL_FIELDS}
        fields |= {"state": self.state, "warning": self.warning}
        return {name: rows.copy() for name, rows in fields.items() if rows is not None}

    def _call(self, method: str, **given: Traced) -> Any:
        fields = self.data_fields | self.model_fields
        given |= {name: array for name, array in fields.items() if array.written and array.size}
        given["status"] = self.status  # It passes from call to call, which orders them.
        wanted = {n: x for n, x in self.data_fields.items() if x.size and method != "restart"}
        wanted["status"] = self.status
        values = {name: plain(array) for name, array in given.items()}
        for name, result in callback.call(plain(self.handle), method, values, wanted).items():
            wanted[name][...] = result
        for array in fields.values():
            array.written = False


class Stepper(callback.Callee):
    """The simulations themselves, in double precision. `like` is free to draw later episodes."""

    def __init__(self, like: HostBatch) -> None:
        super().__init__()
        like.handle[:] = self.handle
        self.batch = batch = Batch(like.model, like.nsim, like.nthread)
        self.fresh: Arrays = {}
        self._fields = {"state": batch.state, "warning": batch.warning}
        self._fields |= {name: batch.bind(name) for name in like.data_fields}
        self._warnings = batch.warning.reshape(batch.nsim, -1)

    def load(self, ids: np.ndarray | slice = slice(None)) -> None:
        for name, rows in self.fresh.items():
            if name not in self._fields:  # One is derived once some robot's differs.
                self._fields[name] = self.batch.expand(name)
            self._fields[name][ids] = rows[ids]

    def step(self, given: Arrays, results: Arrays) -> None:
        control = given.pop("control", None)
        self._write(given)
        with suppress(SimulationError):
            if control is None:
                self.batch.step()
            else:
                self.batch.rollout(control.shape[1], control, record=())
        self._read(given, results)

    def forward(self, given: Arrays, results: Arrays) -> None:
        self._write(given)
        with suppress(SimulationError):
            self.batch.forward(stage=mujoco.mjtStage.mjSTAGE_VEL)
        self._read(given, results)

    def restart(self, given: Arrays, results: Arrays) -> None:
        ids = np.flatnonzero(given.pop("ended"))
        self._write(given)
        if len(ids):
            self.load(ids)
        results["status"][:] = 0

    def _write(self, given: Arrays) -> None:
        for name in given.keys() - {"status"}:
            self._fields[name][...] = given[name]

    def _read(self, given: Arrays, results: Arrays) -> None:
        for name in results.keys() - {"status"}:
            results[name][...] = self._fields[name]
        results["status"][:] = given["status"] | self.batch.status | self._warnings.any(axis=1)


class HostSimulator(Simulator):
    """The same plant."""

    engine = HostBatch
    traceable = True
