"""Networks, as lists of operations: what learns is what is stored, run and exported."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from realgap.core.arrays import Array, library
from realgap.core.program import Op, network, op
from realgap.core.vision import Shape, convolved
from realgap.learn.limits import require_finite

Layers = list[tuple[Any, Any]]  # each a weight and a bias
LARGEST_INPUT = 6.0  # standard deviations
PATCHES = 16  # An encoder first cuts a picture into about this many a side, whatever its size.
LAYERS = ((3, 32, 2), (3, 32, 1), (1, 8, 1))  # its others: each one's side, channels and stride
FEATURES = 3 * LAYERS[-1][1]


def small_layers(rng: np.random.Generator, sizes: Sequence[int]) -> Layers:
    """Untrained, for supervised learning."""
    return [
        (np.float32(rng.normal(0, 0.5 / np.sqrt(n), (n, m))), np.zeros(m, np.float32))
        for n, m in pairwise(sizes)
    ]


def orthogonal_layers(rng: np.random.Generator, sizes: Sequence[int], last_scale: float) -> Layers:
    """Untrained, for reinforcement learning."""
    layers = []
    for k, (n, m) in enumerate(pairwise(sizes)):
        left, _, right = np.linalg.svd(rng.standard_normal((n, m)), full_matrices=False)
        scale = last_scale if k == len(sizes) - 2 else max(1, m / n) ** 0.5
        layers.append((np.float32(scale * left @ right), np.zeros(m, np.float32)))
    return layers


def normaliser(mean: np.ndarray, variance: np.ndarray) -> tuple[Op, ...]:
    """From "observation" to "normalised"."""
    scale = 1 / np.sqrt(variance)
    return (
        op("affine", ["observation"], "scaled", scale=scale, offset=-mean * scale),
        op("clip", ["scaled"], "normalised", low=-LARGEST_INPUT, high=LARGEST_INPUT),
    )


def student(
    observations: np.ndarray,
    hidden: Sequence[int],
    actions: int,
    rng: np.random.Generator,
    image: Shape | None = None,
) -> tuple[Op, ...]:
    """An untrained network from an "observation" like these, and any "image", to "action"."""
    require_finite({"the observation": observations})
    mean, variance = observations.mean(axis=0, dtype=float), observations.var(axis=0, dtype=float)
    ops, size = normaliser(mean, variance + 1e-4), len(mean)
    if image:
        ops += (*encoder(image, rng), op("concat", ["features", "normalised"], "both"))
        size += FEATURES
    return (*ops, *network(small_layers(rng, [size, *hidden, actions]), ops[-1].output, "action"))


def encoder(shape: Shape, rng: np.random.Generator, distance: float = 0.5) -> tuple[Op, ...]:
    """Untrained convolutions from "image" to "features": the keypoints of the last "maps".

    `distance` is the usual one of what matters, in m, if the picture has depth.
    """
    ops = [op("affine", ["image"], "encoder/centred", scale=4, offset=-2)]
    if shape[2] != 3:  # Depth is last. An object stands out by a small share of it.
        deep = np.arange(np.prod(shape)) % shape[2] == shape[2] - 1
        scale, offset = np.where(deep, 4 / distance, 4), np.where(deep, -4, -2)
        ops = [op("affine", ["image"], "encoder/scaled", scale=scale, offset=offset)]
        ops.append(op("clip", ["encoder/scaled"], "encoder/centred", low=-4, high=4))
    patch = max(min(shape[:2]) // PATCHES, 1)
    return (*ops, *keypoint_layers(ops[-1].output, shape, rng, [(patch, 16, patch), *LAYERS]))


def keypoint_layers(
    source: str, shape: Shape, rng: np.random.Generator, layers: Sequence[Any] = LAYERS
) -> tuple[Op, ...]:
    """Untrained convolutions from `source` to "maps", and their "features"."""
    ops: list[Op] = []
    for k, (side, channels, stride) in enumerate(layers):
        if k:
            ops.append(op("relu", [ops[-1].output], source := f"encoder/layer{k}"))
        weight = rng.normal(0, np.sqrt(2 / shape[2]) / side, (side, side, shape[2], channels))
        own = {"weight": weight, "bias": np.zeros(channels), "shape": shape, "stride": stride}
        name = f"encoder/sum{k}" if k < len(layers) - 1 else "maps"
        ops.append(op("convolve", [source], name, **own))
        shape = convolved(shape, weight, stride)
    return (*ops, op("keypoints", ["maps"], "features", shape=shape))


def packed(images: np.ndarray) -> np.ndarray:
    """(count, height, width, channels) as rows to learn from. Depth needs more than 8 bits."""
    rows = images.reshape(len(images), -1)
    return (rows * 255 + 0.5).astype(np.uint8) if images.shape[3] == 3 else rows.astype(np.float16)


def forward(layers: Layers, x: Array) -> list[Array]:
    """Each layer's input, and last the output. Any further leading axes stack perceptrons."""
    activations = [x]
    for weight, bias in layers:
        total = activations[-1] @ weight
        total += bias[..., None, :]
        activations.append(total if len(activations) == len(layers) else library(x).tanh(total))
    return activations


def backward(layers: Layers, activations: Sequence[Array], slope: Array) -> Layers:
    """Backpropagation: a loss's gradient by each layer, from its `slope` by the output."""
    gradient = []
    for k in reversed(range(len(layers))):
        gradient.append((activations[k].mT @ slope, slope.sum(axis=-2)))
        if k:
            slope, squares = slope @ layers[k][0].mT, activations[k] * activations[k]
            squares *= slope
            slope -= squares
    return gradient[::-1]
