"""Holds the seeded cases that the soak, the coverage and the injected faults all run.

A case starts a simulator of its own. It returns a few words on what happened, or raises an error.
"""

import dataclasses
import random

from tpugen.runtime.board_device import BoardDevice
from tpugen.runtime.driver import Driver
from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen_cosim import pod_bench
from tpugen_cosim.board_ports import SimulatedNetwork, SimulatedPort
from tpugen_cosim.native import BOARD_HARNESS, LITEX_WAIVERS, simulator
from tpugen_cosim.programs.assembly import golden_outcome, outcome
from tpugen_cosim.programs.mutated_programs import mutated_program
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.programs.token_programs import token_program
from tpugen_cosim.sources import Variant, board_verilog, power_up_arguments
from tpugen_cosim.testbed import Testbed, require
from tpugen_synth.boards import BOARDS

# It has every clock crossing, and the DRAM that is quickest to simulate.
BOARD = dataclasses.replace(BOARDS["ulx3s-85f"], address=BOARDS["ecpix5-85"].address)
BOARD_CORE = Config.preset("tiny", rows=2, cols=3)


def random_case(config: Config, seed: int, variant: Variant, trace: str | None = None) -> str:
    kind = random.Random(seed).choices(["small", "large", "tokens"], [97, 2, 1])[0]
    with Testbed(config, seed, variant, trace) as bed:
        bed.vary_timing()
        if kind == "tokens":
            bed.must_equal_golden(token_program(config, seed))
        else:
            bed.must_equal_golden(random_program(config, seed, large=kind == "large"))
    return "equal the golden model"


def mutated_case(config: Config, seed: int, variant: Variant, trace: str | None = None) -> str:
    with Testbed(config, seed, variant, trace) as bed:
        bed.vary_timing()
        fault = bed.must_end(mutated_program(config, seed))
        far = sum(map(len, bed.activity().units.values())) >= 10
        bed.must_equal_golden(random_program(config, seed, actions=1))  # it recovers
    ending = f"fault with {fault.cause.name}" if fault else "halt"
    return f"finish {'ten or more' if far else 'under ten'} instructions, and {ending}"


def pod_case(config: Config, seed: int, variant: Variant) -> str:
    """Runs one of the pod bench's tests, on a pod of any shape and with cables of any length."""
    pick = random.Random(seed)
    config = dataclasses.replace(config, link_latency=pick.choice([1, pick.randint(2, 70), 200]))
    shapes = ["2", "3", "5", *["1:2", "2:2", "3x2"] * (config.links > 2)]
    with pod_bench.powered_up(config, pick.choice(shapes), seed, variant) as pod:
        tests = pod_bench.tests_for(pod)
        test = tests[0] if pod.topology.paired and pick.random() < 0.7 else pick.choice(tests)
        test(pod, pick)
    return f"equal the golden model in {test.__name__}"


def board_case(config: Config, seed: int, variant: Variant) -> str:
    """Reaches a board's DRAM through the UART or by Ethernet, with the core's clock at any rate."""
    pick = random.Random(seed)
    verilog = (
        [variant.verilog] if variant.verilog else board_verilog(BOARD, config, link.MIN_DIVISOR)
    )
    program = simulator(BOARD.name, verilog, BOARD_HARNESS, *LITEX_WAIVERS, *variant.flags)
    board = dataclasses.replace(BOARD, clock_mhz=pick.randint(20, 200), baud=link.MIN_BAUD)
    kind = pick.choice([SimulatedPort, SimulatedNetwork, SimulatedNetwork])
    port = kind(program, board, link.MIN_DIVISOR, *variant.arguments, *power_up_arguments(seed))
    try:
        device = BoardDevice(port)
        _must_keep_bytes(device, pick)
        if isinstance(port, SimulatedNetwork):  # by UART a program would take a million cycles
            data = pick.randbytes(pick.randint(18, 100))
            require(port.ping(data) == data, "a ping does not come back as it went")
            binary = random_program(config, seed)
            is_same = outcome(Driver(device), binary) == golden_outcome(binary, config)
            require(is_same, "the board's memory or counters differ from golden's")
    finally:
        port.close()
    return "keep their bytes by UART" if port.is_serial else "equal the golden model by Ethernet"


def _must_keep_bytes(device: BoardDevice, pick: random.Random) -> None:
    """Writes and reads at addresses that differ in one bit, and with any alignment and length."""
    size = device.shell["ram_bytes"]
    first = pick.randrange(size // 2) & ~0x300
    bits = pick.sample(range(9, size.bit_length() - 1), 4)
    places = [first, *(first ^ 1 << bit for bit in bits)]
    written = {place: pick.randbytes(pick.randint(1, 200)) for place in places}
    for place, data in written.items():
        device.link.write(place, data)
    read = {place: device.link.read(place, len(data)) for place, data in written.items()}
    require(read == written, "the DRAM does not give back what was written")
