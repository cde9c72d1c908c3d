"""Runs one binary again and again, and sends the device only what it does not hold already."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tpugen.compiler.binary import Binary
from tpugen.compiler.graph import Array, Graph, Tensor
from tpugen.compiler.moves import moving_code
from tpugen.compiler.quantization import flipped
from tpugen.runtime.device import Device, Memory
from tpugen.runtime.driver import Driver
from tpugen.spec.config import Config
from tpugen.spec.registers import PROGRAM_ALIGNMENT, Counters


def read_tensor(device: Device, offset: int, tensor: Tensor) -> Array:
    data = device.read_memory(Memory.HOST, offset, tensor.nbytes)
    values = np.frombuffer(data, np.int8 if tensor.is_bytes else tensor.dtype)
    return flipped(values, tensor.dtype).reshape(tensor.shape).copy()


class Resident:
    """An output that comes back as an input is moved there by a short program of its own."""

    def __init__(self, graph: Graph, binary: Binary, config: Config) -> None:
        self._graph, self._config, self._spare = graph, config, binary.code_offset
        most = len(moving_code([(0, 0, graph.tensors[n].nbytes) for n in graph.inputs], config))
        room = most + -most % PROGRAM_ALIGNMENT
        self._binary = dataclasses.replace(binary, code_offset=binary.code_offset + room)
        self._held: dict[str, bytes] = {}

    def run(self, driver: Driver, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], Counters]:
        binary, offsets, device = self._binary, self._binary.offsets, driver.device
        held, self._held = self._held if driver.holds(binary) else {}, {}
        driver.load(binary)
        results = {held[name]: offsets[name] for name in self._graph.outputs if name in held}
        contents, moves = {name: flipped(x).tobytes() for name, x in inputs.items()}, []
        for name, data in contents.items():
            if held.get(name) == data:
                continue
            if data in results:
                moves.append((results[data], offsets[name], len(data)))
            else:
                device.write_memory(Memory.HOST, offsets[name], data)
        counters = Counters()
        if moves:
            counters = driver.execute_beside(binary, moving_code(moves, self._config), self._spare)
        counters += driver.execute(binary)
        tensors = (self._graph.tensors[name] for name in self._graph.outputs)
        outputs = {t.name: read_tensor(device, offsets[t.name], t) for t in tensors}
        self._held = contents | {name: flipped(y).tobytes() for name, y in outputs.items()}
        return outputs, counters
