"""Scalars and jumps: against numpy on both devices, and the cycle model against the RTL."""

import contextlib
import json

import numpy as np
import pytest

from tests.common import CONFIGS, ROOT, TRAIN, int8s
from tpugen import InputError
from tpugen.analysis.timeline import chrome_trace
from tpugen.runtime.device import Memory, connect
from tpugen.runtime.driver import Driver
from tpugen.spec import isa, registers
from tpugen.spec.disassembly import listing
from tpugen.spec.encoding import assemble, words_of
from tpugen.timing import runs, simulate
from tpugen_cosim.programs.assembly import binary_of

DEVICES = pytest.mark.parametrize("device", ["golden", "rtl"])


def run(device, binary, config=TRAIN):
    """Returns its counters, its window and DISPATCHED."""
    with contextlib.closing(connect(device, config)) as opened:
        driver = Driver(opened)
        counters = driver.execute(binary)
        window = opened.read_memory(Memory.HOST, 0, len(binary.constants))
        return counters, window, *driver.read(registers.DISPATCHED)


def words(body):
    return sum(words_of(op, TRAIN) for op in body)


def repeated(count, *body, scalar=1):
    return [
        isa.SetScalar(to=scalar, value=count),
        *body,
        isa.Loop(scalar=scalar, words=-words(body)),
    ]


def reversal(count, size):
    """Copies `count` items to just behind themselves, last first."""
    return repeated(
        count,
        isa.ReadHost(length=size, offset=2),
        isa.SetScalar(to=2, base=2, value=size),
        isa.SetScalar(to=3, base=3, value=-size),
        isa.Sync(),
        isa.WriteHost(host=2 * count * size, length=size, offset=3),
        isa.Sync(),
    )


@pytest.mark.parametrize(("device", "count"), [("golden", 10_000), ("rtl", 100)])
def test_a_counted_loop_strides_both_ways(device, count):
    items = int8s((count, 3))
    binary = binary_of([*reversal(count, 3), isa.Halt()], TRAIN, items.tobytes() * 2)
    _, window, dispatched = run(device, binary)
    assert window == items.tobytes() + items[::-1].tobytes()
    assert dispatched == 1 + 7 * count


def test_the_example_on_the_page_copies_its_rows():
    write, step = (
        isa.WriteHost(host=1600, length=16, offset=2),
        isa.SetScalar(to=2, base=2, value=16),
    )
    loop = repeated(100, isa.ReadHost(length=16, offset=2), isa.Sync(), write, step, isa.Sync())
    lines = (line.strip() for line in listing(assemble(loop, TRAIN), TRAIN))
    assert "\n".join(lines) in (ROOT / "docs/isa.md").read_text()
    rows = int8s(1600).tobytes()
    assert run("golden", binary_of([*loop, isa.Halt()], TRAIN, rows + bytes(1600)))[1] == rows * 2


@DEVICES
def test_a_loop_on_a_value_follows_a_linked_list(device):
    order = [0, *np.random.default_rng(0).permutation(range(1, 30))]
    links = np.zeros(60, "<i4")
    links[order[:-1]] = 4 * np.array(order[1:])
    body = [
        isa.ReadHost(length=4, offset=1),
        isa.LoadScalar(to=1),
        isa.WriteHost(host=120, length=4, offset=2),
        isa.Sync(),
        isa.SetScalar(to=2, base=2, value=4),
        isa.Branch(scalar=1, words=2),
    ]
    program = [*body, isa.Branch(words=-words(body)), isa.Halt()]
    _, window, _ = run(device, binary_of(program, TRAIN, links.tobytes()))
    assert list(np.frombuffer(window, "<i4")[30:] // 4) == [*order[1:], 0]


@DEVICES
def test_an_int8_core_multiplies_by_rows_that_end_with_the_buffer(device):
    """The last row runs past the buffer's end, in the columns that are not in use."""
    config, a, b = CONFIGS["cramped"], int8s((4, 5)), int8s((5, 2), seed=1)
    first = config.buffer_bytes - b.size
    shape = {"inner": 4, "last_cols": 2}
    program = [
        isa.ReadHost(length=a.size),
        isa.ReadHost(host=a.size, length=b.size, address=first),
        isa.Sync(),
        isa.ReadWeights(rows=isa.PARAMETER_ROWS),
        isa.PushWeights(address=first, rows=5, row_stride=2),
        isa.Matmul(row_bytes=a.size, tile_rows=5, last_rows=5, inner_stride=5, **shape),
        isa.Activate(mode=isa.Mode.RAW, address=100, inner_stride=8, **shape),
        isa.Sync(),
        isa.WriteHost(address=100, length=32),
        isa.Halt(),
    ]
    data, zeros = a.tobytes() + b.tobytes() + bytes(2), bytes(isa.PARAMETER_ROWS * config.cols)
    _, window, _ = run(device, binary_of(program, config, data, zeros), config)
    assert window == (a.astype("<i4") @ b).tobytes()


NOPS = [isa.Nop()] * 45
TIMED = {
    "scalars": [isa.SetScalar(), isa.LoadScalar()] * 9,
    "a branch within what was read ahead": [isa.Branch(words=11), *NOPS],
    "a loop of itself": [*repeated(30), *NOPS],
    "a long loop": repeated(
        70, isa.ReadHost(length=13, offset=2), isa.SetScalar(to=2, base=2, value=13), isa.Sync()
    ),
    "nested loops": repeated(30, isa.Sync(), *repeated(21, isa.ReadHost(), isa.Sync()), scalar=4),
    "units that fall behind": repeated(30, isa.ReadHost(length=2000)),
}


@pytest.mark.parametrize("name", TIMED)
def test_the_cycle_model_follows_the_rtl(name):
    binary = binary_of([*TIMED[name], isa.Halt()], TRAIN, bytes(2000))
    measured, modelled = run("rtl", binary)[0], simulate(binary.code, TRAIN).counters
    assert modelled.cycles == pytest.approx(measured.cycles, rel=0.002)
    assert modelled.host_read_bytes == measured.host_read_bytes


def test_the_cycle_model_does_not_follow_every_lap():
    def cycles(count, **options):
        program = repeated(count, isa.ReadHost(), isa.Sync())
        return simulate(assemble([*program, isa.Halt()], TRAIN), TRAIN, **options).counters.cycles

    lap = cycles(41, watch=True) - cycles(40, watch=True)
    assert cycles(10**9) == cycles(40, watch=True) + (10**9 - 40) * lap


def test_the_cycle_model_refuses_a_loop_that_zeros_never_end():
    program = [isa.LoadScalar(to=1), isa.SetScalar(to=2, base=2, value=4)]
    code = assemble([*program, isa.Branch(scalar=1, words=-2), isa.Halt()], TRAIN)
    with pytest.raises(InputError, match="cannot tell when a loop"):
        simulate(code, TRAIN)


@pytest.mark.parametrize("body", [[isa.Nop()], [isa.Sync()]])
def test_the_cycle_model_refuses_a_count_that_was_loaded(body):
    code = assemble([isa.LoadScalar(to=1), *body, isa.Loop(scalar=1, words=-1), isa.Halt()], TRAIN)
    with pytest.raises(InputError, match="cannot tell when a loop"):
        simulate(code, TRAIN)


@pytest.mark.parametrize(("limit", "body"), [("MAX_JUMPS", []), ("MAX_REPEATED", NOPS)])
def test_the_cycle_model_refuses_more_laps_than_it_can_follow(monkeypatch, limit, body):
    monkeypatch.setattr(runs, limit, 1000)
    simulate(assemble([*repeated(20, *body), isa.Halt()], TRAIN), TRAIN)
    with pytest.raises(InputError, match=r"follows at most .*\b1,000 "):
        simulate(assemble([*repeated(2000, *body), isa.Halt()], TRAIN), TRAIN)


def test_a_timeline_has_a_slice_for_each_lap():
    binary = binary_of([*reversal(25, 3), isa.Halt()], TRAIN)
    activity = simulate(binary.code, TRAIN, watch=True).activity
    events = json.loads(chrome_trace([(binary, activity)], TRAIN, "modelled"))["traceEvents"]
    stores = [event["args"] for event in events if event.get("cat") == "STORE"]
    assert [store["index"] for store in stores] == [5] * 25
    assert "host=75 " in stores[-1]["instruction"]
