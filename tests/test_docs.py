import re

import numpy as np
import pytest

import tpugen
from benchmarks import networks
from benchmarks.models import MODELS, model_file
from docs import site
from docs.tables import PAGES, refreshed
from examples.tflite_writer import Graph, Node, write_tflite
from tests.common import ROOT, large
from tpugen.compiler.frontends.jax.control import CONTROL
from tpugen.compiler.frontends.jax.expansions import EXPANSIONS
from tpugen.compiler.frontends.jax.primitives import RULES
from tpugen.compiler.frontends.jax.randomness import RANDOM
from tpugen.compiler.frontends.jax.reader import HINTS
from tpugen.compiler.frontends.onnx import reader as onnx
from tpugen.compiler.frontends.tflite import reader as tflite
from tpugen.compiler.graph.ir import Quantization, Tensor
from tpugen_cosim.benches import NAMES
from tpugen_cosim.formal import PROOFS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_agree_with_the_spec(page):
    assert page.read_text() == refreshed(page), "run `make docs`"


@pytest.mark.parametrize("size", [8, large(16)])
def test_the_figures_are_those_of_the_benchmark(size, models):
    rows = networks.our_rows(size, size, {name: model_file(name) for name in MODELS})
    for row in rows:
        assert networks.line(row) in (ROOT / "docs/performance.md").read_text()
    assert size > 8 or networks.line(rows[0]) in (ROOT / "README.md").read_text()


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/usage.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("[0 1 2 3 4 5 6 7 8 9]")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("training", "[0. 1. 2. 3.]"),
        ("sparse", "[420. 168. 112. 168. 420.] 3"),
        ("pods", "[0.1 0.2 0.3 0.4]"),
        ("slices", "(2,) [0.25 0.75]"),
    ],
)
def test_the_jax_examples_run(capsys, name, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{name}.md").read_text(), re.DOTALL)
    exec("".join(blocks).replace('"rtl"', '"golden"'), {})
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == len(blocks) and all(line.startswith(start) for line in lines)


def test_the_compiler_page_shows_the_real_dumps(tmp_path):
    ways = [Quantization((scale,), (zero,)) for scale, zero in ((0.5, -128), (0.25, 0), (2, -128))]
    tensors = (
        Tensor("x", (1, 3, 3, 8), "int8", ways[0]),
        Tensor("w", (8, 2, 2, 8), "int8", ways[1], np.ones((8, 2, 2, 8), np.int8)),
        Tensor("y", (1, 2, 2, 8), "int8", ways[2]),
    )
    window = {"stride": [1, 1], "dilation": [1, 1], "padding": "VALID", "activation": "RELU"}
    node = Node("CONV_2D", ("x", "w"), ("y",), window)
    graph = Graph({tensor.name: tensor for tensor in tensors}, (node,), ("x",), ("y",))
    (tmp_path / "conv.tflite").write_bytes(write_tflite(graph))
    tpugen.compile(tmp_path / "conv.tflite", dump=tmp_path / "levels")
    page = (ROOT / "docs/compiler.md").read_text()
    shown = re.findall(r"\*\*`(\w+\.txt)`.*?```\n(.*?)```", page, re.DOTALL)
    assert len(shown) == 4
    for name, listing in shown:
        dumped = (tmp_path / "levels" / name).read_text()
        assert set(listing.splitlines()) <= set(dumped.splitlines()), name


def test_the_compiler_page_shows_a_real_entry():
    entry = re.search(r"```python\n(.*?)```", (ROOT / "docs/compiler.md").read_text(), re.DOTALL)[1]
    assert entry in (ROOT / "host/tpugen/compiler/graph/operators/functions.py").read_text()


def test_the_table_of_primitives_lists_those_of_the_jax_front_end():
    table = (ROOT / "docs/training.md").read_text().partition("| Kind |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(.*?)`", table)) == {*RULES, *EXPANSIONS, *CONTROL, *RANDOM, *HINTS}


def test_the_table_of_operators_lists_those_of_the_front_ends():
    rows = [line.split("|") for line in (ROOT / "docs/operators.md").read_text().splitlines()]
    in_tflite, in_onnx = (
        {name.strip() for row in rows[8:] if len(row) == 6 for name in row[n].split(",")}
        for n in (1, 2)
    )
    assert in_tflite - {""} == {*tflite.RULES}
    assert {name for name in in_onnx if name.isalpha()} == {
        name.removeprefix("com.microsoft.") for name in onnx.RULES
    }


def test_the_test_plan_names_every_bench_and_proof_and_only_real_files():
    plan = (ROOT / "docs/testing.md").read_text().partition("| --- | --- | --- | --- |")[2]
    names = set(re.findall(r"`(.*?)`", plan))
    files = {name for name in names if (ROOT / "tests" / name).is_file()}
    assert names - files == {*NAMES, *PROOFS}


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.parametrize("link", ["a.md#there", "a.md#elsewhere", "b.md"])
def test_the_site_fails_on_a_broken_link(link, tmp_path, monkeypatch):
    monkeypatch.setattr(site, "PACKAGES", ["tpugen.spec.ranges"])
    (tmp_path / "README.md").write_text(f"[it]({link})\n\n## Docs\n\n| Read | [A](a.md) |\n")
    (tmp_path / "a.md").write_text("# There\n")
    assert site.build_site(tmp_path / "site", tmp_path) == (link == "a.md#there")
