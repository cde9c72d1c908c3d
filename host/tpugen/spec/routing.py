"""Makes every chip's routing table, with routes that go round any dead links."""

from collections.abc import Collection

from tpugen.spec.packets import HOME
from tpugen.spec.topology import End, Route, Topology

Table = dict[int, Route]  # by the rank of each chip that can be reached


def tables(pod: Topology, dead: Collection[End] = ()) -> list[Table]:
    """Returns each chip's routing table. `dead` has the near end of each unusable cable."""
    ranks = range(pod.chips)
    own = [{n: route for n in ranks if (route := pod.route(rank, n, dead))} for rank in ranks]
    return own if all(len(table) == pod.chips for table in own) else _up_then_down(pod, dead)


def _up_then_down(pod: Topology, dead: Collection[End]) -> list[Table]:
    """Returns the routing tables for a torus in which dead cables have cut a ring in pieces.

    The chips are put in order, outwards from one of them. A packet goes to ever earlier chips, and
    then to ever later ones. So packets that wait for each other close no circle, even on one
    channel.
    """
    links: list[dict[int, int]] = [{} for _ in range(pod.chips)]  # each neighbour's port
    for near in (End(rank, 2 * axis) for rank in range(pod.chips) for axis in pod.axes):
        far = pod.beyond(near)
        if near not in dead:
            links[near.chip][far.chip], links[far.chip][near.chip] = near.port, far.port
    result: list[Table] = [{} for _ in links]
    for root in range(pod.chips):
        order = [] if result[root] else [root]
        for chip in order:
            order += (other for other in links[chip] if other not in order)
        places = {chip: place for place, chip in enumerate(order)}
        for target in order:
            hops, downhill = {target: 0}, [target]
            result[target][target] = Route(HOME)
            for chip in downhill:
                for other in links[chip].keys() - hops.keys():
                    if places[other] < places[chip]:
                        hops[other], result[other][target] = (
                            hops[chip] + 1,
                            Route(links[other][chip]),
                        )
                        downhill.append(other)
            for chip in (chip for chip in order if chip not in hops):
                earlier = min(
                    (n for n in links[chip] if places[n] < places[chip]), key=hops.__getitem__
                )
                hops[chip], result[chip][target] = hops[earlier] + 1, Route(links[chip][earlier])
    return result
