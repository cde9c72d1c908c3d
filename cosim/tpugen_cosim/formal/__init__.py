"""Proofs, for all time and all inputs, of what simulation only samples. `make formal` runs them."""

from tpugen_cosim.formal import bursts, pe, ports, readers, tokens, weight_fifo

PROOFS = {
    proof.name: proof
    for module in (pe, weight_fifo, tokens, bursts, ports, readers)
    for proof in module.PROOFS
}
