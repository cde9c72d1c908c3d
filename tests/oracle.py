import tflite
from tflite_micro.python.tflite_micro import runtime


def tflite_micro_tensors(content, x):
    interpreter = runtime.Interpreter.from_bytes(
        content,
        arena_size=1 << 24,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    interpreter.set_input(x, 0)
    interpreter.invoke()
    subgraph = tflite.Model.GetRootAs(content).Subgraphs(0)
    made = [subgraph.Operators(n).Outputs(0) for n in range(subgraph.OperatorsLength())]
    return {
        subgraph.Tensors(n).Name().decode(): interpreter.GetTensor(n, 0)["tensor_data"].copy()
        for n in made
    }
