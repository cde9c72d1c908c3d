"""Tests a lane of the activation unit in each mode."""

from typing import Any

import cocotb

from tpugen.golden.arithmetic import clamp, rescale, wrap
from tpugen.spec import depths, isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.isa import Mode
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl.activation.lane import Lane, SerialLane


def design(config: Config) -> Lane | SerialLane:
    return SerialLane() if config.serial_rescale else Lane()


def _output_range(lane: Block) -> dict[str, int]:
    low, high = lane.int8s(2) if lane.chance(0.2) else (-128, 127)
    return {"zero_point": lane.between(-128, 127), "low": low, "high": high}


def _to_int8(value: Any, multiplier: int, exponent: int, limits: dict[str, int]) -> int:
    scaled = rescale(value, multiplier, exponent) + limits["zero_point"]
    return int(clamp(scaled, limits["low"], limits["high"]))


def _operands(lane: Block) -> tuple[int, int, int]:
    """Returns a random biased sum, multiplier and exponent.

    Most rescale to a value within int8, and many land on a tie in rounding.
    """
    exponent = lane.between(-31, 8)
    if lane.chance(0.1):
        return lane.between(-(1 << 31), (1 << 31) - 1), lane.between(0, (1 << 31) - 1), exponent
    if lane.chance(0.4):
        tie = (2 * lane.between(-100, 100) + 1) << max(-exponent, 0)
        return int(wrap(tie + lane.between(-2, 2))), 1 << 30, exponent
    reach = min(200 << max(-exponent, 0), (1 << 31) - 1)
    multiplier = lane.between(1 << 30, (1 << 31) - 1) >> max(exponent, 0)
    return lane.between(-reach, reach), multiplier, exponent


def _ports(lane: Block, prefix: str, value: int, multiplier: int, exponent: int) -> dict[str, Any]:
    bias = lane.between(0, (1 << 32) - 1)
    shift = isa.SHIFT_LEFT | exponent if exponent > 0 else -exponent
    channel = {"bias": bias, "multiplier": multiplier, "shift": shift}
    return {f"{prefix}sum": value - bias, f"{prefix}channel": channel}


@bench(cycles=10_000)
@cocotb.parametrize(mode=list(Mode))
async def equals_the_golden_arithmetic(dut: Any, mode: Mode) -> None:
    lane = await Block(dut, design).reset()
    table = [lane.between(-(1 << 26), 1 << 26) for _ in range(isa.TABLE_ENTRIES)]
    for index, entry in enumerate(table):
        await lane.cycle(table_valid=1, table_payload={"index": index, "entry": entry % (1 << 32)})
    for _ in range(12):
        settings = {
            "mode": int(mode),
            "range": _output_range(lane),
            "add_multiplier": lane.between(1 << 30, (1 << 31) - 1),
            "add_shift": lane.between(18, 21),
            "add_range": _output_range(lane),
        }
        await lane.cycle(table_valid=0, settings=settings)
        await _stream(lane, settings, table)


async def _stream(lane: Block, settings: dict[str, Any], table: list[int]) -> None:
    mode = Mode(settings["mode"])
    residuals, due, others_due = {}, {}, {}
    is_serial, next_sum = lane.config.serial_rescale, 0
    for cycle in range(300 if is_serial else 150):
        (value, multiplier, exponent), (residual,) = _operands(lane), lane.int8s(1)
        other, counts = _operands(lane), cycle >= next_sum and cycle < 270
        residuals[cycle + latencies.LANE[Mode.REQUANTIZE]] = residual
        await lane.cycle(
            **_ports(lane, "", value, multiplier, exponent),
            **({"valid": counts} if is_serial else _ports(lane, "other_", *other)),
            residual=residuals.get(cycle, 0),
        )
        result = own = _to_int8(value, multiplier, exponent, settings["range"])
        if mode == Mode.LOOKUP:
            result = table[own]
        elif mode in (Mode.ADD, Mode.ADD_SWAPPED):
            looked_up, shifted = (own, residual) if mode == Mode.ADD else (residual, own)
            total = table[looked_up] + (shifted << isa.RESIDUAL_SHIFT)
            scale = settings["add_multiplier"], -settings["add_shift"]
            result = _to_int8(total, *scale, settings["add_range"])
        if counts:
            next_sum = cycle + depths.beat_cycles(lane.config, mode) + is_serial * lane.chance(0.3)
            end = cycle + latencies.LANE[mode]
            due[end] = value % (1 << 32) if mode == Mode.RAW else result % 256
            others_due[end] = _to_int8(*other, settings["range"]) % 256
        if cycle in due and mode == Mode.REQUANTIZE and not is_serial:
            assert lane["other_result"] == others_due[cycle]
        if cycle in due:
            assert lane["biased" if mode == Mode.RAW else "result"] == due[cycle]
