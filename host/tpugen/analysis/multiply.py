"""Watches the array's RTL do one small multiply, and draws each of its cycles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.graph.ir import Array

INPUTS = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
WEIGHTS = np.array([[2, 1, 3], [1, 4, 2], [3, 2, 5]])
SIDE = len(WEIGHTS)
FRAME_WIDTH, FRAME_HEIGHT = 250, 280
_PITCH, _BOX, _LEFT, _TOP = 68, 44, 42, 46
_INK, _FAINT, _INPUT, _SUM = "#1c2128", "#6e7781", "#1a5fa0", "#b3480b"


@dataclass(frozen=True)
class Frame:
    """Holds the array's signals in one cycle. The first four fields have a number for each PE."""

    shadows: Array
    weights: Array
    inputs: Array
    sums: Array
    entering: Array
    leaving: Array
    cycle: int

    @property
    def caption(self) -> str:
        if self.cycle < SIDE:
            return f"Weight row {self.cycle + 1} enters"
        if self.entering.any():
            return f"Input {self.cycle - SIDE + 1} enters"
        return "A result leaves" if self.leaving.any() else "Sums move down"


def record() -> list[Frame]:
    """Runs INPUTS × WEIGHTS through a 3×3 `Mxu`, in Amaranth's simulator."""
    from amaranth.hdl import Fragment  # slow to load
    from amaranth.sim import Simulator

    from tpugen_hdl.matrix.mxu import Mxu

    mxu, frames = Mxu(SIDE, SIDE, taps=SIDE), []
    design = Fragment.get(mxu, None)
    grid = design.find_subfragment("pes")
    pes = [grid.find_subfragment(f"pe_{r}_{c}").origins[0] for r, c in np.ndindex(SIDE, SIDE)]

    async def drive(bench: Any) -> None:
        for cycle in range(2 * SIDE + mxu.latency):
            loads, feeds = cycle < SIDE, SIDE <= cycle < 2 * SIDE
            bench.set(mxu.load, loads << cycle)
            bench.set(mxu.weights, (WEIGHTS[cycle % SIDE] * loads).tolist())
            bench.set(mxu.swap, cycle == SIDE)
            bench.set(mxu.dense, feeds * ((1 << SIDE) - 1))
            bench.set(mxu.x, (INPUTS[cycle % SIDE] * feeds).tolist())
            shadows, weights, inputs, sums = (
                np.reshape([bench.get(getattr(pe, name)) for pe in pes], (SIDE, SIDE))
                for name in ("shadow", "weight", "x_out", "sum_out")
            )
            entering, leaving = (np.array(list(bench.get(port))) for port in (mxu.x, mxu.sums))
            frames.append(Frame(shadows, weights, inputs, sums, entering, leaving, cycle))
            await bench.tick()

    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(drive)
    simulator.run()
    return frames


def picture(frames: list[Frame], across: int = 4) -> str:
    """Draws the frames as one SVG, with `across` of them in each row. A zero is left blank."""
    width, height = min(across, len(frames)) * FRAME_WIDTH, -(-len(frames) // across) * FRAME_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="14" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, frame in enumerate(frames):
        down, along = divmod(number, across)
        place = f"translate({along * FRAME_WIDTH} {down * FRAME_HEIGHT})"
        lines.append(f'<g transform="{place}">{"".join(_drawn(frame))}</g>')
    return "\n".join([*lines, "</svg>\n"])


def _drawn(frame: Frame) -> Iterator[str]:
    def text(x: float, y: float, value: object, kind: str, colour: str, more: str = "") -> str:
        tag = f'<text class="{kind}" x="{x:g}" y="{y:g}" fill="{colour}"{more}>'
        return f"{tag}{value}</text>" if value else ""

    bold, small = ' font-weight="bold"', ' font-size="11"'
    yield text(FRAME_WIDTH / 2, 28, f"{frame.cycle}: {frame.caption}", "caption", _INK, bold)
    for r, c in np.ndindex(SIDE, SIDE):
        x, y, is_busy = _LEFT + c * _PITCH, _TOP + r * _PITCH, frame.inputs[r, c] != 0
        fill = "#dcebfa" if is_busy else "#f4f6f8"
        box = f'x="{x}" y="{y}" width="{_BOX}" height="{_BOX}" rx="5"'
        yield f'<rect {box} fill="{fill}" stroke="{_FAINT}"/>'
        yield text(x + _BOX - 8, y + 12, frame.shadows[r, c], "shadow", _FAINT, small)
        yield text(x + _BOX - 13, y + 32, frame.weights[r, c], "weight", _INK, bold)
        yield text(x + 12, y + 32, is_busy and f"{frame.inputs[r, c]}×", "input", _INPUT)
        yield text(
            x + _BOX / 2, y + _BOX + 17, frame.sums[r, c] and f"↓{frame.sums[r, c]}", "sum", _SUM
        )
    for n in range(SIDE):
        entering = frame.entering[n] and f"{frame.entering[n]} →"
        yield text(_LEFT / 2, _TOP + n * _PITCH + 28, entering, "entering", _INPUT, bold)
        yield text(
            _LEFT + n * _PITCH + _BOX / 2,
            _TOP + SIDE * _PITCH + 16,
            frame.leaving[n],
            "leaving",
            _SUM,
            bold,
        )
