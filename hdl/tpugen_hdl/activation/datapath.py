"""Deals a row of sums to the lanes, a few columns a beat, and gathers what they make."""

from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import latencies
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.lane import CHANNEL, SETTINGS, TABLE_WRITE, Lane, SerialLane
from tpugen_hdl.memory.columns import SUM_BITS
from tpugen_hdl.pipeline import delayed, flow, require_depth, select, split


def parameter_layout(cols: int) -> data.StructLayout:
    """A row of a chunk's parameters has one byte of each channel's."""
    return data.StructLayout({"is_bias": 1, "is_last": 1, "bytes": 8 * cols})


@dataclass(frozen=True)
class LaneShape:
    """A row's `cols` sums pass through `lanes` lanes. A RAW beat keeps only `raw_lanes` of them."""

    cols: int
    lanes: int
    raw_lanes: int
    serial: bool  # the lanes are of that kind

    @property
    def shares(self) -> int:
        """RAW mode takes this many beats for the sums that the other modes take in one."""
        return self.lanes // self.raw_lanes

    @property
    def beat(self) -> data.StructLayout:
        return data.StructLayout(
            {
                "phase": range(-(-self.cols // self.lanes)),  # picks the lanes' columns
                "share": range(self.shares),  # picks the lanes that a RAW beat keeps
                "emits": 1,  # the beat ends in a write to the buffer
            }
        )


class Datapath(wiring.Component):
    """Holds the lanes, and the channel parameters of the chunk that is being drained."""

    def __init__(self, shape: LaneShape, output_bytes: int) -> None:
        self._shape = shape
        super().__init__(
            {
                "settings": In(SETTINGS),  # must hold still while any beat is inside
                "table": In(flow(TABLE_WRITE)),  # writes an entry of every lane's table
                "parameters": In(8 * shape.cols),  # the next byte of each channel's
                "takes_bias": In(1),  # they go into the biases
                "takes_scale": In(1),  # they go into the multipliers and shifts
                "beat": In(flow(shape.beat)),  # one cycle's work for the lanes
                "sums": In(SUM_BITS * shape.cols),  # the beat's whole row, in the same cycle
                "residuals": In(8 * shape.cols),  # that row's, a lane's REQUANTIZE latency later
                # For each beat that emits: its int32 sums in RAW mode, and else the row's bytes.
                "output": Out(flow(8 * output_bytes)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat_at = [self.beat.payload]  # by stage
        for stage in range(latencies.DEAL + max(latencies.LANE.values()) - 1):
            beat_at.append(delayed(m, beat_at[-1], name=f"beat{stage + 1}"))
        lanes = self._deal(m, beat_at, self._hold_parameters(m))
        self._gather(m, lanes, *self._leaving_beat(m, beat_at))
        return m

    def _hold_parameters(self, m: Module) -> list[Value]:
        """Each column shifts in its channel's bias, and its scale unless that stays."""
        channels = []
        for column, byte in enumerate(split(self.parameters, 8)):
            channel = Signal(CHANNEL.size, reset_less=True, name=f"channel{column}")
            bias, scale = channel[: CHANNEL["bias"].width], channel[CHANNEL["bias"].width :]
            with m.If(self.takes_bias):
                m.d.sync += bias.eq(Cat(bias[8:], byte))
            with m.If(self.takes_scale):
                m.d.sync += scale.eq(Cat(scale[8:], byte))
            channels.append(channel)
        return channels

    def _deal(
        self, m: Module, beat_at: list[data.View], channels: list[Value]
    ) -> list[Lane | SerialLane]:
        """In phase p, lane n works on column p × lanes + n, and in REQUANTIZE on p + 1's too."""
        lanes = [SerialLane() if self._shape.serial else Lane() for _ in range(self._shape.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            connect(m, flipped(self.table), lane.table)
            m.d.comb += lane.settings.eq(self.settings)
            if self._shape.serial:
                valid = delayed(m, self.beat.valid, latencies.DEAL, name=f"valid_for{number}")
                m.d.comb += lane.valid.eq(valid)
            for name, columns, stage in (
                ("sum", split(self.sums, SUM_BITS), 0),
                ("channel", channels, 0),
                ("residual", split(self.residuals, 8), latencies.LANE[Mode.REQUANTIZE]),
            ):
                # Choosing among the odd phases first lets one multiplexer serve both sums.
                mine, phase = columns[number :: len(lanes)], beat_at[stage].phase
                halves = [select(phase[1:], half) for half in (mine[::2], mine[1::2]) if half]
                dealt = delayed(
                    m, select(phase[:1], halves), latencies.DEAL, name=f"{name}{number}"
                )
                m.d.comb += getattr(lane, name).eq(dealt)
                if halves[1:] and name != "residual" and not self._shape.serial:
                    dealt = delayed(m, halves[1], latencies.DEAL, name=f"other_{name}{number}")
                    m.d.comb += getattr(lane, f"other_{name}").eq(dealt)
        return lanes

    def _leaving_beat(self, m: Module, beat_at: list[data.View]) -> tuple[Value, data.View]:
        """Returns whether results leave the lanes now, and their beat. Each mode has its stage,
        and the choice is made in the one before.
        """
        leaves = Signal()
        beat = Signal.like(beat_at[0], reset_less=True, name="leaving_beat")
        m.d.sync += [leaves.eq(0), beat.eq(beat_at[-1])]
        valid, earlier_stage = self.beat.valid, 0
        for latency in sorted(set(latencies.LANE.values())):
            stage = latencies.DEAL + latency - 1
            modes = [mode for mode in Mode if latencies.LANE[mode] == latency]
            valid = delayed(m, valid, stage - earlier_stage, name=f"valid{stage}", reset=True)
            ends_here = delayed(m, self.settings.mode.matches(*modes), name=f"ends_at{stage}")
            with m.If(ends_here):
                m.d.sync += [leaves.eq(valid), beat.eq(beat_at[stage])]
            # A beat that went on would come out again if the next instruction's mode is longer.
            valid, earlier_stage = valid & ~ends_here, stage
        return leaves, beat

    def _gather(
        self, m: Module, lanes: list[Lane | SerialLane], leaves: Value, beat: data.View
    ) -> None:
        require_depth("gathering the lanes' results", built=1, stated=latencies.GATHER)
        row = [Signal(8, reset_less=True, name=f"byte{c}") for c in range(self._shape.cols)]
        in_pairs = delayed(m, self.settings.mode == Mode.REQUANTIZE, name="in_pairs")
        for column, byte in enumerate(row):
            phase, lane = divmod(column, len(lanes))
            with m.If(leaves & (beat.phase == phase)):
                m.d.sync += byte.eq(lanes[lane].result)
            if phase % 2 and not self._shape.serial:
                with m.If(leaves & in_pairs & (beat.phase == phase - 1)):
                    m.d.sync += byte.eq(lanes[lane].other_result)

        shares = split(Cat(lane.biased for lane in lanes), SUM_BITS * self._shape.raw_lanes)
        words = delayed(m, select(beat.share, shares), name="words")
        m.d.sync += self.output.valid.eq(leaves & beat.emits)
        m.d.comb += self.output.payload.eq(Mux(self.settings.mode == Mode.RAW, words, Cat(row)))
