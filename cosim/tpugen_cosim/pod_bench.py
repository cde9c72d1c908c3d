"""Tests remote writes between the RTL chips of a pod against those of the golden model."""

import dataclasses
import random
from collections.abc import Callable

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.pods import Pod, open_pod
from tpugen.spec.cmem import SHARED
from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, DeviceError
from tpugen.spec.packets import SLOT_WORDS
from tpugen.spec.topology import Topology
from tpugen_cosim.programs.pod_programs import (
    outcomes,
    random_sends,
    saturating,
    with_own_data,
)
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.rtl_fabric import RtlFabric
from tpugen_cosim.sources import AS_GENERATED, Variant, power_up_arguments
from tpugen_cosim.testbed import require


def must_equal_golden(pod: Pod, binary: Binary, seed: int) -> None:
    _must_all_equal_golden(pod, with_own_data(binary, pod.chips, seed))


def _must_all_equal_golden(pod: Pod, binaries: list[Binary]) -> None:
    with open_pod(str(pod.topology), "golden", pod.config) as golden:
        expected = outcomes(golden, binaries)
    for rank, (got, wanted) in enumerate(zip(outcomes(pod, binaries), expected, strict=True)):
        require(got.counters == wanted.counters, f"{got.counters} is not {wanted.counters}")
        require(got == wanted, f"the memory of chip {rank} differs from golden's")


def sends_to_any_chip(pod: Pod, pick: random.Random) -> None:
    for seed in (pick.getrandbits(32) for _ in range(3)):
        must_equal_golden(pod, random_sends(pod.topology, pod.config, seed), seed)


def survives_saturation(pod: Pod, pick: random.Random) -> None:
    must_equal_golden(pod, saturating(pod.topology, pod.config, 6), pick.getrandbits(32))


def corrects_bit_errors(pod: Pod, pick: random.Random) -> None:
    pod.set_bit_errors(0.2 / (8 * pod.config.link_bytes * SLOT_WORDS), pick.getrandbits(30))
    sends_to_any_chip(pod, pick)
    survives_saturation(pod, pick)
    pod.set_bit_errors(0)


def routes_round_a_dead_link(pod: Pod, pick: random.Random) -> None:
    pod.cut(*pick.choice(pod.topology.cables(pod.config)).far)
    sends_to_any_chip(pod, pick)


def shares_cmem(pod: Pod, pick: random.Random) -> None:
    """Runs a random program on each core at once, in its own half of the shared addresses."""
    bases = (SHARED + rank % 2 * pod.config.cmem_bytes for rank in range(pod.chips))
    own = [random_program(pod.config, pick.getrandbits(32), cmem_base=base) for base in bases]
    _must_all_equal_golden(pod, own)


def tests_for(pod: Pod) -> list[Callable[[Pod, random.Random], None]]:
    """Returns the tests that suit a pod. The last leaves one of its cables dead."""
    shared = [shares_cmem] * (pod.topology.paired and bool(pod.config.cmem_bytes))
    return [
        *shared,
        sends_to_any_chip,
        survives_saturation,
        corrects_bit_errors,
        routes_round_a_dead_link,
    ]


def powered_up(config: Config, shape: str, seed: int, variant: Variant = AS_GENERATED) -> Pod:
    """Returns a pod of RTL chips, whose memories have random contents."""
    topology, arguments = Topology.parse(shape), (*variant.arguments, *power_up_arguments(seed))
    fabric = RtlFabric(config, topology.chips, dataclasses.replace(variant, arguments=arguments))
    return Pod(fabric, topology, config)


def run(config: Config, seed: int) -> int:
    """Runs the tests on a ring, and on a pod of as many axes as the chip has ports for.

    Returns how many tests ran.
    """
    shapes = ["5", *["3x2", "2x2:2", "2x2x2:2"][: config.links // 2 - 1][-1:]]
    pick, count = random.Random(seed), 0
    for shape in shapes:
        with powered_up(config, shape, seed) as pod:
            for test in tests_for(pod):
                try:
                    test(pod, pick)
                except (CheckError, DeviceError) as error:
                    raise CheckError(
                        f"the pod bench failed in {test.__name__} on {shape} "
                        f"with seed {seed}: {error}"
                    ) from None
                count += 1
    return count
