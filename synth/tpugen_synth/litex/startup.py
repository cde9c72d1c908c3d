"""Does in logic what LiteX's BIOS would do to start a DRAM, as these boards have no CPU."""

from typing import Any

from litedram.init import get_sdram_phy_init_sequence
from litedram.phy.dfi import Interface
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import FSM, Array, Case, Cat, If, Mux, NextState, NextValue, Replicate, Signal

_LEAST_WAIT = 512  # cycles after any command, which covers a DLL's lock and a ZQ calibration
_STEP_BITS = 4  # a PHY's delays change 2⁴ cycles apart
_TRIALS = 8
_PATTERN = 0x96E1_5AC3_3CA5_1E69  # no two of a lane's beats are equal or opposite


class Initialiser(LiteXModule):
    """Plays LiteDRAM's power-up sequence on `dfi`."""

    def __init__(self, phy: Any, timings: Any) -> None:
        first = phy.dfi.p0
        sizes = (len(x) for x in (first.address, first.bank, first.cs_n, first.wrdata))
        self.dfi, self.done = Interface(*sizes, len(phy.dfi.phases)), Signal()
        sequence, _ = get_sdram_phy_init_sequence(phy.settings, timings)
        waits = [max(wait, _LEAST_WAIT) for *_, wait in sequence]
        step, wait = Signal(max=len(sequence) + 1), Signal(max=max(waits) + 1, reset=_LEAST_WAIT)
        phase = self.dfi.p0
        steps: dict[int, list[Any]] = {len(sequence): [self.done.eq(1)]}
        for number, (_, address, bank, flags, _) in enumerate(sequence):
            steps[number] = [step.eq(number + 1), wait.eq(waits[number])]
            if "CONTROL" in flags:
                pins = (pin for pin in ("cke", "odt", "reset_n") if pin.upper() in flags)
                steps[number] += [getattr(p, pin).eq(1) for pin in pins for p in self.dfi.phases]
            else:
                pins = (pin for pin in ("cs", "ras", "cas", "we") if f"_{pin.upper()}" in flags)
                steps[number] += [getattr(phase, f"{pin}_n").eq(0) for pin in pins]
                steps[number] += [phase.address.eq(address), phase.bank.eq(bank)]
        self.sync += [getattr(phase, f"{pin}_n").eq(1) for pin in ("cs", "ras", "cas", "we")]
        self.sync += If(wait != 0, wait.eq(wait - 1)).Else(Case(step, steps))


class ReadLeveller(LiteXModule):
    """Finds when each byte lane's data comes back.

    It tries every bit slip with every delay, and takes the middle of the longest run of delays at
    which the lane reads what was written.
    """

    def __init__(self, phy: Any, request_layout: list[tuple[str, int]]) -> None:
        self.requests = stream.Endpoint(request_layout)
        self.answers = stream.Endpoint([("data", len(self.requests.data))])
        self.done, self.failed = Signal(), Signal()
        lanes, delays = phy.settings.databits // 8, phy.settings.delays
        self._lane, self._trial = (lane := Signal(max=lanes)), Signal(max=_TRIALS)
        self._setting = setting = Signal(max=phy.settings.bitslips * delays)
        self._is_clean, is_final = Signal(), Signal()
        run, longest, best = Signal(max=delays + 1), Signal(max=delays + 1), Signal.like(setting)

        self.fsm = fsm = FSM("SET")
        is_set = self._set(phy, fsm.ongoing("SET"))
        fsm.act(
            "SET",
            phy._burstdet_clr.re.eq(1),
            NextValue(self._is_clean, 1),
            If(is_set, If(is_final, NextState("NEXT_LANE")).Else(NextState("WRITE"))),
        )
        self._try(fsm, lanes)
        saw_strobe = Array(phy._burstdet_seen.status)[lane]
        fsm.act("COUNT", NextValue(run, Mux(self._is_clean & saw_strobe, run + 1, 0)))
        fsm.act("COUNT", NextState("COMPARE"))
        fsm.act(
            "COMPARE",
            If(run > longest, NextValue(longest, run), NextValue(best, setting - run[1:])),
            If(setting[: delays.bit_length() - 1] == delays - 1, NextValue(run, 0)),
            NextValue(setting, setting + 1),
            If(setting == 2 ** len(setting) - 1, NextState("CHOOSE")).Else(NextState("SET")),
        )
        fsm.act(
            "CHOOSE",
            If(longest == 0, NextValue(self.failed, 1)),
            *(NextValue(*each) for each in ((setting, best), (longest, 0), (is_final, 1))),
            NextState("SET"),
        )
        fsm.act(
            "NEXT_LANE",
            *(NextValue(*each) for each in ((setting, 0), (lane, lane + 1), (is_final, 0))),
            If(lane == lanes - 1, NextState("DONE")).Else(NextState("SET")),
        )
        fsm.act("DONE", self.done.eq(1))

    def _set(self, phy: Any, active: Signal) -> Signal:
        """Steps the lane to its setting while it is paused, then pauses all lanes together."""
        delays = phy.settings.delays
        timer = Signal(_STEP_BITS + (delays + 4).bit_length())
        step, acts = timer[_STEP_BITS:], active & (timer[:_STEP_BITS] == 2**_STEP_BITS - 1)
        delay_bits = delays.bit_length() - 1
        delay, slip = self._setting[:delay_bits], self._setting[delay_bits:]
        lanes, is_set = len(phy._dly_sel.storage), Signal()
        own_lane = Cat(self._lane == lane for lane in range(lanes))
        self.comb += is_set.eq(timer == 2 ** len(timer) - 1)
        self.sync += [
            timer.eq(Mux(active, timer + 1, 0)),
            phy._dly_sel.storage.eq(Mux(active & (step <= delays), own_lane, 0)),
            If(step == delays + 2, phy._dly_sel.storage.eq(Replicate(1, lanes))),
            phy._rdly_dq_rst.re.eq(acts & (step == 0)),
            phy._rdly_dq_bitslip_rst.re.eq(acts & (step == 0)),
            phy._rdly_dq_inc.re.eq(acts & (step != 0) & (step <= delay)),
            phy._rdly_dq_bitslip.re.eq(acts & (step != 0) & (step <= slip)),
        ]
        return is_set

    def _try(self, fsm: Any, lanes: int) -> None:
        """Adds the states that write words and read them back, to try one setting.

        Each trial's word is the opposite of the last one's, so that no stale data passes.
        """
        request, trial, word = self.requests, self._trial, Signal.like(self.requests.data)
        self.comb += [
            word.eq(_PATTERN ^ Replicate(trial[0], len(word))),
            request.data.eq(word),
            request.mask.eq(2 ** len(request.mask) - 1),
        ]
        for state, then in (("WRITE", "READ"), ("READ", "AWAIT")):
            offer = request.valid.eq(1), request.write.eq(state == "WRITE")
            fsm.act(state, *offer, If(request.ready, NextState(then)))
        wrong = Signal(len(request.mask))
        differences = self.answers.data ^ word
        self.sync += [bit.eq(differences[8 * n : 8 * n + 8] != 0) for n, bit in enumerate(wrong)]
        by_lane = Array(wrong[lane::lanes] != 0 for lane in range(lanes))
        fsm.act("AWAIT", If(self.answers.valid, NextState("JUDGE")))
        fsm.act(
            "JUDGE",
            If(by_lane[self._lane], NextValue(self._is_clean, 0)),
            NextValue(trial, trial + 1),
            If(trial == _TRIALS - 1, NextState("COUNT")).Else(NextState("WRITE")),
        )
