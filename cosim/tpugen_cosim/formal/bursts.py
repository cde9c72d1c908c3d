"""Proves both host DMAs' bursts right for every instruction and window, at full width."""

import functools
from typing import Any

from amaranth import Cat, Mux, Signal, Value

from tpugen.spec import isa
from tpugen.spec.cmem import in_cmem
from tpugen.spec.config import Config
from tpugen.spec.far import FAR
from tpugen.spec.faults import Cause
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.host import bursts
from tpugen_hdl.pipeline import fires, named
from tpugen_hdl.unit import layout_of

EVERYTHING = Config.preset("pod", cmem_bytes=65536)
_START, _STOP, _CHECK, _SEND = range(4)  # the splitter's states


def is_granted(config: Config, address: Value, window_bytes: Value, far_bytes: Value) -> Value:
    """Returns whether the DMAs may use that byte of the window, weight memory or CMEM."""
    granted = address < window_bytes
    if config.far_row_bytes:
        granted = Mux(address >= FAR, (address < 2 * FAR) & (address - FAR < far_bytes), granted)
    return granted | in_cmem(address) if config.cmem_bytes else granted


def _describe(h: Harness, hdl: Any, config: Config) -> None:
    m, is_far, has_cmem = h.m, bool(config.far_row_bytes), bool(config.cmem_bytes)
    transfer = layout_of(isa.Transfer, config)
    sizes = config.buffer_bytes, config.host_port_bytes, config.offset_bits
    block = hdl.BurstSplitter(transfer, *sizes, is_far, has_cmem)
    inside, op, burst = h.place(block), block.instruction.payload, block.bursts.payload
    h.offer(block.instruction)
    far_bytes = block.far_bytes if is_far else Signal()
    h.fix(block.window_bytes, far_bytes)
    h.free(block.bursts.ready)

    # The model's addresses are too wide to wrap.
    row_start = named(m, op.host + (inside("row_offset") + inside("plane_offset")), "row_start")
    row_end = named(m, row_start + op.length, "row_end")
    first = named(m, burst.offset + burst.first_byte, "first")
    last = named(m, burst.offset + Cat(burst.final_byte, burst.final_beat), "last")
    mid_row, after_last = Signal(), Signal.like(row_start)
    with m.If(fires(block.bursts)):
        m.d.sync += [mid_row.eq(last != row_end), after_last.eq(last + 1)]
    due, sends = Mux(mid_row, after_last, row_start), block.bursts.valid
    local_end = inside("local_stop")

    ends = [is_granted(config, end, block.window_bytes, far_bytes) for end in (first, last)]
    h.rule("a burst lies in the window", Cat(ends).all(), sends)
    h.rule("a burst stays in its page", (first ^ last) < PAGE_BYTES, sends)
    h.rule("a burst starts on a word", burst.offset[: len(burst.first_byte)] == 0, sends)
    h.rule(
        "bursts cover each row exactly", (first == due) & (first <= last) & (last <= row_end), sends
    )
    h.rule(
        "only an instruction's last burst ends it",
        burst.ends_instruction == block.instruction.ready,
        fires(block.bursts),
    )
    h.rule("a row ends in the buffer", local_end < config.buffer_bytes, sends)
    if not is_far:  # where a row may not run on from one memory into the next
        truly = row_end >= block.window_bytes
        h.rule("a fault of the window is true", truly, block.fault == Cause.WINDOW_RANGE)

    state, start, stop = Value.cast(inside("fsm_state")), inside("start"), inside("stop")
    fresh = Cat(inside(name) for name in ("row", "plane", "row_offset", "plane_offset")) == 0
    outside = inside("outside_window"), inside("outside_buffer")
    h.lemmas(
        (fresh & (state == _START), ~block.instruction.valid),
        (h.begun, block.instruction.valid),
        (row_start < 1 << 33, 1),
        (~mid_row, state < _CHECK),
        (start == due, state != _START),
        ((stop == row_end) & (start <= stop), state >= _CHECK),
        (Cat(outside) == 0, state != _SEND),
        (outside[0] == block._lies_outside(start, stop), state == _SEND),
        (outside[1] == (local_end >= config.buffer_bytes), state == _SEND),
        (inside("ends_row") == (start[8:] == stop[8:]), state == _SEND),
    )
    h.goal = block.instruction.ready & mid_row & (op.host == PAGE_BYTES - 16) & (op.length == 63)


_FAULTS = {
    "stop >= self.window_bytes": "stop > self.window_bytes",
    "start[burst_bits:] == stop[burst_bits:]": "start[12:] == stop[12:]",
    "stop = Signal(bits,": "stop = Signal(bits - 2,",
    "~outside_window & ~outside_buffer": "~outside_window",
}
_FAR_FAULTS = {
    "unless_in_cmem(outside, start, stop)": "unless_in_cmem(0, start, stop)",
    "self.window_bytes, self.far_bytes)": "self.window_bytes, self.window_bytes)",
}
PROOFS = [
    Proof("bursts", bursts, functools.partial(_describe, config=Config()), _FAULTS),
    Proof(
        "far_bursts", bursts, functools.partial(_describe, config=EVERYTHING), _FAR_FAULTS, False
    ),
]
