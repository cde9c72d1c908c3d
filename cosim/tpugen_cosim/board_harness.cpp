// Clocks a board, and is the far end of its UART and of its Ethernet PHY. It computes nothing.
//
// board_ports.py drives it over stdin and stdout. A request is three 64-bit words (a command and
// two arguments), then any data; its answer is one word, then any data.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "Vtpugen_top.h"
#include "verilated.h"
#include "verilated_syms.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

using Bytes = std::vector<uint8_t>;
enum Command : uint64_t { kSerial, kEthernet, kListen, kClocks, kPreload, kInspect };
constexpr uint8_t kEnd = 0xC0;

struct Uart {
  const unsigned divisor;
  std::deque<bool> levels{};  // of the bits still to send
  Bytes received{};
  unsigned clocks_out = 0, clocks_in = 0;
  uint8_t byte = 0;

  void send(uint8_t data) {
    for (unsigned frame = 0x200 | data << 1; frame; frame >>= 1) levels.push_back(frame & 1);
  }

  bool is_busy() const { return clocks_in || !levels.empty(); }
  bool has_frame() const { return received.size() > 1 && received.back() == kEnd; }

  void tick(Vtpugen_top& top) {
    top.rx = levels.empty() || levels.front();
    if (!levels.empty() && ++clocks_out == divisor) levels.pop_front(), clocks_out = 0;
    if (!clocks_in && top.tx) return;
    const unsigned bit = clocks_in / divisor;
    if (clocks_in++ % divisor != divisor / 2) return;
    if (bit < 9) {
      byte = byte >> 1 | top.tx << 7;
    } else {
      if (top.tx) received.push_back(byte);
      clocks_in = 0;
    }
  }
};

struct Phy {
  static constexpr unsigned kGap = 24;  // bytes of CRC, silence and preamble between two frames
  struct Frame {
    uint64_t due;
    Bytes bytes;
  };
  std::deque<Frame> frames;
  Bytes received;
  size_t place = 0;
  bool has_frame = false;

  bool is_busy() const { return !frames.empty() || !received.empty(); }

  void tick(Vtpugen_top& top, uint64_t now) {
    top.sink_valid = 0;
    if (!frames.empty() && now >= frames.front().due) {
      const Bytes& bytes = frames.front().bytes;
      if (place < bytes.size()) top.sink_valid = 1, top.sink_data = bytes[place];
      if (++place == bytes.size() + kGap) frames.pop_front(), place = 0;
    }
    if (top.source_valid) received.push_back(top.source_data);
    has_frame = !top.source_valid && !received.empty();
  }
};

// The banks of LiteDRAM's model. Addresses count along a row, then through the banks.
struct Dram {
  const uint64_t port_bytes, used_bytes, row_words;
  std::vector<uint8_t*> banks{};

  void find() {
    for (const auto& [name, scope] : *Verilated::scopeNameMap()) {
      for (std::string bank = "mem"; const auto* found = scope->varFind(bank.c_str());) {
        banks.push_back(static_cast<uint8_t*>(found->datap()));
        bank = "mem_" + std::to_string(banks.size());
      }
    }
  }

  uint8_t& at(uint64_t address) {
    const uint64_t word = address / used_bytes, row = word / row_words;
    const uint64_t index = row / banks.size() * row_words + word % row_words;
    return banks[row % banks.size()][index * port_bytes + address % used_bytes];
  }
};

struct Board {
  const int64_t core_mhz, dram_mhz;
  Uart uart;
  Phy phy{};
  Vtpugen_top top{};
  uint64_t now = 0;  // in the core's clocks
  int64_t lead = 0;  // of the core's next edge over the DRAM's

  // To just after the core's next rising edge.
  void tick() {
    for (; lead > 0; lead -= core_mhz) {
      top.oscillator = 0;
      for (int level : {0, 1}) top.dram_clock = level, top.eval();
      phy.tick(top, now);
    }
    if (top.oscillator) top.oscillator = 0, top.eval();
    top.oscillator = 1, top.eval();
    uart.tick(top);
    lead += dram_mhz, ++now;
  }

  // Until a frame has come, or both lines have been silent for `patience` clocks.
  Bytes listen(uint64_t patience) {
    for (uint64_t quiet = 0; quiet < patience && !uart.has_frame() && !phy.has_frame;) {
      tick();
      quiet = uart.is_busy() || phy.is_busy() ? 0 : quiet + 1;
    }
    Bytes heard;
    heard.swap(std::exchange(phy.has_frame, false) ? phy.received : uart.received);
    return heard;
  }
};

}  // namespace

// The arguments are the fields of `Uart`, `Board` and `Dram` that never change, then any plusargs.
int main(int argc, char** argv) {
  constexpr uint64_t kResetClocks = 1000;
  std::FILE* replies = fdopen(dup(1), "wb");
  dup2(2, 1);  // whatever the Verilog prints must not pass for an answer
  Verilated::randReset(2);
  Verilated::randSeed(1);
  Verilated::commandArgs(argc, argv);
  const auto number = [&](int place) { return static_cast<unsigned>(std::atoi(argv[place])); };
  Board board{number(2), number(3), Uart{number(1)}};
  Dram dram{number(4), number(5), number(6)};
  board.top.rx = 1, board.top.sink_valid = board.top.oscillator = board.top.dram_clock = 0;
  while (board.now < kResetClocks) board.tick();
  board.uart.received.clear();
  dram.find();

  for (uint64_t request[3]; std::fread(request, sizeof request, 1, stdin);) {
    const auto [command, size, argument] = request;
    Bytes given(command == kInspect ? 0 : size), taken;
    if (size && std::fread(given.data(), 1, given.size(), stdin) != given.size()) return 1;
    switch (command) {
      case kSerial:
        for (uint8_t byte : given) board.uart.send(byte);
        break;
      case kEthernet:
        board.phy.frames.push_back({board.now + argument, given});
        break;
      case kListen:
        taken = board.listen(argument);
        break;
      case kPreload:
        for (uint64_t n = 0; n < size; ++n) dram.at(argument + n) = given[n];
        break;
      case kInspect:
        for (uint64_t n = 0; n < size; ++n) taken.push_back(dram.at(argument + n));
        break;
    }
    const uint64_t answer = command == kClocks ? board.now : taken.size();
    std::fwrite(&answer, sizeof answer, 1, replies);
    if (!taken.empty()) std::fwrite(taken.data(), 1, taken.size(), replies);
    std::fflush(replies);
  }
#if VM_COVERAGE
  VerilatedCov::write();
#endif
}
