"""Puts cocotbext-axi's master and memories around the AXI shell, and checks the handshakes."""

from collections import deque
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge, Timer
from cocotbext import axi

from tpugen.spec.errors import DeviceError
from tpugen_cosim.benches.block import CYCLE_NS
from tpugen_cosim.hosts.bus_host import RESET_CYCLES, BusHost, start_clock
from tpugen_hdl.host.bus import LONGEST_BURST

_QUEUED_BURSTS = 16
_MASTERS = {"m_axi": "host", "m_axi_host": "host", "m_axi_weights": "weights"}


class _Channel:
    """Watches one AXI channel, of which `model` is the bus model's end.

    If the RTL is the sender, its offer must hold still until it is taken.
    """

    def __init__(self, name: str, model: Any) -> None:
        self.name, self.model = name, model
        self._rtl_sends = isinstance(model, axi.stream.StreamSink)
        self._refused: list[object] | None = None

    def fires(self) -> bool:
        valid = bool(self.model.valid.value)
        fires = valid and bool(self.model.ready.value)
        if self._rtl_sends and (self._refused or (valid and not fires)):
            offer = [
                pin.value for pin in self.model.bus._signals.values() if pin is not self.model.ready
            ]
            assert self._refused in (None, offer), f"{self.name} changed its offer before its ready"
            self._refused = None if fires else offer
        return fires

    def reset(self) -> None:
        self._refused = None

    @property
    def waits(self) -> bool:
        return bool(self.model.valid.value) if self._rtl_sends else not self.model.empty()


class AxiHost(BusHost):
    """Hosts the AXI shell.

    Channels have names such as `host_aw`, `weights_r` and `registers_b`. If the shell has only one
    master, that master is named `host`.
    """

    def is_waiting(self, channel: str) -> bool:
        return self._channels[channel].waits

    async def _power_up(self) -> None:
        dut, self._now, self._open = self.dut, 0, 0
        pins = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.master = axi.AxiLiteMaster(axi.AxiLiteBus.from_prefix(dut, "s_axi"), **pins)
        ends = [("registers", end) for end in (self.master.read_if, self.master.write_if)]
        for prefix, name in _MASTERS.items():
            if hasattr(dut, f"{prefix}_arvalid"):
                reads = axi.AxiReadBus.from_prefix(dut, prefix)
                ends.append((name, axi.AxiSlaveRead(reads, target=self.memory, **pins)))
            if hasattr(dut, f"{prefix}_awvalid"):
                writes = axi.AxiWriteBus.from_prefix(dut, prefix)
                ends.append((name, axi.AxiSlaveWrite(writes, target=self.memory, **pins)))
        self._channels = {
            f"{bus}_{kind}": _Channel(f"{bus}_{kind}", getattr(end, f"{kind}_channel"))
            for bus, end in ends
            for kind in ("ar", "r", "aw", "w", "b")
            if hasattr(end, f"{kind}_channel")
        }
        self._asked_at: dict[str, deque[int]] = {
            name: self._delay(name)
            for name in ("host_ar", "host_aw", "weights_ar", "weights_aw")
            if name in self._channels
        }
        self._channels["host_w"].model.queue_occupancy_limit = LONGEST_BURST * _QUEUED_BURSTS
        dut.aresetn.value = 1
        await Timer(CYCLE_NS, "ns")  # the models need to see the reset begin
        dut.aresetn.value = 0
        start_clock(dut.aclk)
        cocotb.start_soon(self._watch())
        await self._reset()

    def _delay(self, name: str) -> deque[int]:
        """Makes the model's memory see each address on that channel only after the latency."""
        model, asked_at = self._channels[name].model, deque[int]()
        receive, model.queue_occupancy_limit = model.recv, _QUEUED_BURSTS

        async def receive_late() -> object:
            address = await receive()
            while not asked_at or self._now < asked_at[0] + self.timing.latency - 2:
                await RisingEdge(self.dut.aclk)
            asked_at.popleft()
            return address

        model.recv = receive_late
        return asked_at

    async def _watch(self) -> None:
        edge = RisingEdge(self.dut.aclk)
        while True:
            await edge
            self._now += 1
            if self.dut.aresetn.value:
                for name, channel in self._channels.items():
                    if channel.fires():
                        self._count(name, channel.model.bus)
                    channel.model.pause = self.timing.stalls(name, self.counts[name])
                assert not (self._open and self.dut.irq.value), "irq rose during a transfer"

    def _count(self, name: str, bus: Any) -> None:
        self.counts[name] += 1
        if name in self._asked_at:
            kind = name[-2:]
            address, more, size = (
                int(getattr(bus, kind + x).value) for x in ("addr", "len", "size")
            )
            assert address % (1 << size) == 0, f"{name} is not aligned"
            beats = more + 1
            self.note_burst(address, beats << size, is_write=kind == "aw")
            self._asked_at[name].append(self._now)
            self._open += 1 if kind == "aw" else beats
        self._open -= name in ("host_r", "weights_r", "host_b", "weights_b")

    async def _reset(self) -> None:
        self.dut.aresetn.value = 0
        await ClockCycles(self.dut.aclk, RESET_CYCLES)
        self._open = 0
        for name, channel in self._channels.items():
            channel.reset()
            self._asked_at.get(name, deque()).clear()
        self.dut.aresetn.value = 1
        await RisingEdge(self.dut.aclk)

    async def _read_register(self, offset: int) -> int:
        return int.from_bytes(_accepted(await self.master.read(offset, 4)).data, "little")

    async def _write_register(self, offset: int, value: int) -> None:
        _accepted(await self.master.write(offset, value.to_bytes(4, "little")))

    async def _wait(self, cycles: int) -> bool:
        return await self._wait_for_pin(self.dut.aclk, cycles)


def _accepted(answer: Any) -> Any:
    if answer.resp != axi.AxiResp.OKAY:
        raise DeviceError(f"the register at {answer.address:#x} answered {answer.resp.name}")
    return answer
