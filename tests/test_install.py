import json
import os
import shutil
import subprocess
import sys
import venv
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.common import DIGITS, ROOT, SAMPLES


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_and_regress_work_outside_the_checkout(source, tmp_path):
    home = tmp_path / "a user's folder"
    home.mkdir()
    (home / "conftest.py").write_text("raise SystemExit('this belongs to the user')")
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    tools = tmp_path / "env/bin"
    run(tools / "pip", "install", "--quiet", "-c", ROOT / "constraints.txt", target, cwd=home)

    model, samples = (shutil.copy(file, home) for file in (DIGITS, SAMPLES))
    run(
        tools / "tpugen", "run", model, "--input", samples, "--output", "y.npy", "--check", cwd=home
    )
    assert np.load(home / "y.npy").argmax(axis=1).tolist() == list(range(10))
    flags = ("--array", "1x1", "--junit", "results.xml", "--json")
    report = json.loads(run(tools / "tpugen", "regress", *flags, cwd=home))
    cases = ElementTree.parse(home / "results.xml").findall(".//testcase")
    assert report["passed"] == len(report["benches"]) == len(cases) > 0
