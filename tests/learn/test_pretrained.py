"""A ResNet's early layers as operations, against the same arithmetic in SciPy."""

import numpy as np
from scipy import ndimage

from realgap.core.program import run
from realgap.learn.distill.pretrained import DEVIATION, MEAN, OUTPUT, backbone

# Each convolution, the batch norm after it, and its shape: a basic block, and then a bottleneck.
LAYERS = {"conv1": (4, 3, 7, 7), "layer1.0.conv1": (4, 4, 3, 3), "layer1.0.conv2": (4, 4, 3, 3)}
LAYERS |= {"layer1.1.conv1": (2, 4, 1, 1), "layer1.1.conv2": (2, 2, 3, 3)}
LAYERS |= {"layer1.1.conv3": (6, 2, 1, 1), "layer1.1.downsample.0": (6, 4, 1, 1)}
NORM = ("weight", "bias", "running_mean", "running_var")


def norm_of(name):
    return name.replace("conv", "bn").replace("sample.0", "sample.1")


def test_the_stem_and_the_first_stage():
    rng, weights = np.random.default_rng(0), {}
    for name, shape in LAYERS.items():
        weights[f"{name}.weight"] = rng.normal(0, 0.3, shape)
        weights |= {f"{norm_of(name)}.{part}": rng.uniform(0.5, 1.5, shape[0]) for part in NORM}

    def layer(name, x):
        kernels = weights[f"{name}.weight"]
        sums = [
            sum(ndimage.correlate(*p, mode="constant") for p in zip(x, k, strict=True))
            for k in kernels
        ]
        gain, bias, mean, variance = (weights[f"{norm_of(name)}.{p}"][:, None, None] for p in NORM)
        return (sums - mean) / np.sqrt(variance + 1e-5) * gain + bias

    image = rng.random((12, 12, 3), np.float32)
    x = layer("conv1", ((image - MEAN) / DEVIATION).transpose(2, 0, 1))[:, ::2, ::2].clip(0)
    x = ndimage.maximum_filter(x, (1, 3, 3), mode="constant")[:, ::2, ::2]
    x = (x + layer("layer1.0.conv2", layer("layer1.0.conv1", x).clip(0))).clip(0)
    inner = layer("layer1.1.conv2", layer("layer1.1.conv1", x).clip(0)).clip(0)
    x = (layer("layer1.1.downsample.0", x) + layer("layer1.1.conv3", inner)).clip(0)
    ops, shape = backbone(weights, image.shape)
    found = run(ops, {"image": image.reshape(1, -1)})[OUTPUT].reshape(shape)
    np.testing.assert_allclose(found, x.transpose(1, 2, 0), rtol=1e-4, atol=1e-4)
    assert found.std() > 0.1
