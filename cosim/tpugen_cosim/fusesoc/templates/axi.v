% from "bursts.v" import reader, stores, interrupt_pin
  task write_register(input [8:0] offset, input [31:0] data);
    begin
      @(negedge clk) {s_axi_awaddr, s_axi_wdata, s_axi_wstrb} = {offset, data, 4'hf};
      {s_axi_awvalid, s_axi_wvalid, s_axi_bready} = 3'b111;
      while (!s_axi_awready) @(negedge clk);  // this slave takes both at once
      @(negedge clk) {s_axi_awvalid, s_axi_wvalid} = 0;
      while (!s_axi_bvalid) @(negedge clk);
    end
  endtask

  task read_register(input [8:0] offset, output [31:0] data);
    begin
      @(negedge clk) {s_axi_araddr, s_axi_arvalid, s_axi_rready} = {offset, 2'b11};
      while (!s_axi_arready) @(negedge clk);
      @(negedge clk) s_axi_arvalid = 0;
      while (!s_axi_rvalid) @(negedge clk);
      data = s_axi_rdata;
    end
  endtask

${interrupt_pin()}
% for port in ("m_axi", "m_axi_host", "m_axi_weights") if port ~ "_rdata" in ports
% set x, bytes = port ~ "_", ports[port ~ "_rdata"][0] // 8
${reader(port, bytes, bytes, x ~ "arvalid", x ~ "arready", x ~ "araddr", "{1'b0, %sarlen} + 9'd1" % x, x ~ "rvalid", x ~ "rdata", x ~ "rready", x ~ "rlast")}
% if x ~ "wdata" in ports
  // Serves ${port}'s writes, one burst at a time.
  reg [63:0] ${x}target = 0;
  reg ${x}is_open = 0;
  always @(posedge clk) if (!rst) begin : ${x}writes
    reg [63:0] n;
    ${x}awready <= !${x}is_open && !(${x}awvalid && ${x}awready) && dice[12];
    ${x}wready <= ${x}is_open && dice[17:16] != 0;
    if (${x}bready) ${x}bvalid <= 0;
    if (${x}awvalid && ${x}awready) {${x}is_open, ${x}target} <= {1'b1, ${x}awaddr};
    if (${x}wvalid && ${x}wready) begin
      ${stores(bytes, x ~ "target", x ~ "wdata", x ~ "wstrb")}
      ${x}target <= ${x}target + ${bytes};
      if (${x}wlast) {${x}is_open, ${x}wready, ${x}bvalid} <= 3'b001;
    end
  end
% endif
% endfor
