"""Reads a language model's sizes and options from its config.json."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.frontends.language.files import Files
from tpugen.spec.errors import InputError

MAX_SIZE, MAX_LAYERS = 1 << 24, 1024
TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")
_ACTIVATIONS = (*TANH_GELUS, "gelu", "relu", "silu", "swish")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Holds a language model's sizes and options.

    Several `heads` may share each of the `cached_heads`, whose keys and values are kept.
    """

    family: str
    layers: int
    width: int
    heads: int
    cached_heads: int
    head_width: int
    hidden: int  # the perceptron's width
    vocabulary: int
    context: int
    activation: str
    epsilon: float
    ties_embedding: bool
    attention_bias: bool = True
    perceptron_bias: bool = True
    frequencies: tuple[float, ...] = ()  # of rotary positions, in radians for each token

    def share_of(self, chips: int) -> "Architecture":
        """Returns the sizes of the busiest chip's share of the model.

        The chips split the heads, the perceptron and the vocabulary between them.
        """
        cached = -(-self.cached_heads // chips)
        return dataclasses.replace(
            self,
            heads=cached * -(-self.heads // (chips * cached)),
            cached_heads=cached,
            hidden=-(-self.hidden // chips),
            vocabulary=-(-self.vocabulary // chips),
        )


class _Settings:
    """Gives the settings of a config.json, and checks each on reading. A null means the default."""

    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self.origin = origin

    def _checked(self, key: str, default: Any, kind: str, suits: Any) -> Any:
        if (value := self._values.get(key, default)) is None:
            raise InputError(f"{self.origin} has no {key}")
        if not suits(value):
            raise InputError(f"in {self.origin}, {key} must be {kind}, not {value!r:.60}")
        return value

    def size(self, key: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        kind = f"a whole number from 1 to {most:,}"
        return self._checked(key, default, kind, lambda n: type(n) is int and 1 <= n <= most)

    def number(self, key: str, default: float | None = None) -> float:
        return self._checked(
            key, default, "above zero", lambda x: type(x) in (int, float) and 0 < x < 1e30
        )

    def choice(self, key: str, default: Any, known: Collection[Any] = (True, False)) -> Any:
        kind = " or ".join(str(each).lower() for each in known)
        return self._checked(key, default, kind, lambda value: value in known)

    def group(self, *keys: str) -> "_Settings":
        """Returns these settings, overlaid by the object under the first of `keys` present."""
        key = next((key for key in keys if key in self._values), keys[0])
        inner = self._checked(key, {}, "an object", lambda value: isinstance(value, dict))
        return _Settings(self._values | inner, self.origin)

    def quotient(self, whole: str, parts: str, default: int | None = None) -> int:
        count, left = divmod(self.size(whole), self.size(parts, default))
        if left:
            raise InputError(f"in {self.origin}, {whole} must be a multiple of {parts}")
        return count


def read_architecture(files: Files) -> Architecture:
    values, origin = files.object_in(files.config), f"{files.config} of {files.name}"
    kind = values.get("model_type")
    if kind not in ("gpt2", "llama"):
        raise InputError(
            f"{origin} has the unknown architecture {kind!r:.60}; model_type must be gpt2 or llama"
        )
    if values.get("quantization_config"):
        raise InputError(f"{files.name} is quantised already; give the model in floats")
    return (_gpt2 if kind == "gpt2" else _llama)(_Settings(values, origin))


def _gpt2(settings: _Settings) -> Architecture:
    settings.choice("scale_attn_weights", True, [True])
    settings.choice("scale_attn_by_inverse_layer_idx", False, [False])
    return Architecture(
        family="gpt2",
        layers=settings.size("n_layer", most=MAX_LAYERS),
        width=settings.size("n_embd"),
        heads=settings.size("n_head"),
        cached_heads=settings.size("n_head"),
        head_width=settings.quotient("n_embd", "n_head"),
        hidden=settings.size("n_inner", 4 * settings.size("n_embd")),
        vocabulary=settings.size("vocab_size"),
        context=settings.size("n_positions", 1024),
        activation=settings.choice("activation_function", "gelu_new", _ACTIVATIONS),
        epsilon=settings.number("layer_norm_epsilon", 1e-5),
        ties_embedding=settings.choice("tie_word_embeddings", True),
    )


def _llama(settings: _Settings) -> Architecture:
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    if (head_width := settings.size("head_dim", width // heads)) % 2:
        raise InputError(f"in {settings.origin}, rotary positions need an even head_dim")
    return Architecture(
        family="llama",
        layers=settings.size("num_hidden_layers", most=MAX_LAYERS),
        width=width,
        heads=heads,
        cached_heads=heads
        // settings.quotient("num_attention_heads", "num_key_value_heads", heads),
        head_width=head_width,
        hidden=settings.size("intermediate_size"),
        vocabulary=settings.size("vocab_size"),
        context=settings.size("max_position_embeddings", 2048),
        activation=settings.choice("hidden_act", "silu", _ACTIVATIONS),
        epsilon=settings.number("rms_norm_eps", 1e-6),
        ties_embedding=settings.choice("tie_word_embeddings", False),
        attention_bias=settings.choice("attention_bias", False),
        perceptron_bias=settings.choice("mlp_bias", False),
        frequencies=_frequencies(settings.group("rope_scaling", "rope_parameters"), head_width),
    )


def _frequencies(rope: _Settings, head_width: int) -> tuple[float, ...]:
    """Returns the frequencies of the rotary positions, in radians for each token.

    Scaling stretches the context, by slowing all the frequencies or, in Llama 3, only the slow
    ones.
    """
    rope.choice("partial_rotary_factor", 1, [1])
    kinds = ("default", "linear", "llama3")
    kind = rope.choice("rope_type", rope.choice("type", "default", kinds), kinds)
    rates = float(rope.number("rope_theta", 10_000)) ** (-np.arange(0, head_width, 2) / head_width)
    if kind == "linear":
        rates /= rope.number("factor")
    elif kind == "llama3":
        turns = rope.size("original_max_position_embeddings") * rates / math.tau
        bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        rates *= np.interp(turns, bounds, (1 / rope.number("factor"), 1))
    return tuple(rates.tolist())
