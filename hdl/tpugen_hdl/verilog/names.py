"""Identifiers that need no escape, and comments that any tool reads."""

import re
import unicodedata

# Of Verilog and SystemVerilog, and the few that Icarus Verilog and Verilator add.
_RESERVED = frozenset(
    """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit bool break buf bufif0 bufif1 byte case casex casez cell
    chandle checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase
    endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask
    enum event eventually expect export extends extern final first_match for force foreach forever
    fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins
    illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule mailbox matches medium modport module nand negedge nettype
    new nexttime nmos nor noshowcancelled not notif0 notif1 null or output package packed parameter
    pmos posedge primitive priority process program property protected pull0 pull1 pulldown pullup
    pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence rcmos real realtime
    ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0 rtranif1 s_always
    s_eventually s_nexttime s_until s_until_with scalared semaphore sequence shortint shortreal
    showcancelled signed small soft solve specify specparam static string strong strong0 strong1
    struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout
    time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef
    union unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wone wor wreal xnor xor
    """.split()  # noqa: SIM905
)
_PLAIN = str.maketrans({"×": "x", "−": "-", "Σ": "sum of", "⌈": "ceil(", "⌉": ")", "`": ""})
# A comment that starts with one of these is an order to a tool.
_PRAGMA = re.compile(r"^(?= *(verilator|synthesis|synopsys|pragma|cadence))", re.I | re.MULTILINE)


def identifier(wanted: str) -> str:
    name = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_") or "unnamed"
    return name + "_" * (name in _RESERVED)


class Names:
    """Gives out the names of one module, or of a file's modules."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        name = identifier(wanted)
        stem = name.rstrip("_")
        while name in self._uses:
            self._uses[stem] = self._uses.get(stem, 1) + 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name


def snake_case(kind: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def comment(text: str) -> list[str]:
    powers = re.sub(
        "[¹²³⁰-⁹]+", lambda digits: "^" + unicodedata.normalize("NFKD", digits[0]), text
    )
    plain = powers.translate(_PLAIN).encode("ascii", "namereplace").decode()
    return [f"// {line}".rstrip() for line in _PRAGMA.sub("- ", plain).splitlines()]


def bits(width: int) -> str:
    """Returns the range in a declaration."""
    return f"[{width - 1}:0] " * (width > 1)
