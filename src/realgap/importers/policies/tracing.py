"""Turn the nodes of an ONNX graph, for a batch of one, into operations of the control step.

Every number that the graph computes gets a serial number, and a tensor is an array of those. A
node that only moves numbers about is then simply run on that array, whatever its kind or opset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from realgap.core.program import Op, op

MOVING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"}
MOVING |= {"Gather", "Expand", "Tile", "Concat"}
MEASURING = {"Shape", "Size"}
FARTHEST = 1e30  # stands for an infinite bound
MOST_OPS = 20_000


class Unsupported(Exception):
    """What the network does that a control step cannot, as the rest of a sentence."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """It takes +, -, * and / with another or with an array, as NumPy would broadcast them."""

    trace: "Trace"
    serials: np.ndarray
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.serials.shape

    def moved(self, how: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        return Tensor(self.trace, how(self.serials))

    def __getitem__(self, index: Any) -> "Tensor":
        return self.moved(lambda serials: serials[index])

    def each(self, kind: str, *others: "Tensor", **constants: Any) -> "Tensor":
        """An operation on each number."""
        shape = np.broadcast_shapes(
            *(x.shape for x in (self, *others)), *map(np.shape, constants.values())
        )
        inputs = [np.broadcast_to(x.serials, shape) for x in (self, *others)]
        flat = {
            k: np.broadcast_to(x, shape).ravel() if np.ndim(x) else x for k, x in constants.items()
        }
        return self.trace.add(kind, inputs, shape, **flat)

    def __add__(self, other: Any) -> "Tensor":
        plain = not isinstance(other, Tensor)
        return self.each("affine", scale=1, offset=other) if plain else self.each("add", other)

    def __mul__(self, other: Any) -> "Tensor":
        plain = not isinstance(other, Tensor)
        return self.each("affine", scale=other, offset=0) if plain else self.each("multiply", other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Tensor":
        return self * -1

    def __sub__(self, other: Any) -> "Tensor":
        return self + -other

    def __rsub__(self, other: Any) -> "Tensor":
        return self.each("affine", scale=-1, offset=other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.each("reciprocal") * other

    def clip(self, low: Any, high: Any) -> "Tensor":
        low, high = (np.clip(bound, -FARTHEST, FARTHEST) for bound in (low, high))
        return self.each("clip", low=low, high=high)

    def dense(self, weight: Any, bias: Any = 0.0) -> "Tensor":
        """Along the last axis."""
        if isinstance(weight, Tensor) or isinstance(bias, Tensor) or np.ndim(weight) != 2:
            raise Unsupported("multiplies by a matrix that is not constant, as attention does")
        width = weight.shape[1]
        own = {"weight": weight, "bias": np.broadcast_to(np.ravel(bias), width)}
        rows = self.serials.reshape(-1, len(weight))
        made = [self.trace.add("dense", [row], (width,), **own).serials for row in rows]
        return Tensor(self.trace, np.reshape(made, (*self.shape[:-1], width)))

    def mean(self, axes: Sequence[int], keep: bool = True) -> "Tensor":
        axes = sorted(axis % len(self.shape) for axis in axes)
        rows = np.moveaxis(self.serials, axes, range(-len(axes), 0))
        rows = rows.reshape(*rows.shape[: -len(axes)], -1)
        found = Tensor(self.trace, rows).dense(np.full((rows.shape[-1], 1), 1 / rows.shape[-1]))
        return found[..., 0].moved(lambda s: np.expand_dims(s, tuple(axes)) if keep else s)


class Trace:
    """The operations so far, and the graph's values by name: a `Tensor`, or a constant array."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.ops: list[Op] = []
        self.sizes: dict[str, int] = {}
        self.values: dict[str, Any] = {"": None}
        self._starts = [0]  # of each named value's serial numbers

    def source(self, name: str, shape: Sequence[int]) -> Tensor:
        self.sizes[name] = size = int(np.prod(shape))
        self._starts.append(self._starts[-1] + size)
        return Tensor(self, np.arange(*self._starts[-2:]).reshape(shape))

    def add(
        self, kind: str, inputs: Sequence[Any], shape: Sequence[int], **constants: Any
    ) -> Tensor:
        names = [x if isinstance(x, str) else self.name(x) for x in inputs]
        if len(self.ops) >= MOST_OPS:
            raise Unsupported(f"takes over {MOST_OPS:,} operations")
        self.ops.append(op(kind, names, f"network/{kind}{len(self.ops)}", **constants))
        return self.source(self.ops[-1].output, shape)

    def name(self, serials: np.ndarray) -> str:
        """Of a value that holds just these numbers, in order."""
        serials, names = np.ravel(serials), list(self.sizes)
        owners = np.searchsorted(self._starts, serials, "right") - 1
        parts = list(dict.fromkeys(owners.tolist()))
        held = np.concatenate([np.arange(*self._starts[k : k + 2]) for k in parts])
        if len(parts) > 1:
            self.add("concat", [names[k] for k in parts], held.shape)
        name = self.ops[-1].output if len(parts) > 1 else names[parts[0]]
        if np.array_equal(held, serials):
            return name
        order = np.argsort(held)
        self.add(
            "select", [name], serials.shape, columns=order[np.searchsorted(held[order], serials)]
        )
        return self.ops[-1].output

    def tensor(self, value: Any) -> Tensor:
        """A constant as a computed value. `negative` is finite whatever the input is."""
        if isinstance(value, Tensor):
            return value
        first = Tensor(self, np.zeros(np.shape(value), int))
        return first.each("negative").each("affine", scale=0, offset=value)

    def follow(self, graph: GraphProto) -> None:
        self.values |= {table.name: numpy_helper.to_array(table) for table in graph.initializer}
        for node in graph.node:
            results = self._results(node, [self.values[name] for name in node.input])
            self.values |= {name: x for name, x in zip(node.output, results, strict=False) if name}

    def _results(self, node: NodeProto, inputs: list[Any]) -> Sequence[Any]:
        kind, given = node.op_type, {a.name: helper.get_attribute_value(a) for a in node.attribute}
        constant = not any(isinstance(x, Tensor) for x in inputs)
        if kind == "If" and constant:
            self.follow(branch := given["then_branch" if inputs[0] else "else_branch"])
            return [self.values[output.name] for output in branch.output]
        if kind.startswith(("Random", "Multinomial", "Bernoulli")):
            raise Unsupported("draws random numbers, where it should give the mean action")
        if kind in ("Loop", "Scan") or node.domain not in ("", "ai.onnx"):
            raise Unsupported(f"has a {kind} node")
        if constant or kind in MEASURING:
            return self._evaluate(node, [x.serials if isinstance(x, Tensor) else x for x in inputs])
        if kind in MOVING:
            data = len(inputs) if kind == "Concat" else 1
            if not any(isinstance(x, Tensor) for x in inputs[data:]):
                inputs[:data] = [self.tensor(x).serials for x in inputs[:data]]
                return [Tensor(self, serials) for serials in self._evaluate(node, inputs)]
        if kind == "Conv":
            return [self._linear(node, inputs)]
        if kind in ("LSTM", "GRU"):
            return _recurrent(kind, *inputs, **given)
        if kind not in FORMS:
            raise Unsupported(f"has a {kind} node")
        return [FORMS[kind](*inputs, **given)]

    def _evaluate(self, node: NodeProto, inputs: Sequence[Any]) -> list[np.ndarray]:
        feed = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
        given, made = (map(helper.make_empty_tensor_value_info, x) for x in (feed, node.output))
        graph = helper.make_graph([node], "node", list(given), list(made))
        results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feed)
        return [np.asarray(result) for result in results]

    def _linear(self, node: NodeProto, inputs: list[Any]) -> Tensor:
        """A small convolution, as over a history, is the matrix of its answers to unit inputs."""
        x, *constants = inputs
        if any(isinstance(each, Tensor) for each in constants) or len(x.shape) != 3:
            raise Unsupported("convolves a picture")
        units = np.eye(x.serials.size + 1, x.serials.size, dtype=np.float32)
        answers = self._evaluate(node, [units.reshape(-1, *x.shape[1:]), *constants])[0]
        rows = answers.reshape(len(units), -1)
        flat = x.moved(np.ravel).dense(rows[:-1] - rows[-1], rows[-1])
        return flat.moved(lambda serials: serials.reshape(1, *answers.shape[1:]))


def _recurrent(kind: str, x: Tensor, *inputs: Any, hidden_size: int, **given: Any) -> list[Tensor]:
    """ONNX's LSTM has its gates in the order i, o, f, c, and its GRU z, r, h."""
    absent: list[Any] = [None] * 5
    weight, feedback, bias, _, *start = [*inputs, *absent][:7]
    plain = {"direction": b"forward", "layout": 0, "input_forget": 0}
    plain["activations"] = [b"Sigmoid", b"Tanh", b"Tanh"][: 3 if kind == "LSTM" else 2]
    before = given.pop("linear_before_reset", 0)
    if unusual := [k for k, v in given.items() if plain.get(k) != v] + ["P"] * (
        start[2] is not None
    ):
        raise Unsupported(f"has an {kind} with an unusual `{unusual[0]}`")
    if len(x.serials) == 1 and not isinstance(start[0], Tensor):
        raise Unsupported(f"has an {kind} whose state is no input, so it would forget every step")
    size, zeros = hidden_size, np.zeros((1, 1, hidden_size))
    h, c = (x.trace.tensor(zeros if each is None else each)[0] for each in start[:2])
    weight, feedback = weight[0].T, feedback[0].T
    biases = np.zeros((2, weight.shape[1])) if bias is None else bias.reshape(2, -1)
    outputs = []
    for step in range(len(x.serials)):
        seen = x[step].dense(weight, biases[0])
        if kind == "LSTM":
            sums = seen + h.dense(feedback, biases[1])
            gates = sums[:, : 3 * size].each("sigmoid")
            c = gates[:, 2 * size :] * c + gates[:, :size] * sums[:, 3 * size :].each("tanh")
            h = gates[:, size : 2 * size] * c.each("tanh")
        else:
            kept = h.dense(feedback[:, : 2 * size], biases[1, : 2 * size])
            gates = (seen[:, : 2 * size] + kept).each("sigmoid")
            update, reset = gates[:, :size], gates[:, size:]
            last = feedback[:, 2 * size :], biases[1, 2 * size :]
            past = reset * h.dense(*last) if before else (reset * h).dense(*last)
            new = (seen[:, 2 * size :] + past).each("tanh")
            h = new + update * (h - new)
        outputs.append(h.serials[None])
    return [Tensor(x.trace, np.array(outputs)), h[None], c[None]]


def _gemm(a: Any, b: Any, c: Any = None, **given: Any) -> Tensor:
    if isinstance(b, Tensor) or given.get("transA"):
        raise Unsupported("multiplies by a matrix that is not constant, or from the left")
    weight = (b.T if given.get("transB") else b) * given.get("alpha", 1)
    bias = 0.0 if c is None else c if given.get("beta", 1) == 1 else c * given["beta"]
    return a.dense(weight) + bias if isinstance(bias, Tensor) else a.dense(weight, bias)


def _matmul(a: Any, b: Any) -> Tensor:
    if not isinstance(a, Tensor):
        raise Unsupported("multiplies by a matrix from the left")
    return a.dense(b)


def _clip(x: Tensor, low: Any = None, high: Any = None, **given: float) -> Tensor:
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        raise Unsupported("clips to bounds that are not constant")
    low = given.get("min", -np.inf) if low is None else low
    return x.clip(low, given.get("max", np.inf) if high is None else high)


def _larger(a: Any, b: Any) -> Tensor:
    a, b = (a, b) if isinstance(a, Tensor) else (b, a)
    return (a - b).each("relu") + b if isinstance(b, Tensor) else a.clip(b, np.inf)


def _power(x: Any, exponent: Any) -> Tensor:
    powers = {0.5: lambda: x.each("sqrt"), 1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}
    if isinstance(exponent, Tensor) or np.size(exponent) != 1 or exponent.item() not in powers:
        raise Unsupported("has a Pow node that is no square, cube or square root")
    return powers[exponent.item()]()


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x.each("elu") if alpha == 1 else _leaky(x.each("elu"), alpha)


def _leaky(x: Tensor, slope: Any) -> Tensor:
    return x.each("relu") * (1 - slope) + x * slope


def _gelu(x: Tensor, approximate: bytes = b"none") -> Tensor:
    if approximate == b"tanh":
        return x * 0.5 * (1 + ((x + x * x * x * 0.044715) * np.sqrt(2 / np.pi)).each("tanh"))
    return x * 0.5 * (1 + (x * np.sqrt(0.5)).each("erf"))


def _layer_norm(x: Tensor, scale: Any, bias: Any = None, **given: Any) -> Tensor:
    axes = range(given.get("axis", -1) % len(x.shape), len(x.shape))
    centred = x - x.mean(axes)
    spread = ((centred * centred).mean(axes) + given.get("epsilon", 1e-5)).each("sqrt")
    return (centred / spread).each("affine", scale=scale, offset=0 if bias is None else bias)


def _batch_norm(x: Tensor, *tables: np.ndarray, epsilon: float = 1e-5, **_: Any) -> Tensor:
    scale, bias, mean, variance = (t.reshape(-1, *[1] * (len(x.shape) - 2)) for t in tables)
    return (x - mean).each("affine", scale=scale / np.sqrt(variance + epsilon), offset=bias)


def _mean(x: Tensor, over: Any = None, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
    chosen = axes if over is None else over
    return x.mean(range(len(x.shape)) if chosen is None else list(chosen), bool(keepdims))


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    if to not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise Unsupported("rounds its numbers to another type than float32")
    return x


def _each(kind: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.each(kind)


# Each takes a node's inputs by position, and its attributes by name.
FORMS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda a, b: a + b,
    "Sum": lambda *parts: sum(parts[1:], parts[0]),
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Neg": lambda x: -x,
    "Abs": lambda x: _leaky(x, -1),
    "Max": _larger,
    "Min": lambda a, b: -_larger(-a, -b),
    "Pow": _power,
    "Clip": _clip,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x,
    "Dropout": lambda x, *_, **__: x,
    "Elu": _elu,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: _elu(x, alpha) * gamma,
    "Celu": lambda x, alpha=1.0: (x / alpha).each("elu") * alpha,
    "LeakyRelu": lambda x, alpha=0.01: _leaky(x, alpha),
    "PRelu": _leaky,
    "Gelu": _gelu,
    "Mish": lambda x: x * x.each("softplus").each("tanh"),
    "Swish": lambda x, alpha=1.0: x * (x * alpha).each("sigmoid"),
    "Softsign": lambda x: x / (1 + _leaky(x, -1)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clip(0, 1),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "ReduceMean": _mean,
    **{
        kind: _each(kind.lower())
        for kind in (
            "Relu",
            "Tanh",
            "Sigmoid",
            "Softplus",
            "Erf",
            "Sqrt",
            "Reciprocal",
            "Sin",
            "Cos",
        )
    },
}
