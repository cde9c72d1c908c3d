"""Defines the network of each family of language models.

Each takes a step's tokens to their logits, and uses its checkpoint's own names for the weights.
"""

import functools

from tpugen.compiler.frontends.language.layers import Layers
from tpugen.compiler.frontends.language.terms import Term


def gpt2(layers: Layers) -> Term:
    sizes, linear = layers.sizes, functools.partial(layers.linear, bias=True)
    size = sizes.heads * sizes.head_width
    x = layers.with_positions(layers.embedding("wte"), "wpe")
    for name in layers.names("h"):
        three = linear(layers.layer_norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn", 3 * size)
        queries, keys, values = (three[:, n * size : (n + 1) * size] for n in range(3))
        mixed = layers.attention(queries, keys, values, f"{name}.attn")
        x += linear(mixed, f"{name}.attn.c_proj", sizes.width, joins=True)

        hidden = linear(layers.layer_norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc", sizes.hidden)
        x += linear(layers.activation(hidden), f"{name}.mlp.c_proj", sizes.width, joins=True)
    return layers.logits(layers.layer_norm(x, "ln_f"), "wte")


def llama(layers: Layers) -> Term:
    sizes = layers.sizes
    project = functools.partial(layers.linear, bias=sizes.attention_bias)
    dense = functools.partial(layers.linear, bias=sizes.perceptron_bias)
    asking, cached = sizes.heads * sizes.head_width, sizes.cached_heads * sizes.head_width
    x = layers.embedding("embed_tokens")
    for name in layers.names("layers"):
        y = layers.rms_norm(x, f"{name}.input_layernorm")
        queries = layers.rotated(project(y, f"{name}.self_attn.q_proj", asking))
        keys = layers.rotated(project(y, f"{name}.self_attn.k_proj", cached))
        values = project(y, f"{name}.self_attn.v_proj", cached)
        mixed = layers.attention(queries, keys, values, f"{name}.self_attn")
        x += project(mixed, f"{name}.self_attn.o_proj", sizes.width, joins=True)

        y = layers.rms_norm(x, f"{name}.post_attention_layernorm")
        gates = layers.activation(dense(y, f"{name}.mlp.gate_proj", sizes.hidden))
        hidden = gates * dense(y, f"{name}.mlp.up_proj", sizes.hidden)
        x += dense(hidden, f"{name}.mlp.down_proj", sizes.width, joins=True)
    return layers.logits(layers.rms_norm(x, "norm"), "embed_tokens")


FAMILIES = {"gpt2": gpt2, "llama": llama}
