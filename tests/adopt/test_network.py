"""ONNX graphs as operations of the control step, against onnxruntime."""

import pickle

import numpy as np
import pytest
from adopt.networks import mlp, node, original, recurrent

from realgap.core.errors import InputError
from realgap.core.program import run
from realgap.importers.policies.network import read_network


def assert_same(path):
    network, act = read_network(path), original(path)
    state = np.zeros((1, network.sizes["state"]), "f4")
    for row in np.float32(np.random.default_rng(1).normal(0, 3, (20, network.inputs))):
        values = run(network.ops, {"input": row[None], "state": state})
        state = values.get("next_state", state)
        np.testing.assert_allclose(values["output"][0], act(row), atol=2e-5)


PLAIN = "Elu Selu Celu Relu LeakyRelu Tanh Sigmoid Softplus Softsign Gelu Mish HardSwish Abs"
HIDDEN = {name: [node(name, ["sum"], ["layer"])] for name in PLAIN.split()} | {
    "elu, scaled": [node("Elu", ["sum"], ["layer"], alpha=0.3)],
    "gelu by tanh": [node("Gelu", ["sum"], ["layer"], approximate="tanh")],
    "swish": [node("Sigmoid", ["sum"], ["gate"]), node("Mul", ["sum", "gate"], ["layer"])],
    "one-sided clip": [node("Clip", ["sum", "", "two"], ["layer"])],
    "layer norm": [node("LayerNormalization", ["sum", "gain", "b0"], ["layer"])],
    "batch norm": [node("BatchNormalization", ["sum", "gain", "b0", "b0", "gain"], ["layer"])],
    "root mean square": [
        node("Pow", ["sum", "two"], ["square"]),
        node("ReduceMean", ["square", "last"], ["variance"]),
        node("Sqrt", ["variance"], ["spread"]),
        node("Div", ["sum", "spread"], ["layer"]),
    ],
    "halves swapped": [
        node("Split", ["sum"], ["a", "b"], axis=1, num_outputs=2),
        node("Concat", ["b", "a"], ["layer"], axis=-1),
    ],
    "convolution over time": [
        node("Shape", ["sum"], ["shape"]),
        node("Reshape", ["sum", "steps"], ["frames"]),
        node("Transpose", ["frames"], ["channels"], perm=[0, 2, 1]),
        node("Conv", ["channels", "kernel"], ["maps"], pads=[1, 1]),
        node("Reshape", ["maps", "shape"], ["layer"]),
    ],
}
TABLES = {"two": np.float32(2), "gain": np.linspace(1, 2, 16, dtype="f4"), "last": [-1]}
TABLES |= {"steps": [1, 8, 2], "kernel": (2, 2, 3)}


@pytest.mark.parametrize("name", HIDDEN)
def test_layers_match_onnxruntime(name, tmp_path):
    assert_same(mlp(tmp_path / "p.onnx", 9, hidden=HIDDEN[name], tables=TABLES))


@pytest.mark.parametrize(
    ("kind", "attributes"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
)
def test_a_state_is_carried_from_step_to_step(kind, attributes, tmp_path):
    assert_same(recurrent(tmp_path / "p.onnx", kind, 9, **attributes))


def test_weights_in_another_file_are_read_and_missed_by_name(tmp_path):
    apart = {"save_as_external_data": True, "location": "p.onnx.data", "size_threshold": 0}
    assert_same(path := mlp(tmp_path / "p.onnx", 9, **apart))
    (tmp_path / "p.onnx.data").unlink()
    with pytest.raises(InputError, match=r"p\.onnx\.data, which is missing"):
        read_network(path)


def test_what_cannot_be_adopted_is_named(tmp_path):
    path = tmp_path / "p.onnx"
    with pytest.raises(InputError, match="has a Softmax node"):
        read_network(mlp(path, 9, hidden=[node("Softmax", ["sum"], ["layer"])]))
    with pytest.raises(InputError, match="draws random numbers"):
        read_network(mlp(path, 9, hidden=[node("RandomNormalLike", ["sum"], ["layer"])]))
    with pytest.raises(InputError, match=r"(?s)would forget every step.*h_in"):
        read_network(recurrent(path, "LSTM", 9, stateful=False))
    with pytest.raises(InputError, match="not finite"):
        read_network(mlp(path, 9, tables={"b1": np.full(12, np.nan, "f4")}))
    for content in (b"", b"version https://git-lfs", mlp(path, 9).read_bytes()[:500]):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"no ONNX file|holds no network"):
            read_network(path)


@pytest.mark.parametrize("content", [pickle.dumps({}), b"PK\x03\x04 as TorchScript starts"])
def test_a_pickle_is_answered_with_the_lines_that_export_it(content, tmp_path):
    (path := tmp_path / "policy.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)never loads one.*torch\.onnx\.export"):
        read_network(path)
