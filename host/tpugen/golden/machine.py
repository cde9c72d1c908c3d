"""Runs a program one instruction at a time, in program order.

The FIFOs between the units are unbounded here, so a wait that no earlier instruction satisfies is
a deadlock. Any program with the right tokens gives the same result when its units overlap.
"""

from collections import Counter, deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tpugen.golden.arithmetic import Integers, clamp, rescale, wrap
from tpugen.golden.links import Node
from tpugen.golden.memories import Bytes, Memories
from tpugen.golden.passes import Passes
from tpugen.golden.sparse import SparseCore
from tpugen.golden.vector import VectorUnit
from tpugen.spec import isa
from tpugen.spec.cmem import CMEM
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.flow import Flow, fetched_bytes
from tpugen.spec.vector import SUBLANES


class Machine:
    """Models one core. Its buffer, accumulators and table keep their contents from run to run."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.buffer = np.zeros(config.buffer_bytes, np.int8)
        self.banks = np.zeros((2, config.chunk_rows, config.cols), np.int32)
        self.table = np.zeros(isa.TABLE_ENTRIES, np.int64)
        self.vector = VectorUnit(config, self.buffer, self._span)
        self.sparse = SparseCore(config, self.buffer, self._span, self._require)
        self.memories = Memories(config, self._require)
        self.node = Node(self.buffer, self._require)
        self.begin(np.zeros(0, np.int8), np.zeros((0, config.cols), np.int8))

    def begin(self, window: Bytes, weights: Bytes, *, warm: bool = False) -> None:
        """Starts a run on this DMA window and these weight rows, which the run changes in place."""
        self.warm = warm
        self.weight_fifo: deque[Bytes] = deque()  # in blocks of rows
        self.chunks: deque[tuple[NDArray[np.int32], NDArray[np.void]]] = deque()
        self.tokens: Counter[tuple[isa.Unit, isa.Unit]] = Counter()
        self.counts: Counter[str] = Counter()  # those counters that do not depend on timing
        self.memories.begin(window, weights, self.counts)
        self.bank = 0
        self.index = 0
        self.marked = False
        self.node.flags = [0] * len(self.node.flags)

    def run(self, code: bytes, offset: int = 0) -> Iterator[int]:
        """Runs `code` to its HALT or a `DeviceFault`, and yields while a RECEIVE waits.

        `offset` is the code's address, which decides the memory that its fetches are counted
        against.
        """
        flow, fetched = Flow(code, self.config, self._load_scalar), 0
        for instruction in flow:
            self.index = flow.dispatched
            first = instruction.parts[0] if isinstance(instruction, isa.Relay) else instruction
            while isinstance(first, isa.Receive) and self.node.must_wait(first):
                yield self.index
            self.execute(instruction)
            if words := flow.fetch_ended_by(instruction):
                fetched += fetched_bytes(words, self.config)
        self.memories.count_beats(offset, fetched // self.config.host_port_bytes, reads=True)

    def execute(self, instruction: isa.Instruction) -> None:
        if isinstance(instruction, isa.Queued):
            self._pass_tokens(instruction)
        match instruction:
            case isa.Nop() | isa.Sync() | isa.Halt():
                pass
            case isa.SetScalar() | isa.LoadScalar() | isa.Loop() | isa.Branch():
                pass  # `Flow` executes these
            case isa.CheckConfig():
                if instruction.word != isa.configuration_word(self.config):
                    raise DeviceFault(Cause.WRONG_CONFIGURATION, self.index)
            case isa.Interrupt():
                self.marked = True
            case isa.ReadHost() | isa.WriteHost():
                self._transfer(instruction)
            case isa.ReadWeights():
                self._read_weights(instruction)
            case isa.FillCmem():
                self._fill_cmem(instruction)
            case isa.Matmul():
                self._matmul(instruction)
            case isa.Activate():
                self._activate(instruction)
            case isa.LoadTable():
                self._load_table(instruction)
            case isa.PushWeights():
                self._push_weights(instruction)
            case isa.SetStream():
                self.vector.streams[instruction.index] = instruction
            case isa.SetBundle():
                self.vector.bundles[instruction.index] = instruction
            case isa.Vector():
                self.vector.run(instruction, self.table)
                self.counts["vector_active"] += instruction.bundles(self.config) * SUBLANES
            case isa.Transpose():
                self._transpose(instruction)
            case isa.Gather():
                self.sparse.gather(instruction, self.memories, self.counts)
            case isa.Scatter():
                self.sparse.scatter(instruction, self.memories, self.counts)
            case isa.Send():
                self.node.send(instruction)
                self.counts["sent_bytes"] += instruction.length
            case isa.Relay():
                for part in instruction.parts:
                    self.execute(part)
            case isa.Receive():
                self.node.flags[instruction.flag] -= instruction.count
            case _:
                raise NotImplementedError(f"the golden model does not know {instruction}")

    def _load_scalar(self, address: int) -> int:
        return int(self.buffer[address : address + isa.SCALAR_BYTES].view("<i4")[0])

    def _require(self, condition: object, cause: Cause) -> None:
        if not condition:
            raise DeviceFault(cause, self.index)

    def _pass_tokens(self, op: isa.Queued) -> None:
        for other in isa.Unit if op.wait or op.signal else ():
            if op.wait >> other & 1:
                self._require(self.tokens[other, op.unit], Cause.DEADLOCK)
                self.tokens[other, op.unit] -= 1
            if op.signal >> other & 1:
                self._require(self.tokens[op.unit, other] < isa.MAX_TOKENS, Cause.DEADLOCK)
                self.tokens[op.unit, other] += 1

    def _transfer(self, op: isa.Transfer) -> None:
        for number in range(op.planes * op.rows):
            plane, row = divmod(number, op.rows)
            start = op.host + plane * op.plane_stride + row * op.row_stride
            address = op.address + number * op.length
            memory, place = self.memories.bytes_at(start, op.length)
            local = self.buffer[address : address + op.length]
            self._require(len(local) == op.length, Cause.BUFFER_RANGE)
            width = self.config.host_port_bytes
            beats = (start + op.length - 1) // width - start // width + 1
            if reads := isinstance(op, isa.ReadHost):
                local[:] = memory[place]
            else:
                memory[place] = local
            self.memories.count_beats(start, beats, reads=reads)

    def _transpose(self, op: isa.Transpose) -> None:
        size = op.itemsize
        for plane, rows, columns in op.squares(self.config):
            source = op.source + plane * op.source_plane + columns.start * size
            target = op.target + plane * op.target_plane + rows.start * size
            square = self.buffer[
                self._span(source + np.c_[rows] * op.source_stride, len(columns) * size)
            ]
            places = self._span(target + np.c_[columns] * op.target_stride, len(rows) * size)
            self.buffer[places] = np.ascontiguousarray(square.view(f"i{size}").T).view(np.int8)

    def _read_weights(self, op: isa.ReadWeights) -> None:
        rows = self.memories.read_rows(op.first, op.rows).reshape(op.rows >> op.wide, -1)
        if self.config.bf16 and not op.wide:
            rows = np.hstack([rows, np.zeros_like(rows)])
        self.weight_fifo.append(rows)

    def _fill_cmem(self, op: isa.FillCmem) -> None:
        self.memories.rows_at(op.first, op.rows)  # which it checks in any run
        if not self.warm:
            self.memories.write_rows(CMEM + op.target, self.memories.read_rows(op.first, op.rows))

    def _push_weights(self, op: isa.PushWeights) -> None:
        starts = op.address + np.arange(op.rows)[:, None] * op.row_stride
        row = np.arange(self.config.fifo_row_bytes)
        for group in range(op.groups):
            addresses = self._span(starts + group * op.group_stride, 1) + row
            self.weight_fifo.append(self.buffer.take(addresses, mode="wrap"))

    def _pop_weights(self, rows: int, itemsize: int = 1) -> Bytes:
        popped = []
        while rows:
            self._require(self.weight_fifo, Cause.DEADLOCK)
            if len(block := self.weight_fifo.popleft()) > rows:
                self.weight_fifo.appendleft(block[rows:])
            popped.append(block[:rows, : self.config.cols * itemsize])
            rows -= len(popped[-1])
        return np.concatenate(popped)

    def _groups(self, op: isa.Matmul | isa.Activate) -> Iterator[tuple[int, int]]:
        """Yields each group's first channel and its number of channels."""
        cols = self.config.cols
        for group in range(op.groups):
            yield group * cols, op.last_cols if group == op.groups - 1 else cols

    def _matmul(self, op: isa.Matmul) -> None:
        self._require(op.image_end <= len(self.buffer), Cause.BUFFER_RANGE)
        outputs = op.images * op.outer * op.inner
        self._require(outputs <= self.config.chunk_rows, Cause.ACCUMULATOR_RANGE)
        passes = Passes(op, self.buffer, self.config)
        planes = np.zeros((isa.PARAMETER_ROWS, self.config.cols), np.int8)
        for group, (channel, cols) in enumerate(self._groups(op)):
            sums = self.banks[self.bank, :outputs]
            if op.is_float:
                passes.add_floats(sums.view(np.float32), self._pop_weights)
            else:
                if rows := op.parameter_rows(group):
                    planes[:rows] = self._pop_weights(rows)
                passes.add_integers(sums, channel, self._pop_weights)
            self.counts["macs"] += outputs * passes.weight_rows * cols
            if op.keep:
                continue
            parameters = np.frombuffer(planes.T.tobytes(), isa.CHANNEL_PARAMETERS)
            self.chunks.append((self.banks[self.bank].copy(), parameters))
            self.bank ^= 1

    def _activate(self, op: isa.Activate) -> None:
        self._require(op.outer * op.inner <= self.config.chunk_rows, Cause.ACCUMULATOR_RANGE)
        outer, inner = np.divmod(np.arange(op.outer * op.inner)[:, None], op.inner)
        outputs = op.address + outer * op.outer_stride + inner * op.inner_stride
        residuals = op.residual + outer * op.residual_outer_stride
        residuals += inner * op.residual_inner_stride
        dtype = np.dtype("<i4" if op.mode == isa.Mode.RAW else "i1")
        for channel, cols in self._groups(op):
            self._require(self.chunks, Cause.DEADLOCK)
            sums, parameters = self.chunks.popleft()
            values = wrap(sums[: len(outputs), :cols] + parameters["bias"][:cols].astype(np.int64))
            if op.mode != isa.Mode.RAW:
                values = _requantize(op, values, parameters[:cols])
            if op.mode == isa.Mode.LOOKUP:
                values = self.table[values % isa.TABLE_ENTRIES]
            elif op.mode in (isa.Mode.ADD, isa.Mode.ADD_SWAPPED):
                residual = self.buffer[self._span(residuals + channel, cols)]
                values = self._add(op, values, residual.astype(np.int64))
            data = values.astype(dtype).view(np.int8)
            self.buffer[self._span(outputs + channel * dtype.itemsize, data.shape[1])] = data

    def _add(self, op: isa.Activate, own: Integers, residual: Integers) -> Integers:
        looked_up, shifted = (own, residual) if op.mode == isa.Mode.ADD else (residual, own)
        total = self.table[looked_up % isa.TABLE_ENTRIES] + (shifted << isa.RESIDUAL_SHIFT)
        scaled = rescale(total, op.add_multiplier, -op.add_shift)
        return clamp(scaled + op.add_zero_point, op.add_low, op.add_high)

    def _load_table(self, op: isa.LoadTable) -> None:
        data = self.buffer[self._span(op.address, op.entries * isa.TABLE_ENTRY_BYTES)]
        self.table[(op.first + np.arange(op.entries)) % isa.TABLE_ENTRIES] = data.view("<i4")

    def _span(self, starts: Integers | int, length: int) -> Integers:
        addresses = starts + np.arange(length)
        inside = addresses.min() >= 0 and addresses.max() < len(self.buffer)
        self._require(inside, Cause.BUFFER_RANGE)
        return addresses


def _requantize(op: isa.Activate, values: Integers, parameters: NDArray[np.void]) -> Integers:
    shift = parameters["shift"].astype(np.int64)
    exponent = np.where(shift & isa.SHIFT_LEFT, 1, -1) * (shift % isa.SHIFT_LEFT)
    multiplier = parameters["multiplier"] % (1 << isa.MULTIPLIER_BITS)
    return clamp(rescale(values, multiplier, exponent) + op.zero_point, op.low, op.high)
