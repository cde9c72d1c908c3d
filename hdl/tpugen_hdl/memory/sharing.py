"""Lets several users share one of the buffer's spare ports."""

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.pipeline import delayed, fires, in_turn


class SharedSpare(wiring.Component):
    """Users take turns, in no extra cycle."""

    def __init__(self, buffer: BufferShape, width: int, users: int) -> None:
        self._latency = latencies.lookup(buffer.latency)
        super().__init__(
            {
                "users": In(buffer.spare_port(width)).array(users),  # each sees only its own reads
                "port": Out(buffer.spare_port(width)),  # to the arbiter
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        access, wishes = self.port.access, Cat(user.access.valid for user in self.users)
        winner = in_turn(m, wishes, fires(access), "user")
        answered = delayed(m, winner, self._latency, name="answered")
        m.d.comb += access.valid.eq(wishes.any())
        for wins, is_answered, user in zip(winner, answered, self.users, strict=True):
            with m.If(wins):
                m.d.comb += access.payload.eq(user.access.payload)
            m.d.comb += [
                user.access.ready.eq(access.ready & wins),
                user.data.valid.eq(self.port.data.valid & is_answered),
                user.data.payload.eq(self.port.data.payload),
            ]
        return m
