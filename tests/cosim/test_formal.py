import dataclasses

import pytest

from tpugen import CheckError
from tpugen_cosim.formal import PROOFS
from tpugen_cosim.formal.prover import check


@pytest.mark.parametrize("name", [name for name, proof in PROOFS.items() if proof.quick])
def test_a_quick_proof_holds_has_a_trace_and_fails_on_a_broken_block(name, tmp_path):
    assert "rules hold" in check(PROOFS[name], tmp_path)
    assert "reached" in (tmp_path / f"{name}.vcd").read_text()


def test_a_false_rule_is_named_and_leaves_its_trace(tmp_path):
    proof = PROOFS["read_port"]

    def describe(h, hdl):
        proof.describe(h, hdl)
        h.rule("the goal is out of reach", ~h.goal)

    with pytest.raises(CheckError, match="breaks its rule that the goal is out of reach"):
        check(dataclasses.replace(proof, describe=describe), tmp_path)
    assert (tmp_path / "read_port.vcd").exists()


def test_a_fault_that_changes_nothing_is_not_counted_as_caught(tmp_path):
    harmless = {"self.running & ~bus.valid": "~bus.valid & self.running"}
    with pytest.raises(CheckError, match="still holds"):
        check(dataclasses.replace(PROOFS["read_port"], faults=harmless), tmp_path)
