"""Writes the text of one module.

Its logic is continuous assignments and one clocked block for each domain. It has no `always @*`,
which need not run before its inputs first change.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from amaranth import ClockDomain, Signal

from tpugen_hdl.verilog.hierarchy import Scope
from tpugen_hdl.verilog.logic import Node, constant
from tpugen_hdl.verilog.lowering import Assignment, Statement, assignments, outcome
from tpugen_hdl.verilog.names import Names, bits, identifier
from tpugen_hdl.verilog.nets import Net, Nets
from tpugen_hdl.verilog.printer import Printer, indented, literal, wrapped


@dataclass(frozen=True)
class Written:
    """Holds a module that is in the file, and the name of the port that each net goes to."""

    name: str
    ports: Mapping[Net, str]


class ModuleText:
    """`ports` and `body` are its lines, and `order` has its ports' nets."""

    def __init__(self, scope: Scope, nets: Nets, written: Mapping[Scope, Written]) -> None:
        self._scope, self._nets, self._written = scope, nets, written
        self._names = Names()
        wiring = self._combinational()
        self._in_pins = self._only_for_pins(wiring)
        self._unused = {n for n in wiring if not n.signal.name and not self._is_seen(n)}
        self._name_everything()
        self._printer = Printer(self._names, self.net_names)
        kept = (net for net in wiring if net not in self._in_pins and net not in self._unused)
        self.body = self._body([each for net in kept for each in wiring[net]])
        others = [net for net in scope.ports if net not in scope.members]
        others.sort(key=lambda net: not net.signal.name.endswith(("clk", "rst")))
        self.order = [*others, *scope.members]
        self.ports = self._ports()

    def _combinational(self) -> dict[Net, list[Assignment]]:
        """Writes one assignment for each run of a net's bits that its statements treat alike."""
        setting: dict[Net, list[Statement]] = defaultdict(list)
        for statement in self._scope.logic.get(None, ()):
            for net in dict.fromkeys(each.net for each in assignments([statement])):
                setting[net].append(statement)
        setting |= {net: [] for net in self._scope.fixed}
        wiring: dict[Net, list[Assignment]] = defaultdict(list)
        for net, statements in setting.items():
            own = [each for each in assignments(statements) if each.net is net]
            edges = {0, net.width, *(n for x in own for n in (x.start, x.start + x.value.width))}
            for start, stop in itertools.pairwise(sorted(edges)):
                first = constant(net.init >> start, stop - start)
                wiring[net].append(Assignment(net, start, outcome(statements, net, start, first)))
        return wiring

    def _is_seen(self, net: Net) -> bool:
        scope = self._scope
        return any(net in x.ports for x in (scope, *scope.children)) or net in scope.read

    def _only_for_pins(self, wiring: Mapping[Net, list[Assignment]]) -> dict[Net, Node]:
        """A net that only feeds one pin needs no name, as its value can stand there."""
        scope, pins = self._scope, Counter[Net]()
        for child in scope.children:
            plain = [x.value for x in child.pins.values() if x.op == "net"]
            pins.update(plain if child.is_instance else list(child.ports))
            pins.update([net for net in child.read if net not in plain] * 2 * child.is_instance)
        return {
            net: runs[0].value
            for net, runs in wiring.items()
            if len(runs) == pins[net] == 1 and net not in scope.read and net not in scope.ports
        }

    def _name_everything(self) -> None:
        """Ports have the first choice, then instances. A child's port is named after both."""
        scope, names = self._scope, self._names
        self.net_names = {net: names.new(member.path) for net, member in scope.members.items()}
        self._instances = {child: names.new(child.name) for child in scope.children}
        lent: dict[Net, str] = {}
        for child in scope.children:
            pins = ((pin, x) for pin, x in child.pins.items() if pin != "clk")
            lent |= {x.value: f"{child.name}.{pin}" for pin, x in pins if x.op == "net"}
            lent |= {net: f"{child.name}.{member.path}" for net, member in child.members.items()}
        for net in sorted(scope.nets, key=lambda net: (net.signal.duid, net.start)):
            if not (net in self.net_names or net in self._in_pins or net in self._unused):
                self.net_names[net] = names.new(lent.get(net, net.signal.name + net.suffix))

    def _declared(self, net: Net) -> str:
        name = bits(net.width) + self.net_names[net]
        if self._scope.driven.get(net) is None:
            return f"wire {name}"
        return f"reg  {name} = {literal(constant(net.init, net.width))}"

    def _ports(self) -> list[str]:
        """A blank line sets each interface and each struct apart."""
        scope, lines = self._scope, list[str]()

        def group(net: Net) -> str:
            path = scope.members[net].path if net in scope.members else ""
            return path.partition(".")[0] if "." in path else net.signal.name * bool(net.suffix)

        for _, nets in itertools.groupby(self.order, group):
            ways = ((net, "output" if scope.ports[net] else "input ") for net in nets)
            lines += ["", *(f"{way} {self._declared(net)}," for net, way in ways)]
        return "\n".join(lines).strip("\n,").splitlines()

    def _body(self, wiring: list[Assignment]) -> list[str]:
        scope, printer = self._scope, self._printer
        pins = {child: self._pins(child) for child in scope.children}
        clocked = {domain: body for domain, body in scope.logic.items() if domain}
        for value in itertools.chain(*(each.values() for each in pins.values())):
            printer.expect(value)
        printer.expect_all(itertools.chain(wiring, *clocked.values()))

        def after_its_wires(lines: list[str]) -> list[str]:
            return [*printer.new_wires(), *lines]

        continuous = (after_its_wires(printer.assignment(each, "assign {} =")) for each in wiring)
        sections = [list(itertools.chain(*continuous))]
        sections += [after_its_wires(self._always(*each)) for each in clocked.items()]
        sections += [after_its_wires(self._instance(*each)) for each in pins.items()]
        own = [f"{self._declared(net)};" for net in self.net_names if net not in scope.ports]
        sections = [printer.localparams(), own, *sections]
        lines = (line for section in sections if section for line in ["", *indented(section)])
        return [piece for line in lines for piece in wrapped(line)]

    def _always(self, domain: ClockDomain, statements: list[Statement]) -> list[str]:
        lines = list(self._printer.clocked(statements))
        driven = (net for net, own in self._scope.driven.items() if own is domain)
        reset = [net for net in driven if not net.signal.reset_less]
        if reset and domain.rst is not None:
            firsts = (Assignment(net, 0, constant(net.init, net.width)) for net in reset)
            lines += [f"if ({self._wire(domain.rst)}) begin"]
            lines += [*indented(self._printer.clocked(firsts)), "end"]
        return [f"always @(posedge {self._wire(domain.clk)}) begin", *indented(lines), "end"]

    def _wire(self, signal: Signal) -> str:
        return self.net_names[self._nets[signal][0]]

    def _pins(self, child: Scope) -> dict[str, Node]:
        if child.is_instance:
            pins = {identifier(pin): value for pin, value in child.pins.items()}
        else:
            pins = {pin: net.node for net, pin in self._written[child].ports.items()}
        return {
            pin: self._in_pins.get(x.value, x) if x.op == "net" else x for pin, x in pins.items()
        }

    def _instance(self, child: Scope, pins: Mapping[str, Node]) -> list[str]:
        name, fragment = self._instances[child], child.fragment
        kind = fragment.type if child.is_instance else self._written[child].name
        lines = [f"(* {key} = {_parameter(value)} *)" for key, value in fragment.attrs.items()]
        if child.is_instance and fragment.parameters:
            values = {key: _parameter(value) for key, value in fragment.parameters.items()}
            lines, kind = [*lines, f"{kind} #(", *_connections(values)], ")"
        values = {pin: self._printer.value(value, f"{name}_{pin}") for pin, value in pins.items()}
        return [*lines, f"{kind} {name} (", *_connections(values), ");"]


def _connections(values: Mapping[str, str]) -> list[str]:
    return indented(",\n".join(f".{name}({value})" for name, value in values.items()).splitlines())


def _parameter(value: int | str) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)
