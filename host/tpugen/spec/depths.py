"""Says how much each of the core's queues holds. The RTL and the cycle model both read it."""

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
    """Returns the beats that the load DMA gathers for one write to the buffer.

    Gathering them leaves the buffer's port free for the links.
    """
    return min(config.buffer_width // config.host_port_bytes, 8) if config.links else 1


def burst_rows(config: Config) -> int:
    """Returns the rows in a burst of weights: a power of two that leaves FIFO room for a second."""
    return min(16, 1 << config.weight_fifo_rows.bit_length() - 2)


def weight_reads(config: Config) -> int:
    return -(-config.weight_fifo_rows // burst_rows(config))


def row_cycles(config: Config) -> float:
    """Returns the cycles for each row of a long read of weights, given `bursts_in_flight`."""
    pace, bursts = float(config.weight_pace), config.bursts_in_flight
    return (
        max(pace, (config.weight_latency / burst_rows(config) + pace) / bursts) if bursts else pace
    )


def beat_sums(config: Config, mode: Mode) -> int:
    """Returns the number of sums that the lanes take in a beat.

    A lane that adds nothing has a rescale to spare, and so may take two.
    """
    if mode == Mode.RAW:
        return raw_lanes(config)
    return config.lanes * (2 if mode == Mode.REQUANTIZE and not config.serial_rescale else 1)


def beat_cycles(config: Config, mode: Mode) -> int:
    """Returns the fewest cycles from one beat of the activation unit to the next."""
    return latencies.SERIAL_BEAT[mode] if config.serial_rescale else 1


def row_drain(config: Config, mode: Mode, cols: int) -> int:
    """Returns the cycles in which the lanes take `cols` sums of one row."""
    return -(-cols // beat_sums(config, mode)) * beat_cycles(config, mode)


def raw_lanes(config: Config) -> int:
    """Returns the sums in a RAW beat: as many as one write holds, in equal shares of the lanes."""
    return max(n for n in range(1, config.banks // 4 + 1) if config.lanes % n == 0)
