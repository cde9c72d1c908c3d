% from "bursts.v" import stores, interrupt_pin
% set bytes = ports["m_wb_sel"][0]
  task access(input writes, input [8:0] offset, input [31:0] data);
    begin
      @(negedge clk) {s_wb_we, s_wb_adr, s_wb_dat_w} = {writes, offset[8:2], data};
      {s_wb_cyc, s_wb_stb, s_wb_sel} = 6'h3f;
      while (!s_wb_ack) @(negedge clk);
      {s_wb_cyc, s_wb_stb} = 0;
    end
  endtask

  task write_register(input [8:0] offset, input [31:0] data);
    access(1, offset, data);
  endtask

  task read_register(input [8:0] offset, output [31:0] data);
    begin
      access(0, offset, 0);
      data = s_wb_dat_r;
    end
  endtask

${interrupt_pin()}
  // Serves the master, a word at a time.
  wire [63:0] m_wb_byte = {m_wb_adr, ${64 - ports["m_wb_adr"][0]}'d0};
  always @(posedge clk) if (!rst) begin : m_wb_transfers
    reg [${8 * bytes - 1}:0] word;
    reg [63:0] n;
    m_wb_ack <= 0;
    if (m_wb_cyc && m_wb_stb && !m_wb_ack && dice[9:8] != 0) begin
      if (m_wb_we) ${stores(bytes, "m_wb_byte", "m_wb_dat_w", "m_wb_sel")}
      for (n = 0; n < ${bytes}; n = n + 1) load(m_wb_byte + n, word[8 * n[31:0] +: 8]);
      m_wb_dat_r <= word;
      m_wb_ack <= 1;
    end
  end
