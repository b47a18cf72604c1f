"""An ONNX network as operations of the control step, checked against onnxruntime."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner

from realgap.core.errors import InputError, brief
from realgap.core.files import MISSHAPEN
from realgap.core.program import Op, op, run
from realgap.importers.policies.tracing import Tensor, Trace, Unsupported

LARGEST = 100 << 20  # bytes of weights
TOLERANCE = 1e-4  # of the largest output, or of 1
FOREIGN = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))  # zip, pickle
EXPORTING = """Export it to ONNX yourself, if you trust it. For TorchScript:

    import torch
    net = torch.jit.load({path!r}).eval()
    obs = torch.zeros(1, NUMBER_OF_INPUTS)
    torch.onnx.export(net, (obs,), "policy.onnx", input_names=["obs"], dynamo=False)

{recurrent}
For a checkpoint of rsl_rl, the trainer's play script writes exported/policy.onnx. For one of
Brax, use Playground's brax_network_to_onnx notebook."""
RECURRENT = """If it keeps an LSTM's state, as unitree_rl_gym's do, make that an input instead:

    def plain(part):  # ONNX cannot trace through a scripted layer.
        if part.original_name != "Linear":
            return getattr(torch.nn, part.original_name)()
        layer = torch.nn.Linear(*part.weight.shape[::-1])
        layer.load_state_dict(part.state_dict())
        return layer

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            size, layers = net.memory.weight_ih_l0.shape, len(net.hidden_state)
            self.lstm = torch.nn.LSTM(size[1], size[0] // 4, layers)
            self.lstm.load_state_dict(net.memory.state_dict())
            self.actor = torch.nn.Sequential(*map(plain, net.actor._modules.values()))

        def forward(self, obs, h, c):
            out, (h, c) = self.lstm(obs[None], (h, c))
            return self.actor(out[0]), h, c

    state = torch.zeros_like(net.hidden_state), torch.zeros_like(net.cell_state)
    names = dict(input_names=["obs", "h_in", "c_in"], output_names=["actions", "h_out", "c_out"])
    torch.onnx.export(Step(), (obs, *state), "policy.onnx", dynamo=False, **names)
"""


@dataclass(frozen=True, eq=False)
class Network:
    """`ops` take "input" and any "state" to "output" and any "next_state"."""

    ops: tuple[Op, ...]
    sizes: Mapping[str, int]  # of every value
    output: str  # its name in the file
    metadata: Mapping[str, str]

    @property
    def inputs(self) -> int:
        return self.sizes["input"]

    @property
    def actions(self) -> int:
        return self.sizes["output"]


def read_network(path: Path) -> Network:
    model = _load(path)
    graph, weights = model.graph, {table.name for table in model.graph.initializer}
    shapes = {
        value.name: [max(axis.dim_value, 1) for axis in value.type.tensor_type.shape.dim]
        for value in graph.input
        if value.name not in weights
    }
    if not shapes or not graph.output:
        raise InputError(f"{path} holds no network. Give the policy's .onnx file.")
    if {"readings", "memory"} <= shapes.keys():
        raise InputError(f"{path} is realgap's own export. Use the policy.json beside it.")
    seen = next((name for name in shapes if re.match("obs|policy|actor", name)), next(iter(shapes)))
    states = {name: shape for name, shape in shapes.items() if name != seen}
    try:
        if max(map(np.prod, shapes.values())) > 100_000:
            raise Unsupported("has an input of over 100,000 numbers")
        trace = Trace(max(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")))
        trace.values[seen] = trace.source("input", shapes[seen])
        state = trace.source("state", [sum(map(np.prod, states.values()))])
        for name, serials in zip(states, _split(state.serials, states), strict=True):
            trace.values[name] = Tensor(trace, serials)
        with np.errstate(all="ignore"):
            trace.follow(graph)
        results = {end.name: trace.tensor(trace.values[end.name]).serials for end in graph.output}
        following = _following(states, results)
        rest = [name for name in results if name not in following]
        output = next((name for name in rest if "action" in name.lower()), rest[0])
    except Unsupported as reason:
        frozen = "state is no input" in str(reason)
        fix = RECURRENT if frozen else "MLPs, normalisers, LSTMs and GRUs can be adopted."
        raise InputError(f"The network in {path} {reason}. {fix}") from None
    except (*MISSHAPEN, RuntimeError) as error:
        raise _unreadable(path, error) from None
    ends = {"output": results[output]}
    if states:
        ends["next_state"] = np.concatenate([results[name].ravel() for name in following])
    for name, serials in ends.items():
        trace.ops.append(op("concat", [trace.name(serials)], name))
        trace.source(name, [serials.size])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    network = Network(needed(trace.ops, list(ends)), trace.sizes, output, metadata)
    _verify(network, model, {seen: shapes[seen]} | states, [output, *following], path)
    return network


def needed(ops: Sequence[Op], results: Sequence[str]) -> tuple[Op, ...]:
    """Only the operations on which these depend."""
    wanted = set(results)
    for step in reversed(ops):
        if step.output in wanted:
            wanted.update(step.inputs)
    return tuple(step for step in ops if step.output in wanted)


def _load(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the policy's .onnx file.")
    with path.open("rb") as file:
        if file.read(4).startswith(FOREIGN):
            raise InputError(
                f"{path} is TorchScript or a pickle, which could run any code, so realgap never "
                f"loads one. {EXPORTING.format(path=str(path), recurrent=RECURRENT)}"
            )
    too_large = InputError(f"{path} has over {LARGEST >> 20} MB of weights, too many to adopt.")
    if path.stat().st_size > LARGEST:
        raise too_large
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise InputError(
            f"{path} is no ONNX file, or only a part of one. If it came from git, fetch it with "
            "`git lfs pull`."
        ) from None
    tables = model.graph.initializer
    for name in {e.value for t in tables for e in t.external_data if e.key == "location"}:
        if not (data := path.parent / name).is_file():
            raise InputError(
                f"{path} keeps its weights in {data}, which is missing. Copy that too."
            )
        if data.stat().st_size > LARGEST:
            raise too_large
    try:
        onnx.load_external_data_for_model(model, str(path.parent))  # It stays inside that folder.
        return inliner.inline_local_functions(model) if model.functions else model
    except (*MISSHAPEN, RuntimeError, onnx.checker.ValidationError) as error:
        raise _unreadable(path, error) from None


def _split(numbers: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> list[np.ndarray]:
    parts = np.split(numbers, np.cumsum([np.prod(shape) for shape in shapes.values()], dtype=int))
    return [part.reshape(shape) for part, shape in zip(parts, shapes.values(), strict=False)]


def _following(states: Mapping[str, Sequence[int]], results: Mapping[str, np.ndarray]) -> list[str]:
    """The output that is each state's next value: by its name, as h_in has h_out, or in order."""

    def stem(name: str) -> str:
        return re.sub(r"input|output|next|new|prev|in|out|[\W_]", "", name.lower())

    found: list[str] = []
    for name, shape in states.items():
        free = [n for n, x in results.items() if x.size == np.prod(shape) and n not in found]
        alike = [n for n in free if stem(n) == stem(name)]
        if not (choice := alike or [n for n in free if n != next(iter(results))]):
            raise Unsupported(
                f"has the input `{name}`, which is neither its observation nor a state that it "
                "also puts out"
            )
        found.append(choice[0])
    return found


def _verify(
    network: Network,
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]],
    outputs: list[str],
    path: Path,
) -> None:
    """On random inputs and states, so that a node that was misread is refused."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    total, errors = network.inputs + network.sizes["state"], []
    rows = (rng.standard_normal((6, total)) * np.repeat([0.03, 0.3, 1], 2)[:, None]).astype("f4")
    try:
        content, providers = model.SerializeToString(), ["CPUExecutionProvider"]
        runtime = onnxruntime.InferenceSession(content, options, providers=providers)
        for row in rows:
            given = zip(shapes, _split(row, shapes), strict=True)
            feed = {
                name: x.astype(helper.tensor_dtype_to_np_dtype(types[name])) for name, x in given
            }
            wanted = np.concatenate([x.ravel() for x in runtime.run(outputs, feed)])
            with np.errstate(all="ignore"):
                start = {"input": row[None, : network.inputs], "state": row[None, network.inputs :]}
                values = run(network.ops, start)
            found = np.hstack([values["output"], values.get("next_state", start["state"])])[0]
            errors.append(np.abs(found - wanted).max() / max(np.abs(wanted).max(), 1))
    except Exception as error:  # onnxruntime's own have no other base.
        raise _unreadable(path, error) from None
    if not np.isfinite(errors).all():
        raise InputError(
            f"The network in {path} gives numbers that are not finite. Export it again."
        )
    if max(errors) > TOLERANCE:
        raise InputError(
            f"realgap's reading of {path} differs from onnxruntime's by {max(errors):.2g}, so "
            "nothing was adopted. Export it with plain float32 layers, or report this."
        )


def _unreadable(path: Path, error: Exception) -> InputError:
    cause = brief(f"{type(error).__name__}: {error}", 300)
    return InputError(f"{path} cannot be run as a network ({cause}). Export it again.")
