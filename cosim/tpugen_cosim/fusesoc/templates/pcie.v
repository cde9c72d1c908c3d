% set adapter = host.partition(":")[2]
% if adapter == "ultrascale"
% set inward = {"s_axis_cq_t": "request", "s_axis_rc_t": "completion"}
% set outward, data, keep = ("m_axis_rq_t", "m_axis_cc_t"), "data", "keep"
% elif adapter == "litepcie"
% set inward, outward, data, keep = {"phy_source_": "either"}, ("phy_sink_",), "dat", "be"
% else
% set inward, outward, data, keep = {"s_axis_rx_t": "either"}, ("m_axis_tx_t",), "data", "keep"
% endif
% set whole, half = ("2'b11", "2'b01") if adapter == "ultrascale" else ("8'hff", "8'h0f")
  localparam [63:0] MESSAGE = 64'hfee0_0000;  // where an interrupt writes
  reg [31:0] out [0:67];  // the packet from the core, and that to it, as DWs on the pins
  reg [31:0] in [0:67];
  reg [31:0] reads [0:3 * 32 - 1];  // the address, length and tag of each that waits
  reg [31:0] request_data = 0, answer = 0;
  reg [8:0] request_offset = 0;
  reg request_writes = 0;
  integer asked = 0, served = 0, requests = 0, requests_sent = 0, answers = 0, interrupts = 0;

  function [31:0] turned(input [31:0] dword);
    turned = {dword[7:0], dword[15:8], dword[23:16], dword[31:24]};
  endfunction

  // Between the pins, and a DW of a header as it is drawn, or a DW of data as it lies in memory.
  function [31:0] header(input [31:0] dword);
    header = ${"dword" if adapter else "turned(dword)"};
  endfunction

  function [31:0] payload(input [31:0] dword);
    payload = ${"turned(dword)" if adapter == "litepcie" else "dword"};
  endfunction

  initial begin
% if adapter == "ultrascale"
    {cfg_function_status, cfg_interrupt_msi_enable} = {16'h0006, 4'h1};
    {cfg_max_payload, cfg_max_read_req, pcie_cq_np_req_count} = {2'd1, 3'd2, 6'd1};
% elif adapter == "litepcie"
    {phy_bus_master_enable, phy_msi_enable, phy_msi_ready} = 3'b111;
    {phy_max_payload_size, phy_max_request_size} = {16'd256, 16'd512};
% else
    {cfg_bus_master_enable, cfg_msi_enable, cfg_msi_address} = {2'b11, MESSAGE};
    {cfg_max_payload, cfg_max_read_request} = {3'd1, 3'd2};
% endif
  end

  task write_register(input [8:0] offset, input [31:0] data);
    begin
      {request_writes, request_offset, request_data} = {1'b1, offset, data};
      requests = requests + 1;
      while (requests_sent != requests) @(posedge clk);
    end
  endtask

  task read_register(input [8:0] offset, output [31:0] data);
    integer earlier;
    begin
      {request_writes, request_offset, earlier} = {1'b0, offset, answers};
      requests = requests + 1;
      while (answers == earlier) @(posedge clk);
      data = answer;
    end
  endtask

  integer handled = 0;
  task wait_for_interrupt;
    begin
      while (interrupts == handled) @(posedge clk);
      handled = interrupts;
    end
  endtask

  // A request of the core's, whose data starts at out[first].
  task serve(input writes, input [63:0] address, input [31:0] dwords, input [7:0] tag,
             input [7:0] enables, input integer first);
    reg [31:0] n, dword;
    reg [3:0] used;
    if (!writes) begin
      reads[asked % 32 * 3] = address[31:0];
      reads[asked % 32 * 3 + 1] = dwords;
      reads[asked % 32 * 3 + 2] = {24'd0, tag};
      asked = asked + 1;
    end else if (address == MESSAGE) interrupts = interrupts + 1;
    else for (n = 0; n < 4 * dwords; n = n + 1) begin
      dword = payload(out[first + n / 4]);
      used = n < 4 ? enables[3:0] : n / 4 == dwords - 1 ? enables[7:4] : 4'hf;
      if (used[n % 4]) store(address + {32'd0, n}, dword[n % 4 * 8 +: 8]);
    end
  endtask

  integer taken = 0;
  always @(posedge clk) if (!rst) begin : from_the_core
    reg [31:0] dw0, dw1, dw2, dw3;
% if adapter == "ultrascale"
    pcie_rq_seq_num_vld0 <= 0;
    cfg_interrupt_msi_sent <= cfg_interrupt_msi_int[0];
    if (cfg_interrupt_msi_int[0]) interrupts = interrupts + 1;
% elif adapter == "litepcie"
    if (phy_msi_valid) interrupts = interrupts + 1;
% endif
% for x in outward
    ${x}ready <= dice[17:16] != 0;
    if (${x}valid && ${x}ready) begin
      {out[taken + 1], out[taken]} = ${x}${data};
      taken = ${x}last ? 0 : taken + 2;
      {dw0, dw1, dw2, dw3} = {header(out[0]), header(out[1]), header(out[2]), header(out[3])};
% if x == "m_axis_rq_t"
      if (${x}last) begin
        serve(dw2[11], {dw1, dw0}, {21'd0, dw2[10:0]}, dw3[7:0], ${x}user[7:0], 4);
        {pcie_rq_seq_num_vld0, pcie_rq_seq_num0} <= {1'b1, ${x}user[61:60], ${x}user[27:24]};
      end
% else
      if (${x}last${"" if x == "m_axis_cc_t" else " && dw0[27]"}) begin  // a completion
        answer = payload(out[3]);
        answers = answers + 1;
      end
% if x != "m_axis_cc_t"
      else if (${x}last) serve(dw0[30], {32'd0, dw2}, {22'd0, dw0[9:0]}, dw1[15:8], dw1[7:0], 3);
% endif
% endif
    end
% endfor
  end

% for x in inward
  task send_${inward[x]}(input integer dwords);
    integer n;
    begin
      for (n = 0; n < dwords; n = n + 2) begin
        {${x}valid, ${x}last, ${x}${data}} = {1'b1, n + 2 >= dwords, in[n + 1], in[n]};
        ${x}${keep} = n + 1 < dwords ? ${whole} : ${half};
        while (!${x}ready) @(negedge clk);
        @(negedge clk);
      end
      ${x}valid = 0;
    end
  endtask

% endfor
  initial begin : to_the_core
    reg [31:0] n, address, dwords, tag, dword;
    for (n = 0; n < 68; n = n + 1) in[n] = 0;
    forever @(negedge clk) if (requests_sent != requests) begin
% if adapter == "ultrascale"
      {in[0], in[1], in[2], in[3]} = {23'd0, request_offset, 52'd0, request_writes, 11'd1, 32'd0};
      {in[4], s_axis_cq_tuser[3:0]} = {request_data, 4'hf};
      send_request(request_writes ? 5 : 4);
% else
      {in[0], in[1]} = {header({1'b0, request_writes, 30'd1}), header(32'h0000_000f)};
      {in[2], in[3]} = {header({23'd0, request_offset}), payload(request_data)};
      send_either(request_writes ? 4 : 3);
% endif
      requests_sent = requests_sent + 1;
    end else if (served != asked && dice[3]) begin
      address = reads[served % 32 * 3];
      {dwords, tag} = {reads[served % 32 * 3 + 1], reads[served % 32 * 3 + 2]};
      for (n = 0; n < 4 * dwords; n = n + 1) begin
        load({32'd0, address + n}, dword[n % 4 * 8 +: 8]);
        in[3 + n / 4] = payload(dword);
      end
% if adapter == "ultrascale"
      in[0] = 32'h4000_0000 | dwords << 18 | address % 4096;
      {in[1], in[2]} = {dwords, tag};
      send_completion(3 + dwords);
% else
      {in[0], in[1]} = {header(32'h4a00_0000 | dwords), header(4 * dwords)};
      in[2] = header(tag << 8 | address % 128);
      send_either(3 + dwords);
% endif
      served = served + 1;
    end
  end
