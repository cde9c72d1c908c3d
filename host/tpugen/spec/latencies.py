"""Gives the depths of the core's pipelines, in cycles. The cycle model adds them up.

The RTL takes the length of its delay lines from here. A block whose depth is fixed by its logic
calls `require_depth`, and refuses to elaborate if the number here is another.
"""

from tpugen.spec.config import Config
from tpugen.spec.formats import ADDER_LATENCY
from tpugen.spec.isa import Mode
from tpugen.spec.packets import FRAME_WORDS

FIFO = 2  # from a write to an empty FIFO until the entry can be read

# The unified buffer. Each function takes the configuration's `buffer_latency`.


def granted_read(buffer_latency: int) -> int:
    """Returns the cycles from the arbiter taking a read, granted a cycle before, to the data."""
    return 1 + buffer_latency


def lookup(buffer_latency: int) -> int:
    """Returns the cycles from asking for a read that is taken at once to the data."""
    return 1 + granted_read(buffer_latency)


# The matrix unit and the accumulators.
PRODUCT = 2  # from an operand entering a PE until the PE adds its product
FLOAT_PRODUCT = 3
NINTH_ROW = 2  # to collect a borrowed product, and to add it
CONVERSION = 2  # between fp32 and another format
MATMUL_DONE = 3  # from an instruction's last read until that has reached the buffer's banks
SUMS_DELAY = 3  # from an update to its sums: the time to fetch the row that they are added to
ACCUMULATE = 1  # from the sums to the write of their row
ACCUMULATOR_READ = 2  # from the number of a row that is drained to its sums
WEIGHT_SOURCE = 2  # from `done` until the WEIGHTS unit admits an instruction of another kind
WARM_FILL = 3  # from the unit seeing a FILL_CMEM that it skips to `done`
BANK_RELEASE = 3  # from the issue of a chunk's last beat until a pass can start on its bank


def data_setup(buffer_latency: int) -> int:
    """Returns the cycles from a position in an image to its padded vector."""
    return buffer_latency + 2


def weight_pop(buffer_latency: int) -> int:
    """Returns the cycles from a pop of the weight FIFO to its row.

    The row meets the vector that was issued in the same cycle as the pop.
    """
    return 1 + data_setup(buffer_latency)


def array(rows: int, cols: int, sum_latency: int, product: int, ninth_row: bool) -> int:
    """Returns the cycles from a vector entering the array to its sums.

    `product` is the PE's own latency.
    """
    return product + rows * sum_latency + NINTH_ROW * ninth_row + cols - 1


def chunk_filled(config: Config) -> int:
    """Returns the cycles from the read for a chunk's last output until the chunk can be drained."""
    edge, product, add = (
        (CONVERSION, FLOAT_PRODUCT, ADDER_LATENCY) if config.bf16 else (0, PRODUCT, ACCUMULATE)
    )
    sums = edge + array(config.rows, config.cols, config.sum_latency, product, config.has_ninth_row)
    return weight_pop(config.buffer_latency) + sums + add + 1


def bank_lead(config: Config) -> int:
    """Returns the cycles from the start of a pass until it first needs its accumulator bank."""
    add = ADDER_LATENCY if config.bf16 else ACCUMULATE
    return chunk_filled(config) - 1 - add - SUMS_DELAY


# The activation unit and the vector unit.
DISPATCH = 1  # from the unit seeing an instruction until one of its blocks does
RETIRE = 2  # from that block's last step, or its last write, to `done`
RESCALE = 8
BIAS = 1
TABLE = 2
LANE = {  # from a sum entering a lane to its result
    Mode.RAW: BIAS,
    Mode.REQUANTIZE: BIAS + RESCALE,
    Mode.LOOKUP: BIAS + RESCALE + TABLE,
    Mode.ADD: BIAS + RESCALE + TABLE + RESCALE,
    Mode.ADD_SWAPPED: BIAS + RESCALE + TABLE + RESCALE,
}
SERIAL_RESCALE = 2  # between two values that enter it
SERIAL_BEAT = {  # between two sums that enter a serial lane; in the ADD modes each passes twice
    mode: SERIAL_RESCALE + (RESCALE + TABLE) * (mode in (Mode.ADD, Mode.ADD_SWAPPED))
    for mode in Mode
} | {Mode.RAW: 1}
BEAT_SUMS = 1 + ACCUMULATOR_READ  # from a beat's issue to its sums
DEAL = GATHER = 1  # to deal a row's columns to the lanes, and to gather their results
VECTOR_OPERANDS = 2  # from a bundle leaving its RAM to its operands
VECTOR_ACCESS = VECTOR_OPERANDS + CONVERSION  # and to its access to the buffer


def activation_result(mode: Mode) -> int:
    """Returns the cycles from a beat's issue until its result asks for the buffer."""
    return BEAT_SUMS + DEAL + LANE[mode] + GATHER + FIFO


def residual_read(buffer_latency: int) -> int:
    """Returns the cycles from the issue of a row's first beat to the read of its residuals.

    A read at that cycle has the residuals ready in time.
    """
    return BEAT_SUMS + LANE[Mode.REQUANTIZE] - 1 - lookup(buffer_latency)


def table_entry(buffer_latency: int) -> int:
    """Returns the cycles from LOAD_TABLE's issue of an entry to its write.

    They are spent on the address, the read and a register.
    """
    return 1 + lookup(buffer_latency) + 1


# The ports and the host DMAs.
READ_SPACING = 2  # between two requests on a read port
READ_BEAT = 1  # from a beat on the bus to the same beat inside the port
WRITE_ANSWER = 1  # and the same for the answer to a write
ROW_START = 2  # to find where a row of a transfer starts and stops
BURST_CUT = 2  # to check and offer each of its bursts
LOAD_ROOM = 2  # from a word leaving the load DMA's FIFO until a request can use its room
STORE_DONE = 2  # from the last answer, inside the port, to `done`
# From a beat on the bus until it asks for the buffer. It is sorted from the fetcher's beats, waits
# in a FIFO, and meets its address in a register.
LOAD_BEAT = READ_BEAT + 1 + FIFO + 1

# The SparseCore.
SPARSE_START = 2  # from the unit seeing an instruction to the read of its first index
INDEX_KEY = 4  # from an index leaving the buffer until it is known whether its key is new
KEY_ROW = 3  # from a new key to its row in weight memory
ENTRY_CHECK = 2  # to take each entry, and find room for it in the ring
ENTRY_WORD = 2  # from a word's last beat, inside the port, until a pass can use the word
PLAN_PASS = 4  # for each pass, at least
NEXT_PASS = 2  # from the issue of a pass's last word to that of the next pass's first
SPARSE_DONE = 2  # from the last result leaving to `done`


def sparse_word(buffer_latency: int) -> int:
    """Returns the cycles from the SparseCore's issue of a word to its sum or its copy.

    They are spent on the read, a register and the adder.
    """
    return lookup(buffer_latency) + 1 + ADDER_LATENCY


# The links.
SEND_SETUP = 6  # to look up SEND's peers, and to work out and check its two addresses
NEXT_PACKET = 2  # from a lane seeing a SEND, or a packet's last word, to the next header
INBOX_COMMIT = 2  # from the last word of this chip's own packet until the packet can be granted
INBOX_READ = 2  # from the crossbar's grant to the packet's first word
TRANSMIT = 3  # from that word until its frame opens on the wire
RECEIVE = 1  # from a word on the wire to the same word in the receiver
HOP = INBOX_READ + TRANSMIT + RECEIVE + FRAME_WORDS  # between grants, less the packet and the cable
NOTIFY = 2  # from a packet's last write until its flag has risen

# The sequencer.
FETCH_START = 3  # from the fetcher's reset until it plans its first burst
FETCHED_WORD = READ_BEAT + 1 + FIFO  # from a beat on the bus until the decoder can take its word
DECODE_WORD = 2  # to take a word, and to see whether it is the instruction's last
DECODE = 3  # from there to the next instruction, if nothing holds this one up
JUMP_CHECK = 2  # from a jump's offer until its target is known to lie in the program
QUEUE_START = 2  # from an instruction being free to start until its unit sees it
QUEUE_POP = 2  # from a unit taking an instruction until the next is at the head of its queue
UNITS_IDLE = 2  # from the last `done` until the decoder sees that nothing is unfinished
TOKEN = 2  # from `done` until another unit's queue has the token
ENGINE_RESET = 3  # from the end of a run until the engine is known to be in reset
HALT = 3 + ENGINE_RESET  # from the HALT, through the status and `running`, to the event
