"""Tests remote writes between the RTL chips of a pod against those of the golden model."""

import random
from collections.abc import Callable

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.pods import Pod, open_pod
from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, DeviceError
from tpugen.spec.packets import SLOT_WORDS
from tpugen.spec.topology import Topology
from tpugen_cosim.programs.pod_programs import outcomes, random_sends, saturating
from tpugen_cosim.rtl_fabric import RtlFabric
from tpugen_cosim.sources import Variant, power_up_arguments
from tpugen_cosim.testbed import require


def must_equal_golden(pod: Pod, binary: Binary, seed: int) -> None:
    with open_pod(str(pod.topology), "golden", pod.config) as golden:
        expected = outcomes(golden, binary, seed)
    for rank, (got, wanted) in enumerate(zip(outcomes(pod, binary, seed), expected, strict=True)):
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


TESTS: list[Callable[[Pod, random.Random], None]] = [
    sends_to_any_chip,
    survives_saturation,
    corrects_bit_errors,
    routes_round_a_dead_link,
]


def run(config: Config, seed: int) -> int:
    """Runs the tests on a ring, and on a pod of as many axes as the chip has ports for.

    Returns how many tests ran.
    """
    shapes = ["5", *["3x2", "2x2x2", "2x2x2:2"][: config.links // 2 - 1][-1:]]
    variant, pick = Variant(arguments=power_up_arguments(seed)), random.Random(seed)
    for topology in map(Topology.parse, shapes):
        with Pod(RtlFabric(config, topology.chips, variant), topology, config) as pod:
            for test in TESTS:
                try:
                    test(pod, pick)
                except (CheckError, DeviceError) as error:
                    raise CheckError(
                        f"the pod bench failed in {test.__name__} on {topology} "
                        f"with seed {seed}: {error}"
                    ) from None
    return len(shapes) * len(TESTS)
