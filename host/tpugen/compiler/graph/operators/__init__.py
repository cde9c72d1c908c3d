"""Holds the operators. Each is a class with a name, typed attributes and a meaning.

Passes import this package as `ops`, and tell operators apart by their classes.
"""

# ruff: noqa: F403
from tpugen.compiler.graph.operators.base import *
from tpugen.compiler.graph.operators.collectives import *
from tpugen.compiler.graph.operators.control import *
from tpugen.compiler.graph.operators.conversions import *
from tpugen.compiler.graph.operators.detection import *
from tpugen.compiler.graph.operators.fixed import *
from tpugen.compiler.graph.operators.functions import *
from tpugen.compiler.graph.operators.indexing import *
from tpugen.compiler.graph.operators.layout import *
from tpugen.compiler.graph.operators.pointwise import *
from tpugen.compiler.graph.operators.products import *
from tpugen.compiler.graph.operators.reductions import *
from tpugen.compiler.graph.operators.windows import *
