"""Executes READ_HOST and WRITE_HOST, each at a beat a cycle and any alignment."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.spec import depths, isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.faults import Cause
from tpugen.spec.isa import Unit
from tpugen_hdl.host import ports
from tpugen_hdl.host.bursts import Beats, BurstSplitter
from tpugen_hdl.host.bus import Error, cause_of
from tpugen_hdl.host.far import FAR_SIZE_BITS
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import Fifo, StreamRegister, delayed, fires, named, require_depth, tally
from tpugen_hdl.unit import layout_of, unit_signature


class _Dma(wiring.Component):
    """Both directions turn their instructions into checked bursts in the same way."""

    def __init__(self, config: Config, unit: Unit, members: dict[str, wiring.Member]) -> None:
        self.config = config
        shared = {
            "control": In(unit_signature(unit, config)),  # from the sequencer
            "window_bytes": In(32),  # of host memory that the run may use
        }
        if config.far_row_bytes:
            shared["far_bytes"] = In(FAR_SIZE_BITS)  # and of weight memory, at far addresses
        super().__init__(shared | members)

    def _bursts(self, m: Module) -> stream.Interface:
        """Returns the instructions' bursts. A later assignment to `control.fault` wins."""
        config = self.config
        sizes = (
            config.buffer_bytes,
            config.host_port_bytes,
            config.offset_bits,
            bool(config.far_row_bytes),
            bool(config.cmem_bytes),
        )
        m.submodules.splitter = splitter = BurstSplitter(layout_of(isa.Transfer, config), *sizes)
        burst = StreamRegister(splitter.bursts.payload.shape(), half_rate=not config.links)
        m.submodules.burst = burst  # a gap between bursts would keep stores behind the links
        connect(m, splitter.bursts, burst.i)
        instruction = self.control.instruction
        m.d.comb += [
            splitter.instruction.valid.eq(instruction.valid),
            splitter.instruction.payload.eq(instruction.payload),
            instruction.ready.eq(splitter.instruction.ready),
            splitter.window_bytes.eq(self.window_bytes),
            self.control.fault.eq(Mux(self.control.alone, splitter.fault, Cause.NONE)),
        ]
        if config.far_row_bytes:
            m.d.comb += splitter.far_bytes.eq(self.far_bytes)
        return burst.o


class LoadDma(_Dma):
    """Copies from the host to the buffer. It asks for a burst only when it has room for one."""

    def __init__(self, config: Config) -> None:
        width, self._gathers = config.host_port_bytes, depths.load_beats(config)
        members = {
            "host": Out(ports.read_signature(width)),  # reads the window
            # Writes what arrives.
            "buffer": Out(BufferShape.of(config).write_port(width * self._gathers)),
        }
        super().__init__(config, Unit.LOAD, members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat = self.host.beat
        word = data.StructLayout({"data": len(beat.payload.data), "error": Error})
        m.submodules.words = words = Fifo(word, self.config.dma_fifo_words)
        m.d.comb += [
            words.i.valid.eq(beat.valid),
            words.i.payload.data.eq(beat.payload.data),
            words.i.payload.error.eq(beat.payload.error),
        ]
        word_leaves = named(m, fires(words.o), "word_leaves")
        asked = self._ask(m, self._bursts(m), word_leaves)
        self._write(m, words.o, Beats(m, asked, word_leaves))
        return m

    def _ask(self, m: Module, bursts: stream.Interface, word_leaves: Value) -> stream.Interface:
        """Requests each burst once its words have room, and returns those that are in flight."""
        depth, request = self.config.dma_fifo_words, self.host.request
        m.submodules.asked = asked = Fifo(bursts.payload.shape(), depths.HOST_READS)
        require_depth("`reserved` with `room`", built=2, stated=latencies.LOAD_ROOM)
        claimed = Mux(fires(request), request.payload.final_beat + 1, 0)
        reserved = tally(m, depth, up=claimed, down=word_leaves, name="reserved")
        has_room = asked.i.ready & (reserved <= depth - BURST_BEATS) & ~fires(request)
        room = delayed(m, has_room, name="room", reset=True)
        m.d.comb += [
            request.valid.eq(bursts.valid & room),
            request.payload.offset.eq(bursts.payload.offset),
            request.payload.final_beat.eq(bursts.payload.final_beat),
            bursts.ready.eq(request.ready & room),
            asked.i.valid.eq(fires(request)),
            asked.i.payload.eq(bursts.payload),
        ]
        return asked.o

    def _write(self, m: Module, words: stream.Interface, beats: Beats) -> None:
        """Gives each word its place in the buffer. A bad word stops the run as it is written."""
        write = data.StructLayout({"write": self.buffer.payload.shape(), "error": Error, "ends": 1})
        m.submodules.out = out = StreamRegister(write)
        m.d.comb += [
            out.i.valid.eq(words.valid),  # its burst is always there first
            words.ready.eq(out.i.ready),
            out.i.payload.write.address.eq(beats.address),
            out.i.payload.write.mask.eq(beats.mask),
            out.i.payload.write.data.eq(words.payload.data),
            out.i.payload.error.eq(words.payload.error),
            out.i.payload.ends.eq(beats.ends_instruction),
            self.buffer.valid.eq(out.o.valid),
            self.buffer.payload.eq(out.o.payload.write),
            out.o.ready.eq(self.buffer.ready),
        ]
        if self._gathers > 1:
            self._gather(m, words, beats, out.i)
        m.d.sync += self.control.done.eq(fires(out.o) & out.o.payload.ends)
        error = delayed(m, Mux(fires(out.o), out.o.payload.error, 0), name="error", reset=True)
        with m.If(error):
            m.d.comb += self.control.fault.eq(cause_of(error))

    def _gather(
        self, m: Module, words: stream.Interface, beats: Beats, out: stream.Interface
    ) -> None:
        """Holds back the words of a burst until they fill a write, or one is its last or is bad."""
        write, width = out.payload.write, len(beats.mask)
        held = Signal.like(write, reset_less=True, name="held")
        part = Signal(range(self._gathers))
        closes = named(m, part.all() | beats.ends_burst | words.payload.error.any(), "closes")
        m.d.comb += [
            out.valid.eq(words.valid & closes),
            words.ready.eq(out.ready | ~closes),
            write.eq(held),
            write.mask.eq(Mux(part == 0, 0, held.mask) | beats.mask << part * width),
            write.address.eq(Mux(part == 0, beats.address, held.address)),
            write.data.word_select(part, 8 * width).eq(words.payload.data),
        ]
        with m.If(fires(words)):
            m.d.sync += [held.eq(write), part.eq(Mux(closes, 0, part + 1))]


class StoreDma(_Dma):
    """Copies from the buffer to the host. It is done when the host has answered its last burst."""

    _HEADER = ("offset", "final_beat", "strobe")  # all of a beat but its data

    def __init__(self, config: Config) -> None:
        width = config.host_port_bytes
        members = {
            "host": Out(ports.write_signature(width)),  # writes the window
            "buffer": Out(BufferShape.of(config).read_port(width)),  # reads what is to go
        }
        super().__init__(config, Unit.STORE, members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat = self.host.beat.payload
        header = {name: beat.shape()[name].shape for name in self._HEADER} | {"ends": 1}
        m.submodules.headers = headers = Fifo(data.StructLayout(header), depths.STORE_BEATS)
        m.submodules.words = words = Fifo(
            len(beat.data), depths.STORE_BEATS, in_block_ram=bool(self.config.save_luts)
        )
        self._read(m, self._bursts(m), headers.i, words.i)
        self._send(m, headers.o, words.o)
        return m

    def _read(
        self,
        m: Module,
        bursts: stream.Interface,
        headers: stream.Interface,
        words: stream.Interface,
    ) -> None:
        """A beat's header is queued as its word is asked for, which reserves the word's room."""
        m.submodules.address = address = StreamRegister(len(self.buffer.address.payload))
        connect(m, address.o, wiring.flipped(self.buffer.address))
        asks = named(m, fires(address.i), "asks")
        beats = Beats(m, bursts, asks)
        m.d.comb += [
            address.i.valid.eq(bursts.valid & headers.ready),
            address.i.payload.eq(beats.address),
            headers.valid.eq(asks),
            headers.payload.offset.eq(bursts.payload.offset),
            headers.payload.final_beat.eq(bursts.payload.final_beat),
            headers.payload.strobe.eq(beats.mask),
            headers.payload.ends.eq(beats.ends_instruction),
            words.valid.eq(self.buffer.data.valid),
            words.payload.eq(self.buffer.data.payload),
        ]

    def _send(self, m: Module, headers: stream.Interface, words: stream.Interface) -> None:
        """The next instruction's beats wait until all of this one's are answered."""
        beat = self.host.beat
        awaits_answers = Signal()
        m.d.comb += [beat.payload[name].eq(headers.payload[name]) for name in self._HEADER]
        m.d.comb += [
            beat.valid.eq(words.valid & ~awaits_answers),
            beat.payload.data.eq(words.payload),
            words.ready.eq(fires(beat)),
            headers.ready.eq(fires(beat)),
        ]
        require_depth("`settled` with `done`", built=2, stated=latencies.STORE_DONE)
        m.d.sync += self.control.done.eq(awaits_answers & self.host.settled)
        with m.If(fires(beat) & headers.payload.ends):
            m.d.sync += awaits_answers.eq(1)
        with m.Elif(self.host.settled):
            m.d.sync += awaits_answers.eq(0)
        with m.If(self.host.error):
            m.d.comb += self.control.fault.eq(cause_of(self.host.error))
