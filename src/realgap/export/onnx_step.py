"""The whole control step as one ONNX graph."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from realgap.core.operations import KINDS
from realgap.core.policy import Policy

OPSET, IR_VERSION = 17, 8  # what onnxruntime and most embedded runtimes accept
Step = Callable[..., tuple[np.ndarray, np.ndarray]]  # as `Policy.step`


def to_onnx(policy: Policy) -> bytes:
    interface, graph = policy.interface, _Graph()
    flat = {"image": graph.Flatten("image")} if interface.image else {}
    for step in policy.ops:
        given = [flat.get(name, name) for name in step.inputs]
        result = KINDS[step.kind].onnx(graph, *given, **step.constants)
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
    """`graph.Add(a, b)` adds that node, and gives its output's name. Arrays become constants."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __getattr__(self, kind: str) -> Callable[..., str]:
        return partial(self._node, kind)

    def float(self, truth: str) -> str:
        return self.Cast(truth, to=TensorProto.FLOAT)

    def _node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, f"_c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"_t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output
