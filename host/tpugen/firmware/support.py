"""Works out what the C runtime can run, and how much memory it needs.

The C sources in `runtime/` have the same rules.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.graph.meanings import integer
from tpugen.compiler.graph.operators.base import UNBOUNDED
from tpugen.compiler.graph.quantization import has_one_scale
from tpugen.compiler.image import layout
from tpugen.compiler.image.layout import Role
from tpugen.compiler.image.reader import Image
from tpugen.compiler.image.stage import HostStage
from tpugen.compiler.image.writer import pack
from tpugen.program import Program
from tpugen.spec.errors import InputError
from tpugen.spec.registers import PAGE_BYTES

RUNTIME = sorted(Path(__file__).with_name("runtime").glob("tpu*.[ch]"))


def _takes_softmax(call: ops.Call, x: Tensor, y: Tensor) -> bool:
    is_exact = x.is_bytes and integer.softmax_exponentials(call) is not None
    return x.dtype == y.dtype and call.op.beta > 0 and (is_exact or x.dtype == "float32")


def _takes_arg_max(call: ops.Call, x: Tensor, y: Tensor) -> bool:
    is_ordered = x.dtype == "float32" or has_one_scale(x) or (x.is_bytes and not x.quantization)
    return is_ordered and y.dtype in ("int32", "int64")


def _takes_quantize(call: ops.Call, x: Tensor, y: Tensor) -> bool:
    return has_one_scale(y) and (x.dtype == "float32" or has_one_scale(x))


def _takes_dequantize(call: ops.Call, x: Tensor, y: Tensor) -> bool:
    way = x.quantization
    has_scales = way is not None and len(way.zero_points) in (1, len(way.scales))
    return (x.is_bytes or x.dtype == "int32") and has_scales and y.dtype == "float32"


_KERNELS: dict[type, Callable[[ops.Call, Tensor, Tensor], bool]] = {
    ops.Softmax: _takes_softmax,
    ops.ArgMax: _takes_arg_max,
    ops.Quantize: _takes_quantize,
    ops.Dequantize: _takes_dequantize,
    ops.Reshape: lambda call, x, y: x.dtype == y.dtype,
}


def kernels_of(program: Program) -> list[str]:
    """Returns the C names of the kernels that the program's host operators need.

    It refuses a program that needs anything that the runtime lacks.
    """
    needed, lacking = set(), dict[str, None]()
    for graph in (stage.graph for stage in program.stages if isinstance(stage, HostStage)):
        for node in graph.nodes:
            if (takes := _KERNELS.get(type(node.op))) is None:
                lacking[node.op.name] = None
                continue
            call: ops.Call = ops.Call(node, graph.operands(node), graph.result(node))
            x, y = call.operands[0], call.result
            if not takes(call, x, y) or getattr(node.op, "activation", UNBOUNDED) != UNBOUNDED:
                lacking[f"{node.op.name} from {x.dtype} to {y.dtype}, with these scales"] = None
            needed.add(f"tpu_{node.op.name.lower()}")
    if lacking:
        raise InputError(
            f"on {program.config} the model leaves the host {'; '.join(lacking)}. The C runtime "
            "has only SOFTMAX, ARG_MAX, QUANTIZE, DEQUANTIZE and RESHAPE: cut the rest from the "
            "model, or try a core with the vector unit, such as --preset train"
        )
    if tables := [name for binary in program.binaries for name in binary.tables]:
        raise InputError(
            f"the table {tables[0]!r} is an input or an output, and the C runtime cannot move "
            "those; make it a constant of the model"
        )
    return sorted(needed)


def image_of(program: Program) -> bytes:
    """Returns the bytes of the program's file, without the graph."""
    content = pack(program)
    return content[: Image(content).header["image_bytes"]]


def numbers_by_role(image: Image, role: Role) -> list[int]:
    """Returns the numbers of the tensors in that role, in `tpu_input` or `tpu_output` order."""
    roles = image.tensors["role"].tolist()
    return [number for number, own in enumerate(roles) if own & (role | Role.STATE) == role]


def arena_bytes(image: Image) -> int:
    """Returns the bytes of memory that the C runtime needs, as `tpu_arena_bytes` counts them."""
    stages = [stage for stage in image.stages if stage["code"]["count"]]
    areas = [int(stage["code_offset"] + stage["code"]["count"]) for stage in stages]
    areas += [int(stage["weights"]["count"]) for stage in stages if image.config.sparse]
    places = (
        image.table(layout.PLACE, stage[side]) for stage in stages for side in ("inputs", "outputs")
    )
    in_windows = {number for table in places for number in table["tensor"].tolist()}
    apart = [
        int(row["bytes"])
        for number, row in enumerate(image.tensors)
        if number not in in_windows
        or layout.TYPES[row["type"]] == "uint8"
        or row["role"] & Role.CONSTANT
    ]
    return _padded(areas, PAGE_BYTES) + _padded(apart, layout.ALIGNMENT) + 4 * len(image.tensors)


def _padded(sizes: Sequence[int], unit: int) -> int:
    return sum(size + -size % unit for size in sizes)
