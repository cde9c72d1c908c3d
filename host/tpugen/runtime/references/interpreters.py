"""Runs a model in other people's runtimes, and gives the tensors that its operators make, by name.

This module imports nothing from tpugen. It also runs as a process of its own, since a runtime may
crash on a model that it lacks a kernel for. That process reads the pickled arguments of `answers`,
and writes the pickled result.
"""

import copy
import importlib
import math
import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]
Interpreter = Callable[..., Tensors]  # of the model's inputs, in order
TFLITE_MICRO, LITERT, ONNX_RUNTIME = "TFLite Micro", "LiteRT", "ONNX Runtime"
PACKAGES = {TFLITE_MICRO: "tflite_micro", LITERT: "ai_edge_litert", ONNX_RUNTIME: "onnxruntime"}

_SCHEMAS = {
    TFLITE_MICRO: "tflite_micro.tensorflow.lite.micro.python.schema_py_generated",
    LITERT: "ai_edge_litert.schema_py_generated",
}
# Where each of ONNX's integer products has its weights and their zero point.
_WEIGHTS: dict[str, tuple[int, ...]] = dict.fromkeys(
    ("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)
)
_WEIGHTS |= dict.fromkeys(("MatMulInteger", "ConvInteger"), (1, 3))


def answers(
    runtime: str,
    content: bytes,
    wanted: Collection[str],
    inputs: Sequence[Sequence[np.ndarray]],
    given: Sequence[Tensors],
) -> tuple[list[str], list[Tensors]]:
    """Runs the samples in a runtime, and returns the outputs' names and each sample's tensors.

    Those tensors include the outputs, and whichever of `wanted` the model has. An operator that
    reads a tensor which is `given` for the sample takes the given values, and not the runtime's
    own.
    """
    if runtime == ONNX_RUNTIME:
        import onnx

        model = onnx.load_model_from_string(content)
        outputs = [output.name for output in model.graph.output]
        interpreter = onnx_runtime(cut_onnx(model, {*wanted, *outputs}, given[0]))
    else:
        subgraph = _subgraph(content)
        names = _names(subgraph)
        outputs = [names[number] for number in subgraph.OutputsAsNumpy()]
        if given[0]:
            content = _cut_tflite(importlib.import_module(_SCHEMAS[runtime]), content, given[0])
        interpreter = tflite_micro(content) if runtime == TFLITE_MICRO else litert(content)
    each = zip(inputs, given, strict=True)
    return outputs, [interpreter(*x, *own.values()) for x, own in each]


def tflite_micro(content: bytes) -> Interpreter:
    from tflite_micro.python.tflite_micro import runtime

    subgraph = _subgraph(content)
    made = dict(_made(subgraph))
    tensors = map(subgraph.Tensors, range(subgraph.TensorsLength()))
    elements = sum(math.prod(map(t.Shape, range(t.ShapeLength()))) for t in tensors)
    interpreter = runtime.Interpreter.from_bytes(
        content,
        arena_size=(1 << 24) + 8 * abs(elements),
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )

    def run(*inputs: np.ndarray) -> Tensors:
        for number, x in enumerate(inputs):
            interpreter.set_input(x, number)
        interpreter.invoke()
        return {name: interpreter.GetTensor(n, 0)["tensor_data"].copy() for name, n in made.items()}

    return run


def litert(content: bytes) -> Interpreter:
    """Returns an interpreter that runs the model with LiteRT's reference kernels."""
    from ai_edge_litert import interpreter as runtime

    made = dict(_made(_subgraph(content)))
    interpreter = runtime.Interpreter(
        model_content=content,
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    shapes: list[tuple[int, ...]] = []

    def run(*inputs: np.ndarray) -> Tensors:
        places = [details["index"] for details in interpreter.get_input_details()]
        if shapes != [x.shape for x in inputs]:  # to do it again would reset any state
            shapes[:] = [x.shape for x in inputs]
            for place, shape in zip(places, shapes, strict=True):
                interpreter.resize_tensor_input(place, shape)
            interpreter.allocate_tensors()
        for place, x in zip(places, inputs, strict=True):
            interpreter.set_tensor(place, x)
        interpreter.invoke()
        return {name: interpreter.get_tensor(n) for name, n in made.items()}

    return run


def tflite_operators(content: bytes) -> set[int]:
    import tflite

    model = tflite.Model.GetRootAs(content)
    return {model.OperatorCodes(n).BuiltinCode() for n in range(model.OperatorCodesLength())}


def _subgraph(content: bytes) -> Any:
    import tflite

    return tflite.Model.GetRootAs(content).Subgraphs(0)


def _names(subgraph: Any) -> list[str]:
    """Returns the tensors' names. A tensor without a name of its own goes by its number."""
    tensors = map(subgraph.Tensors, range(subgraph.TensorsLength()))
    names = [(tensor.Name() or b"").decode(errors="replace") for tensor in tensors]
    uses = Counter(names)
    return [name if name and uses[name] == 1 else f"<{n}>" for n, name in enumerate(names)]


def _made(subgraph: Any) -> Iterator[tuple[str, int]]:
    import tflite

    names, outputs = _names(subgraph), {*map(subgraph.Outputs, range(subgraph.OutputsLength()))}
    for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        is_loop = operator.BuiltinOptionsType() == tflite.BuiltinOptions.WhileOptions
        for number in map(operator.Outputs, range(operator.OutputsLength())):
            is_handle = subgraph.Tensors(number).Type() == tflite.TensorType.RESOURCE
            if number in outputs or not (is_handle or is_loop):  # a loop drops what nothing reads
                yield names[number], number


def _cut_tflite(schema: Any, content: bytes, given: Tensors) -> bytes:
    """Returns the model with a further input for each tensor in `given`, read in its place."""
    import flatbuffers

    model, names = schema.ModelT.InitFromPackedBuf(content, 0), _names(_subgraph(content))
    subgraph, stand_ins = model.subgraphs[0], {}
    for name in given:
        stand_ins[names.index(name)] = len(subgraph.tensors)
        subgraph.tensors.append(copy.copy(subgraph.tensors[names.index(name)]))
        subgraph.tensors[-1].name = f"given {name}"
    for operator in subgraph.operators:
        operator.inputs = [stand_ins.get(number, number) for number in operator.inputs]
    subgraph.inputs = [*subgraph.inputs, *stand_ins.values()]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def onnx_runtime(model: Any) -> Interpreter:
    """Returns an interpreter that gives the model's outputs, and runs its operators as written."""
    import onnxruntime
    from onnx.helper import tensor_dtype_to_np_dtype

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(
        _unsigned(model).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    types = {name: tensor_dtype_to_np_dtype(kind) for name, kind in onnx_inputs(model).items()}

    def run(*inputs: np.ndarray) -> Tensors:
        fed = {name: np.asarray(x, types[name]) for name, x in zip(types, inputs, strict=True)}
        return dict(zip(names, session.run(names, fed), strict=True))

    return run


def onnx_inputs(model: Any) -> dict[str, int]:
    """Returns the names of the model's inputs, each with ONNX's number for its type."""
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = (value for value in model.graph.input if value.name not in constants)
    return {value.name: value.type.tensor_type.elem_type for value in inputs}


def cut_onnx(model: Any, wanted: Collection[str], given: Mapping[str, np.ndarray]) -> Any:
    """Returns a copy of the model whose outputs are the tensors of `wanted` that it has.

    The copy has a further input for each tensor in `given`, which is read in that tensor's place.
    """
    from onnx import helper

    cut = copy.deepcopy(model)
    graph = cut.graph
    names = [value.name for value in graph.output]
    names += [name for node in graph.node for name in node.output]
    del graph.output[:], graph.value_info[:]
    kept = dict.fromkeys(name for name in names if name in wanted)
    graph.output.extend(map(helper.make_empty_tensor_value_info, kept))
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in given else name for name in node.input]
    for name, values in given.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        graph.input.append(helper.make_tensor_value_info(f"given {name}", kind, values.shape))
    return cut


def _unsigned(model: Any) -> Any:
    """Returns an equivalent model, with uint8 weights wherever int8 ones multiply uint8 inputs.

    On x86 without VNNI, ONNX Runtime saturates sums of uint8 times int8.
    """
    import onnx
    from onnx import helper, numpy_helper

    if not any(node.op_type in _WEIGHTS for node in model.graph.node):
        return model
    graph, model = onnx.shape_inference.infer_shapes(model).graph, copy.deepcopy(model)
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    signed, unsigned, wide = onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.INT32
    del model.graph.node[:]
    for node in graph.node:
        places = _WEIGHTS.get(node.op_type, ())
        operands = [*node.input, "", ""]
        # An input's type is that of its zero point, which is known where inference has given up.
        source = places and (types.get(operands[0]) or types.get(operands[2]))
        if source == unsigned and types.get(operands[places[0]]) == signed:
            offset = f"{node.output[0]} offset"
            model.graph.initializer.append(numpy_helper.from_array(np.array(128, np.int32), offset))
            for place in places:
                own, name = operands[place], f"{node.output[0]} operand {place}"
                if own:
                    widened = helper.make_node("Cast", [own], [f"{name} wide"], to=wide)
                    raised = helper.make_node("Add", [f"{name} wide", offset], [f"{name} raised"])
                    model.graph.node.extend([widened, raised])
                before = f"{name} raised" if own else offset
                model.graph.node.append(helper.make_node("Cast", [before], [name], to=unsigned))
                operands[place] = name
            node.input[:] = operands[: max(len(node.input), places[1] + 1)]
        model.graph.node.append(node)
    return model


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # a runtime's own remarks
        pickle.dump(answers(*pickle.load(sys.stdin.buffer)), pipe)
