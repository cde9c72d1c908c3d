"""Deals a row of sums to the lanes, a few columns a beat, and gathers what they make."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.depths import raw_lanes
from tpugen.spec.isa import Mode
from tpugen_hdl.activation.lane import CHANNEL, SETTINGS, TABLE_WRITE, Lane
from tpugen_hdl.memory.columns import SUM_BITS
from tpugen_hdl.pipeline import delayed, flow, select, split


def beat_layout(config: Config) -> data.StructLayout:
    """`phase` picks the lanes' columns, and `share` the lanes that a RAW beat keeps."""
    return data.StructLayout(
        {
            "phase": range(-(-config.cols // config.lanes)),
            "share": range(config.lanes // raw_lanes(config)),
            "emits": 1,
        }
    )


class Datapath(wiring.Component):
    """The lanes, and the channel parameters of the chunk being drained.

    `sums` comes with its `beat`, and the row's `residuals` `RESIDUAL_DELAY` cycles later. A beat
    that `emits` gives one `output`: its int32 sums in RAW mode, else the row's bytes so far.
    """

    RESIDUAL_DELAY = Lane.REQUANTIZE_LATENCY

    def __init__(self, config: Config) -> None:
        self.cols, self.lanes, self.raw_lanes = config.cols, config.lanes, raw_lanes(config)
        super().__init__(
            {
                "settings": In(SETTINGS),
                "table": In(flow(TABLE_WRITE)),
                "parameters": In(flow(8 * config.cols)),
                "beat": In(flow(beat_layout(config))),
                "sums": In(SUM_BITS * config.cols),
                "residuals": In(8 * config.cols),
                "output": Out(flow(8 * config.banks)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        channels = [Signal(CHANNEL.size, reset_less=True, name=f"channel{c}") for c in self._cols]
        with m.If(self.parameters.valid):
            for channel, byte in zip(channels, split(self.parameters.payload, 8), strict=True):
                m.d.sync += channel.eq(Cat(channel[8:], byte))

        beats = [self.beat.payload]
        for stage in range(1 + Lane.ADD_LATENCY):
            beats.append(delayed(m, beats[-1], name=f"beat{stage + 1}"))

        lanes = [Lane() for _ in range(self.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            connect(m, flipped(self.table), lane.table)
            m.d.comb += lane.settings.eq(self.settings)
            for name, columns, beat in (
                ("sum", split(self.sums, SUM_BITS), beats[0]),
                ("channel", channels, beats[0]),
                ("residual", split(self.residuals, 8), beats[self.RESIDUAL_DELAY]),
            ):
                dealt = select(beat.phase, columns[number :: self.lanes])
                m.d.comb += getattr(lane, name).eq(delayed(m, dealt, name=f"{name}{number}"))

        self._gather(m, lanes, *self._finished(m, beats))
        return m

    @property
    def _cols(self) -> range:
        return range(self.cols)

    def _finished(self, m: Module, beats: list[data.View]) -> tuple[Value, data.View]:
        """The beat whose results leave the lanes now. Each mode leaves at its own stage."""
        finished, beat = Signal(), Signal.like(beats[0], name="finished_beat")
        valid, stage = self.beat.valid, 0
        for modes, latency in (
            ([Mode.RAW], Lane.BIAS_LATENCY),
            ([Mode.REQUANTIZE], Lane.REQUANTIZE_LATENCY),
            ([Mode.LOOKUP], Lane.LOOKUP_LATENCY),
            ([Mode.ADD, Mode.ADD_SWAPPED], Lane.ADD_LATENCY),
        ):
            valid = delayed(m, valid, 1 + latency - stage, name=f"valid{latency}", reset=True)
            stage = 1 + latency
            leaves = delayed(m, self.settings.mode.matches(*modes), name=f"leaves{latency}")
            with m.If(leaves):
                m.d.comb += [finished.eq(valid), beat.eq(beats[stage])]
            # A beat that went on would come out again if the next instruction's mode is longer.
            valid = valid & ~leaves
        return finished, beat

    def _gather(self, m: Module, lanes: list[Lane], finished: Value, beat: data.View) -> None:
        row = [Signal(8, reset_less=True, name=f"byte{c}") for c in self._cols]
        for column, byte in enumerate(row):
            phase, lane = divmod(column, self.lanes)
            with m.If(finished & (beat.phase == phase)):
                m.d.sync += byte.eq(lanes[lane].result)

        step = self.raw_lanes
        shares = [Cat(n.biased for n in lanes[s : s + step]) for s in range(0, self.lanes, step)]
        words = delayed(m, select(beat.share, shares), name="words")
        m.d.sync += self.output.valid.eq(finished & beat.emits)
        m.d.comb += self.output.payload.eq(Mux(self.settings.mode == isa.Mode.RAW, words, Cat(row)))
