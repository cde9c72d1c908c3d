"""Holds a design as a tree of scopes, each of which knows its nets and its ports."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from amaranth import ClockDomain, Fragment, Instance, Module, Signal
from amaranth.hdl import DriverConflict, _ir, _xfrm
from amaranth.lib import wiring

from tpugen_hdl.parts import ports_of
from tpugen_hdl.verilog.logic import Node
from tpugen_hdl.verilog.lowering import Lowering, Statement, assignments
from tpugen_hdl.verilog.nets import Net, Nets


@dataclass(frozen=True)
class Member:
    """Names a net of a signature. Dots part the levels of its `path`."""

    path: str
    is_output: bool


@dataclass(eq=False)
class Scope:
    """Stands for a module, or for an instance with `pins` of one that is written elsewhere."""

    name: str
    fragment: Fragment
    parent: "Scope | None"
    children: list["Scope"] = field(default_factory=list)
    logic: dict[ClockDomain | None, list[Statement]] = field(default_factory=dict)
    pins: dict[str, Node] = field(default_factory=dict)
    members: dict[Net, Member] = field(default_factory=dict)
    read: dict[Net, None] = field(default_factory=dict)
    driven: dict[Net, ClockDomain | None] = field(default_factory=dict)
    fixed: list[Net] = field(default_factory=list)  # which nothing drives, so it holds them still
    nets: dict[Net, None] = field(default_factory=dict)
    ports: dict[Net, bool] = field(default_factory=dict)  # and whether each is an output

    @property
    def is_instance(self) -> bool:
        return isinstance(self.fragment, Instance)

    @property
    def origin(self) -> object:
        """Returns the block that it was elaborated from."""
        wrappers = (Module, _xfrm.TransformedElaboratable)
        return next((x for x in self.fragment.origins or () if not isinstance(x, wrappers)), None)

    @property
    def docstring(self) -> str:
        """Returns its block's docstring, unless that is Amaranth's, which is about Python."""
        kind = type(self.origin)
        text = inspect.cleandoc(next(x.__doc__ for x in kind.__mro__ if x.__doc__))
        return text.partition("\n\n")[0] if kind.__module__.startswith("amaranth") else text

    def lineage(self) -> list["Scope"]:
        return [*(self.parent.lineage() if self.parent else ()), self]

    def walk(self) -> Iterator["Scope"]:
        yield self
        for child in self.children:
            yield from child.walk()


def scopes_of(design: _ir.Design, nets: Nets) -> Scope:
    top = _scope("", design.fragment, None, nets)
    inputs = ((name, net) for name, signal, _ in design.ports for net in nets[signal])
    clocks = {net: Member(name, False) for name, net in inputs if net not in top.members}
    top.members = clocks | top.members
    top.ports = {net: member.is_output for net, member in top.members.items()}
    users: dict[Net, list[Scope]] = defaultdict(list)
    drivers: dict[Net, Scope] = {}
    for scope in top.walk():
        for net in {**scope.members, **scope.driven, **scope.read}:
            is_port = scope.is_instance or net in scope.members
            users[net] += [scope, *[scope.parent or scope] * is_port]
            if net in scope.driven and drivers.setdefault(net, scope) is not scope:
                raise DriverConflict(f"two modules drive {net.signal.name}{net.suffix}")
    for net, scopes in users.items():
        _route(net, scopes, drivers.get(net))
    return top


def _route(net: Net, users: list[Scope], driver: Scope | None) -> None:
    """It lives in the lowest scope that holds all its users, and is a port of those on the way."""
    lineages = [user.lineage() for user in users]
    depth = sum(len(set(level)) == 1 for level in zip(*lineages, strict=False))
    home = lineages[0][depth - 1]
    if driver is None and home.ports.get(net, True):
        sources = (user for user in users if net in user.members and user.members[net].is_output)
        driver = next(sources, home)
        driver.fixed.append(net)
    home.nets[net] = None
    around_driver = driver.lineage() if driver else []
    for lineage in lineages:
        for scope in lineage[depth:]:
            scope.nets[net], scope.ports[net] = None, scope in around_driver


def _scope(name: str, fragment: Fragment, parent: Scope | None, nets: Nets) -> Scope:
    lowering = Lowering(nets)
    scope = Scope(name, fragment, parent, read=lowering.read)
    if isinstance(scope.origin, wiring.Component):
        for path, (signal, flow) in ports_of(scope.origin, ".").items():
            scope.members |= {x: Member(path + x.suffix, flow == wiring.Out) for x in nets[signal]}
    if isinstance(fragment, Instance):
        _add_pins(scope, fragment, nets)
    for domain, statements in fragment.statements.items():
        _add_logic(scope, fragment.domains.get(domain), lowering.statements(statements), lowering)
    for child, child_name, _ in fragment.subfragments:
        if not isinstance(child, _ir.RequirePosedge):
            scope.children.append(_scope(child_name or "block", child, scope, nets))
    return scope


def _add_pins(scope: Scope, instance: Instance, nets: Nets) -> None:
    """A part's module has a port for each net of its signature, and so gets a pin for each."""
    for pin, (value, way) in instance.ports.items():
        lowering = Lowering(nets)
        whole = lowering.value(value)
        if isinstance(value, Signal) and nets[value][0] in scope.members:
            scope.pins |= {pin + net.suffix: net.node for net in nets[value]}
        else:
            scope.pins[pin] = whole
        (scope.driven if way == "o" else scope.read).update(lowering.read)


def _add_logic(
    scope: Scope, domain: ClockDomain | None, statements: list[Statement], lowering: Lowering
) -> None:
    driven = dict.fromkeys((each.net for each in assignments(statements)), domain)
    if both := [net for net in driven if net in scope.driven]:
        raise DriverConflict(f"two domains drive {both[0].signal.name}{both[0].suffix}")
    scope.logic[domain] = statements
    scope.driven |= driven
    if domain:
        if domain.async_reset or domain.clk_edge != "pos":
            raise NotImplementedError(f"{domain.name} needs a rising clock and a synchronous reset")
        lowering.value(domain.clk)
        if domain.rst is not None and not all(net.signal.reset_less for net in driven):
            lowering.value(domain.rst)
