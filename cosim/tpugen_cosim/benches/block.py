"""Drives a block's Verilog a cycle at a time, by the names and layouts of its signature."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import cocotb
import numpy as np
from amaranth import Shape
from amaranth.hdl import UnusedElaboratable
from amaranth.lib import data, wiring
from cocotb.triggers import Timer

from tpugen.spec.config import Config

CYCLE_NS = 10


def bench(cycles: int) -> Any:
    """Marks a cocotb test, which fails if it is still running after `cycles`."""
    return cocotb.test(timeout_time=CYCLE_NS * cycles, timeout_unit="ns")


def given_config() -> Config:
    return Config(**json.loads(str(cocotb.plusargs["config"])))


class Dice:
    """Holds the test's configuration, and makes random choices from the test's seed."""

    def __init__(self) -> None:
        self.config = given_config()
        self.random = np.random.default_rng(cocotb.RANDOM_SEED)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        """Returns a random integer from `low` to `high`, including and favouring both ends."""
        if self.chance(0.2):
            return low if self.chance(0.5) else high
        return int(self.random.integers(low, high, endpoint=True))

    def int8s(self, count: int) -> list[int]:
        return [self.between(-128, 127) for _ in range(count)]


class Block(Dice):
    """Drives a block's inputs and reads its ports.

    After `cycle` or `drive`, `block["name"]` is what that port shows in the present cycle. A struct
    is written as a dict and read by attribute, an array as a list, and bytes as bytes.
    """

    def __init__(self, dut: Any, design: Callable[[Config], wiring.Component]) -> None:
        warnings.simplefilter("ignore", UnusedElaboratable)  # only its signature is wanted here
        super().__init__()
        self.design = design(self.config)
        self.now = 0
        self._dut, self._half_cycle = dut, Timer(CYCLE_NS // 2, "ns")
        members = self.design.signature.members.flatten()
        self._ports = {"_".join(path): member for path, member in members if member.is_port}
        self._driven: dict[str, int] = {}

    async def reset(self, **inputs: Any) -> "Block":
        """Resets the block. Inputs that are not given are zero."""
        await self.drive(**{n: 0 for n, m in self._ports.items() if m.flow == wiring.In} | inputs)
        resets = hasattr(self._dut, "rst")
        for level in (1, 1, 1, 1, 0) if resets else ():
            await self.cycle()
            self._dut.rst.value = level
        return self

    async def cycle(self, **inputs: Any) -> None:
        """Makes a clock edge and then sets new inputs. The other inputs keep their values."""
        self._dut.clk.value = 1
        await self._half_cycle
        self.now += 1
        await self.drive(**inputs)

    async def drive(self, **inputs: Any) -> None:
        """Changes inputs within the present cycle."""
        self._dut.clk.value = 0
        for name, value in inputs.items():
            shape = self._ports[name].shape
            if isinstance(value, bytes):
                value = int.from_bytes(value, "little")
            elif isinstance(value, dict | list):
                value = shape.const(value).as_bits()
            width = Shape.cast(shape).width
            bits = int(value) % (1 << width)
            if width and self._driven.get(name) != bits:
                self._driven[name] = self._dut[name].value = bits
        await self._half_cycle

    def __getitem__(self, name: str) -> Any:
        shape = self._ports[name].shape
        width, is_signed = Shape.cast(shape).width, Shape.cast(shape).signed
        bits = int(self._dut[name].value) if width else 0
        if isinstance(shape, data.Layout):
            return shape.from_bits(bits)
        return bits - (bits >> width - 1 << width) if is_signed else bits

    def bytes(self, name: str) -> bytes:
        return self[name].to_bytes(Shape.cast(self._ports[name].shape).width // 8, "little")

    def fires(self, stream: str) -> bool:
        return bool(self[f"{stream}_valid"] and self[f"{stream}_ready"])
