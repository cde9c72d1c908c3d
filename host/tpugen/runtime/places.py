"""Finds where a stage's tensors lie in a device's memories, and writes and reads them there."""

from typing import NamedTuple

import numpy as np

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.quantization import flipped
from tpugen.compiler.image import entries
from tpugen.compiler.image.binary import Binary
from tpugen.runtime.device import Memory
from tpugen.runtime.driver import Driver
from tpugen.spec.far import FAR


class Place(NamedTuple):
    """Says where a tensor lies on a device.

    A table's place is an offset in weight memory. Any other tensor's place is the address that the
    DMAs use, which is either in the window or a far address.
    """

    memory: Memory
    offset: int

    @classmethod
    def of(cls, binary: Binary, tensor: Tensor, window: int = 0) -> "Place":
        if tensor.name in binary.tables:
            return cls(Memory.WEIGHTS, binary.tables[tensor.name])
        return cls(Memory.HOST, window + binary.offsets[tensor.name])

    @property
    def in_window(self) -> bool:
        return self.memory == Memory.HOST and self.offset < FAR

    def write(self, driver: Driver, values: Array) -> None:
        device, config, values = driver.device, driver.config, flipped(values)
        if self.memory == Memory.WEIGHTS:
            device.write_memory(*self, entries.packed(values, config))
        elif self.in_window:
            device.write_memory(*self, values.tobytes())
        else:
            start, _ = entries.far_extent(self.offset, values.nbytes, config)
            device.write_memory(Memory.WEIGHTS, start, entries.far_rows(values.tobytes(), config))

    def read(self, driver: Driver, tensor: Tensor) -> Array:
        device, config = driver.device, driver.config
        if self.memory == Memory.WEIGHTS:
            sizes = (*entries.entries_of(tensor), config)
            data = entries.unpacked(device.read_memory(*self, entries.table_bytes(*sizes)), *sizes)
        elif self.in_window:
            data = device.read_memory(*self, tensor.nbytes)
        else:
            extent = entries.far_extent(self.offset, tensor.nbytes, config)
            rows = device.read_memory(Memory.WEIGHTS, *extent)
            data = entries.gathered(rows, config.far_row_bytes, config.cols)[: tensor.nbytes]
        values = np.frombuffer(data, np.int8 if tensor.is_bytes else tensor.dtype)
        return flipped(values, tensor.dtype).reshape(tensor.shape).copy()
