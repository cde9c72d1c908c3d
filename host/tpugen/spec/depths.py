"""How much each queue of the core holds. The RTL builds these, and the cycle model counts them."""

from tpugen.spec import latencies, packets
from tpugen.spec.config import Config
from tpugen.spec.isa import Mode, Unit

FETCH_WORDS = 32
FETCH_BURST = 8  # words
WAITING_INSTRUCTIONS = 16  # for each unit
STARTED_INSTRUCTIONS = 4
PASSES = 4
PARAMETER_ROWS = 32  # a chunk in each bank, and the one that is being loaded
RESULTS = 32  # covers the longest activation mode's latency at a write a cycle
PASS_CYCLES = 8  # at least, with bf16: the time to read an accumulator row, add and write it
STORE_BEATS = 16  # covers the buffer's latency

BURST_BEATS = 32  # at most; host bursts also end at each multiple of their full size
HOST_READS = 16  # bursts; rows of one beat still cover 64 cycles of latency
HOST_WRITES = 64


def started_instructions(unit: Unit) -> int:
    return packets.STARTED if unit == Unit.LINK else STARTED_INSTRUCTIONS


def load_beats(config: Config) -> int:
    """That the load DMA gathers for one write to the buffer, to leave its port to the links."""
    return min(config.buffer_width // config.host_port_bytes, 8) if config.links else 1


def burst_rows(config: Config) -> int:
    """Of weights: a power of two that leaves room in the FIFO for a second burst."""
    return min(16, 1 << config.weight_fifo_rows.bit_length() - 2)


def weight_reads(config: Config) -> int:
    return -(-config.weight_fifo_rows // burst_rows(config))


def row_cycles(config: Config) -> float:
    """For each row of a long read of weights, during which few bursts may be in flight."""
    pace, bursts = float(config.weight_pace), config.bursts_in_flight
    return (
        max(pace, (config.weight_latency / burst_rows(config) + pace) / bursts) if bursts else pace
    )


def beat_sums(config: Config, mode: Mode) -> int:
    """Sums that the lanes take in a beat. One that adds nothing has a rescale to spare."""
    if mode == Mode.RAW:
        return raw_lanes(config)
    return config.lanes * (2 if mode == Mode.REQUANTIZE and not config.serial_rescale else 1)


def beat_cycles(config: Config, mode: Mode) -> int:
    """From one beat to the next, at least."""
    return latencies.SERIAL_BEAT[mode] if config.serial_rescale else 1


def row_drain(config: Config, mode: Mode, cols: int) -> int:
    """Cycles in which the lanes take that many sums of one row."""
    return -(-cols // beat_sums(config, mode)) * beat_cycles(config, mode)


def raw_lanes(config: Config) -> int:
    """Sums in a RAW beat: as many as one write holds, in equal shares of the lanes."""
    return max(n for n in range(1, config.banks // 4 + 1) if config.lanes % n == 0)
