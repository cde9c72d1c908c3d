import re

import pytest
import pywellen

import tpugen
from tests.common import CONFIGS, ROOT, int8s
from tpugen.spec import registers

A = int8s((4, 4))


def documented_cycles(config, latency):
    page = (ROOT / "docs/performance.md").read_text()
    fixed = int(re.search(r"cycles = 3T \+ RL \+ C \+ (\d+)", page)[1])
    fixed += int(re.search(r"ninth row of 8×8 adds (\d+)", page)[1]) * config.has_ninth_row
    return 3 * latency + config.rows * config.sum_latency + config.cols + fixed


def test_the_formula_the_counter_and_the_waveform_agree(tmp_path):
    with tpugen.open("rtl", CONFIGS["4x4"], trace=tmp_path / "wave.fst") as tpu:
        tpu.matmul(A, A)
    waveform = pywellen.Waveform(str(tmp_path / "wave.fst"))
    pin = {v.name: v.signal for v in waveform.all_vars() if v.full_name == f"TOP.{v.name}"}
    edges = [time - 1 for time, level in pin["clk"] if level]  # just before each
    doorbell = next(
        number
        for number, time in enumerate(edges)
        if pin["registers_write"].value_at(time)
        and pin["registers_address"].value_at(time) == registers.COMMAND.offset
    )
    interrupt = next(n for n in range(doorbell, len(edges)) if pin["irq"].value_at(edges[n] + 1))
    assert interrupt - doorbell == tpu.counters.cycles == documented_cycles(tpu.config, 32)


@pytest.mark.parametrize(("config", "latency"), [("4x4", 100), ("8x8", 32), ("8x8", 57)])
def test_the_formula_holds_at_other_sizes_and_latencies(config, latency):
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        tpu.device.set_timing(latency=latency)
        tpu.matmul(A, A)
    assert tpu.counters.cycles == documented_cycles(tpu.config, latency)


@pytest.mark.parametrize("config", ["3x5", "8x8"])
def test_the_array_is_active_once_for_each_row_and_tile(config):
    with tpugen.open("rtl", CONFIGS[config]) as tpu:
        tpu.matmul(int8s((50, 20)), int8s((20, 11)))
    assert tpu.counters.array_active == 50 * -(-20 // tpu.config.rows) * -(-11 // tpu.config.cols)
