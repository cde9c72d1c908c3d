"""Defines the platforms of the boards that amaranth-boards does not have."""

from amaranth.build import Attrs, Clock, Pins, Resource
from amaranth.vendor import GowinPlatform
from amaranth_boards.resources import LEDResources, UARTResource

_3V3 = Attrs(IO_TYPE="LVCMOS33")


class TangNano20kPlatform(GowinPlatform):
    part, family, default_clk = "GW2AR-LV18QN88C8/I7", "GW2AR-18C", "clk27"
    connectors = ()
    resources = (
        Resource("clk27", 0, Pins("4", dir="i"), Clock(27e6), _3V3),
        UARTResource(0, rx="70", tx="69", attrs=_3V3),
        *LEDResources(pins="15 16 17 18 19 20", invert=True, attrs=_3V3),
    )
