"""What docs/operators.md promises for ONNX."""

import re

from tests.common import ROOT

_TEXT = (ROOT / "docs/operators.md").read_text()
PAGE = " ".join(_TEXT.split())
_ROWS = [line.split("|")[1:-1] for line in _TEXT.split("\n## ")[0].splitlines() if line[:1] == "|"]
# Each operator in the table's second column, with the limits of its row.
LIMITS = {op: row[3] for row in _ROWS[2:] for op in re.findall(r"\b[A-Z]\w+", row[1])}
RECURRENT = ("LSTM", "GRU")
FLOAT_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", *RECURRENT)
