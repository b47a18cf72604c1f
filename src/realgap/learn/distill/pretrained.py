"""The early layers of a pretrained ResNet, as frozen operations of the control step.

Those are the stem and the first stage. Later ones keep too few pixels to tell where a thing is.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from realgap.core.errors import InputError, brief
from realgap.core.program import Op, op
from realgap.core.vision import Shape, convolved
from realgap.learn.supervised import Data, Loss, Supervised, evaluate

WEIGHTS, OUTPUT = "model.safetensors", "resnet/output"
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's
Weights = Mapping[str, np.ndarray]
Backbone = tuple[tuple[Op, ...], Shape]  # from "image" to OUTPUT, and the shape of that


def read_backbone(name: str, folder: Path, shape: Shape) -> Backbone:
    """`name` is a folder, sought from `folder`, or else a model on the Hugging Face hub."""
    if shape[2] != 3:
        raise InputError('A pretrained `encoder` sees colour alone. Set camera = "colour".')
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError:
        raise InputError('A pretrained `encoder` needs `pip install ".[pretrained]"`.') from None
    try:
        local = folder / Path(name).expanduser()
        weights = load_file(local / WEIGHTS if local.is_dir() else hf_hub_download(name, WEIGHTS))
    except Exception as error:  # Their errors have no common base.
        raise InputError(
            f"The `encoder` {name} is no folder or model of the hub with a {WEIGHTS} "
            f"({brief(str(error), 200)}). Other weights can run any code, and are never loaded."
        ) from error
    try:
        return backbone(weights, shape)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The `encoder` {name} is no plain ResNet with timm's or torchvision's names "
            f"({brief(repr(error))}). Try timm/resnet18.a1_in1k."
        ) from None


def backbone(weights: Weights, shape: Shape) -> Backbone:
    pixels = shape[0] * shape[1]
    centring = {
        "scale": np.tile(1 / DEVIATION, pixels),
        "offset": np.tile(-MEAN / DEVIATION, pixels),
    }
    ops, shapes = [op("affine", ["image"], "resnet/0", **centring)], {"resnet/0": shape}

    def add(
        kind: str, inputs: Sequence[str], made: Shape | None = None, **constants: object
    ) -> str:
        ops.append(op(kind, inputs, name := f"resnet/{len(ops)}", **constants))
        shapes[name] = made or shapes[inputs[0]]
        return name

    def convolve(source: str, conv: str, norm: str, stride: int = 1) -> str:
        """With the batch norm after it folded in."""
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        weight = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * gain
        bias, own = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"], shapes[source]
        if weight.shape[2] != own[2]:
            raise ValueError(f"{conv} takes {weight.shape[2]} channels")
        made = convolved(own, weight, stride)
        return add("convolve", [source], made, weight=weight, bias=bias, shape=own, stride=stride)

    # The largest of a window is minus the least of its negatives.
    stem = add("relu", [convolve("resnet/0", "conv1", "bn1", 2)])
    windows = _windows(shapes[stem])
    negated = add("affine", [stem], scale=-1, offset=0)
    least = add("least", [negated], windows.shape[:3], columns=windows.reshape(-1, 9))
    value = add("affine", [least], scale=-1, offset=0)
    for block in sorted(
        {".".join(key.split(".")[:2]) for key in weights if key.startswith("layer1.")}
    ):
        inner = convolve(value, f"{block}.conv1", f"{block}.bn1")
        for k in (2, 3)[: 1 + (f"{block}.conv3.weight" in weights)]:
            inner = convolve(add("relu", [inner]), f"{block}.conv{k}", f"{block}.bn{k}")
        if f"{block}.downsample.0.weight" in weights:
            value = convolve(value, f"{block}.downsample.0", f"{block}.downsample.1")
        value = add("relu", [add("add", [inner, value])])
    return (*ops, op("concat", [value], OUTPUT)), shapes[value]


class OnBackbone(Supervised):
    """Learns `ops`, which start from the output of a backbone that stays as it is."""

    def __init__(self, frozen: Sequence[Op], ops: Sequence[Op], loss: Loss) -> None:
        super().__init__(ops, loss)
        self._frozen = tuple(frozen)
        self._look = jax.jit(lambda image: evaluate(frozen, {"image": image})[OUTPUT])

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self._frozen, *super().ops)

    def step(self, samples: Data, rate: float) -> float:
        others = dict(samples)
        image = others.pop("image")
        image = image / np.float32(255 if image.dtype == np.uint8 else 1)
        return super().step({**others, OUTPUT: self._look(image)}, rate)


def _windows(shape: Shape) -> np.ndarray:
    """The places in each window of 3 by 3, at every second pixel. An edge repeats its own."""
    places = np.pad(np.arange(np.prod(shape)).reshape(shape), [(1, 1), (1, 1), (0, 0)], "edge")
    return np.lib.stride_tricks.sliding_window_view(places, (3, 3), (0, 1))[::2, ::2]  # type: ignore[call-overload]
