import json

import pytest

import tpugen
from benchmarks.gpu import __main__ as benchmark
from examples.gpu import costs
from tests.common import CONFIGS, ROOT, int8s
from tpugen_simt import Simt, SimtConfig, compare, driver, gemm, physical
from tpugen_synth import mapping

PAGE = ROOT / "docs/gpu.md"


@pytest.mark.system
def test_compare_measures_both_on_the_rtl(cli, simt, tmp_path):
    (tmp_path / "free.toml").write_text("host_memory_byte = 0")
    status, out, _ = cli("compare", "--gemm", "32x64x32", "--array", "4x4", "--json")
    report, a, b = json.loads(out), int8s((32, 64)), int8s((64, 32))
    with tpugen.open("rtl", CONFIGS["4x4"]) as device:
        device.matmul(a, b)
    tpu, gpu, counters = report["tpu"], report["simt"], gemm.matmul(simt, a, b)[1]
    assert (status, report["simt_config"]["lanes"]) == (0, 4)
    assert 4096 < device.counters.cycles == tpu["cycles"] < gpu["cycles"] == counters.cycles
    # A dot product moves four registers for four MACs. A sum passes an accumulator once in R.
    assert 2 + 1 / 4 < tpu["operand_bytes_per_mac"] < 4 < gpu["operand_bytes_per_mac"] < 8
    assert tpu["energy_uj"] == pytest.approx(
        tpugen.estimate((32, 64, 32), CONFIGS["4x4"]).energy.total, 0.01
    )
    assert (
        gpu["energy_parts_uj"]["register file"] > 32 * 64 * 32 * 4 * 1.25e-6 and "luts" not in gpu
    )

    free = compare((32, 64, 32), CONFIGS["4x4"], energy="free.toml").simt
    moved = counters.host_read_bytes + counters.host_write_bytes
    assert gpu["energy_uj"] - free.energy_uj == pytest.approx(moved * 162.5e-6)
    status, out, _ = cli(
        "compare", "--gemm", "32x64x32", "--array", "4x4", "--set", "host_bandwidth=75"
    )
    slow = [int(word.replace(",", "")) for word in out.splitlines()[1].split()[-2:]]
    assert (
        slow[0] > tpu["cycles"] and slow[1] > max(gpu["cycles"], moved) and "shared_port=1" in out
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compare --gemm 8x8", "MxKxN"),
        ("compare --gemm 8x8x8:bf16", "no floats"),
        ("compare --gemm 0x8x8", "has 0"),
        ("compare --gemm 4096x4096x4096", "2^32 MACs"),
        ("compare --gemm 8x8x8 --array 3x3", "the 9 multipliers"),
        ("compare --gemm 8x8x8 --array 32x32", "up to 256"),
        ("compare --gemm 8x8x8 --warps 33", "warps must be from 1 to 32"),
        ("verilog --simt 16 -o x.v", "lanes and warps"),
        ("verilog --simt 0x4 -o x.v", "lanes must be from 1 to 64"),
        ("verilog --simt 4x4 --host axi -o x.v", "no --host"),
        ("verilog --simt 4x4 --name 9 -o x.v", "name"),
        ("verilog --simt 4x4", "-o FILE.v"),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, command, cause):
    status, out, error = cli(*command.split())
    assert (status, out) == (2, "") and cause in error and not list(tmp_path.iterdir())


def test_verilog_writes_the_simt_core(cli, tmp_path):
    status, out, _ = cli("verilog", "--simt", "2x3", "--name", "gpu", "-o", "gpu.v", "--json")
    text = (tmp_path / "gpu.v").read_text()
    assert (status, json.loads(out)["top"]) == (0, "gpu_top")
    assert "//   lanes = 2\n//   warps = 3\n" in text and "module gpu_top (" in text
    assert text.count("  gpu_lane lane_") == 2


@pytest.mark.large
def test_the_page_has_the_real_figures_and_the_gemm_keeps_to_its_share():
    page, (m, k, n) = PAGE.read_text(), benchmark.GEMM
    with Simt(benchmark.SIMT, benchmark.TPU) as simt:
        counters = gemm.matmul(simt, int8s((m, k)), int8s((k, n)))[1]
    dots, issues = m * k * n / 64 / counters.cycles, counters.issued / counters.cycles
    assert issues > dots >= 0.6 and counters.bank_conflicts == 0
    assert all(
        figure in page for figure in (f"{counters.cycles:,}", f"{dots:.1%}", f"{issues:.1%}")
    )
    with Simt() as simt:
        assert "\n".join(costs.table(simt)) in (ROOT / "examples/gpu/README.md").read_text()
        for name in costs.HABITS:
            good, bad = costs.both_ways(simt, name)
            assert bad.cycles > 2 * good.cycles
    exec(page.partition("```python\n")[2].partition("```")[0], {})


@pytest.mark.large
def test_the_table_is_the_benchmarks():
    assert "\n".join(benchmark.rows(benchmark.measure())) in PAGE.read_text()


@pytest.mark.large
def test_area_is_yosyss_and_the_energy_models_is_near_it(cli):
    report = json.loads(
        cli("compare", "--gemm", "4x4x4", "--array", "4x2", "--warps", "8", "--area", "--json")[1]
    )
    used, modelled = (
        mapping.mapped(driver.core_verilog(SimtConfig(2, 8)).read_text()),
        physical.area_of(SimtConfig(2, 8)),
    )
    assert (report["simt"]["luts"], report["simt"]["dsps"]) == (used.luts, 8) and report["tpu"][
        "luts"
    ] > 5000
    assert (modelled.luts, modelled.ffs) == pytest.approx((used.luts, used.ffs), 0.1)
