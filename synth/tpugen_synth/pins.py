"""Lists LiteX's pads, each with its direction, its name in amaranth-boards and its width."""

_COMMANDS = {"cke": ("o", "clk_en", 1)} | {f"{x}_n": ("o", x, 1) for x in ("we", "ras", "cas")}
_DATA = {"dq": ("io", "dq", 16)}
DRAM_PINS = {
    "sdram": {"clk": ("o", "clk", 1), "cs_n": ("o", "cs", 1), "dm": ("o", "dqm", 2)}
    | {"a": ("o", "a", 13), "ba": ("o", "ba", 2)}
    | _COMMANDS
    | _DATA,
    "ddr3": {"clk_p": ("o", "clk", 1), "odt": ("o", "odt", 1), "dm": ("o", "dm", 2)}
    | {"a": ("o", "a", 15), "ba": ("o", "ba", 3), "dqs_p": ("io", "dqs", 2)}
    | _COMMANDS
    | _DATA,
}
ETHERNET_RESOURCE, ETHERNET_HZ = "eth_rgmii", 125e6
ETHERNET_PINS = {
    "rst_n": ("o", "rst", 1),
    "tx_clk": ("o", "tx_clk", 1),
    "tx_ctl": ("o", "tx_ctrl", 1),
    "tx_data": ("o", "tx_data", 4),
    "rx_clk": ("i", "rx_clk", 1),
    "rx_ctl": ("i", "rx_ctrl", 1),
    "rx_data": ("i", "rx_data", 4),
}
# Those of LiteEth's model of a PHY, which a harness drives.
MODEL_PINS = {
    "sink_valid": ("i", 1),
    "sink_data": ("i", 8),
    "source_valid": ("o", 1),
    "source_data": ("o", 8),
}
