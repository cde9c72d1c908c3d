"""Continue a prompt with a language model, on a device."""

import argparse
import dataclasses
import sys

import tpugen
from tpugen.cli import flags
from tpugen.cli.report import Report, aligned
from tpugen.language.generation import USUAL_TOKENS
from tpugen.language.schedule import PRESET
from tpugen.spec.progress import log


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a folder or a name on Hugging Face: GPT-2 or Llama"
    )
    parser.add_argument("--prompt", metavar="TEXT", required=True)
    parser.add_argument(
        "--tokens", metavar="N", type=int, help=f"the most to make (default: {USUAL_TOKENS})"
    )
    flags.add_weights(parser)
    flags.add_hardware(parser)
    parser.add_argument("--device", default="rtl", help="rtl (the default), golden, or any other")


def execute(arguments: argparse.Namespace) -> Report:
    stream, opening = sys.stderr if arguments.json else sys.stdout, [arguments.prompt]

    def show(piece: str) -> None:
        """Prints a piece of text, and replaces any character that could command the terminal."""
        text = (opening.pop() if opening else "") + piece
        safe = (
            "\ufffd" if ord(c) < 0xA0 and not c.isprintable() and c not in "\n\t" else c
            for c in text
        )
        print("".join(safe), end="", file=stream, flush=True)

    result = tpugen.generate(
        arguments.model,
        arguments.prompt,
        flags.config(arguments, {"preset": PRESET}),
        tokens=arguments.tokens,
        weights=arguments.weights or "bf16",
        device=arguments.device,
        on_text=show,
        **flags.device_options(arguments),
    )
    if result.cycles_per_token:
        log.info("\n%s", _figures(result, result.cycles_per_token))
    return Report("", dataclasses.asdict(result))


def _figures(result: tpugen.Generation, cycles: list[int]) -> str:
    clock, prefill = result.config.clock_mhz, result.prefill_cycles or 0
    busy = f", with the array {result.prefill_utilization or 0:.1%} busy" * bool(prefill)
    return aligned(
        [
            ("prefill", f"{prefill:,} cycles for {len(result.prompt_tokens) - 1:,} tokens{busy}"),
            ("each token", f"{min(cycles):,} to {max(cycles):,} cycles"),
            ("tokens a second", f"{clock * 1e6 * len(cycles) / sum(cycles):,.2f} at {clock} MHz"),
        ]
    )
