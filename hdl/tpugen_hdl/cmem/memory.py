"""Describes CMEM's banks, and the crossbar in front of them."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import cmem
from tpugen.spec.cmem import BANKS
from tpugen_hdl.cmem.ports import access_layout, sibling_layout, sibling_signature, user_signature
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, require_depth, select, split

_BANK_BITS = address_bits(BANKS)
_BANK_READ = 2  # from an access to its data, in a register
_ROUND_TRIP = 4  # to the sibling's banks and back, through a register at each end of each way


class _Bank(wiring.Component):
    """Has one port, as the densest RAMs do."""

    def __init__(self, words: int, word_bytes: int) -> None:
        self.words, self.word_bytes = words, word_bytes
        super().__init__(
            {
                "row": In(range(words)),  # that it reads or writes
                "mask": In(word_bytes),  # the bytes to write
                "written": In(8 * word_bytes),  # their values
                "data": Out(8 * word_bytes),  # two cycles after `row`
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        read_bytes = []
        for number, byte in enumerate(split(self.written, 8)):
            m.submodules[f"bytes{number}"] = ram = block_ram(8, self.words, one_address=True)
            write, read = ram.write_port(), ram.read_port()
            m.d.comb += [read.addr.eq(self.row), write.addr.eq(self.row)]
            m.d.comb += [write.en.eq(self.mask[number]), write.data.eq(byte)]
            read_bytes.append(read.data)
        m.d.comb += self.data.eq(delayed(m, Cat(read_bytes), name="held"))
        return m


class Cmem(wiring.Component):
    """Serves all the users that want different banks in one cycle. The lowest number goes first.

    Words take turns between the banks, so two streams meet once, and then follow each other. The
    sibling's accesses go before all others, which is why they need no handshake.
    """

    def __init__(self, size: int, word_bytes: int, users: int, *, has_sibling: bool) -> None:
        self._words, self._word_bytes = size // word_bytes, word_bytes
        self._has_sibling, self.latency = has_sibling, cmem.latency(has_sibling)
        members = {"users": In(user_signature(word_bytes)).array(users)}  # this core's units
        if has_sibling:
            members["sibling"] = Out(sibling_signature(word_bytes))  # to the chip's other core
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        banks = [_Bank(self._words // BANKS, self._word_bytes) for _ in range(BANKS)]
        for number, bank in enumerate(banks):
            m.submodules[f"bank{number}"] = bank
        trip = _ROUND_TRIP * self._has_sibling
        require_depth("an access to CMEM", built=_BANK_READ + trip + 1, stated=self.latency)
        tx, rx = (Signal(sibling_layout(self._word_bytes), name=name) for name in ("tx", "rx"))
        # A bit for each bank that an earlier user has, and a last one for the way to the sibling.
        taken = self._serve_sibling(m, banks, tx, rx) if self._has_sibling else Value.cast(0)
        late = [delayed(m, bank.data, trip, name=f"late{n}") for n, bank in enumerate(banks)]
        for number, user in enumerate(self.users):
            name = f"user{number}"
            access, is_remote = self._locate(m, user.access.payload, name)
            exists = named(m, access.word < self._words, f"{name}_exists")
            place = named(m, Mux(is_remote, BANKS, access.word[:_BANK_BITS]), f"{name}_place")
            m.d.comb += user.access.ready.eq(~taken.bit_select(place, 1))
            goes = named(m, user.access.valid & user.access.ready & exists, f"{name}_goes")
            with m.If(goes & ~is_remote):
                self._reach(m, banks, access)
            with m.If(goes & is_remote):
                m.d.sync += [tx.asks.eq(1), tx.access.eq(access)]
            taken = named(m, (taken | goes << place)[: BANKS + 1], f"{name}_taken")

            place = delayed(m, place, self.latency - 1, name=f"{name}_was")
            exists = delayed(m, exists, self.latency - 1, name=f"{name}_existed")
            m.d.sync += [
                user.data.eq(select(place, [*late, rx.data])),
                user.failed.eq(~exists | (place == BANKS) & ~rx.answers),
            ]
        return m

    def _locate(self, m: Module, given: data.View, name: str) -> tuple[data.View, Value]:
        """Returns the access as its own banks see it, and whether those are the sibling's."""
        if not self._has_sibling:
            return given, Value.cast(0)
        bit = cmem.SHARED_BIT - address_bits(self._word_bytes)
        access = Signal(access_layout(self._word_bytes), name=name)
        is_shared = given.word[bit:] == 1
        m.d.comb += [
            access.eq(given),
            access.word.eq(Mux(is_shared, given.word[1:bit], given.word)),
        ]
        return access, named(
            m, is_shared & (given.word[0] != self.sibling.second), f"{name}_remote"
        )

    def _reach(self, m: Module, banks: list[_Bank], access: data.View) -> None:
        for number, bank in enumerate(banks):
            with m.If(access.word[:_BANK_BITS] == number):
                m.d.comb += [
                    bank.row.eq(access.word[_BANK_BITS:]),
                    bank.mask.eq(access.mask),
                    bank.written.eq(access.data),
                ]

    def _serve_sibling(self, m: Module, banks: list[_Bank], tx: data.View, rx: data.View) -> Value:
        """Returns the bank that it takes in this cycle, as a bit."""
        place = rx.access.word[:_BANK_BITS]
        with m.If(rx.asks):
            self._reach(m, banks, rx.access)
        reads = delayed(m, rx.asks & (rx.access.mask == 0), _BANK_READ, name="reads", reset=True)
        read = select(delayed(m, place, _BANK_READ, name="asked"), [bank.data for bank in banks])
        m.d.comb += self.sibling.tx.eq(tx)
        m.d.sync += [
            rx.eq(self.sibling.rx),
            tx.asks.eq(0),
            tx.answers.eq(delayed(m, rx.asks, _BANK_READ, name="answers", reset=True)),
            tx.data.eq(Mux(reads, read, 0)),
        ]
        return named(m, rx.asks << place, "sibling_taken")
