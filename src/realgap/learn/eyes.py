"""The convolutional part of a policy: from a picture to where things are in it."""

import numpy as np

from realgap.core.program import Op, op
from realgap.core.vision import Shape, convolved

PATCHES = 16  # The first layer cuts the picture into about this many a side, whatever its size.
LAYERS = ((3, 32, 2), (3, 32, 1), (1, 8, 1))  # the others: each one's side, channels and stride
FEATURES = 3 * LAYERS[-1][1]


def eyes(shape: Shape, rng: np.random.Generator, distance: float = 0.5) -> tuple[Op, ...]:
    """Untrained operations from "image" to "features": the keypoints of the last "maps".

    `distance` is the usual one of what matters, in m, if the picture has depth.
    """
    ops = [op("affine", ["image"], "eyes/centred", scale=4, offset=-2)]
    if shape[2] != 3:  # Depth is last. An object stands out by a small share of it.
        deep = np.arange(np.prod(shape)) % shape[2] == shape[2] - 1
        scale, offset = np.where(deep, 4 / distance, 4), np.where(deep, -4, -2)
        ops = [op("affine", ["image"], "eyes/scaled", scale=scale, offset=offset)]
        ops.append(op("clip", ["eyes/scaled"], "eyes/centred", low=-4, high=4))
    patch = max(min(shape[:2]) // PATCHES, 1)
    for k, (side, channels, stride) in enumerate([(patch, 16, patch), *LAYERS]):
        if k:
            ops.append(op("relu", [ops[-1].output], f"eyes/layer{k}"))
        weight = rng.normal(0, np.sqrt(2 / shape[2]) / side, (side, side, shape[2], channels))
        own = {"weight": weight, "bias": np.zeros(channels), "shape": shape, "stride": stride}
        name = f"eyes/sum{k}" if k < len(LAYERS) else "maps"
        ops.append(op("convolve", [ops[-1].output], name, **own))
        shape = convolved(shape, weight, stride)
    return (*ops, op("keypoints", ["maps"], "features", shape=shape))


def packed(images: np.ndarray) -> np.ndarray:
    """(count, height, width, channels) as rows to learn from. Depth needs more than 8 bits."""
    rows = images.reshape(len(images), -1)
    return (rows * 255 + 0.5).astype(np.uint8) if images.shape[3] == 3 else rows.astype(np.float16)
