// Clocks a board's top level, and is the far end of its UART. It touches no other signal.
//
// A request on stdin is a 64-bit length, then bytes to send. Its answer is the length of what came
// back, those bytes, and the clock count so far. The clock runs only during a request.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "Vtpugen_top.h"
#include "verilated.h"

namespace {

class Line {
 public:
  std::vector<uint8_t> received;
  uint64_t now = 0;

  explicit Line(unsigned divisor) : divisor_(divisor) { top_.rx = 1; }

  void send(uint8_t byte) {
    for (unsigned frame = 0x200 | byte << 1; frame; frame >>= 1) {
      top_.rx = frame & 1;
      for (unsigned n = 0; n < divisor_; ++n) tick();
    }
  }

  // Until nothing has come for `patience` clocks, or an answer has been over for a byte's time.
  void listen(uint64_t patience) {
    for (uint64_t quiet = 0; quiet < (received.empty() ? patience : 10 * divisor_);) {
      tick();
      quiet = clocks_in_byte_ ? 0 : quiet + 1;
    }
  }

 private:
  void tick() {
    for (int level : {0, 1}) {
      top_.oscillator = level;
      top_.eval();
    }
    ++now;
    if (!clocks_in_byte_ && top_.tx) return;
    const unsigned bit = clocks_in_byte_ / divisor_;
    if (clocks_in_byte_++ % divisor_ != divisor_ / 2) return;
    if (bit < 9) {
      byte_ = byte_ >> 1 | top_.tx << 7;
    } else {
      if (top_.tx) received.push_back(byte_);
      clocks_in_byte_ = 0;
    }
  }

  const unsigned divisor_;
  Vtpugen_top top_;
  unsigned clocks_in_byte_ = 0;
  uint8_t byte_ = 0;
};

}  // namespace

// The argument is the clocks in a bit.
int main(int, char** argv) {
  constexpr uint64_t kPatience = 2000;  // longer than the reset, or than storing a whole frame
  Verilated::randReset(2);
  Verilated::randSeed(1);
  const unsigned divisor = std::atoi(argv[1]);
  Line line(divisor);
  line.listen(kPatience);

  for (uint64_t size; std::fread(&size, sizeof size, 1, stdin);) {
    while (size--) line.send(std::getchar());
    line.listen(kPatience + 10 * divisor);
    size = line.received.size();
    std::fwrite(&size, sizeof size, 1, stdout);
    if (size) std::fwrite(line.received.data(), 1, size, stdout);
    std::fwrite(&line.now, sizeof line.now, 1, stdout);
    std::fflush(stdout);
    line.received.clear();
  }
}
