"""Puts cocotbext-wishbone's master and slave around the Wishbone shell, and checks its bursts."""

from collections.abc import Callable, Iterator
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.wishbone.driver import WBOp, WishboneMaster
from cocotbext.wishbone.monitor import WishboneSlave

from tpugen.spec.errors import DeviceError
from tpugen_cosim.hosts.bus_host import RESET_CYCLES, BusHost, start_clock

ACK, ERR = 1, 2  # as the models number them
_PINS = {name: name for name in ("cyc", "stb", "we", "adr", "ack")} | {
    "datwr": "dat_w",
    "datrd": "dat_r",
}
_END_OF_BURST = 0b111


class _Until:
    """Stands for the slave's count of cycles to wait, so that a wait can end at any time."""

    def __init__(self, waits: Callable[[], bool]) -> None:
        self._waits = waits

    def __gt__(self, zero: int) -> bool:
        return self._waits()

    def __sub__(self, one: int) -> "_Until":
        return self


class WishboneHost(BusHost):
    """Hosts the Wishbone shell, whose one channel is `memory`.

    The latency comes before the first word of each burst.
    """

    def is_waiting(self, channel: str) -> bool:
        return True

    async def access(self, offset: int, value: int | None = None, bytes_used: int = 0xF) -> Any:
        (answer,) = await self._master.send_cycle([WBOp(offset // 4, value, sel=bytes_used)])
        return answer

    async def _power_up(self) -> None:
        dut, self._now, self._words = self.dut, 0, 0
        self._width, self._in_reset = len(dut.m_wb_sel), True
        dut.rst.value = 1
        self._master = WishboneMaster(dut, "s_wb", dut.clk, signals_dict=_PINS)
        start_clock(dut.clk)
        await ClockCycles(dut.clk, RESET_CYCLES)
        answers = {
            "datgen": self._words_read(),
            "ackgen": self._answers(),
            "waitreplygen": self._waits(),
        }
        WishboneSlave(dut, "m_wb", dut.clk, signals_dict=_PINS, callback=lambda _: None, **answers)
        cocotb.start_soon(self._watch())
        await self._reset()

    @property
    def _address(self) -> int:
        return int(self.dut.m_wb_adr.value) * self._width

    def _waits(self) -> Iterator[_Until]:
        def waits() -> bool:
            is_early = not self._words and self._now < asked_at + self.timing.latency - 2
            return not self._in_reset and (
                is_early or self.timing.stalls("memory", self.counts["memory"])
            )

        while True:
            asked_at = self._now
            yield _Until(waits)

    def _words_read(self) -> Iterator[int]:
        while True:
            failed = self.memory.fails(self._address, self._width)
            yield (
                0
                if failed
                else int.from_bytes(self.memory.load(self._address, self._width), "little")
            )

    def _answers(self) -> Iterator[int]:
        dut = self.dut
        while True:
            failed = self.memory.fails(self._address, self._width)
            if dut.m_wb_we.value and not failed:
                word = int(dut.m_wb_dat_w.value).to_bytes(self._width, "little")
                for place in (n for n in range(self._width) if int(dut.m_wb_sel.value) >> n & 1):
                    self.memory.store(self._address + place, word[place : place + 1])
            yield ERR if failed else ACK

    async def _watch(self) -> None:
        dut, edge, offer, due = self.dut, RisingEdge(self.dut.clk), None, None
        pins = (dut.m_wb_stb, dut.m_wb_we, dut.m_wb_adr, dut.m_wb_sel, dut.m_wb_cti, dut.m_wb_dat_w)
        while True:
            await edge
            self._now += 1
            if self._in_reset or not dut.m_wb_cyc.value:
                assert self._in_reset or not (offer or due or dut.m_wb_stb.value), "cyc fell early"
                offer = due = None
                self._words = 0
                continue
            assert not dut.irq.value, "irq rose during a transfer"
            now = [int(pin.value) for pin in pins]
            assert offer in (None, now), "the master changed its offer before its answer"
            stb, we, adr, _, cti, _ = now
            is_answered = dut.m_wb_ack.value or dut.m_wb_err.value
            offer = now if stb and not is_answered else None
            if stb and is_answered:
                assert due in (None, (we, adr)), "a burst did not go on as its cti said"
                due = None if cti == _END_OF_BURST else (we, adr + 1)
                self._words += 1
                self.counts["memory"] += 1
                if due is None:
                    size = self._words * self._width
                    self.note_burst((adr + 1) * self._width - size, size, is_write=bool(we))

    async def _reset(self) -> None:
        self.dut.rst.value = self._in_reset = True
        await ClockCycles(self.dut.clk, RESET_CYCLES)
        self.dut.rst.value = self._in_reset = False
        await RisingEdge(self.dut.clk)

    async def _read_register(self, offset: int) -> int:
        return int(_accepted(await self.access(offset), offset).datrd)

    async def _write_register(self, offset: int, value: int) -> None:
        _accepted(await self.access(offset, value), offset)

    async def _wait(self, cycles: int) -> bool:
        return await self._wait_for_pin(self.dut.clk, cycles)


def _accepted(answer: Any, offset: int) -> Any:
    if answer.ack != ACK:
        raise DeviceError(f"the register at {offset:#x} answered with err")
    return answer
