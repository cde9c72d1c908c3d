import graphlib
import itertools
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpugen import Config, InputError
from tpugen.spec.packets import HOME, PEERS
from tpugen.spec.topology import End, Topology

CONFIG = Config.preset("pod")


def path(topology, rank, target, dead):
    """Each hop's near end and channel."""
    others = {
        a: b for near, far, _ in topology.cables(CONFIG) for a, b in ((near, far), (far, near))
    }
    hops = []
    while (route := topology.route(rank, target, dead)).port != HOME:
        end = End(rank, route.port)
        assert end not in dead and others[end] not in dead and len(hops) < sum(topology.sizes)
        hops.append((end, route.channel))
        rank = others[end].chip
    assert rank == target
    return hops


@settings(max_examples=25)
@given(st.sampled_from([(2,), (7,), (8,), (4, 3), (2, 5), (3, 1, 2), (2, 2, 2)]), st.data())
def test_routes_arrive_and_no_channels_wait_in_a_circle(sizes, data):
    topology = Topology(sizes)
    dead = data.draw(
        st.sets(st.sampled_from([c.near for c in topology.cables(CONFIG)]), max_size=1)
    )
    waits_for = defaultdict(set)
    for rank, target in itertools.product(range(topology.chips), repeat=2):
        hops = path(topology, rank, target, dead)
        places = zip(sizes, topology.place(rank), topology.place(target), strict=True)
        assert dead or len(hops) == sum(min((a - b) % n, (b - a) % n) for n, a, b in places)
        for hop, later in itertools.pairwise(hops):
            waits_for[hop].add(later)
    graphlib.TopologicalSorter(waits_for).prepare()


@pytest.mark.parametrize("text", ["4096", "1x1x4096", "2048:2", "16x16x16"])
def test_the_peers_of_the_largest_pods_fit_their_table(text):
    assert len(Topology.parse(text).peers(5)) <= PEERS


def test_the_cores_of_a_chip_are_on_a_short_link():
    topology = Topology.parse(" 3×2:2")
    assert (str(topology), topology.chips) == ("3x2:2", 12)
    short = {(c.near.chip, c.far.chip) for c in topology.cables(CONFIG) if c.latency == 1}
    assert short == {(rank, rank ^ 1) for rank in range(12)}


@pytest.mark.parametrize("text", ["", "0x4", "2x", "2x2x2x2", "4:3", "-2", "64x65", "4096:2"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(InputError, match="a pod"):
        Topology.parse(text)
