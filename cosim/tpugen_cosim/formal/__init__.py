"""Proves, for all time and inputs, what simulation only samples. `make formal` runs the proofs."""

from tpugen_cosim.formal import bursts, pe, ports, readers, tokens, weight_fifo

PROOFS = {
    proof.name: proof
    for module in (pe, weight_fifo, tokens, bursts, ports, readers)
    for proof in module.PROOFS
}
