"""Runs the command line as `python -m tpugen`."""

import sys

from tpugen.cli import main

sys.exit(main())
