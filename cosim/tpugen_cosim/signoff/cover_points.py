"""States what the regression must make happen, as conditions on the core's own signals."""

import itertools
from collections.abc import Iterator

from tpugen.spec import depths, isa, registers
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.faults import Cause
from tpugen.spec.formats import INFINITY, NAN
from tpugen.spec.isa import Unit
from tpugen.spec.sparse import RESULTS

Point = tuple[str, str]  # a name, and a Verilog expression
_DECODER = "engine.sequencer.decoder"
_CHECKING = f"{_DECODER}.fsm_state == 2"  # with a whole instruction in hand
_SHELLS_ONLY = (Cause.NONE, Cause.UNSUPPORTED_REQUEST, Cause.COMPLETION_TIMEOUT)


def cover_points(config: Config) -> dict[str, dict[str, str]]:
    """Returns the points of the int8 core, or of one with every option, by group."""
    groups = {"instructions": _instructions(config), "tokens": _tokens(config)}
    if config.links:
        groups["corners of the options"] = _options()
    else:
        groups |= {"hazards": _hazards(), "stalls": _stalls(config)}
    return {name: dict(points) for name, points in groups.items()}


def _instructions(config: Config) -> Iterator[Point]:
    """Yields a cover point for each instruction and each fault.

    An instruction also gets one for each value of a small field, and two for a large field.
    """
    for kind in isa.instructions(config):
        taken = f"{_CHECKING} && {_DECODER}.instruction[{isa.OPCODE_BITS - 1}:0] == {kind.opcode}"
        yield kind.mnemonic, taken
        for field in (field for field in format_of(kind, config).fields if field.width):
            bits = f"{_DECODER}.instruction[{field.offset} +: {field.width}]"
            name, small = f"{kind.mnemonic}_{field.name}", len(field.values) <= 8
            for stored in range(len(field.values)) if small else [0]:
                yield f"{name}_stored_{stored}", f"{taken} && {bits} == {stored}"
            if not small:
                yield f"{name}_stored_more", f"{taken} && {bits} != 0"
    reading = f"$past(registers_address) == {registers.FAULT_CAUSE.offset}"
    absent = (*_SHELLS_ONLY, *[Cause.INDEX_RANGE] * (not config.sparse))
    absent += (Cause.JUMP_RANGE,) * (not config.vector)
    for cause in (cause for cause in Cause if cause not in absent):
        yield f"fault_{cause.name}", f"{reading} && registers_read_data == {cause.value}"


def _queue(unit: Unit) -> str:
    return f"engine.sequencer.{unit.name.lower()}_queue"


def _tokens(config: Config) -> Iterator[Point]:
    (wait,) = (field for field in format_of(isa.Queued, config).fields if field.name == "wait")
    for taker in isa.units(config):
        queue = _queue(taker)
        for giver in (unit for unit in isa.units(config) if unit != taker):
            wanted = f"!{queue}.idle && {queue}.unit_instruction_payload[{wait.offset + giver}]"
            lacking = f"!{queue}.running && {queue}.from_{giver.name.lower()} == 0 && !{queue}.pop"
            yield f"{taker.name}_waits_for_{giver.name}", f"{wanted} && {lacking}"
        yield f"{taker.name}_holds_all_the_tokens_it_may", f"{queue}.crowded != 0"


def _hazards() -> Iterator[Point]:
    sums = "engine.accumulators"
    for distance in range(1, 5):
        yield f"a_sum_is_forwarded_over_{distance}", f"{sums}.valid2 && {sums}.follows{distance}"
    yield "one_bank_fills_as_the_other_drains", f"{sums}.valid4 && engine.activation.busy"
    for pair in itertools.combinations(("lookup_address", "result", "load", "store_address"), 2):
        name = "_meets_".join(user.removesuffix("_address") for user in pair)
        yield f"{name}_at_the_buffer", " && ".join(f"engine.arbiter.{u}_valid" for u in pair)


def _stalls(config: Config) -> Iterator[Point]:
    for port in ("host_read", "host_write", "weight_read"):
        yield f"{port}_is_refused", f"{port}_valid && !{port}_ready"
    for unit in isa.units(config):
        yield f"the_{unit.name}_queue_is_full", f"!{_queue(unit)}.entry_ready"
    streamer = "engine.matrix.streamer"
    most_rows = config.weight_fifo_rows - depths.burst_rows(config)
    yield from {
        "the_array_waits_for_weights": "engine.matrix.stall",
        "the_array_waits_for_a_shift": "engine.matrix.shift",
        "the_array_waits_for_a_bank": f"{streamer}.passes_valid && {streamer}.banks_taken == 2",
        "the_weight_fifo_is_full": f"engine.weights.reserved > {most_rows}",
        "all_host_reads_are_in_flight": f"host_read_port.in_flight >= {depths.HOST_READS}",
        "all_host_writes_are_in_flight": f"host_write_port.in_flight >= {depths.HOST_WRITES}",
        "a_run_stops_in_a_write_burst": "!register_file.running && host_write_valid",
    }.items()


def _options() -> Iterator[Point]:
    adder, jumps = "engine.accumulators.column0.adder", "engine.sequencer.fetcher"
    router, sparse = "node.router", "engine.sparse"
    yield from {
        "a_sum_cancels": f"{adder}.subtracted && {adder}.total == 0",
        "a_sum_is_infinite": f"{adder}.result[30:0] == {INFINITY}",
        "a_sum_is_nan": f"{adder}.result == {NAN}",
        "a_jump_goes_back": f"{jumps}.jump_valid && {jumps}.jump_payload[{isa.INDEX_BITS}]",
        "a_jump_goes_ahead": f"{jumps}.jump_valid && !{jumps}.jump_payload[{isa.INDEX_BITS}]",
        "a_jump_waits_for_a_fetch": f"{jumps}.jump_valid && {jumps}.owed != 0",
        "an_index_repeats": f"{sparse}.dedup.known && {sparse}.dedup.matched != 0",
        "the_ring_of_entries_is_full": f"{sparse}.busy && !{sparse}.reader.has_room",
        "the_results_are_held_up": f"{sparse}.datapath.promised == {RESULTS}",
        "a_frame_is_damaged": f"{router}.receiver0.at_crc && !{router}.receiver0.sound",
        "a_link_retries": f"{router}.retries != 0",
        "a_link_has_no_room": f"{router}.transmitter0.room == 0",
        "an_inbox_is_full": f"{router}.inbox0.full != 0 || {router}.inbox1.full != 0",
        "both_channels_hold_packets": " || ".join(
            f"{box}.held[3:0] != {box}.freed[3:0] && {box}.held[7:4] != {box}.freed[7:4]"
            for box in (f"{router}.inbox{number}" for number in range(8))
        ),
        "two_users_want_one_bank": "cmem.users_3_access_valid && !cmem.users_3_access_ready",
        "cmem_asks_the_sibling": "cmem.user3_goes && cmem.user3_remote",
        "cmem_serves_the_sibling": "cmem.sibling_taken != 0",
    }.items()
