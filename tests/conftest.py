import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

from tpugen.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--all-seeds", action="store_true", help="random tests take all their cases")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A simulator takes most of a minute to build, so `make test` does without these."""
    for item in items:
        if {"1x1", "3x5", "16x8"} & set(re.split(r"[-\[\]]", item.name)):
            item.add_marker(pytest.mark.large)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture
def seeds(pytestconfig):
    """`count` seeds from `first` with --all-seeds, and otherwise the first quarter of them."""
    share = 1 if pytestconfig.getoption("--all-seeds") else 4
    return lambda count, first=0: range(first, first + -(-count // share))


@pytest.fixture
def models():
    if not os.environ.get("TPUGEN_MODELS"):
        pytest.skip("set TPUGEN_MODELS to the folder of the MLPerf Tiny models")
    return Path(os.environ["TPUGEN_MODELS"]).resolve()


@pytest.fixture
def oracle():
    """Gives TFLite Micro's value of every tensor of a model, by name."""
    pytest.importorskip("tflite_micro", reason="TFLite Micro has wheels only for Linux x86-64")
    from tests.oracle import tflite_micro_tensors

    return tflite_micro_tensors


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run
