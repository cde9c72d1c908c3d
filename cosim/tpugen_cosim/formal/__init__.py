"""Proves, for all time and inputs, what simulation only samples. `make formal` runs the proofs."""

from tpugen_cosim.formal import (
    bursts,
    floats,
    links,
    pe,
    ports,
    readers,
    tokens,
    weight_fifo,
    writers,
)

PROOFS = {
    proof.name: proof
    for module in (pe, floats, weight_fifo, tokens, bursts, ports, readers, writers, links)
    for proof in module.PROOFS
}
