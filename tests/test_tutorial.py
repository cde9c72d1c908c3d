"""Each page's blocks run in order, and a block of text must be among what they have printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.tables import FIGURE
from tests.common import ROOT, system
from tpugen.analysis import multiply

PACKAGES = ("host", "hdl", "cosim", "synth")


@pytest.mark.parametrize(
    "page", [*map(system, ("multiply", "program", "roofline", "board", "instruction"))]
)
def test_the_page_works_as_written(page, tmp_path):
    text = (ROOT / f"docs/tutorial/{page}.md").read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if "diff" in dict(blocks):
        for folder in PACKAGES:
            shutil.copytree(ROOT / folder, tmp_path / folder)
        environment["PYTHONPATH"] = os.pathsep.join(str(tmp_path / name) for name in PACKAGES)
    commands = {"sh": ["sh", "-e"], "python": [sys.executable], "diff": ["git", "apply"]}
    printed = []
    for kind, block in blocks:
        if kind == "text":
            assert set(block.splitlines()) <= set(printed), "\n".join(printed)
        elif kind != "bash":  # which needs a board, or is what `make test-bitstream` runs
            given = {"input": block, "stdout": subprocess.PIPE}
            done = subprocess.run(
                commands[kind], cwd=tmp_path, env=environment, text=True, check=True, **given
            )
            printed += done.stdout.splitlines()
    assert printed


def test_the_figure_is_the_rtls_and_ends_in_the_product():
    frames = multiply.record()
    assert [frame.leaving.tolist() for frame in frames[-3:]] == (
        multiply.INPUTS @ multiply.WEIGHTS
    ).tolist()
    assert FIGURE.read_text() == multiply.picture(frames), "run `make docs`"
