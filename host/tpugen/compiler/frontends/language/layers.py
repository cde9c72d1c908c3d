"""Builds the layers of a decoder, for one step.

Activations are [sequence × token, width], in fp32.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.frontends.language.architecture import TANH_GELUS, Architecture
from tpugen.compiler.frontends.language.formats import BF16, Matrix
from tpugen.compiler.frontends.language.parameters import Parameters
from tpugen.compiler.frontends.language.terms import Formulas, Term
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Graph, zeros
from tpugen.spec.topology import Topology

TOKENS, POSITION = "tokens", "position"  # the inputs
CHOICES, LOGITS = "choices", "logits"  # the outputs


@dataclass(frozen=True)
class Step:
    """A step takes `tokens` more tokens of each sequence, and reads `length` places of the caches.

    The input POSITION says where the first token goes, so one program serves several positions.
    """

    tokens: int
    length: int
    outputs: tuple[str, ...] = ()  # without any, it only fills the caches
    sequences: int = 1


class Layers:
    """Builds the graph of one step, a layer at a time.

    The caches have `capacity` places. On a `pod`, the graph is one chip's share of the work.
    """

    def __init__(
        self,
        whole: Architecture,
        parameters: Parameters,
        step: Step,
        capacity: int,
        pod: Topology | None,
    ) -> None:
        self.sizes, self._whole = whole.share_of(pod.chips if pod else 1), whole
        self._parameters, self._step, self._capacity, self._pod = parameters, step, capacity, pod
        self._formulas = formulas = Formulas()
        self._tokens = formulas.given(TOKENS, (step.sequences * step.tokens,), "int32")
        self._position = formulas.given(POSITION, (), "int32")
        self._state: dict[str, str] = {}
        self.matrices: list[tuple[int, int]] = []  # the inputs and outputs of each so far
        formulas.scope = "positions"
        self._places = self._position + np.arange(step.tokens, dtype=np.int32)
        keys = formulas.known(np.arange(step.length, dtype=np.int32)[:, None, None])
        is_seen = keys.then(ops.LessEqual(), self._places, dtype="bool")
        self._mask = is_seen.where(0, -np.inf, "float32")

    def names(self, prefix: str) -> Iterator[str]:
        return (f"{prefix}.{number}" for number in range(self.sizes.layers))

    def embedding(self, name: str) -> Term:
        table = self._parameters.table(f"{name}.weight", self._whole.vocabulary, self.sizes.width)
        return self._rows(name, table, self._tokens)

    def with_positions(self, x: Term, name: str) -> Term:
        table = self._parameters.floats(f"{name}.weight", self.sizes.context, self.sizes.width)
        rows = self._rows(name, table[: self._capacity], self._places)
        return (x.reshape(-1, *rows.shape) + rows).reshape(*x.shape)

    def rms_norm(self, x: Term, name: str) -> Term:
        self._formulas.scope = name
        gain = ((x * x).mean() + self.sizes.epsilon).then(ops.Rsqrt())
        return x * gain * self._parameters.floats(f"{name}.weight", self.sizes.width)

    def layer_norm(self, x: Term, name: str) -> Term:
        self._formulas.scope = name
        offsets = self._parameters.floats(f"{name}.bias", self.sizes.width)
        return self.rms_norm(x - x.mean(), name) + offsets

    def activation(self, x: Term) -> Term:
        if self.sizes.activation in TANH_GELUS:  # a logistic is shorter than a tanh, and the same
            slope = math.sqrt(8 / math.pi)
            return x * (x * (x * x * (0.044715 * slope) + slope)).then(ops.Logistic())
        if self.sizes.activation == "gelu":
            return x.then(ops.Gelu(approximate=False))
        if self.sizes.activation == "relu":
            return x.then(ops.Maximum(), 0)
        return x * x.then(ops.Logistic())

    def linear(self, x: Term, name: str, outputs: int, *, bias: bool, joins: bool = False) -> Term:
        """Multiplies x by the named weights, and adds any bias.

        If `joins` is set, each chip of a pod has only some of the inputs, and the chips add their
        sums.
        """
        y = self._product(x, name, self._parameters.matrix(f"{name}.weight", x.shape[1], outputs))
        if joins and self._pod:
            y = y.then(ops.AllReduce(str(self._pod)), shape=y.shape)
        return y + self._parameters.floats(f"{name}.bias", outputs) if bias else y

    def rotated(self, x: Term) -> Term:
        """Applies rotary positions to x.

        Element n of a head's first half and element n of its second half turn together, by an angle
        that depends on the position.
        """
        cosines, sines = self._turns
        pairs = x.reshape(self._step.sequences, self._step.tokens, -1, *cosines.shape[-2:])
        return (pairs * cosines + pairs[:, :, :, ::-1] * sines).reshape(*x.shape)

    def attention(self, queries: Term, keys: Term, values: Term, name: str) -> Term:
        """Adds the keys and values to their caches, and returns what the queries draw from them.

        Keys are the left operand of their product, and values the right, so neither cache is ever
        transposed.
        """
        self._formulas.scope, step, width = name, self._step, self.sizes.head_width
        keys, values = self._cached(keys, f"{name}.keys"), self._cached(values, f"{name}.values")
        heads = (step.sequences, self.sizes.cached_heads)
        queries = queries.reshape(step.sequences, step.tokens, heads[1], -1, width) * width**-0.5
        scores = keys @ queries.transpose(0, 2, 4, 3, 1).reshape(*heads, width, -1)
        scores = scores.reshape(*heads, step.length, -1, step.tokens) + self._mask
        scores = scores.reshape(*heads, step.length, -1).transpose(0, 1, 3, 2)
        # The softmax divides after the product, which has fewer numbers than a long cache has.
        shares = (scores - scores.then(ops.ReduceMax((3,)))).then(ops.Exp()).astype("bfloat16")
        mixed = (shares @ values).then(ops.Div(), shares.astype("float32").then(ops.Sum((3,))))
        mixed = mixed.reshape(*heads, -1, step.tokens, width).transpose(0, 3, 1, 2, 4)
        return mixed.reshape(step.sequences * step.tokens, -1)

    def logits(self, x: Term, embedding: str) -> Term:
        head = self._parameters.head(f"{embedding}.weight", x.shape[1], self.sizes.vocabulary)
        return self._product(x, "lm_head", head)

    def graph(self, logits: Term) -> Graph:
        """Returns the step's graph, without whatever the step's outputs do not need."""
        formulas = self._formulas
        formulas.scope = "greedy choice"
        for name, term in {LOGITS: logits, CHOICES: self._choices(logits)}.items():
            formulas.emit(ops.Reshape(), [term.tensor], dataclasses.replace(term.tensor, name=name))
        graph = formulas.graph(
            (TOKENS, POSITION, *self._state), (*self._step.outputs, *self._state.values())
        )
        empty = {name: zeros(graph.tensors[name].shape, BF16) for name in self._state}
        return dataclasses.replace(graph, state=self._state, first_state=empty)

    def _rows(self, name: str, table: Array, indices: Term) -> Term:
        self._formulas.scope = name
        rows = self._formulas.known(table).then(ops.Gather(outside="clip"), indices)
        return rows.astype("float32")

    def _product(self, x: Term, name: str, matrix: Matrix) -> Term:
        self._formulas.scope = name
        self.matrices.append((len(matrix.values), matrix.values.shape[1]))
        if matrix.scales is None:
            return x @ matrix.values
        group = self._parameters.format.group or len(matrix.values)
        return x.then(ops.ScaledMatMul(group), matrix.values, matrix.scales)

    @functools.cached_property
    def _turns(self) -> tuple[Term, Term]:
        """Returns the cosines and sines of the rotary angles, each as [token, 1, half, element]."""
        places = np.arange(self._capacity, dtype=np.float32)[:, None, None, None]
        angles = places * np.array([self.sizes.frequencies] * 2, np.float32)
        tables = np.cos(angles), np.sin(angles) * np.array([[-1], [1]], np.float32)
        scope = self._formulas.scope
        cosines, sines = (self._rows(scope, table, self._places) for table in tables)
        return cosines, sines

    def _cached(self, x: Term, name: str) -> Term:
        """Adds x to its cache, and returns the cache as [sequence, head, place, element]."""
        step, sizes = self._step, self.sizes
        entry = (step.sequences, sizes.cached_heads, sizes.head_width)
        cache = self._formulas.given(name, (self._capacity, *entry), "bfloat16")
        new = x.reshape(step.sequences, step.tokens, *entry[1:]).transpose(1, 0, 2, 3)
        cache = cache.then(ops.Update(), new.astype("bfloat16"), self._position)
        self._state[name] = cache.tensor.name
        return cache[: step.length,].transpose(1, 2, 0, 3)

    def _choices(self, logits: Term) -> Term:
        """Returns the token with the highest logit in each row.

        On a pod, each chip offers the best of its own tokens.
        """
        own = logits.argmax(1)
        if not self._pod:
            return own
        gather, shape = ops.AllGather(str(self._pod)), (self._pod.chips, *own.shape)
        winner = logits.then(ops.ReduceMax((1,))).then(gather, shape=shape).argmax(0)
        chips = np.arange(self._pod.chips, dtype=np.int32)[:, None]
        offers = own.then(gather, shape=shape) + chips * self.sizes.vocabulary
        chosen = winner.then(ops.Equal(), chips, dtype="bool").where(offers, 0, "int32")
        return chosen.then(ops.Sum((0,)), shape=own.shape)
