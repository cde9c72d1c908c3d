"""Puts the endpoint on the four streams of AMD's UltraScale+ block."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect

from tpugen.spec.config import Config
from tpugen_hdl.pcie.descriptors import HeadSwap, completion_header, descriptor_of, request_header
from tpugen_hdl.pcie.endpoint import Endpoint, common_members
from tpugen_hdl.pcie.tlp import REQUEST, Kind, swapped
from tpugen_hdl.pipeline import fires, named, tally

_CQ_DISCONTINUE, _RC_DISCONTINUE, _RQ_SEQUENCE = 41, 42, 24  # bits of `tuser`
_BUS_MASTER = 2  # of `cfg_function_status`
_MOST_WRITES = 63  # that the block has taken and not yet put in order


def _stream(user_bits: int) -> wiring.Signature:
    return wiring.Signature(
        {
            "tdata": Out(64),  # two DWs of a descriptor, or of the data behind it
            "tkeep": Out(2),  # the DWs in use
            "tlast": Out(1),  # the beat ends its packet
            "tuser": Out(user_bits),  # byte enables, and the like
            "tvalid": Out(1),  # a beat is offered
            "tready": In(1),  # and taken
        }
    )


class UltraScaleShell(wiring.Component):
    """The block must be 64 bits wide and DW-aligned, with client tags and one function.

    Its streams and its interrupts may pass each other. So a reply and an interrupt wait until it
    has reported every earlier write, by which time a driver that sees DONE also sees the results.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "s_axis_cq": In(_stream(88)),  # the host's requests
                "m_axis_cc": Out(_stream(33)),  # their replies
                "m_axis_rq": Out(_stream(62)),  # the core's requests
                "s_axis_rc": In(_stream(75)),  # their replies
                # The rest have the names of the block's own pins.
                "pcie_cq_np_req": Out(2),  # gives it credit for one more read
                "pcie_cq_np_req_count": In(6),  # the credit that it has
                "pcie_rq_seq_num0": In(6),  # the number of a request that is now in order
                "pcie_rq_seq_num_vld0": In(1),  # there is one
                "cfg_function_status": In(16),  # has Bus Master Enable
                "cfg_max_payload": In(2),  # as in Device Control
                "cfg_max_read_req": In(3),  # likewise
                "cfg_interrupt_msi_enable": In(4),  # bit 0: it may interrupt
                "cfg_interrupt_msi_int": Out(32),  # bit 0 pulses to do so
                "cfg_interrupt_msi_sent": In(1),  # pulses when that is done
                "cfg_interrupt_msi_fail": In(1),  # or has failed
                "cfg_err_cor_in": Out(1),  # pulses at an error that costs the core nothing
                "cfg_err_uncor_in": Out(1),  # and at one that loses data
            }
            | common_members(config)
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        endpoint = Endpoint(self.config, long_headers=True)
        endpoint.place(m, self)
        cfg, err = endpoint.cfg, endpoint.err  # its `id` stays 0, as the block fills that in
        m.d.sync += [
            cfg.bus_master_enable.eq(self.cfg_function_status[_BUS_MASTER]),
            cfg.max_payload.eq(self.cfg_max_payload),
            cfg.max_read_request.eq(self.cfg_max_read_req),
            cfg.msi_enable.eq(self.cfg_interrupt_msi_enable[0]),
            self.pcie_cq_np_req.eq(endpoint.np_ok & (self.pcie_cq_np_req_count == 0)),
            self.cfg_err_cor_in.eq(
                err.unsupported_request | err.completer_abort | err.unexpected_completion
            ),
            self.cfg_err_uncor_in.eq(err.poisoned | err.completion_timeout),
        ]
        self._receive(m, endpoint)
        self._interrupt(m, endpoint, is_settled=self._transmit(m, endpoint))
        return m

    def _receive(self, m: Module, endpoint: Endpoint) -> None:
        m.submodules.requests = requests = HeadSwap()
        m.submodules.completions = completions = HeadSwap()
        for swap, source, discontinue in (
            (requests, self.s_axis_cq, _CQ_DISCONTINUE),
            (completions, self.s_axis_rc, _RC_DISCONTINUE),
        ):
            m.d.comb += [
                swap.i.tvalid.eq(source.tvalid),
                swap.i.tdata.eq(source.tdata),
                swap.i.tkeep.eq(Cat(bit.replicate(4) for bit in source.tkeep)),
                swap.i.tlast.eq(source.tlast),
                swap.side.eq(source.tuser),
                swap.spoiled.eq(source.tuser[discontinue]),
                source.tready.eq(swap.i.tready),
            ]
        m.d.comb += [
            requests.new_head.eq(request_header(m, requests.head, requests.head_side)),
            completions.new_head.eq(completion_header(m, completions.head)),
        ]

        rx = endpoint.rx
        is_open = Signal()
        was_request = Signal()
        is_request = named(m, Mux(is_open, was_request, requests.o.tvalid), "is_request")
        with m.If(rx.tvalid & rx.tready):
            m.d.sync += [is_open.eq(~rx.tlast), was_request.eq(is_request)]
        for pin in ("tvalid", "tdata", "tkeep", "tlast"):
            choices = getattr(requests.o, pin), getattr(completions.o, pin)
            m.d.comb += getattr(rx, pin).eq(Mux(is_request, *choices))
        m.d.comb += [
            endpoint.rx_spoiled.eq(Mux(is_request, requests.o_spoiled, completions.o_spoiled)),
            requests.o.tready.eq(rx.tready & is_request),
            completions.o.tready.eq(rx.tready & ~is_request),
        ]

    def _transmit(self, m: Module, endpoint: Endpoint) -> Value:
        """Returns whether the block has put every write in order."""
        m.submodules.outgoing = swap = HeadSwap()
        connect(m, endpoint.tx, swap.i)
        descriptor, header = descriptor_of(m, swap.head)
        is_request = named(m, header.kind == Kind.MEMORY, "is_for_memory")

        tx, rq, cc = endpoint.tx, self.m_axis_rq, self.m_axis_cc
        is_open = Signal()
        with m.If(tx.tvalid & tx.tready):
            m.d.sync += is_open.eq(~tx.tlast)
        offered = REQUEST(swapped(tx.tdata.replicate(2)))
        starts = tx.tvalid & tx.tready & ~is_open & offered.has_data & (offered.kind == Kind.MEMORY)
        ordered = self.pcie_rq_seq_num_vld0 & self.pcie_rq_seq_num0[0]
        waiting = Signal()
        writes = tally(m, _MOST_WRITES + 1, up=starts, down=ordered & waiting, name="writes")
        with m.If(~endpoint.cfg.bus_master_enable):  # the block drops them, and reports none
            m.d.sync += writes.eq(0)
        may_go = named(m, Mux(is_request, writes <= _MOST_WRITES, ~waiting), "may_go")
        for sink, is_chosen in ((rq, is_request), (cc, ~is_request)):
            m.d.comb += [
                sink.tvalid.eq(swap.o.tvalid & is_chosen & may_go),
                sink.tdata.eq(swap.o.tdata),
                sink.tkeep.eq(swap.o.tkeep[::4]),
                sink.tlast.eq(swap.o.tlast),
            ]
        m.d.comb += [
            waiting.eq(writes != 0),
            swap.new_head.eq(descriptor),
            swap.o.tready.eq(Mux(is_request, rq.tready, cc.tready) & may_go),
            rq.tuser[:8].eq(Cat(header.first_enables, header.last_enables)),
            rq.tuser[_RQ_SEQUENCE].eq(header.has_data),
        ]
        return ~waiting & ~tx.tvalid

    def _interrupt(self, m: Module, endpoint: Endpoint, is_settled: Value) -> None:
        """Sends the interrupt, and asks again if that fails."""
        is_asked = Signal()
        m.d.comb += endpoint.interrupt.ready.eq(~is_asked & is_settled)
        asks = fires(endpoint.interrupt) | (is_asked & self.cfg_interrupt_msi_fail)
        goes_on = is_asked & ~self.cfg_interrupt_msi_sent
        may = endpoint.cfg.msi_enable & endpoint.cfg.bus_master_enable
        m.d.sync += [self.cfg_interrupt_msi_int.eq(asks & may), is_asked.eq((asks | goes_on) & may)]
