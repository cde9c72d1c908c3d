"""Adds stalls, latency and the TLP rules to cocotbext-pcie's model of AMD's UltraScale+ block."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotbext.axi import AxiStreamBus
from cocotbext.pcie.core.tlp import Tlp
from cocotbext.pcie.xilinx.us import UltraScalePlusPcieDevice

from tpugen_cosim.hosts.bus_host import RESET_CYCLES
from tpugen_cosim.hosts.completions import Completions
from tpugen_cosim.hosts.hard_block import BAR_BYTES, ROOT_ID
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.tlp_rules import Header, Settings, TlpRules

_STREAMS = {"cq": "s_axis_cq", "cc": "m_axis_cc", "rq": "m_axis_rq", "rc": "s_axis_rc"}
_PINS = (
    *("pcie_cq_np_req", "pcie_cq_np_req_count", "pcie_rq_seq_num0", "pcie_rq_seq_num_vld0"),
    *("cfg_function_status", "cfg_max_payload", "cfg_max_read_req"),
    *(f"cfg_interrupt_msi_{pin}" for pin in ("enable", "int", "sent", "fail")),
    *("cfg_err_cor_in", "cfg_err_uncor_in"),
)
_DRAIN_CYCLES = 300  # for the root complex to answer all that it was asked


class UltraScaleBlock(UltraScalePlusPcieDevice):
    """Models the hard block, whose channels are `cq`, `cc`, `rq` and `rc`.

    A write spends `write_cycles` inside the block.
    """

    def __init__(self, dut: Any, timing: Callable[[], Timing], counts: Counter[str]) -> None:
        super().__init__(
            pcie_generation=2,
            pcie_link_width=2,
            user_clk_frequency=125e6,
            max_payload_size=512,
            pf0_msi_enable=True,
            user_clk=dut.clk,
            user_reset=dut.rst,
            **{f"{name}_bus": AxiStreamBus.from_prefix(dut, x) for name, x in _STREAMS.items()},
            **{pin: getattr(dut, pin) for pin in _PINS},
        )
        self.function = self.functions[0]
        self.function.configure_bar(0, BAR_BYTES)
        self.dut, self._timing, self._counts, self.now = dut, timing, counts, 0
        self.completions, self.rules, self.write_cycles = Completions(), TlpRules(), 0
        self.on_sent: Callable[[Header, bytes], object] = lambda header, tlp: None
        self._ends = {
            "cq": self.cq_source,
            "cc": self.cc_sink,
            "rq": self.rq_sink,
            "rc": self.rc_source,
        }
        self._is_draining = False
        cocotb.start_soon(self._run())

    def is_waiting(self, channel: str) -> bool:
        return channel == "rc" or bool(self._ends[channel].bus.tvalid.value)

    def inject(self, tlp: Tlp) -> None:
        cocotb.start_soon(self.upstream_recv(tlp))

    async def reset(self) -> None:
        """Resets the RTL once the model, which has no reset, holds no part of a packet."""
        self._is_draining = True
        await ClockCycles(self.dut.clk, _DRAIN_CYCLES)
        await FallingEdge(self.dut.clk)
        while self.dut.m_axis_rq_tvalid.value or self.dut.m_axis_cc_tvalid.value:
            await FallingEdge(self.dut.clk)
        self.dut.rst.value = 1
        await ClockCycles(self.dut.clk, max(_DRAIN_CYCLES, RESET_CYCLES))
        self.completions.clear()
        self.active_request, self.cpld_credit_count = [None] * self.tag_count, 0
        self.dut.rst.value, self.rules, self._is_draining = 0, TlpRules(), False

    async def upstream_recv(self, tlp: Tlp) -> None:
        if tlp.is_completion():
            tlp.release_fc()
            self.completions.hold(self.rules.reads[tlp.tag], tlp)
            return
        if self.function.match_bar(tlp.address) and tlp.fmt_type.name.startswith("MEM"):
            self.rules.received(bytes(tlp.pack()))
        await super().upstream_recv(tlp)

    async def send(self, tlp: Tlp) -> None:
        packed, limits = bytes(tlp.pack()), self.function.pcie_cap
        header = Header(packed)
        sizes = (128 << limits.max_payload_size, 128 << limits.max_read_request_size)
        self.rules.sent(packed, Settings(int(self.function.pcie_id), True, *sizes))
        if header.is_posted and self.write_cycles and not self._is_draining:
            await ClockCycles(self.dut.clk, self.write_cycles)
        elif not (header.is_posted or header.is_completion):
            self.completions.expect(header.tag, self.now)
        self.on_sent(header, packed)
        if not header.is_completion or header.requester == ROOT_ID:
            await super().send(tlp)

    async def _run(self) -> None:
        edge, free_at = RisingEdge(self.dut.clk), 0
        while True:
            await edge
            self.now += 1
            timing = self._timing()
            for name, end in self._ends.items():
                self._counts[name] += bool(end.bus.tvalid.value and end.bus.tready.value)
                end.pause = not self._is_draining and timing.stalls(name, self._counts[name])
            is_free = self.now >= free_at and self.rc_queue.empty() and not self._is_draining
            if is_free and (tlp := self.completions.next_due(self.now - timing.latency)):
                free_at = self.now + tlp.get_size() // 8  # the others may pass it until then
                self.rules.received(bytes(tlp.pack()))
                await super().upstream_recv(tlp)
