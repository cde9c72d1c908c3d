"""Other people's interpreters. Each gives the tensors that a model's operators make, by name."""

import onnx
import onnxruntime
import tflite


def tflite_micro_tensors(content, *inputs):
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(
        content,
        arena_size=1 << 24,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    for number, x in enumerate(inputs):
        interpreter.set_input(x, number)
    interpreter.invoke()
    return {name: interpreter.GetTensor(n, 0)["tensor_data"].copy() for name, n in _made(content)}


def litert_tensors(content, *inputs):
    """By its reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return {name: interpreter.get_tensor(n) for name, n in _made(content)}


def _made(content):
    subgraph = tflite.Model.GetRootAs(content).Subgraphs(0)
    operators = map(subgraph.Operators, range(subgraph.OperatorsLength()))
    numbers = (n for operator in operators for n in operator.OutputsAsNumpy().tolist())
    return [(subgraph.Tensors(n).Name().decode(), n) for n in numbers]


def _unsigned(model):
    """The same model. On x86 without VNNI, ONNX Runtime saturates sums of uint8 times int8."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {c.name: onnx.numpy_helper.to_array(c) for c in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"):
            input_zero, weight_zero = (constants[node.input[n]] for n in (2, 5))
            for n in (3, 5) if (input_zero.dtype, weight_zero.dtype) == ("u1", "i1") else ():
                raised = (constants[node.input[n]].astype(int) + 128).astype("u1")
                node.input[n] = f"{node.output[0]} {n}"
                model.graph.initializer.append(onnx.numpy_helper.from_array(raised, node.input[n]))
    return model


def onnx_runtime_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(_unsigned(model).SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def onnx_runtime_layers(model, inputs, layers):
    """Each of `layers` as ONNX Runtime makes it, from the given values of those before it."""
    cut = onnx.ModelProto.FromString(model.SerializeToString())
    del cut.graph.output[:], cut.graph.value_info[:]
    given = {}
    for node in cut.graph.node:
        node.input[:] = [
            f"given {name}" if f"given {name}" in given else name for name in node.input
        ]
        for name in filter(layers.__contains__, node.output):
            values = given[f"given {name}"] = layers[name]
            kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            cut.graph.output.append(onnx.helper.make_tensor_value_info(name, kind, values.shape))
            cut.graph.input.append(
                onnx.helper.make_tensor_value_info(f"given {name}", kind, values.shape)
            )
    return onnx_runtime_outputs(cut, inputs | given)
