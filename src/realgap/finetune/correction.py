"""A bounded correction to a frozen policy's action, as operations like any others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import Op, op, run
from realgap.env.environment import World
from realgap.env.rollout import record_vectors

OWN = "correction/"  # starts the name of every value that a correction adds
BASE, SEEN, LEARNED = f"{OWN}base", f"{OWN}observation", f"{OWN}action"
TEST_VECTOR_STEPS = 100


@dataclass(frozen=True, eq=False)
class Correction:
    """action = base + bound * clip(network + gain * base + offset), each clip from -1 to 1."""

    base: Policy
    bound: float
    trim: np.ndarray  # (2, actions): the gains, and the offsets
    network: tuple[Op, ...] = ()  # from "observation", which ends with the base's action

    @staticmethod
    def of(base: Policy, bound: float) -> "Correction":
        """One that changes nothing. It replaces any earlier one, so that bounds never add up."""
        return Correction(uncorrected(base), bound, np.zeros((2, len(base.interface.commands))))

    def policy(self) -> Policy:
        """The base's own interface, with both networks between its observation and its action."""
        gain, offset = self.trim
        ops = [*self._frozen(), op("affine", [BASE], f"{OWN}trim", scale=gain, offset=offset)]
        if self.network:
            inner = {step.output: OWN + step.output for step in self.network}
            ops.append(op("concat", ["observation", BASE], SEEN))
            ops += _renamed(self.network, inner | {"observation": SEEN})
            ops.append(op("add", [LEARNED, f"{OWN}trim"], f"{OWN}wanted"))
        return Policy(self.base.interface, (*ops, *self._added(ops[-1].output, "action")))

    def merged(self) -> Policy:
        """As `policy`, but no later correction takes this one's place."""
        policy = self.policy()
        own = [step.output for step in policy.network if step.output.startswith(OWN)]
        names = {name: f"merged{len(policy.network)}/{name}" for name in own}
        return replace(policy, network=_renamed(policy.network, names))

    def world(self, world: World) -> World:
        """The task as the network meets it, with the frozen base as a part of the robot."""
        base, task = self.base.interface, world.task
        observe = _renamed((*base.observe, *self._frozen()), {"observation": SEEN})
        observe += (op("concat", [SEEN, BASE], "observation"),)
        act = (*self._added("action", LEARNED), *_renamed(base.act, {"action": LEARNED}))
        mirror = None
        if task.mirror and same_layout(base, task.interface):
            mirror = block_diag(*task.mirror).astype(np.float32), task.mirror[1]
        interface = replace(base, observe=observe, act=act)
        return replace(world, task=replace(task, interface=interface, mirror=mirror, tailor=None))

    def _frozen(self) -> tuple[Op, ...]:
        # Left past its limit, the base's action would swallow a correction the other way.
        most = self.base.interface.action_limit
        limit = op("clip", [f"{OWN}raw"], BASE, low=-most, high=most)
        return (*_renamed(self.base.network, {"action": f"{OWN}raw"}), limit)

    def _added(self, wanted: str, output: str) -> tuple[Op, ...]:
        return (
            op("clip", [wanted], f"{OWN}share", low=-1, high=1),
            op("affine", [f"{OWN}share"], f"{OWN}change", scale=self.bound, offset=0),
            op("add", [BASE, f"{OWN}change"], output),
        )


def uncorrected(policy: Policy) -> Policy:
    """The frozen base of a corrected policy. Any other policy is its own."""
    outputs = [step.output for step in policy.network]
    if BASE not in outputs:
        return policy
    network = _renamed(policy.network[: outputs.index(BASE)], {f"{OWN}raw": "action"})
    return Policy(policy.interface, network)


def with_test_vectors(policy: Policy, world: World) -> Policy:
    """With the start of a simulated episode, by which the export and the runtime check it."""
    arena = world.through(policy.interface)
    vectors = record_vectors(arena, lambda v: run(policy.network, v)["action"], TEST_VECTOR_STEPS)
    return replace(policy, test_vectors=vectors)


def same_layout(one: Interface, other: Interface) -> bool:
    """Whether they observe the same things, though perhaps with other constants."""
    first, second = ([(step.kind, step.inputs) for step in i.observe] for i in (one, other))
    return first == second


def _renamed(ops: Sequence[Op], names: Mapping[str, str]) -> tuple[Op, ...]:
    return tuple(
        replace(
            step,
            inputs=tuple(names.get(name, name) for name in step.inputs),
            output=names.get(step.output, step.output),
        )
        for step in ops
    )
