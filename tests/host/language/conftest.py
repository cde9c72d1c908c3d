import json
import shutil
from pathlib import Path

import pytest

from tests.common import LANGUAGE


@pytest.fixture
def altered(tmp_path):
    """A copy of a small model, with those settings changed."""

    def alter(name="llama", **settings):
        folder = Path(shutil.copytree(LANGUAGE / name, tmp_path / name))
        config = folder / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | settings))
        return folder

    return alter
