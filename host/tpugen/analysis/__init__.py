"""Makes estimates, sweeps and timelines. It loads Amaranth and matplotlib only when needed."""
