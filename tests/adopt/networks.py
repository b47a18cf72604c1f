"""Small ONNX networks with random weights, and onnxruntime's answers to them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def save(path, nodes, inputs, outputs, tables, metadata=(), opset=20, **options):
    """`inputs` are shapes by name. A table that is a tuple is the shape of random weights."""
    rng = np.random.default_rng(0)
    tables = {
        name: np.float32(rng.normal(0, 0.7 / max(x) ** 0.5, x)) if isinstance(x, tuple) else x
        for name, x in tables.items()
    }
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in tables.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, path, **options)
    return path


def mlp(path, inputs, actions=12, hidden=None, tables=(), **options):
    """With a normaliser. `hidden` nodes take "sum" to "layer"."""
    nodes = [node("Sub", ["obs", "mean"], ["centred"]), node("Div", ["centred", "std"], ["x"])]
    nodes.append(node("Gemm", ["x", "w0", "b0"], ["sum"], transB=1))
    nodes += hidden or [node("Elu", ["sum"], ["layer"])]
    nodes += [node("MatMul", ["layer", "w1"], ["y"]), node("Add", ["y", "b1"], ["actions"])]
    own = {"mean": (1, inputs), "std": np.linspace(0.5, 2, inputs, dtype="f4")}
    own |= {"w0": (16, inputs), "b0": (16,), "w1": (16, actions), "b1": (actions,)}
    return save(path, nodes, {"obs": ["batch", inputs]}, ["actions"], own | dict(tables), **options)


def recurrent(path, kind, inputs, actions=12, stateful=True, **attributes):
    """As rsl_rl exports one."""
    states, gates = (["h", "c"], 4) if kind == "LSTM" else (["h"], 3)
    given, taken = [f"{s}_in" for s in states] * stateful, [f"{s}_out" for s in states]
    nodes = [
        node("Unsqueeze", ["obs", "first"], ["x"]),
        node(kind, ["x", "w", "r", "b", "", *given], ["y", *taken], hidden_size=8, **attributes),
        node("Reshape", ["y", "row"], ["flat"]),
        node("Gemm", ["flat", "w1", "b1"], ["actions"]),
    ]
    tables = {"w": (1, 8 * gates, inputs), "r": (1, 8 * gates, 8), "b": (1, 16 * gates)}
    tables |= {"w1": (8, actions), "b1": (actions,), "first": [0], "row": [1, -1]}
    shapes = {"obs": [1, inputs]} | {name: [1, 1, 8] for name in given}
    return save(path, nodes, shapes, ["actions", *reversed(taken)], tables)


def original(path):
    """A function from one observation to the action, which keeps any state."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    state = {x.name: np.zeros(x.shape, "f4") for x in session.get_inputs()[1:]}

    def act(observation):
        wanted = [session.get_outputs()[0].name, *(n.replace("_in", "_out") for n in state)]
        action, *kept = session.run(wanted, {"obs": np.float32([observation])} | state)
        state.update(zip(state, kept, strict=True))
        return action[0]

    return act
