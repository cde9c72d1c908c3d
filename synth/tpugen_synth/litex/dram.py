"""Puts LiteDRAM in a clock domain of its own, behind the shell's port of 8-byte words."""

from typing import Any

from litedram import modules
from litedram.core.controller import LiteDRAMController
from litedram.core.crossbar import LiteDRAMCrossbar
from litex.soc.interconnect import stream
from migen import Array, Cat, If, Mux, ResetInserter, Signal
from migen.genlib.cdc import MultiReg

from tpugen.spec.link import RAM_REQUESTS, RAM_WORD_BYTES, RamState
from tpugen_synth.drams import DRAMS
from tpugen_synth.litex.phys import modelled_phy, pinned_phy
from tpugen_synth.litex.ports import Ported
from tpugen_synth.litex.startup import Initialiser, ReadLeveller

_WORD = [("data", 8 * RAM_WORD_BYTES)]
_WRITES_QUEUED = 16  # more than a bank's queue of commands holds


class DramModule(Ported):
    """Holds the DRAM's controller, its PHY and its start-up logic.

    With no `oscillator_hz` it holds a model of the chip, and takes its `sys` clock as it is.
    """

    def __init__(self, part: str, oscillator_hz: float) -> None:
        super().__init__()
        self._dram = dram = DRAMS[part]
        rate = "1:2" if oscillator_hz or dram.resource == "sdram" else "1:4"
        chip = getattr(modules, part)(dram.mhz * 1e6, rate)
        if oscillator_hz:
            self.phy = phy = pinned_phy(self, dram.resource, chip.clk_freq, oscillator_hz)
        else:
            self.phy = phy = modelled_phy(self, dram.resource, chip)
        self.comb += self.port("sys_clock").eq(self.cd_sys.clk)

        settings = phy.settings, chip.geom_settings, chip.timing_settings, chip.clk_freq
        self.initialiser = initialiser = Initialiser(phy, chip.timing_settings)
        self.controller = controller = ResetInserter()(LiteDRAMController(*settings))
        self.crossbar = LiteDRAMCrossbar(controller.interface)
        self.comb += controller.reset.eq(~initialiser.done)
        self.comb += If(initialiser.done, controller.dfi.connect(phy.dfi)).Else(
            initialiser.dfi.connect(phy.dfi)
        )

        address_bits = (dram.size // RAM_WORD_BYTES - 1).bit_length()
        layout = [("address", address_bits), ("write", 1), ("mask", RAM_WORD_BYTES), *_WORD]
        requests, answers = stream.Endpoint(layout), stream.Endpoint(_WORD)
        self._serve(requests, answers, self.crossbar.get_port())
        self._cross(*self._level(requests, answers))

    def _serve(self, requests: Any, answers: Any, port: Any) -> None:
        """Passes the requests to LiteDRAM's port. Each takes one or two of the port's words."""
        size = self._dram.used_bytes
        parts, part = RAM_WORD_BYTES // size, Signal()
        is_last = part == parts - 1
        self.written = written = stream.SyncFIFO([("data", 8 * size), ("we", size)], _WRITES_QUEUED)
        has_room = written.sink.ready & self.initialiser.done
        goes = port.cmd.valid & port.cmd.ready
        data, masks = (
            Array(x[n * len(x) // parts :][: len(x) // parts] for n in range(parts))
            for x in (requests.data, requests.mask)
        )
        self.sync += If(goes, part.eq(~is_last))
        self.comb += [
            port.cmd.valid.eq(requests.valid & has_room),
            port.cmd.we.eq(requests.write),
            port.cmd.addr.eq(Cat(part, requests.address) if parts > 1 else requests.address),
            requests.ready.eq(goes & is_last),
            written.sink.valid.eq(goes & requests.write),
            written.sink.data.eq(data[part]),
            written.sink.we.eq(masks[part]),
            written.source.connect(port.wdata),
            port.rdata.ready.eq(1),
        ]
        arrived, arrives = Signal(), port.rdata.valid
        self.sync += [
            answers.valid.eq(arrives & (arrived == parts - 1)),
            If(
                arrives,
                arrived.eq(arrived != parts - 1),
                answers.data.eq(Cat(answers.data, port.rdata.data[: 8 * size])[8 * size :]),
            ),
        ]

    def _level(self, requests: Any, answers: Any) -> tuple[Any, Any, Signal]:
        """Adds read levelling if the PHY needs it.

        Returns both streams as the core may use them, and a `RamState`.
        """
        state = Signal(max=len(RamState))
        if not self.phy.settings.read_leveling:
            self.sync += state.eq(Mux(self.initialiser.done, RamState.READY, RamState.STARTING))
            return requests, answers, state
        layout = requests.description.payload_layout
        self.leveller = leveller = ReadLeveller(self.phy, layout)
        self.buffer = buffer = stream.Buffer(layout, pipe_valid=True, pipe_ready=True)
        from_core, to_core = stream.Endpoint(layout), stream.Endpoint(_WORD)
        self.comb += [
            buffer.source.connect(requests),
            If(leveller.done, from_core.connect(buffer.sink)).Else(
                leveller.requests.connect(buffer.sink)
            ),
            answers.connect(leveller.answers, omit={"ready"}),
            to_core.valid.eq(answers.valid & leveller.done),
            to_core.data.eq(answers.data),
        ]
        outcome = Mux(leveller.failed, RamState.FAILED, RamState.READY)
        self.sync += If(leveller.done, state.eq(outcome))
        return from_core, to_core, state

    def _cross(self, requests: Any, answers: Any, state: Signal) -> None:
        """Carries the streams and the state between the core's clock and the controller's.

        Each FIFO holds all the requests that can be unanswered, so none is ever full.
        """
        asked = self.crossing(requests.description.payload_layout, RAM_REQUESTS, to="sys")
        read = self.crossing(_WORD, RAM_REQUESTS, to="core")
        written = self.crossing([("nothing", 1)], RAM_REQUESTS, to="core")
        request = asked.sink.payload.raw_bits()
        self.specials += MultiReg(state, self.port("state", len(state)), "core")  # one bit rises
        self.comb += [
            asked.sink.valid.eq(self.port("request_valid")),
            request.eq(self.port("request_payload", len(request))),
            asked.source.connect(requests),
            answers.connect(read.sink),
            written.sink.valid.eq(requests.valid & requests.ready & requests.write),
            self.port("response_valid").eq(read.source.valid),
            self.port("response_payload", len(read.source.data)).eq(read.source.data),
            self.port("written").eq(written.source.valid),
            read.source.ready.eq(1),
            written.source.ready.eq(1),
        ]
