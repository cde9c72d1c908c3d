"""Pods under faults: bit errors, dead links, failed chips and saturation."""

import dataclasses

import numpy as np
import pytest
from jax import lax

import tpugen
from tests.common import POD, large
from tests.floats import assert_same_bits
from tpugen import Cause, DeviceError, DeviceFault, DeviceTimeout, InputError
from tpugen.jax import pmap
from tpugen.spec import isa
from tpugen.spec.parties import Party, Peer
from tpugen.spec.topology import Topology
from tpugen_cosim.pod_bench import must_equal_golden
from tpugen_cosim.programs.assembly import binary_of
from tpugen_cosim.programs.pod_programs import saturating
from tpugen_cosim.rtl_fabric import RtlFabric

pytestmark = pytest.mark.pod
X = np.random.default_rng(0).normal(size=(6, 6, 80)).astype(np.float32)
LONG_CABLES = dataclasses.replace(POD, link_latency=1000)  # which hold a whole inbox


def mixed(x):
    return lax.psum(x, "i") + lax.all_to_all(x, "i", 0, 0)


@pytest.fixture(scope="module")
def expected():
    return pmap(mixed, "i", "3x2", device="golden", config=POD)(X)


@pytest.fixture
def pod():
    with tpugen.open_pod("3x2", "rtl", POD, spares=1) as pod:
        yield pod


def test_bit_errors_cost_only_time(pod, expected):
    parallel, counters = pmap(mixed, "i", pod), []
    for rate in (0, 2e-4, 8e-4):
        pod.set_bit_errors(rate, seed=1)
        assert_same_bits(parallel(X), expected)
        counters.append(parallel.counters)
    assert counters[0].link_retries == 0 < counters[1].link_retries < counters[2].link_retries
    assert counters[0].cycles < counters[1].cycles < counters[2].cycles


def test_a_link_that_dies_in_a_run_is_named_and_then_avoided(pod, expected):
    parallel = pmap(mixed, "i", pod)
    assert_same_bits(parallel(X), expected)
    pod.cut(2, 0, after=1500)
    with pytest.raises(DeviceTimeout, match=r"avoids: port 0 of chip 2$"):
        parallel(X)
    assert_same_bits(parallel(X), expected)


@pytest.mark.parametrize("device", ["golden", large("rtl")])
def test_any_one_link_may_be_dead(device, expected):
    for cable in Topology.parse("3x2").cables(POD):
        with tpugen.open_pod("3x2", device, POD) as pod:
            pod.cut(*cable.far)
            assert_same_bits(pmap(mixed, "i", pod)(X), expected)


def test_a_ring_in_two_pieces_is_joined_through_the_others(pod, expected):
    for port in (0, 1):
        pod.cut(2, port)
    assert_same_bits(pmap(mixed, "i", pod)(X), expected)


def test_a_spare_takes_the_place_of_a_failed_chip(pod, expected):
    parallel = pmap(mixed, "i", pod)
    assert_same_bits(parallel(X), expected)
    for port in range(POD.links):
        pod.cut(4, port)
    with pytest.raises(DeviceError, match="replace a chip with a spare"):
        parallel(X)
    pod.replace(4)
    assert {cable.near.chip for cable in pod.wiring} == {0, 1, 2, 3, 5, 6}
    assert_same_bits(parallel(X), expected)
    with pytest.raises(InputError, match="no spare"):
        pod.replace(0)


def test_chips_need_not_start_together(pod, expected, monkeypatch):
    start = RtlFabric.start

    def one_by_one(fabric, chips, warm):
        for chip in chips:
            start(fabric, [chip], warm=warm)
            fabric.idle(1000)

    monkeypatch.setattr(RtlFabric, "start", one_by_one)
    assert_same_bits(pmap(mixed, "i", pod)(X), expected)


def test_a_fault_on_one_chip_stops_them_all_and_leaves_them_fit(pod, expected):
    party = Party.of(pod.topology)
    peers = Peer(party, (0, 0), party.spans), Peer(party, (1, 0))
    too_far = isa.Send(to=1, length=900, stride=POD.buffer_bytes // 5, notify=1)
    binary = binary_of([too_far, isa.Receive(), isa.Halt()], POD)
    with pytest.raises(DeviceFault, match="instruction 0 of chip 5") as caught:
        pod.execute(dataclasses.replace(binary, peers=peers))
    assert (caught.value.cause, caught.value.chip) == (Cause.BUFFER_RANGE, 5)
    assert_same_bits(pmap(mixed, "i", pod)(X), expected)


@pytest.mark.parametrize(("shape", "rounds"), [("7", 30), large("4x4", 100), large("3x3x3", 50)])
def test_saturating_traffic_gets_through(shape, rounds):
    with tpugen.open_pod(shape, "rtl", LONG_CABLES) as pod:
        must_equal_golden(pod, saturating(pod.topology, POD, rounds), seed=0)
        pod.cut(1, 0)
        must_equal_golden(pod, saturating(pod.topology, POD, rounds // 5), seed=1)


def test_that_traffic_deadlocks_on_one_channel(monkeypatch):
    route = Topology.route
    monkeypatch.setattr(Topology, "route", lambda *own: route(*own)._replace(channel=0))
    with (
        tpugen.open_pod("7", "rtl", LONG_CABLES) as pod,
        pytest.raises(DeviceTimeout, match="none"),
    ):
        pod.execute(saturating(pod.topology, POD, 3))


@pytest.mark.parametrize("latency", [1, 400])
def test_the_model_follows_the_latency_of_the_links(latency):
    config = dataclasses.replace(POD, link_latency=latency)
    with pmap(lambda x: lax.psum(x, "i"), "i", "2", config=config) as parallel:
        x = np.ones((2, 2000), np.float32)
        assert (parallel(x) == 2).all()
    assert parallel.estimate(x).cycles == pytest.approx(parallel.counters.cycles, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pod: pod.cut(6, 0), "no port 0 on chip 6"),
        (lambda pod: pod.cut(0, 6), "no port 6"),
        (lambda pod: pod.set_bit_errors(0.5), "from 0 to"),
        (lambda pod: pod.set_bit_errors(1e-5), "the rtl pod"),
        (lambda pod: tpugen.open_pod("16x32"), "at most 256"),
        (lambda pod: tpugen.open_pod("2", spares=-1), "spares"),
    ],
)
def test_refusals(call, message):
    with tpugen.open_pod("3x2", "golden") as pod, pytest.raises(InputError, match=message):
        call(pod)


@pytest.mark.parametrize("phase", [0, 1])
def test_a_link_that_died_in_the_last_cycle_is_avoided(phase):
    """Its final frame is still in the receiver of the chip that is asked first."""
    with tpugen.open_pod("3", "rtl", POD) as pod:
        must_equal_golden(pod, saturating(pod.topology, POD, 1), seed=0)
        pod.controller.ask(lambda: pod._fabric.idle(phase))
        pod.cut(0, 0)
        must_equal_golden(pod, saturating(pod.topology, POD, 1), seed=1)
