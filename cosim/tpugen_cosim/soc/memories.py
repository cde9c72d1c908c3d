"""Lists the main memories that the system can have, and how the TPU's port sees each."""

from dataclasses import dataclass

from tpugen.spec.config import MIB, Config, unknown_name

# As in link.ld.
CPU_RAM = range(0x1000_0000, 0x1000_0000 + MIB)
BASE = 0x4000_0000


@dataclass(frozen=True)
class MainMemory:
    """Describes a main memory. Its timing is rough, and only guides the compiler."""

    size: int
    latency: int
    bytes_a_cycle: float
    bursts_in_flight: int = 0


MEMORIES = {
    "sdram": MainMemory(32 * MIB, latency=24, bytes_a_cycle=1.7),
    "sram": MainMemory(2 * MIB, latency=8, bytes_a_cycle=8),
    "bus": MainMemory(2 * MIB, latency=16, bytes_a_cycle=0.8, bursts_in_flight=1),
}


def in_system(config: Config, memory: str) -> Config:
    """Returns the configuration with the settings that describe that memory to the compiler."""
    if memory not in MEMORIES:
        raise unknown_name("memory system", memory, MEMORIES)
    own = MEMORIES[memory]
    return config.on_one_port(
        host_bandwidth=max(int(own.bytes_a_cycle * config.clock_mhz), 1),
        host_latency=own.latency,
        bus_bits=64,
        bursts_in_flight=own.bursts_in_flight,
    )
