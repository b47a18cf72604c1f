"""Operations on pictures. A value is (batch, height * width * channels), rows from the top."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

Shape = tuple[int, int, int]  # height, width and channels
BLOCK = 8  # pictures convolved at once


def convolve(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, shape: np.ndarray, stride: np.ndarray
) -> np.ndarray:
    """`weight` is (rows, columns, in, out), unflipped. A side of k has (k - 1) // 2 of padding."""
    (height, width, depth), (rows, columns, _, out) = shape, weight.shape
    top, left = (rows - 1) // 2, (columns - 1) // 2
    if len(x) > BLOCK:  # The windows of many pictures would not fit in the cache.
        blocks = np.split(x, range(BLOCK, len(x), BLOCK))
        return np.vstack([convolve(block, weight, bias, shape, stride) for block in blocks])
    padded = np.zeros((len(x), height + 2 * top, width + 2 * left, depth), x.dtype)
    padded[:, top : top + height, left : left + width] = x.reshape(len(x), *shape)
    # A window's row lies in one piece, which makes gathering the windows quick.
    lines = padded.reshape(*padded.shape[:2], (width + 2 * left) * depth)
    windows = sliding_window_view(lines, (rows, columns * depth), (1, 2))  # type: ignore[call-overload]
    windows = windows[:, :: int(stride), :: int(stride) * depth]
    sums = windows.reshape(-1, rows * columns * depth) @ weight.reshape(-1, out)
    sums += bias
    return sums.reshape(len(x), windows.shape[1] * windows.shape[2] * out)


def convolved(shape: ArrayLike, weight: np.ndarray, stride: ArrayLike) -> Shape:
    """The shape of what `convolve` gives."""
    kernel = np.array(weight.shape[:2])
    sides = (np.asarray(shape)[:2] + (kernel - 1) // 2 * 2 - kernel) // np.asarray(stride) + 1
    return int(sides[0]), int(sides[1]), weight.shape[3]


def keypoints(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Every channel's x, then every y, then every peak. A softmax weighs a channel's pixels."""
    height, width, depth = shape
    maps = np.ascontiguousarray(x.reshape(len(x), height * width, depth).transpose(0, 2, 1))
    peak = maps.max(axis=2)
    weights = np.exp(maps - peak[..., None])
    place = weights @ centres(height, width) / weights.sum(axis=2, keepdims=True)
    return np.hstack([place[..., 0], place[..., 1], peak])


def centres(height: int, width: int) -> np.ndarray:
    """(pixels, 2): x to the right and y up, which are -1 and 1 at the picture's edges."""
    down, across = (np.indices((height, width)).reshape(2, -1) + 0.5) / [[height], [width]]
    return np.column_stack([2 * across - 1, 1 - 2 * down]).astype(np.float32)
