"""Verilog models of the ECP5 cells that Yosys ships only as black boxes, in the modes it uses."""


def pins(name, width):
    return ", ".join(f"{name}{bit}" for bit in reversed(range(width)))


# In place of Yosys's own, whose floating values Verilator cannot simulate.
PAD = """
module TRELLIS_IO(inout B, input I, T, output O);
  parameter DIR = "INPUT";
  if (DIR == "INPUT") assign O = B;
  else assign B = I;
endmodule
"""

PLL = """
module EHXPLLL(input CLKI, CLKFB, ENCLKOP, ENCLKOS, PHASESEL0, PHASESEL1, PLLWAKESYNC, RST, STDBY,
               output CLKOP, CLKOS, LOCK);
  parameter CLKI_DIV = 0, CLKFB_DIV = 0, FEEDBK_PATH = "";
  parameter CLKOP_ENABLE = "", CLKOP_DIV = 0, CLKOP_CPHASE = 0;
  parameter CLKOS_ENABLE = "", CLKOS_DIV = 0, CLKOS_CPHASE = 0;
  assign CLKOS = CLKI, LOCK = 1;
endmodule
"""

MULTIPLIER = f"""
module MULT18X18D(input {pins("A", 18)}, {pins("B", 18)}, {pins("C", 18)},
                  input SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, CLK0, CE0, RST0,
                  output {pins("P", 36)});
  parameter REG_OUTPUT_CLK = "NONE", GSR = "";
  wire [35:0] a = {{{{18{{SIGNEDA & A17}}}}, {pins("A", 18)}}};
  wire [35:0] b = {{{{18{{SIGNEDB & B17}}}}, {pins("B", 18)}}};
  reg [35:0] held;
  always @(posedge CLK0) held <= RST0 ? 0 : CE0 ? a * b : held;
  assign {{{pins("P", 36)}}} = REG_OUTPUT_CLK == "CLK0" ? held : a * b;
endmodule
"""


def port_pins(p):
    inputs = f"CLK{p}, CE{p}, OCE{p}, WE{p}, RST{p}, {pins(f'CS{p}', 3)}, {pins(f'AD{p}', 14)}"
    return f"input {inputs}, {pins(f'DI{p}', 18)}, output {pins(f'DO{p}', 18)}"


def port(p):
    return f"""
  wire [13:0] address{p} = {{{pins(f"AD{p}", 14)}}};
  wire [17:0] in{p} = {{{pins(f"DI{p}", 18)}}};
  reg [17:0] out{p}, held{p};
  always @(posedge CLK{p}) if (OCE{p}) held{p} <= out{p};
  assign {{{pins(f"DO{p}", 18)}}} = RST{p} ? 0 : REGMODE_{p} == "OUTREG" ? held{p} : out{p};
"""


def narrow_access(p):
    return f"""
    always @(posedge CLK{p}) if (CE{p}) begin : access{p}
      reg [17:0] row, mask;
      reg [4:0] place;
      row = rows[address{p}[13:4]];
      place = first_bit(DATA_WIDTH_{p}, address{p}[3:0]);
      mask = DATA_WIDTH_{p} == 18 ? enables(address{p}[1:0]) : (1 << DATA_WIDTH_{p}) - 1 << place;
      out{p} <= row >> place;
      if (WE{p}) rows[address{p}[13:4]] <= row & ~mask | in{p} << place & mask;
    end
"""


# 1,024 rows of two 9-bit bytes. Ports of 1, 2 and 4 bits skip each ninth bit. At 36 bits, port A
# writes two rows and port B reads two.
BLOCK_RAM = f"""
module DP16KD({port_pins("A")}, {port_pins("B")});
  parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18, REGMODE_A = "NOREG", REGMODE_B = "NOREG";
  parameter WRITEMODE_A = "", WRITEMODE_B = "", CSDECODE_A = "", CSDECODE_B = "";
  parameter CLKAMUX = "", CLKBMUX = "", RESETMODE = "", ASYNC_RESET_RELEASE = "", GSR = "";
  parameter {", ".join(f"INITVAL_{n:02X} = 0" for n in range(64))};
  reg [17:0] rows[1024];
  {port("A")} {port("B")}
  function [17:0] enables(input [1:0] bytes);
    enables = {{{{9{{bytes[1]}}}}, {{9{{bytes[0]}}}}}};
  endfunction
  function [4:0] first_bit(input integer width, input [3:0] low);
    first_bit = width == 18 ? 0 : width == 9 ? 9 * low[3] : (low & -width) + low[3];
  endfunction
  if (DATA_WIDTH_A == 36) begin
    wire [9:0] even = {{addressA[13:5], 1'b0}}, odd = {{addressA[13:5], 1'b1}};
    wire [17:0] low = enables(addressA[1:0]), high = enables(addressA[3:2]);
    always @(posedge CLKA) if (CEA && WEA) begin
      rows[even] <= rows[even] & ~low | inA & low;
      rows[odd] <= rows[odd] & ~high | inB & high;
    end
    always @(posedge CLKB) if (CEB)
      {{outB, outA}} <= {{rows[{{addressB[13:5], 1'b1}}], rows[{{addressB[13:5], 1'b0}}]}};
  end else begin
    {narrow_access("A")} {narrow_access("B")}
  end
endmodule
"""
