import graphlib
import itertools
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpugen import Config, InputError
from tpugen.compiler.emit.collectives import Blocks, Collectives, PeerTable
from tpugen.spec import routing
from tpugen.spec.formats import Addition
from tpugen.spec.packets import HOME, PEERS
from tpugen.spec.parties import Party
from tpugen.spec.topology import End, Topology

CONFIG = Config.preset("pod")


def path(topology, tables, start, target, dead):
    """Each hop's near end and channel."""
    (rank, lane), hops = start, []
    while (route := tables[rank][target].for_lane(lane)).port != HOME:
        end = End(rank, route.port)
        assert not {end, topology.beyond(end)} & dead and len(hops) < topology.chips
        hops.append((end, route.channel))
        rank = topology.beyond(end).chip
    assert rank == target
    return hops


@settings(max_examples=60)
@given(st.sampled_from([(2,), (7,), (8,), (4, 4), (2, 5), (3, 1, 2), (2, 2, 2)]), st.data())
def test_routes_arrive_and_no_channels_wait_in_a_circle(sizes, data):
    topology = Topology(sizes)
    cables = topology.cables(CONFIG)
    dead = data.draw(st.sets(st.sampled_from([cable.near for cable in cables]), max_size=8))
    tables, waits_for = routing.tables(topology, dead), defaultdict(set)
    for near, far, _ in cables:
        assert near in dead or tables[near.chip].keys() == tables[far.chip].keys()
    for rank, lane in itertools.product(range(topology.chips), (0, 1)):
        assert rank in tables[rank]
        for target in tables[rank]:
            hops = path(topology, tables, (rank, lane), target, dead)
            places = zip(sizes, topology.place(rank), topology.place(target), strict=True)
            assert dead or len(hops) == sum(min((a - b) % n, (b - a) % n) for n, a, b in places)
            for hop, later in itertools.pairwise(hops):
                waits_for[hop].add(later)
    graphlib.TopologicalSorter(waits_for).prepare()


@pytest.mark.parametrize("text", ["4096", "1x1x4096", "2048:2", "16x16x16"])
def test_the_peers_of_the_largest_pods_fit_their_table(text):
    peers, blocks = PeerTable(), Blocks(0, 4, 4096, 4)
    collectives = Collectives(Party.of(Topology.parse(text)), peers, CONFIG)
    assert list(collectives.all_reduce(blocks, Addition.FLOAT, turn=0))
    assert len(peers.entries) <= PEERS


def test_the_cores_of_a_chip_are_on_a_short_link():
    topology = Topology.parse(" 3×2:2")
    assert (str(topology), topology.chips) == ("3x2:2", 12)
    short = {(c.near.chip, c.far.chip) for c in topology.cables(CONFIG) if c.latency == 1}
    assert short == {(rank, rank ^ 1) for rank in range(12)}


@pytest.mark.parametrize("text", ["", "0x4", "2x", "2x2x2x2", "4:3", "-2", "64x65", "4096:2"])
def test_bad_shapes_are_refused(text):
    with pytest.raises(InputError, match="a pod"):
        Topology.parse(text)
