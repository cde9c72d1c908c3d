"""The core's ports as AXI4 masters. Each uses one ID, so that answers come in order."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, Error

_INCREMENTING = 0b01
_NORMAL_UNCACHED = 0b0010  # and not bufferable: a write's answer must come from the memory itself
_UNPRIVILEGED_NON_SECURE_DATA = 0b010

Members = dict[str, wiring.Member]


def _address_channel(channel: str, word_bytes: int) -> Members:
    """What nothing drives keeps its `init`."""
    members = {
        "id": Out(1),
        "addr": Out(HOST_ADDRESS_BITS),
        "len": Out(8),
        "size": Out(3, init=word_bytes.bit_length() - 1),
        "burst": Out(2, init=_INCREMENTING),
        "lock": Out(1),
        "cache": Out(4, init=_NORMAL_UNCACHED),
        "prot": Out(3, init=_UNPRIVILEGED_NON_SECURE_DATA),
        "qos": Out(4),
        "valid": Out(1),
        "ready": In(1),
    }
    return {channel + name: member for name, member in members.items()}


def read_channels(word_bytes: int) -> Members:
    beat = {"rid": In(1), "rdata": In(8 * word_bytes), "rresp": In(2), "rlast": In(1)}
    return _address_channel("ar", word_bytes) | beat | {"rvalid": In(1), "rready": Out(1, init=1)}


def write_channels(word_bytes: int) -> Members:
    beat = {"wdata": Out(8 * word_bytes), "wstrb": Out(word_bytes), "wlast": Out(1)}
    answer = {"bid": In(1), "bresp": In(2), "bvalid": In(1), "bready": Out(1, init=1)}
    return _address_channel("aw", word_bytes) | beat | {"wvalid": Out(1), "wready": In(1)} | answer


def _error(response: Value) -> Value:
    """SLVERR and DECERR both have the upper bit set."""
    return Mux(response[1], Error.BUS_ERROR, Error.NONE)


def read_through(m: Module, bus: wiring.PureInterface, axi: wiring.PureInterface) -> None:
    m.d.comb += [
        axi.arvalid.eq(bus.valid),
        axi.araddr.eq(bus.address),
        axi.arlen.eq(bus.beats - 1),
        bus.ready.eq(axi.arready),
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
