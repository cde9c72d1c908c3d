"""Verilog models of the cells that Yosys ships only as black boxes, in the modes that it uses.

A PLL passes its input on, so the harness's clock is the core's.
"""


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
ECP5 = PAD + PLL + MULTIPLIER + BLOCK_RAM


def gowin_multiplier(n):
    return f"""
module MULT{n}X{n}(input [{n - 1}:0] A, SIA, B, SIB, input ASIGN, BSIGN, ASEL, BSEL, CE, CLK, RESET,
                   output [{2 * n - 1}:0] DOUT);
  assign DOUT = {{{{{n}{{ASIGN & A[{n - 1}]}}}}, A}} * {{{{{n}{{BSIGN & B[{n - 1}]}}}}, B}};
endmodule
"""


def gowin_port(p, width, mode, writes, into, out):
    """From 18 bits up, the address's low bits enable the bytes. Mode 1 shows what is written."""
    return f"""
  always @(posedge CLK{p}) if (CE{p}) begin : access{p}
    reg [35:0] row, mask, merged;
    reg [5:0] place;
    row = rows[AD{p}[13:5]];
    place = {width} < 9 ? AD{p}[4:0] & -{width} : AD{p}[4:3] * 9 / {width} * {width};
    mask = {width} < 18 ? (1 << {width}) - 1
         : {{{{9{{AD{p}[3]}}}}, {{9{{AD{p}[2]}}}}, {{9{{AD{p}[1]}}}}, {{9{{AD{p}[0]}}}}}};
    if ({width} == 18) mask[35:18] = 0;
    merged = {writes} ? row & ~(mask << place) | ({into} & mask) << place : row;
    if ({writes}) rows[AD{p}[13:5]] <= merged;
    {f"if (!{writes} || {mode}) {out} <= ({mode} == 1 ? merged : row) >> place;" if out else ""}
  end
"""


def gowin_single_port(name, bits):
    return f"""
module {name}(input CLK, CE, OCE, RESET, WRE, input [2:0] BLKSEL, input [13:0] AD,
              input [{bits - 1}:0] DI, output reg [{bits - 1}:0] DO);
  parameter BIT_WIDTH = 0, BLK_SEL = 0, READ_MODE = 0, RESET_MODE = "", WRITE_MODE = 0;
  reg [35:0] rows[512];
  {gowin_port("", "BIT_WIDTH", "WRITE_MODE", "WRE", "DI", "DO")}
endmodule
"""


TWO_PORTS = "input CLKA, CLKB, CEA, CEB, RESETA, RESETB, input [2:0] BLKSELA, BLKSELB"
TWO_WIDTHS = 'BIT_WIDTH_0 = 0, BIT_WIDTH_1 = 0, BLK_SEL_0 = 0, BLK_SEL_1 = 0, RESET_MODE = ""'
GOWIN = f"""
module rPLL(input CLKIN, CLKFB, RESET, RESET_P, input [5:0] FBDSEL, IDSEL, ODSEL,
            input [3:0] PSDA, DUTYDA, FDLY, output CLKOUT, LOCK);
  parameter DEVICE = "", FCLKIN = "", IDIV_SEL = 0, FBDIV_SEL = 0, ODIV_SEL = 0;
  assign CLKOUT = CLKIN, LOCK = 1;
endmodule
module TBUF(input I, OEN, output O);
  assign O = I & !OEN;
endmodule
module SDPX9B({TWO_PORTS}, input OCE, input [13:0] ADA, ADB, input [35:0] DI, output reg [35:0] DO);
  parameter {TWO_WIDTHS}, READ_MODE = 0;
  reg [35:0] rows[512];
  {gowin_port("A", "BIT_WIDTH_0", "0", "1", "DI", None)}
  {gowin_port("B", "BIT_WIDTH_1", "0", "0", "DI", "DO")}
endmodule
module DPX9B({TWO_PORTS}, input OCEA, OCEB, WREA, WREB, input [13:0] ADA, ADB,
             input [17:0] DIA, DIB, output reg [17:0] DOA, DOB);
  parameter {TWO_WIDTHS}, READ_MODE0 = 0, READ_MODE1 = 0, WRITE_MODE0 = 0, WRITE_MODE1 = 0;
  reg [35:0] rows[512];
  {gowin_port("A", "BIT_WIDTH_0", "WRITE_MODE0", "WREA", "DIA", "DOA")}
  {gowin_port("B", "BIT_WIDTH_1", "WRITE_MODE1", "WREB", "DIB", "DOB")}
endmodule
{gowin_single_port("SP", 32)} {gowin_single_port("SPX9", 36)}
{gowin_multiplier(9)} {gowin_multiplier(18)}
"""


def xilinx_ram(name, n):
    """It has 512 rows of 2n data bits and n/4 parity bits, and reads before it writes.

    A port's data start at its address. In SDP mode, A reads a whole row and B writes one.
    """
    low, parity = n.bit_length(), n // 8

    def port(p, clock, enable, address, write):
        return f"""
    always @(posedge {clock}) if ({enable}) begin : access{p}
      reg [8:0] row;
      reg [5:0] read, written;
      reg [{2 * n - 1}:0] mask;
      row = {address}[{low + 8}:{low}];
      read = {address}[{low - 1}:0] & -(READ_WIDTH_{p} - READ_WIDTH_{p} / 9);
      written = {address}[{low - 1}:0] & -(WRITE_WIDTH_{p} - WRITE_WIDTH_{p} / 9);
      mask = (1 << WRITE_WIDTH_{p} - WRITE_WIDTH_{p} / 9) - 1;
      DO{p}DO <= data[row] >> read;
      DOP{p}DOP <= parities[row] >> read / 8;
      if (WRITE_WIDTH_{p} && {write}[0]) begin
        data[row] <= data[row] & ~(mask << written) | (DI{p}DI & mask) << written;
        if (WRITE_WIDTH_{p} == 9) parities[row][written / 8] <= DIP{p}DIP[0];
      end
    end
"""

    return f"""
module {name}(input CLKARDCLK, CLKBWRCLK, ENARDEN, ENBWREN, REGCEAREGCE, REGCEB,
              input RSTRAMARSTRAM, RSTRAMB, RSTREGARSTREG, RSTREGB,
              input [15:0] ADDRARDADDR, ADDRBWRADDR, input [7:0] WEA, WEBWE,
              input [{n - 1}:0] DIADI, DIBDI, input [{parity - 1}:0] DIPADIP, DIPBDIP,
              output reg [{n - 1}:0] DOADO, DOBDO, output reg [{parity - 1}:0] DOPADOP, DOPBDOP);
  parameter DOA_REG = 0, DOB_REG = 0, RAM_MODE = "", RAM_EXTENSION_A = "", RAM_EXTENSION_B = "";
  parameter READ_WIDTH_A = 0, READ_WIDTH_B = 0, WRITE_WIDTH_A = 0, WRITE_WIDTH_B = 0;
  parameter WRITE_MODE_A = "", WRITE_MODE_B = "", SRVAL_A = 0, SRVAL_B = 0;
  reg [{2 * n - 1}:0] data[512];
  reg [{2 * parity - 1}:0] parities[512];
  if (RAM_MODE == "SDP") begin
    wire [8:0] read = ADDRARDADDR[{low + 8}:{low}], written = ADDRBWRADDR[{low + 8}:{low}];
    wire [{2 * n - 1}:0] given = {{DIBDI, DIADI}};
    wire [{2 * parity - 1}:0] more = {{DIPBDIP, DIPADIP}};
    always @(posedge CLKARDCLK) if (ENARDEN)
      {{DOBDO, DOADO, DOPBDOP, DOPADOP}} <= {{data[read], parities[read]}};
    for (genvar k = 0; k < {2 * parity}; ++k) always @(posedge CLKBWRCLK) if (ENBWREN && WEBWE[k])
      {{data[written][8 * k +: 8], parities[written][k]}} <= {{given[8 * k +: 8], more[k]}};
  end else begin
    {port("A", "CLKARDCLK", "ENARDEN", "ADDRARDADDR", "WEA")}
    {port("B", "CLKBWRCLK", "ENBWREN", "ADDRBWRADDR", "WEBWE")}
  end
endmodule
"""


XILINX = f"""
module PLLE2_BASE(input CLKIN1, CLKFBIN, RST, PWRDWN, output CLKFBOUT, CLKOUT0, LOCKED);
  parameter CLKIN1_PERIOD = 0, DIVCLK_DIVIDE = 0, CLKFBOUT_MULT = 0, CLKOUT0_DIVIDE = 0;
  assign CLKOUT0 = CLKIN1, LOCKED = 1;
endmodule
module OBUFT(input I, T, output O);
  assign O = I & !T;
endmodule
{xilinx_ram("RAMB18E1", 16)} {xilinx_ram("RAMB36E1", 32)}
"""
