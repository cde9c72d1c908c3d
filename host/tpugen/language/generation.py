"""Continues a prompt, by choosing the likeliest token each time."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpugen.compiler.frontends.language.architecture import read_architecture
from tpugen.compiler.frontends.language.files import Files
from tpugen.compiler.frontends.language.formats import weight_format
from tpugen.compiler.frontends.language.layers import Step
from tpugen.compiler.frontends.language.network import Network
from tpugen.compiler.frontends.language.parameters import Blanks, Checkpoint
from tpugen.language import schedule
from tpugen.language.decoder import Decoder, require_room
from tpugen.language.text import Vocabulary
from tpugen.runtime.tpu import open as open_tpu
from tpugen.spec import progress
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike

USUAL_TOKENS = 32


@dataclass(frozen=True)
class Generation:
    """Holds the text that `tpugen.generate` made, and the cycles that it took.

    `tokens` and `text` are what follows the prompt. The prefill is the work on all of the prompt
    but its last token, from which the first new token is made. On `golden`, which counts no cycles,
    the cycles and the utilisation are None.
    """

    tokens: list[int]
    text: str
    cycles_per_token: list[int] | None
    prefill_cycles: int | None
    prefill_utilization: float | None
    prompt_tokens: list[int]
    config: Config


def generate(
    model: PathLike,
    prompt: str,
    config: Config | None = None,
    *,
    tokens: int | None = None,
    weights: str = "bf16",
    device: str = "rtl",
    on_text: Callable[[str], object] | None = None,
    **options: Any,
) -> Generation:
    """Continues `prompt` with a language model, by choosing the likeliest token each time.

    `model` is a folder or a name on Hugging Face, of the GPT-2 or the Llama family. `weights` is
    the format of its weights on the device, which has the `llm` preset by default.

    It makes that many `tokens`, by default 32, unless the model ends the text sooner. `on_text` is
    called with each piece of text as it is made. `options` go to the device.
    """
    files, format = Files(model), weight_format(weights)
    config, sizes = config or Config.preset(schedule.PRESET), read_architecture(files)
    schedule.require_core(config, format)
    require_room(Network(sizes, Blanks(format)), files.name)
    vocabulary = Vocabulary(files, sizes.vocabulary)
    text = vocabulary.tokens_of(prompt)
    last, count = len(text) - 1, _count(tokens, len(text), sizes.context, files.name)
    network, read = Network(sizes, Checkpoint(files, sizes, format)), vocabulary.reader(text)
    network.graph(Step(1, 1), 1)  # so that a faulty file is found at once

    with open_tpu(device, config, **options) as tpu, contextlib.ExitStack() as streaming:
        opening = list(schedule.batches(last, sizes, tpu.config))
        following = [(n, schedule.token_step(n)) for n in range(last, last + count)]
        decoder = Decoder(network, (step for _, step in opening + following), tpu)
        prefill = sum(
            decoder.run(start, step, text[start : start + step.tokens]).counters.cycles
            for start, step in progress.counted(opening, "Reading the prompt")
        )
        pieces, cycles = list[str](), list[int]()
        for position, step in following:
            result = decoder.run(position, step, text[-1:])
            text.append(int(result.outputs.item()))
            pieces.append(read(text[-1]))
            cycles.append(result.counters.cycles)
            if on_text:
                streaming.enter_context(progress.hidden())  # a bar would wipe the line
                on_text(pieces[-1])
            if text[-1] in vocabulary.endings:
                break
    macs = sum(decoder.programs[step].macs for _, step in opening)
    return Generation(
        tokens=text[last + 1 :],
        text="".join(pieces),
        cycles_per_token=cycles if any(cycles) else None,
        prefill_cycles=prefill if any(cycles) else None,
        prefill_utilization=macs / (prefill * tpu.config.rows * tpu.config.cols)
        if prefill
        else None,
        prompt_tokens=text[: last + 1],
        config=tpu.config,
    )


def _count(wanted: int | None, prompt: int, context: int, model: str) -> int:
    """Returns how many tokens to make, and refuses more than the context has room for.

    The last new token needs no place of its own in the context.
    """
    room = context - prompt + 1
    if room < 1:
        raise InputError(
            f"the prompt has {prompt:,} tokens, and the context length of {model} is {context:,}; "
            "shorten it"
        )
    if wanted is not None and not 1 <= wanted <= room:
        raise InputError(
            f"after a prompt of {prompt:,} tokens, a context length of {context:,} leaves room for "
            f"1 to {room:,} more, not {wanted:,}"
        )
    return wanted or min(USUAL_TOKENS, room)
