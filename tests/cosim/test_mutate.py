import dataclasses

import pytest

from tpugen import CheckError
from tpugen_cosim.shapes import SHAPES
from tpugen_cosim.signoff import mutate
from tpugen_cosim.signoff.designs import DESIGNS, Block, Case


def case_that_fails(fails):
    def run(variant):
        faults, cycles = (argument.partition("=")[2] for argument in variant.arguments)
        assert not fails({n for n in range(20) if int(faults, 16) >> n & 1}, int(cycles))

    return Case("case", run, cycles=10)


def test_only_a_fault_that_fails_alone_is_caught():
    case = case_that_fails(lambda on, _: on & {3, 11} or on >= {5, 6})
    assert mutate.caught_by(case, None, list(range(20))) == [3, 11]


def test_a_long_case_is_no_hang_unless_a_fault_makes_it_far_longer():
    case = case_that_fails(lambda on, limit: limit < 1000 * (1 + (2 in on) + 99 * (7 in on)))
    assert mutate.caught_by(case, None, list(range(20))) == [7]


def test_a_case_that_always_fails_catches_nothing():
    with pytest.raises(CheckError, match="fails with no fault"):
        mutate.caught_by(case_that_fails(lambda *_: True), None, [0, 1])


@pytest.mark.large
def test_faults_in_a_netlist_are_caught(monkeypatch):
    blocks = [Block("Array", r"engine\.matrix\.mxu", 6)]
    small = dataclasses.replace(DESIGNS["int8"], config=SHAPES["1x1"], blocks=blocks)
    monkeypatch.setitem(DESIGNS, "int8", small)
    assert sum(map(bool, mutate.verdicts("int8", seed=1, programs=50).values())) >= 5
