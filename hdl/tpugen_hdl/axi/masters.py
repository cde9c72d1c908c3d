"""Makes the core's ports AXI4 masters. Each uses one ID, so that answers come in order."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, Error

_INCREMENTING = 0b01
_NORMAL_UNCACHED = 0b0010  # and not bufferable: a write's answer must come from the memory itself
_UNPRIVILEGED_NON_SECURE_DATA = 0b010

Members = dict[str, wiring.Member]


def _address_channel(channel: str, word_bytes: int) -> Members:
    """A signal that nothing drives keeps its `init`."""
    members = {
        "id": Out(1),  # always 0
        "addr": Out(HOST_ADDRESS_BITS),  # of the burst's first byte
        "len": Out(8),  # its beats, less one
        "size": Out(3, init=word_bytes.bit_length() - 1),  # every beat is a whole word
        "burst": Out(2, init=_INCREMENTING),  # addresses rise
        "lock": Out(1),  # never exclusive
        "cache": Out(4, init=_NORMAL_UNCACHED),  # never cached or buffered
        "prot": Out(3, init=_UNPRIVILEGED_NON_SECURE_DATA),  # always plain data
        "qos": Out(4),  # always 0
        "valid": Out(1),  # a burst is offered
        "ready": In(1),  # and taken
    }
    return {channel + name: member for name, member in members.items()}


def read_channels(word_bytes: int) -> Members:
    return _address_channel("ar", word_bytes) | {
        "rid": In(1),  # ignored, as there is one ID
        "rdata": In(8 * word_bytes),  # a beat
        "rresp": In(2),  # either error stops the run
        "rlast": In(1),  # ignored, as the core counts its beats
        "rvalid": In(1),  # a beat is there
        "rready": Out(1),  # low only while a wider word is handed on, or a burst is being noted
    }


def write_channels(word_bytes: int) -> Members:
    return _address_channel("aw", word_bytes) | {
        "wdata": Out(8 * word_bytes),  # a beat
        "wstrb": Out(word_bytes),  # its bytes that are written
        "wlast": Out(1),  # it ends its burst
        "wvalid": Out(1),  # it is offered
        "wready": In(1),  # and taken
        "bid": In(1),  # ignored, as there is one ID
        "bresp": In(2),  # either error stops the run
        "bvalid": In(1),  # a burst is answered
        "bready": Out(1, init=1),  # always
    }


def _error(response: Value) -> Value:
    """SLVERR and DECERR both have the upper bit set."""
    return Mux(response[1], Error.BUS_ERROR, Error.NONE)


def read_through(m: Module, bus: wiring.PureInterface, axi: wiring.PureInterface) -> None:
    m.d.comb += [
        axi.arvalid.eq(bus.valid),
        axi.araddr.eq(bus.address),
        axi.arlen.eq(bus.beats - 1),
        bus.ready.eq(axi.arready),
        axi.rready.eq(bus.data_ready),
        bus.data_valid.eq(axi.rvalid),
        bus.data.eq(axi.rdata),
        bus.error.eq(_error(axi.rresp)),
    ]


def write_through(m: Module, bus: wiring.PureInterface, axi: wiring.PureInterface) -> None:
    """A burst's address and data are offered together, and a slave may take either first."""
    offered = Signal()
    with m.If(axi.awvalid):
        m.d.sync += axi.awvalid.eq(~axi.awready)
    with m.Elif(bus.valid & ~offered):
        m.d.sync += [axi.awvalid.eq(1), offered.eq(1)]
        m.d.sync += [axi.awaddr.eq(bus.address), axi.awlen.eq(bus.beats - 1)]
    with m.If(axi.wvalid & axi.wready & axi.wlast):
        m.d.sync += offered.eq(0)
    m.d.comb += [
        axi.wvalid.eq(bus.valid & offered),
        axi.wdata.eq(bus.data),
        axi.wstrb.eq(bus.strobe),
        axi.wlast.eq(bus.last),
        bus.ready.eq(axi.wready & offered),
        bus.response_valid.eq(axi.bvalid),
        bus.error.eq(_error(axi.bresp)),
    ]
