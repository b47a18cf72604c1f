"""Forces that the physical model lacks: cogging, and a small network for whatever is left.

The simulator is probed once with a short push at each moment and joint. That gives a linear map
from any further force to the errors, through which both are fitted without simulating again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from realgap.core.program import Op, network, op
from realgap.identify.excitation import RARE
from realgap.identify.jacobian import column_trees
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows, stride
from realgap.learn.networks import backward, forward
from realgap.learn.optimiser import Adam, State

PUSH_SPACING = 0.05  # s
STRETCH = 60  # steps of training between the networks that are compared
HIDDEN = 12  # units a joint
FADE = 0.2  # of the range that the logs cover: this far beyond it, the network gives nothing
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
    networks = []
    for first, bias, last in _trained(response, inputs, LARGEST * torque, weights):
        first = first / width[..., None]
        bias = bias - np.einsum("ji,jih->jh", centre, first)
        own = np.eye(joints)
        wide = np.einsum("jik,jkh,jl->ijlh", mixing, first, own).reshape(3 * joints, -1)
        narrow = np.einsum("jh,jl->jhl", last * LARGEST * torque[:, None], own).reshape(-1, joints)
        learned = network([(wide, bias.ravel()), (narrow, np.zeros(joints))], "state", "force/net")
        networks.append((*learned, *_fading(features, mixing)))
    return networks


def _trained(
    response: Response, inputs: np.ndarray, size: np.ndarray, start: tuple[np.ndarray, ...]
) -> Iterator[list[np.ndarray]]:
    """The weights after each of four stretches of Adam. JAX would take longer to compile it."""
    count, moments, joints, _ = inputs.shape
    inputs = np.moveaxis(inputs, 2, 0).reshape(joints, -1, 3)
    per_push = (response.per_push * np.float32(size)).reshape(*response.errors.shape, -1)
    state = State.of([array.astype(np.float32) for array in start])
    for step in range(1, 4 * STRETCH + 1):
        first, bias, last = state.weights
        layers = [(first, bias), (last[..., None], np.zeros(1, np.float32))]
        activations = forward(layers, inputs)
        force = activations[-1].reshape(joints, count, moments)
        pushes = np.moveaxis(force @ response.share.T, 0, 2).reshape(count, -1, 1)
        left = response.errors + (per_push @ pushes)[..., 0]
        # The loss is mean √(left² + 0.04) + 0.3 Σ last² / joints. The map holds only for small
        # forces, and small ones extrapolate more safely.
        back = (left / np.sqrt(left**2 + 0.04) / left.size)[:, None] @ per_push
        back = np.moveaxis(back.reshape(count, -1, joints), 2, 0) @ response.share
        inner, (outer, _) = backward(layers, activations, back.reshape(joints, -1, 1))
        slopes = [*inner, outer[..., 0] + 0.6 * last / joints]
        state = Adam(clip=None).step(state, slopes, 0.003)
        if step % STRETCH == 0:
            yield [array.astype(float) for array in state.weights]


def _fading(features: np.ndarray, mixing: np.ndarray) -> tuple[Op, ...]:
    """From "force/net" to "force": each joint's fades to nothing outside the range of the logs."""
    (low, high), joints = np.quantile(features, [RARE, 1 - RARE], axis=(0, 1)), len(mixing)
    reach = FADE * (high - low) + 1e-3
    weight = np.einsum("jik,jl->ijlk", mixing / reach[:, None], np.eye(joints))
    weight = weight.reshape(3 * joints, 3 * joints)
    bounds = np.concatenate([-high / reach, low / reach]).ravel()
    total = np.tile(np.repeat(np.eye(joints), 3, axis=0), (2, 1))
    return (
        op("dense", ["state"], "force/past", weight=np.hstack([weight, -weight]), bias=bounds),
        op("relu", ["force/past"], "force/outside"),
        op("dense", ["force/outside"], "force/left", weight=-total, bias=np.ones(joints)),
        op("relu", ["force/left"], "force/share"),
        op("multiply", ["force/net", "force/share"], "force"),
    )


def _bridge(values: np.ndarray, known: np.ndarray, at: np.ndarray) -> np.ndarray:
    present = np.isfinite(values)
    return np.interp(at, known[present], values[present]) if present.any() else np.zeros(len(at))
