"""Models what a core costs as a chip: its memories, its area and its energy."""
