"""The instructions of a row, as worked out by osmarks/ipu-stack.

Each is a 32-bit word, takes c cycles, and stores c - 1. A *control* sets the tile that the receiver
listens to (its source), or the address that it writes to (its pointer).

    delay       waits
    delaypic    waits, and sets the pointer in its last cycle
    delayxpic   waits, and sets the source in its last cycle
    send        starts a message, and emits a word a cycle
    sendoff     goes on with the message
    sendpic     goes on with the message, and performs one control in its first cycle
    sendpicp    likewise with both controls, which are in a second word; only ever decoded
    return      ends the row
"""

# The bits that name an instruction, the mask that finds them, and the most cycles it can take.
DELAY, DELAY_MASK, DELAY_MOST = 0x40A00000, 0xFFF80000, 1 << 19
DELAYPIC, DELAYPIC_MASK, DELAYPIC_MOST = 0x60000000, 0xFC000000, 128
DELAYXPIC, DELAYXPIC_MASK, DELAYXPIC_MOST = 0x64000000, 0xFC000000, 4096
SEND, SEND_MASK, SEND_MOST = 0x78000000, 0xF8000000, 64
SENDOFF, SENDOFF_MASK, SENDOFF_MOST = 0x70000000, 0xF8100000, 4096
SENDPIC, SENDPIC_MASK = 0x70100000, 0xF8100000
SENDPICP, SENDPICP_MASK = 0xF0000000, 0xF0000000
RETURN = 0x43A00000

# The lowest bit of each field that does not start at bit 0.
DELAYPIC_CYCLES, DELAYXPIC_CYCLES, SEND_CYCLES, SENDOFF_HIGH_CYCLES = 19, 14, 21, 14
SEND_ADDRESS, SENDPICP_SOURCE = 3, 18

SETS_POINTER = 1 << 19
"""In a sendpic."""
ADDRESS_BITS, SOURCE_BITS, DIRECTION_BITS = (1 << 18) - 1, (1 << 13) - 1, 3
"""Addresses and pointers count words. A source is a physical id."""
NEUTRAL = 0x640
"""The source that listens to nobody."""
FORWARD, BACKWARD, BOTH_WAYS = 1, 2, 3
"""Directions. A multicast always goes both ways."""
