// Clocks the system, loads and reads its memory through its bus, and passes requests to its
// firmware. It computes nothing.
//
// machine.py drives it over stdin and stdout. A request is four 64-bit words (a command and three
// arguments), then any data; its answer is one word, then any data.

#include <unistd.h>

#include <cstdio>
#include <vector>

#include "Vtpugen_top.h"
#include "verilated.h"

enum Command : uint64_t { kReset, kStart, kWrite, kRead, kRequest, kWait };

int main() {
  std::FILE* replies = fdopen(dup(1), "wb");
  dup2(2, 1);  // whatever the Verilog prints must not pass for an answer
  Verilated::randReset(2);
  Verilated::randSeed(1);
  Vtpugen_top top;
  const auto tick = [&] {
    for (int level : {0, 1}) top.clk = level, top.eval();
  };
  const auto transfer = [&](uint64_t address, bool writes, uint32_t& word) {
    top.load_stb = 1, top.load_we = writes, top.load_adr = address / 4, top.load_dat_w = word;
    for (top.eval(); !top.load_ack;) tick();
    word = top.load_dat_r;
    tick();
    top.load_stb = 0;
  };
  top.load_stb = top.load_we = top.load_adr = 0;

  for (uint64_t request[4]; std::fread(request, sizeof request, 1, stdin);) {
    const auto [command, a, b, c] = request;
    std::vector<uint32_t> words(command == kWrite || command == kRead ? b : 0);
    uint64_t answer = 0;
    switch (command) {
      case kReset:  // the CPU stays in reset
        top.rst = top.cpu_rst = 1, top.request = 0;
        for (int cycle = 0; cycle < 16; ++cycle) tick();
        top.rst = 0;
        break;
      case kStart:
        top.cpu_rst = 0;
        break;
      case kWrite:
      case kRead:
        if (command == kWrite && std::fread(words.data(), 4, b, stdin) != b) return 1;
        for (uint64_t n = 0; n < b; ++n) transfer(a + 4 * n, command == kWrite, words[n]);
        tick();
        break;
      case kRequest:
        top.request = a, top.first = b, top.second = c;
        break;
      case kWait:  // the answer is above whether it has come
        for (uint64_t n = 0; n < a && top.answered != top.request; ++n) tick();
        answer = uint64_t{top.answer} << 1 | (top.answered == top.request);
        break;
    }
    std::fwrite(&answer, sizeof answer, 1, replies);
    if (command == kRead) std::fwrite(words.data(), 4, b, replies);
    std::fflush(replies);
  }
}
