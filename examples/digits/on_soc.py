"""Classifies ten digits from C, on a RISC-V system with SDRAM. Sample n is a handwritten n."""

from pathlib import Path

import numpy as np

import tpugen

HERE = Path(__file__).parent


def main() -> None:
    print("The first run builds the system and its firmware, in two minutes or so.", flush=True)
    with tpugen.open("soc") as tpu:
        program = tpugen.compile(HERE / "model.tflite", tpu.config)
        tpugen.export(program, "build/firmware")
        result = tpugen.check(tpu, program, np.load(HERE / "samples.npy"))
        from_c = tpu.device.call_cycles

    predictions = result.outputs.argmax(axis=1)
    print(f"digits       {' '.join(map(str, predictions))}")
    print(f"predictions  {(predictions == np.arange(10)).sum()} of 10 right, from C on VexRiscv")
    for reference in result.references:
        if reference.used:
            print(f"check        {reference.detail}")
    print(f"cycles       {from_c:,} from the call to its return")
    print(f"of the core  {result.counters.cycles:,}")
    print("The same runtime and model, for firmware of your own, are in build/firmware.")


if __name__ == "__main__":
    main()
