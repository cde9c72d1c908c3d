"""How much of the PCIe shell's 64-bit streams one long DMA fills, as a Markdown table."""

import numpy as np

import tpugen
from tpugen.runtime.driver import Driver
from tpugen.spec import isa
from tpugen_cosim.programs.assembly import binary_of

BYTES, LATENCY = 64 * 1024, 200


def measure() -> dict[str, int]:
    """Cycles from START to DONE, for the copy into the buffer and then the copy out."""
    data = np.random.default_rng(0).bytes(BYTES)
    with tpugen.open("pcie") as tpu:
        tpu.device.set_timing(latency=LATENCY)
        driver, cycles = Driver(tpu.device), {}
        for name, transfer, window in (
            ("Host to TPU", isa.ReadHost(length=BYTES), data),
            ("TPU to host", isa.WriteHost(length=BYTES), bytes(BYTES)),
        ):
            binary = binary_of([transfer, isa.Halt()], tpu.config, window)
            cycles[name] = driver.execute(binary).cycles
        if tpu.device.read_memory(tpugen.Memory.HOST, 0, BYTES) != data:
            raise tpugen.CheckError("the bytes changed on their way there and back")
    return cycles


def share(cycles: int) -> float:
    return BYTES / isa.WORD_BYTES / cycles


def table(cycles: dict[str, int]) -> str:
    rows = [f"| {name} | {count:,} | {share(count):.1%} |" for name, count in cycles.items()]
    return "\n".join(
        ["| 64 KiB | Cycles (RTL) | Of the stream's width |", "| --- | ---: | ---: |", *rows]
    )


if __name__ == "__main__":
    print(table(measure()))
