"""Forces that the physical model lacks: cogging, and a small network for whatever is left.

The simulator is probed once with a short push at each moment and joint. That gives a linear map
from any further force to the errors, through which both are fitted without simulating again.
"""

from dataclasses import dataclass

import numpy as np

from realgap.core.program import Op, network
from realgap.identify.jacobian import column_trees
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows, stride

PUSH_SPACING = 0.05  # s
HIDDEN = 12  # units a joint
LARGEST = 0.1  # the network's output scale, as a share of a joint's large torque


@dataclass(frozen=True, eq=False)
class Response:
    """Errors, and how they would change under a force that depends on the measured state."""

    errors: np.ndarray  # (windows, samples × freedoms), weighted, zero where unmeasured
    per_push: np.ndarray  # (windows, samples × freedoms, pushes, joints)
    share: np.ndarray  # (pushes, moments): a force at each moment, as pushes
    state: np.ndarray  # (windows, moments, joints, 3): position, velocity and command

    @staticmethod
    def of(replay: Replay, values: np.ndarray, windows: Windows, torque: np.ndarray) -> "Response":
        rig, (count, steps, _) = replay.rig, windows.command.shape
        joints, every = len(rig.dofs), max(stride(rig) // 2, 1)
        knots = np.linspace(0, steps - 1, round(steps * rig.timestep / PUSH_SPACING) + 1)
        hats = np.array([np.interp(np.arange(steps), knots, row) for row in np.eye(len(knots))])
        # Joints on separate trees are pushed in the same simulation.
        trees = windows.layout.of_joints(column_trees(rig, windows))
        turn = np.array([np.sum(trees[:k] == trees[k]) for k in range(joints)])
        size = 0.003 * torque * (np.arange(turn.max() + 1)[:, None] == turn)
        pushes = np.einsum("ks,tj->ktsj", hats, size).reshape(-1, steps, joints)
        pushes = np.concatenate([np.zeros((1, steps, joints)), pushes])
        errors = replay.errors(np.tile(values, (len(pushes), 1)), windows, pushes)
        scale = np.nansum(np.abs(errors[0]), axis=(0, 1))
        scale = scale / np.maximum(np.isfinite(errors[0]).sum(axis=(0, 1)), 1) + 1e-4
        errors = (np.nan_to_num(errors) / scale).astype(np.float32)
        change = (errors[1:] - errors[0]).reshape(len(knots), -1, *errors.shape[1:])[:, turn]
        reached = trees[:, None] == column_trees(rig, windows)
        change = np.clip(change, -3, 3) * (reached / (0.003 * torque[:, None]))[:, None, None]
        per_push = np.moveaxis(change.reshape(len(knots), joints, count, -1), (0, 1), (2, 3))

        lead = windows.lead_in.shape[1] - 1
        known = np.append(np.arange(lead + 1), np.arange(lead, steps, stride(rig)) + stride(rig))
        poses = windows.layout.of_joints(np.concatenate([windows.lead_in, windows.future], axis=1))
        moments = np.arange(0, steps, every)
        position = np.apply_along_axis(_bridge, 1, poses, known, moments)
        velocity = np.gradient(position, every * rig.timestep, axis=1)
        state = np.stack([position, velocity, windows.command[:, moments, :joints]], axis=-1)
        share = hats[:, moments] / hats[:, moments].sum(axis=1, keepdims=True)
        arrays = (errors[0].reshape(count, -1), per_push, share, state)
        return Response(*(array.astype(np.float32) for array in arrays))


def cogging_cycles(response: Response, hinges: np.ndarray) -> np.ndarray:
    """For each joint, the ripples a turn that explain most of the error, or 0 if none stand out."""
    cycles = np.arange(3, 301)
    weight = 1 / np.sqrt(np.hypot(response.errors, 0.5))
    errors, found = (response.errors * weight).ravel(), np.zeros(len(hinges))
    for joint in np.flatnonzero(hinges):
        position = response.state[..., joint, 0]
        waves = np.exp(1j * position[..., None] * cycles.astype(np.float32))
        effect = (response.per_push[..., joint] * weight[..., None]) @ (response.share @ waves)
        effect = effect.reshape(-1, len(cycles))
        explained = np.abs(errors @ effect) ** 2 / (np.sum(np.abs(effect) ** 2, axis=0) + 1e-12)
        explained[cycles * np.ptp(position) < 6 * np.pi] = 0  # Three ripples must have been seen.
        if explained.max() > max(0.01 * errors @ errors / len(hinges), 8 * np.median(explained)):
            found[joint] = cycles[np.argmax(explained)]
    return found


def learn_forces(
    response: Response, torque: np.ndarray, servo: np.ndarray, seed: int
) -> list[tuple[Op, ...]]:
    """Networks from "state" to "force", from lightly to fully trained. Each joint has its own."""
    import jax
    import jax.numpy as jnp

    from realgap.learn.networks import forward
    from realgap.learn.optimiser import Adam

    joints = len(torque)
    mixing = np.tile(np.eye(3), (joints, 1, 1))
    mixing[servo, 0, 2] = -1  # A servo's torque follows its error, not its command.
    features = np.einsum("wtji,jik->wtjk", response.state, mixing)
    centre, width = features.mean(axis=(0, 1)), features.std(axis=(0, 1)) + 1e-3
    inputs = ((features - centre) / width).astype(np.float32)
    rng = np.random.default_rng(seed)
    weights = (
        rng.standard_normal((joints, 3, HIDDEN)) * [[0.7], [1.5], [0.7]],
        rng.standard_normal((joints, HIDDEN)),
        np.zeros((joints, HIDDEN)),
    )

    def loss(weights: tuple, errors: jax.Array, per_push: jax.Array) -> jax.Array:
        first, bias, last = weights
        layers = [(first, bias), (last[..., None], jnp.zeros((joints, 1)))]
        force = jax.vmap(forward, (0, 2), 2)(layers, inputs)[..., 0] * LARGEST * torque
        pushes = jnp.einsum("kt,wtj->wkj", response.share, force)
        left = errors + jnp.einsum("wekj,wkj->we", per_push, pushes)
        # The map holds only for small forces, and small ones extrapolate more safely.
        return jnp.mean(jnp.sqrt(left**2 + 0.04)) + 0.3 * jnp.sum(last**2) / joints

    adam = Adam(clip=None)

    @jax.jit
    def train(state: tuple, *data: jax.Array) -> tuple:
        return adam.descend(lambda w, _: (loss(w, *data), ()), 0.003, state, np.arange(60))[0]

    carry = adam.begin(jax.tree.map(jnp.float32, weights))
    networks = []
    for _ in range(4):
        carry = train(carry, response.errors, response.per_push)
        first, bias, last = (np.asarray(array, float) for array in carry[0])
        first = first / width[..., None]
        bias = bias - np.einsum("ji,jih->jh", centre, first)
        own = np.eye(joints)
        wide = np.einsum("jik,jkh,jl->ijlh", mixing, first, own).reshape(3 * joints, -1)
        narrow = np.einsum("jh,jl->jhl", last * LARGEST * torque[:, None], own).reshape(-1, joints)
        networks.append(
            network([(wide, bias.ravel()), (narrow, np.zeros(joints))], "state", "force")
        )
    return networks


def _bridge(values: np.ndarray, known: np.ndarray, at: np.ndarray) -> np.ndarray:
    present = np.isfinite(values)
    return np.interp(at, known[present], values[present]) if present.any() else np.zeros(len(at))
