"""The one way that this design asks for block RAM."""

from amaranth.lib.memory import Memory


def block_ram(width: int, depth: int) -> Memory:
    """A memory whose users never rely on a word in the cycle that another port writes it.

    Saying so spares the logic that synthesis would add to define that case.
    """
    return Memory(shape=width, depth=depth, init=[], attrs={"no_rw_check": 1})
