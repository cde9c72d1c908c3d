"""Holds the regression, a pytest module that is also its own plugin, and the call that runs it."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tpugen.spec.config import Config
from tpugen.spec.errors import InputError, ToolError
from tpugen.spec.files import PathLike, replacing, require_outputs
from tpugen.spec.signals import stoppable
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.benches import NAMES, names_for
from tpugen_cosim.cache import cache_root
from tpugen_cosim.toolchain import libpython, verilator


@stoppable()
def regress(
    config: Config | None = None, *, seed: int = 1, junit: PathLike | None = None
) -> dict[str, bool]:
    """Runs every bench on `config`, and returns whether each passed.

    Progress and failures go to stderr. `junit` names a file for the results as JUnit XML.
    """
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    require_outputs([junit])
    libpython(), verilator()
    config = config or Config()
    settings = json.dumps(dataclasses.asdict(config))
    left_out = [name for name in NAMES if name not in names_for(config)]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as files:
        results = Path(scratch) / "results.xml"
        copy = junit and files.enter_context(replacing(junit))
        # An empty configuration of its own keeps pytest from using that of the user's project.
        (Path(scratch) / "pytest.ini").touch()
        (Path(scratch) / "test_regression.py").write_text(f"from {__name__} import test_bench\n")
        done = subprocess.run(
            [
                *(sys.executable, "-m", "pytest", "-v", "--no-header", "--tb=line", "-p", __name__),
                *("--numprocesses=auto", f"--maxprocesses={len(NAMES)}", f"--junit-xml={results}"),
                *(f"--tpu-config={settings}", f"--tpu-seed={seed}", "--disable-warnings"),
                f"--basetemp={Path(scratch) / 'workers'}",
                *(f"--deselect=test_regression.py::test_bench[{name}]" for name in left_out),
            ],
            cwd=scratch,
            env=os.environ | {"PYTEST_ADDOPTS": "", "TPUGEN_CACHE": str(cache_root())},
            stdout=2,
        )
        if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise ToolError(f"pytest ended with status {done.returncode}; its output is above")
        if copy:
            Path(copy).write_bytes(results.read_bytes())
        cases = ElementTree.parse(results).iter("testcase")
    passed = {case.get("name") for case in cases if len(case) == 0}
    return {name: f"test_bench[{name}]" in passed for name in names_for(config)}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tpu-config", type=json.loads)
    parser.addoption("--tpu-seed", type=int)


@pytest.mark.parametrize("name", NAMES)
def test_bench(name: str, pytestconfig: pytest.Config) -> None:
    config = Config(**pytestconfig.getoption("--tpu-config"))
    run_bench(name, config, seed=pytestconfig.getoption("--tpu-seed"))
