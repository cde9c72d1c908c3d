% from "bursts.v" import reader, stores, interrupt_pin
% set row = "WEIGHTS + %d * {32'd0, weight_%%s_address}" % config.weight_pitch
  task write_register(input [8:0] offset, input [31:0] data);
    begin
      @(negedge clk) {registers_write, registers_address, registers_write_data} = {1'b1, offset, data};
      @(negedge clk) registers_write = 0;
    end
  endtask

  task read_register(input [8:0] offset, output [31:0] data);
    begin
      @(negedge clk) registers_address = offset;
      @(negedge clk) data = registers_read_data;
    end
  endtask

${interrupt_pin()}
% for port, address, bytes, pitch in (("host", "host_read_address", config.host_port_bytes, config.host_port_bytes), ("weight", row % "read", config.cols, config.weight_pitch))
% set x = port ~ "_read_"
${reader(port, bytes, pitch, x ~ "valid", x ~ "ready", address, "{3'd0, %sbeats}" % x, x ~ "data_valid", x ~ "data", "1'b1")}
% endfor
% for port, address, bytes in (("host", "host_write_address", config.host_port_bytes), ("weight", row % "write", config.cols)) if port ~ "_write_valid" in ports
  // Serves ${port}'s writes.
  reg [63:0] ${port}_written = 0;
  always @(posedge clk) if (!rst) begin : ${port}_writes
    reg [63:0] n;
    ${port}_write_ready <= dice[17:16] != 0;
    ${port}_write_response_valid <= ${port}_write_valid && ${port}_write_ready && ${port}_write_last;
    if (${port}_write_valid && ${port}_write_ready) begin
      ${stores(bytes, "%s + %s_written" % (address, port), port ~ "_write_data", port ~ "_write_strobe")}
      ${port}_written <= ${port}_write_last ? 0 : ${port}_written + ${bytes};
    end
  end
% endfor
