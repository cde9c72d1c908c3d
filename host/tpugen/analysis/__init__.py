"""Estimates, sweeps and timelines. Amaranth and matplotlib are loaded only where they are used."""
