"""The whole control step as one ONNX graph."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from realgap.core import vision
from realgap.core.policy import Policy
from realgap.core.program import Op

OPSET, IR_VERSION = 17, 8  # what onnxruntime and most embedded runtimes accept
Step = Callable[..., tuple[np.ndarray, np.ndarray]]  # as `Policy.step`
SAME_NAME = {"add": "Add", "multiply": "Mul", "sin": "Sin", "cos": "Cos", "tanh": "Tanh"}
ZERO = np.array(0, np.float32)


def to_onnx(policy: Policy) -> bytes:
    interface, graph = policy.interface, _Graph()
    flat = {"image": graph.flat("image")} if interface.image else {}
    for step in policy.ops:
        result = graph.add(replace(step, inputs=tuple(flat.get(x, x) for x in step.inputs)))
        graph.nodes.append(helper.make_node("Identity", [result], [step.output]))

    def tensors(**sizes: int) -> list[onnx.ValueInfoProto]:
        return [describe(name, TensorProto.FLOAT, ["batch", n]) for name, n in sizes.items() if n]

    memory, describe = interface.memory_size, helper.make_tensor_value_info
    inputs = tensors(readings=len(interface.readings), goal=len(interface.goals), memory=memory)
    if interface.image:
        inputs.append(describe("image", TensorProto.FLOAT, ["batch", *interface.image]))
    outputs = tensors(command=len(interface.commands), next_memory=memory)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="realgap",
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def onnx_step(model: bytes) -> Step:
    """A function like `Policy.step`, which onnxruntime computes from the file's content."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    wanted = {tensor.name: tensor.shape[1:] for tensor in runtime.get_inputs()}

    def step(
        readings: np.ndarray, goal: np.ndarray, memory: np.ndarray, image: Any = None
    ) -> tuple:
        given = {"readings": readings, "goal": goal, "memory": memory}
        if "image" in wanted:
            given["image"] = np.reshape(image, (len(memory), *wanted["image"]))
        feed = {name: np.asarray(given[name], np.float32) for name in wanted}
        return tuple(runtime.run(["command", "next_memory"], feed))

    return step


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, step: Op) -> str:
        """The name of the tensor that holds the operation's result."""
        node, x, c = self._node, step.inputs[0], step.constants
        match step.kind:
            case "select":
                return node("Gather", x, c["columns"], axis=1)
            case "least":  # ReduceMin may pass over a NaN, so any NaN is added back.
                rows = node("Gather", x, c["columns"], axis=1)
                lost = node("Where", node("IsNaN", rows), rows, ZERO)
                least = node("ReduceMin", rows, axes=[2], keepdims=0)
                return node("Add", least, node("ReduceSum", lost, np.array([2]), keepdims=0))
            case "concat":
                return node("Concat", *step.inputs, axis=1)
            case "affine":
                return node("Add", node("Mul", x, c["scale"]), c["offset"])
            case "clip":  # Min and Max treat NaN differently from one runtime to the next.
                raised = node("Where", node("Less", x, c["low"]), c["low"], x)
                return node("Where", node("Greater", raised, c["high"]), c["high"], raised)
            case "replace_nan":
                return node("Where", node("IsNaN", x), c["value"], x)
            case "relu":  # Relu, too, may lose a NaN.
                return node("Where", node("Less", x, ZERO), ZERO, x)
            case "convolve":
                rows, columns, _, outputs = c["weight"].shape
                planes = node("Reshape", x, np.array([0, *c["shape"]]))
                sums = node(
                    "Conv",
                    node("Transpose", planes, perm=[0, 3, 1, 2]),
                    c["weight"].transpose(3, 2, 0, 1),
                    np.broadcast_to(c["bias"], outputs),
                    pads=[(rows - 1) // 2, (columns - 1) // 2] * 2,
                    strides=[int(c["stride"])] * 2,
                )
                return self.flat(node("Transpose", sums, perm=[0, 2, 3, 1]))
            case "keypoints":
                height, width, depth = c["shape"]
                pixels = node("Reshape", x, np.array([0, height * width, depth]))
                maps = node("Transpose", pixels, perm=[0, 2, 1])
                place = node("MatMul", node("Softmax", maps), vision.centres(height, width))
                found = node("Concat", place, node("ReduceMax", maps, axes=[2]), axis=2)
                lost = node("ReduceSum", node("Mul", maps, ZERO), np.array([2]))  # NaN, or 0
                return self.flat(node("Transpose", node("Add", found, lost), perm=[0, 2, 1]))
            case "reciprocal":
                return node("Reciprocal", x)
            case "fraction":
                return node("Sub", x, node("Floor", x))
            case "dense":
                return node("Add", node("MatMul", x, c["weight"]), c["bias"])
            case "dense_int8":
                weight = node("Cast", c["levels"], to=TensorProto.FLOAT)
                return node("Add", node("Mul", node("MatMul", x, weight), c["scale"]), c["bias"])
            case "unrotate":
                vector, scalar = step.inputs[1], node("Gather", x, np.array([0]), axis=1)
                axis = node("Gather", x, np.array([1, 2, 3]), axis=1)
                twice = node("Mul", self._cross(vector, axis), np.array(2, np.float32))
                return node("Sum", vector, node("Mul", scalar, twice), self._cross(twice, axis))
        return node(SAME_NAME[step.kind], *step.inputs)

    def flat(self, tensor: str) -> str:
        return self._node("Flatten", tensor)

    def _cross(self, a: str, b: str) -> str:
        def product(first: list[int], second: list[int]) -> str:
            left = self._node("Gather", a, np.array(first), axis=1)
            return self._node("Mul", left, self._node("Gather", b, np.array(second), axis=1))

        return self._node("Sub", product([1, 2, 0], [2, 0, 1]), product([2, 0, 1], [1, 2, 0]))

    def _node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, f"_c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"_t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output
