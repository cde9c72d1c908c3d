"""Gives the sizes of what travels between chips, and of the queues that it waits in."""

CHIP_BITS = 12
MAX_CHIPS = 1 << CHIP_BITS
PEERS = 2 * MAX_CHIPS  # entries in the table through which SEND names chips and blocks
FLAGS = 16
RELAYED = 15  # the most that RELAY takes from a flag
CHANNELS = 2  # on each link; a packet changes from the first to the second where its ring closes
PORT_BITS = 4
HOME = 15  # in a route: the port to this chip's own buffer

HEADER_WORDS = 2
PAYLOAD_WORDS = 60
FRAME_WORDS = 2  # around each packet on a link: its state before, and a CRC after
SLOT_WORDS = 64
SLOTS = 8  # packets in each channel's inbox, and in each link's store for retries
ARRIVAL_WORDS = 256
LANDING_WORDS = 128
SENDING_ACCESSES = 8
LANE_SENDS = 4  # that wait in each lane
STARTED = 32  # instructions that the LINK unit can have in hand
