"""Writes a block and all within it as one file, the same on every run and every machine."""

from amaranth import ClockDomain, ClockSignal, Fragment, Instance
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring
from amaranth.lib.memory import Memory

from tpugen.spec.names import DEFAULT_NAME
from tpugen_hdl.matrix.grid import Block
from tpugen_hdl.parts import Library, ports_of
from tpugen_hdl.verilog.hierarchy import Scope, scopes_of
from tpugen_hdl.verilog.memories import MemoryModule
from tpugen_hdl.verilog.modules import ModuleText, Written
from tpugen_hdl.verilog.names import Names, comment, identifier, snake_case
from tpugen_hdl.verilog.nets import Nets
from tpugen_hdl.verilog.printer import indented

REPEATED = "// This part is placed many times."
COMPILED_APART = "/* verilator hier_block */"

_WAYS = {wiring.In: PortDirection.Input, wiring.Out: PortDirection.Output}


def convert(component: wiring.Component, name: str = DEFAULT_NAME) -> str:
    """Its top module comes first, and is `name`_top. Those of the others start with `name` too."""
    return _File(name).text(component)


class _File(Library):
    """Blocks whose modules would be equal share one."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._names = prefix, Names()
        self._parts: dict[str, wiring.Component] = {}
        self._known: dict[tuple[str, ...], str] = {}
        self._modules: dict[str, str] = {}

    def text(self, component: wiring.Component) -> str:
        top = self._names.new(f"{self._prefix}_top")
        self._add_design(component, top, is_part=False)
        while parts := [part for part in self._parts if part not in self._modules]:
            for part in parts:
                self._add_design(self._parts[part], part, is_part=True)
        first = self._modules.pop(top)
        return "\n".join([first, *(self._modules[name] for name in sorted(self._modules))])

    def instance(self, part: wiring.Component) -> Instance:
        sizes = (f"{name}{int(value)}" for name, value in vars(part).items() if type(value) is int)
        flags = (name for name, value in vars(part).items() if value is True and name[0] != "_")
        name = identifier("_".join([self._prefix, snake_case(type(part)), *sizes, *flags]))
        assert self._parts.setdefault(name, part).signature == part.signature
        ports = ports_of(part).items()
        pins = (("i" if flow == wiring.In else "o", pin, value) for pin, (value, flow) in ports)
        return Instance(name, ("i", "clk", ClockSignal()), *pins)

    def get_memory(self, memory: Memory) -> Instance:
        """Amaranth asks its platform for this."""
        module = MemoryModule(memory)
        return module.instance(self._add(module.name, module.head, module.ports, module.body))

    def _add_design(self, component: wiring.Component, name: str, *, is_part: bool) -> None:
        self.in_hand = component
        fragment = Fragment.get(component, self)
        ports = {pin: (value, _WAYS[flow]) for pin, (value, flow) in ports_of(component).items()}
        nets = Nets(whole=[] if is_part else [value for value, _ in ports.values()])
        if is_part:
            fragment.add_domains(clock := ClockDomain("sync", reset_less=True))
            ports["clk"] = (clock.clk, PortDirection.Input)
        top = scopes_of(fragment.prepare(ports), nets)
        module = ModuleText(top, nets, self._add_children(top, nets))
        marks = [REPEATED] * is_part + [COMPILED_APART] * isinstance(component, Block)
        head = comment(top.docstring)
        self._modules[name] = _text(name, head, module.ports, [*indented(marks), *module.body])

    def _add_children(self, scope: Scope, nets: Nets) -> dict[Scope, Written]:
        written = {}
        for child in (child for child in scope.children if not child.is_instance):
            module = ModuleText(child, nets, self._add_children(child, nets))
            wanted, head = snake_case(type(child.origin)), comment(child.docstring)
            name = self._add(wanted, head, module.ports, module.body)
            written[child] = Written(name, {net: module.net_names[net] for net in module.order})
        return written

    def _add(self, wanted: str, head: list[str], ports: list[str], body: list[str]) -> str:
        key = (wanted, *head, *ports, *body)
        if key not in self._known:
            name = self._known[key] = self._names.new(f"{self._prefix}_{wanted}")
            self._modules[name] = _text(name, head, ports, body)
        return self._known[key]


def _text(name: str, head: list[str], ports: list[str], body: list[str]) -> str:
    return "\n".join([*head, f"module {name} (", *indented(ports), ");", *body, "endmodule", ""])
