"""Plays a vendor's PCIe hard block: configuration space here, and all other TLPs to the RTL."""

import random
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import cocotb
from cocotb.queue import Queue
from cocotb.triggers import RisingEdge
from cocotbext.pcie.core import Device, Endpoint
from cocotbext.pcie.core.caps import MsiCapability
from cocotbext.pcie.core.tlp import Tlp, TlpType

from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.tlp_rules import Header, Settings, TlpRules

_BAR_BYTES = 4096
_ROOT_ID = 0
_CONFIGURATION = (TlpType.CFG_READ_0, TlpType.CFG_WRITE_0)


class HardBlock(Device):
    """Its channels are `rx` and `tx`; `counts` leaves out the beats of register accesses.

    A completion is held until the latency has passed since its read. `tamper` may turn it into
    others, or none. With `shuffle`, those of different reads then go in any order.
    """

    def __init__(self, dut: Any, timing: Callable[[], Timing], counts: Counter[str]) -> None:
        self.function, self.msi = Endpoint(), MsiCapability()
        self.function.vendor_id, self.function.device_id = 0x1234, 0x7470
        self.function.pcie_cap.max_payload_size_supported = 2
        self.msi.msi_64bit_address_capable = 1
        self.function.register_capability(self.msi)
        self.function.configure_bar(0, _BAR_BYTES)
        super().__init__(self.function)
        self.dut, self._timing, self._counts, self.now = dut, timing, counts, 0
        self.shuffle: random.Random | None = None
        self.tamper: Callable[[Header, Tlp], list[Tlp]] = lambda read, completion: [completion]
        self.on_sent: Callable[[Header, bytes], object] = lambda header, tlp: None
        self.overtakes, self.in_reset = 0, True
        self._upstream: Queue[Tlp] = Queue()
        self.clear()
        self._show_settings()
        cocotb.start_soon(self._run())
        cocotb.start_soon(self._forward())

    def clear(self) -> None:
        self.rules = TlpRules()
        self._requests: deque[bytes] = deque()
        self._completions: dict[int, deque[bytes]] = {}  # by tag, oldest read first
        self._asked_at: dict[int, int] = {}
        self._inward, self._outward, self._offered = b"", b"", False
        self._is_completion = False
        self._refused: tuple[int, ...] | None = None
        self.dut.s_axis_rx_tvalid.value = self.dut.m_axis_tx_tready.value = 0

    def inject(self, tlp: Tlp | bytes) -> None:
        """For the RTL, in order with the host's requests."""
        self._requests.append(tlp if isinstance(tlp, bytes) else bytes(tlp.pack()))

    async def upstream_recv(self, tlp: Tlp) -> None:
        if tlp.fmt_type in _CONFIGURATION or not self.function.match_tlp(tlp):
            await super().upstream_recv(tlp)
            self._show_settings()
            return
        tlp.release_fc()
        if not tlp.is_completion():
            self.inject(tlp)
        elif read := self.rules.reads.get(tlp.tag):  # or else a reset has intervened
            for completion in self.tamper(read, tlp):
                self._completions.setdefault(tlp.tag, deque()).append(bytes(completion.pack()))

    def _show_settings(self) -> None:
        function, dut, limits = self.function, self.dut, self.function.pcie_cap
        dut.cfg_id.value = int(function.pcie_id)
        dut.cfg_bus_master_enable.value = function.bus_master_enable
        dut.cfg_max_payload.value = limits.max_payload_size
        dut.cfg_max_read_request.value = limits.max_read_request_size
        dut.cfg_msi_enable.value = self.msi.msi_enable
        dut.cfg_msi_address.value = self.msi.msi_message_address
        dut.cfg_msi_data.value = self.msi.msi_message_data

    async def _forward(self) -> None:
        while True:
            await self.upstream_send(await self._upstream.get())

    async def _run(self) -> None:
        edge = RisingEdge(self.dut.clk)
        while True:
            await edge
            self.now += 1
            if not self.in_reset:
                self._step_inward(self._timing())
                self._step_outward(self._timing())

    def _step_inward(self, timing: Timing) -> None:
        dut = self.dut
        if self._offered:
            if not dut.s_axis_rx_tready.value:
                return
            self._inward = self._inward[8:]
            self._counts["rx"] += self._is_completion
        if not self._inward and (tlp := self._next_inward(timing)):
            self._inward, self._is_completion = tlp, Header(tlp).is_completion
            self.rules.received(tlp)
        offers = bool(self._inward) and not timing.stalls("rx", self._counts["rx"])
        if offers:
            beat = self._inward[:8]
            dut.s_axis_rx_tdata.value = int.from_bytes(beat.ljust(8, b"\xa5"), "little")
            dut.s_axis_rx_tkeep.value = (1 << len(beat)) - 1
            dut.s_axis_rx_tlast.value = len(self._inward) <= 8
        if offers != self._offered:
            dut.s_axis_rx_tvalid.value = self._offered = offers

    def _next_inward(self, timing: Timing) -> bytes:
        """Only a request that needs a reply may be held back, and so be passed."""
        for tlp in self._requests:
            header = Header(tlp)
            if header.is_posted or header.is_completion or self.dut.rx_np_ok.value:
                self._requests.remove(tlp)
                return tlp
        due = [t for t in self._completions if self.now >= self._asked_at[t] + timing.latency]
        if not due:
            return b""
        tag = self.shuffle.choice(due) if self.shuffle else due[0]
        self.overtakes += tag != due[0]
        tlp = self._completions[tag].popleft()
        if not self._completions[tag]:
            del self._completions[tag]
        return tlp

    def _step_outward(self, timing: Timing) -> None:
        dut = self.dut
        if dut.m_axis_tx_tvalid.value:
            pins = (dut.m_axis_tx_tdata, dut.m_axis_tx_tkeep, dut.m_axis_tx_tlast)
            beat = tuple(int(pin.value) for pin in pins)
            assert self._refused in (None, beat), "tx changed a beat before its ready"
            self._refused = None if dut.m_axis_tx_tready.value else beat
            if self._refused is None:
                self._take(*beat)
        else:
            assert not (self._outward or self._refused), "tx paused within a TLP"
        if not (self._outward or self._refused):  # what the RTL saw, if it begins a TLP now
            self._settings = Settings(
                int(dut.cfg_id.value),
                bool(dut.cfg_bus_master_enable.value),
                128 << int(dut.cfg_max_payload.value),
                128 << int(dut.cfg_max_read_request.value),
            )
        dut.m_axis_tx_tready.value = not timing.stalls("tx", self._counts["tx"])

    def _take(self, data: int, keep: int, last: int) -> None:
        assert keep == 0xFF or (keep == 0x0F and last), f"tx has tkeep {keep:#x}"
        self._outward += data.to_bytes(8, "little")[: keep.bit_length()]
        header = Header(self._outward)
        self._counts["tx"] += not header.is_completion
        if last:
            tlp, self._outward = self._outward, b""
            self.rules.sent(tlp, self._settings)
            if not (header.is_completion or header.is_posted):
                self._asked_at[header.tag] = self.now
            self.on_sent(header, tlp)
            if not header.is_completion or header.requester == _ROOT_ID:
                self._upstream.put_nowait(Tlp.unpack(tlp))
