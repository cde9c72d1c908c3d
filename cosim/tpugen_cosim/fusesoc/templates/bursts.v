% macro reader(port, bytes, pitch, valid, ready, address, beats, data_valid, data, data_ready, last="")
  // Serves ${port}'s reads, one burst at a time.
  reg [63:0] ${port}_source = 0;
  reg [8:0] ${port}_left = 0;
  always @(posedge clk) if (!rst) begin : ${port}_reads
    reg [${8 * bytes - 1}:0] word;
    reg [63:0] n;
    ${ready} <= ${port}_left == 0 && !(${valid} && ${ready}) && dice[3];
    if (${valid} && ${ready}) begin
      ${port}_source <= ${address};
      ${port}_left <= ${beats};
    end
    if (!${data_valid} || ${data_ready}) begin
      ${data_valid} <= 0;
      if (${port}_left != 0 && dice[9:8] != 0) begin
        for (n = 0; n < ${bytes}; n = n + 1) load(${port}_source + n, word[8 * n[31:0] +: 8]);
        ${data_valid} <= 1;
        ${data} <= word;
% if last
        ${last} <= ${port}_left == 1;
% endif
        ${port}_source <= ${port}_source + ${pitch};
        ${port}_left <= ${port}_left - 1;
      end
    end
  end
% endmacro

% macro stores(bytes, address, data, strobe)
for (n = 0; n < ${bytes}; n = n + 1)
        if (|(${strobe} >> n & 1)) store(${address} + n, ${data}[8 * n[31:0] +: 8]);
%- endmacro

% macro interrupt_pin()
  task wait_for_interrupt;
    begin
      repeat (4) @(negedge clk);
      while (!irq) @(negedge clk);
    end
  endtask
% endmacro
