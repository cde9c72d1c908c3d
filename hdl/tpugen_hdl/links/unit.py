"""Executes SEND and RECEIVE, and keeps the flags between them."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen.spec.packets import CHIP_BITS, FLAGS, STARTED
from tpugen_hdl.links.addresser import Addresser
from tpugen_hdl.links.lander import Lander
from tpugen_hdl.links.node import network_signature
from tpugen_hdl.links.sender import Sender
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.sharing import SharedSpare
from tpugen_hdl.pipeline import Fifo, delayed, fires, named, one_of, select, tally
from tpugen_hdl.unit import layout_of, unit_signature, view_as


class LinkUnit(wiring.Component):
    """Deals SENDs to its lanes, which work side by side. A RECEIVE holds up all that follow it.

    It is `busy` while it waits for other chips, as no deadlock can be seen from this one.
    """

    BUFFER_USERS = 3

    def __init__(self, config: Config) -> None:
        self.config = config
        port = BufferShape.of(config).spare_port(config.link_words * config.link_bytes)
        super().__init__(
            {
                "control": In(unit_signature(isa.Unit.LINK, config)),  # from the sequencer
                # To this chip's router.
                "network": Out(network_signature(config.links, config.link_bytes)),
                # The landers' writes, their reads, and the senders' reads.
                "buffer": Out(port).array(self.BUFFER_USERS),
                # Of payload, handed over in this cycle.
                "sent_bytes": Out(range(config.links * config.link_bytes + 1)),
                "busy": Out(1),  # it has an instruction, and the links are on
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, instruction = self.config, self.control.instruction
        senders, landers = self._add_lanes(m)
        addresser = Addresser(layout_of(isa.Send, config), BufferShape.of(config))
        m.submodules.addresser = addresser
        connect(m, flipped(self.network.peer), addresser.peer)
        lane, parcels = addresser.instruction.payload.lane, addresser.parcels
        for number, sender in enumerate(senders):
            m.d.comb += sender.parcels.valid.eq(parcels.valid & (lane == number))
            m.d.comb += sender.parcels.payload.eq(parcels.payload)

        receive, send, receives, sends = self._parts(m)
        received = Signal()  # by the RELAY in hand
        takes = self._keep_flags(m, landers, receive, instruction.valid & receives & ~received)
        m.d.sync += received.eq((received | takes) & ~instruction.ready)
        unfinished = self._finish_in_order(m, senders, Mux(sends, lane, len(senders)))
        outside = addresser.outside & self.control.alone
        m.d.comb += [
            addresser.instruction.valid.eq(instruction.valid & sends & (received | ~receives)),
            addresser.instruction.payload.eq(send),
            parcels.ready.eq(select(lane, [sender.parcels.ready for sender in senders])),
            instruction.ready.eq(Mux(sends, addresser.instruction.ready, takes)),
            self.control.fault.eq(Mux(outside, Cause.BUFFER_RANGE, Cause.NONE)),
            self.busy.eq((instruction.valid | unfinished.valid) & self.network.enabled),
        ]
        m.d.sync += self.sent_bytes.eq(sum(sender.sent_bytes for sender in senders))
        return m

    def _parts(self, m: Module) -> tuple[data.View, data.View, Value, Value]:
        """Returns it as a RECEIVE and as a SEND, and whether it is each. A RELAY is both."""
        bits, relay = self.control.instruction.payload, isa.Relay
        op = view_as(relay, self.config, bits)
        receive = Signal(layout_of(isa.Receive, self.config))
        send = Signal(layout_of(isa.Send, self.config))
        m.d.comb += [receive.eq(bits), send.eq(bits)]
        with m.If(op.opcode == relay.opcode):
            m.d.comb += [receive.flag.eq(op.awaited), receive.count.eq(op.count), send.notify.eq(1)]
            m.d.comb += [send[name].eq(op[name]) for name in relay.SENT]
            m.d.comb += [send[f"remote_{name}"].eq(op[name]) for name in relay.MIRRORED]
        receives = named(m, op.opcode != isa.Send.opcode, "receives")
        return receive, send, receives, named(m, op.opcode != isa.Receive.opcode, "sends")

    def _add_lanes(self, m: Module) -> tuple[list[Sender], list[Lander]]:
        config, buffer = self.config, BufferShape.of(self.config)
        sizes, lanes = (buffer, config.link_bytes, config.link_words), range(config.links)
        senders = [Sender(*sizes) for _ in lanes]
        landers = [Lander(*sizes, adds=bool(config.bf16)) for _ in lanes]
        for lane, sender, lander in zip(lanes, senders, landers, strict=True):
            m.submodules[f"sender{lane}"], m.submodules[f"lander{lane}"] = sender, lander
            network = getattr(self.network, f"lane{lane}")
            connect(m, sender.words, flipped(network.sent))
            connect(m, flipped(network.arrived), lander.words)
        users = {
            "landing": [lander.writes for lander in landers],
            "adding": [lander.reads for lander in landers],
            "sending": [sender.buffer for sender in senders],
        }
        for (name, own), port in zip(users.items(), self.buffer, strict=True):
            m.submodules[name] = shared = SharedSpare(
                buffer, len(port.access.payload.mask), len(own)
            )
            connect(m, shared.port, flipped(port))
            for user, place in zip(own, shared.users, strict=True):
                connect(m, user, place)
        return senders, landers

    def _finish_in_order(self, m: Module, senders: list[Sender], lane: Value) -> stream.Interface:
        """A RECEIVE has a `lane` after the last, and ends at once. Returns the unfinished ones."""
        m.submodules.order = order = Fifo(range(len(senders) + 1), STARTED + 1)
        has_finished = []
        for number, sender in enumerate(senders):
            leaves = named(m, fires(order.o) & (order.o.payload == number), f"leaves{number}")
            count = tally(m, STARTED + 1, up=sender.finished, down=leaves, name=f"finished{number}")
            has_finished.append(count != 0)
        m.d.comb += [
            order.i.valid.eq(fires(self.control.instruction)),
            order.i.payload.eq(lane),
            order.o.ready.eq(Cat(*has_finished, 1).bit_select(order.o.payload, 1)),
            self.control.done.eq(delayed(m, fires(order.o), name="done", reset=True)),
        ]
        return order.o

    def _keep_flags(self, m: Module, landers: list[Lander], op: data.View, waits: Value) -> Value:
        """A flag counts notices. Returns whether the RECEIVE that `waits` takes its count now."""
        flags, takes = [Signal(CHIP_BITS + 1, name=f"flag{n}") for n in range(FLAGS)], Signal()
        enough = select(op.flag, flags) >= op.count
        m.d.sync += takes.eq(waits & enough & ~takes)
        # The landers write one at a time, so they notify one at a time.
        notified = Cat(lander.notified.valid for lander in landers).any()
        which = one_of([(lander.notified.valid, lander.notified.payload) for lander in landers])
        which = named(m, which, "which")
        for number, flag in enumerate(flags):
            gain = notified & (which == number)
            m.d.sync += flag.eq(flag + gain - Mux(takes & (op.flag == number), op.count, 0))
        return takes
