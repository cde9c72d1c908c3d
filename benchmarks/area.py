"""Fits the area model to Yosys's results, and tries it on ten other cores, as a Markdown table.

It takes the Nangate 45 nm Liberty file, and keeps each result in build/area.
"""

import dataclasses
import hashlib
import json
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from benchmarks.area_configs import FITTED, HELD_OUT, IN_SILICON, WITH_OPTIONS
from tpugen import Config
from tpugen.analysis.measures import in_standard_cells
from tpugen.physical import area
from tpugen.spec.config import OPTIONS
from tpugen_cosim.sources import core_verilog
from tpugen_synth import mapping

STORE = Path("build/area")
HELD_OUT_CELLS = Path(__file__).parents[1] / "tests/host/physical/held_out.json"
ALL_CELLS = (*area.CELLS, "brams")
BLOCKS = {
    "array": "_(element|patch|block_rows|mosaic|triangle|square)",
    "columns": "_column_",
    "lanes": "_lane",
    "floats": "_(adder|multiplier|divider|logic_unit|special_unit|widener|narrower)",
    "rest": "",
}
HEAD = """\
# For each term of area.py: an ECP5's cells, or µm² of the Nangate 45 nm library.
# `make area` writes this file.
"""


def measured(config: Config, liberty: bytes | None = None) -> dict:
    verilog = core_verilog(config).read_text()
    file = STORE / f"{hashlib.sha256(verilog.encode() + (liberty or b'')).hexdigest()[:24]}.json"
    if not file.exists():
        result = in_standard_cells(config, liberty) if liberty else mapping.mapped_parts(verilog)
        file.write_text(json.dumps(result, default=dataclasses.asdict))
    return json.loads(file.read_text())


def by_block(config: Config, parts: dict, cell: str) -> dict[str, float]:
    counts = dict.fromkeys(BLOCKS, 0)
    for part, cells in parts.items():
        counts[next(name for name, mark in BLOCKS.items() if re.search(mark, part))] += cells[cell]
    counts["rest"] -= area.counted(config)[cell]
    return counts


def fit(
    terms: Sequence[area.Terms], counts: Sequence[float], wholes: Sequence[float]
) -> area.Terms:
    """No cost is negative, and each error counts as its share of a whole core."""
    weights = 1 / np.array(wholes, float)
    amounts = np.array([list(each.values()) for each in terms], float) * weights[:, None]
    return dict(zip(terms[0], nnls(amounts, weights * counts)[0], strict=True))


def fitted_cells(results: Sequence[dict]) -> dict[str, dict[str, area.Terms]]:
    model: dict[str, dict[str, area.Terms]] = {block: {} for block in BLOCKS}
    for cell in area.CELLS:
        counts = [by_block(*each, cell) for each in zip(FITTED, results, strict=True)]
        wholes = [sum(own.values()) for own in counts]
        for block in BLOCKS:
            terms = [area.terms(config)[block] for config in FITTED]
            for name, cost in fit(terms, [own[block] for own in counts], wholes).items():
                model[block].setdefault(name, {})[cell] = cost
    return model


def fitted_extras(
    model: dict[str, dict[str, area.Terms]], results: Sequence[dict]
) -> dict[str, area.Terms]:
    """To what the other blocks' terms leave."""
    terms, costs = [area.terms(config) for config in WITH_OPTIONS], dict[str, area.Terms]()
    for cell in area.CELLS:
        wholes = [
            sum(by_block(*each, cell).values()) for each in zip(WITH_OPTIONS, results, strict=True)
        ]
        known = (
            sum(n * model[b][name][cell] for b in BLOCKS for name, n in own[b].items())
            for own in terms
        )
        left = [whole - part for whole, part in zip(wholes, known, strict=True)]
        for name, cost in fit([own["extras"] for own in terms], left, wholes).items():
            costs.setdefault(name, {})[cell] = cost
    return costs


def fitted_silicon(results: Sequence[dict]) -> dict[str, area.Terms]:
    terms, sizes = [], [each["cell_area"] for each in results]
    for config in IN_SILICON:
        cells = {c: sum(by_block(config, measured(config), c).values()) for c in area.CELLS}
        terms.append(area.silicon_terms(config, cells))
    return {name: {"um2": cost} for name, cost in fit(terms, sizes, sizes).items()}


def write(model: dict[str, dict[str, area.Terms]]) -> None:
    lines = [HEAD]
    for block, terms in model.items():
        lines.append(f"[{block}]")
        for name, costs in terms.items():
            lines.append(
                f"{name} = {{ {', '.join(f'{c} = {round(n, 3):g}' for c, n in costs.items())} }}"
            )
        lines.append("")
    area.FITTED.write_text("\n".join(lines), "utf-8")


def described(config: Config) -> str:
    usual = Config(rows=config.rows, cols=config.cols, **{n: getattr(config, n) for n in OPTIONS})
    changed = {
        n for n, value in config.core.items() if value != usual.core[n] or (n in OPTIONS and value)
    }
    settings = (f"`{name}={value}`" for name, value in config.core.items() if name in changed)
    return ", ".join([f"{config.rows}×{config.cols}", *settings])


def print_held_out(results: Sequence[dict]) -> None:
    totals = [{c: sum(part[c] for part in parts.values()) for c in ALL_CELLS} for parts in results]
    rows = [{"core": c.core, "cells": n} for c, n in zip(HELD_OUT, totals, strict=True)]
    HELD_OUT_CELLS.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    print("| Core | LUTs | FFs | DSPs | BRAMs |\n| --- |" + " ---: |" * 4)
    for config, total in zip(HELD_OUT, totals, strict=True):
        modelled = vars(area.area_of(config))
        cells = (f"{n:,} ({modelled[cell] / n - 1:+.0%})" for cell, n in total.items())
        print(f"| {described(config)} | {' | '.join(cells)} |")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("give the Nangate 45 nm library's Liberty file: make area LIBERTY=FILE.lib")
    liberty = Path(sys.argv[1]).read_bytes()
    STORE.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        fitted, extras, held_out = (
            list(pool.map(measured, each)) for each in (FITTED, WITH_OPTIONS, HELD_OUT)
        )
        silicon = list(pool.map(measured, IN_SILICON, [liberty] * len(IN_SILICON)))
    model = fitted_cells(fitted)
    write(model | {"extras": fitted_extras(model, extras), "silicon": fitted_silicon(silicon)})
    print_held_out(held_out)


if __name__ == "__main__":
    main()
