// Clocks any number of tpugen_top in lock step, and plays their memories and their cables.
// It computes nothing.
//
// rtl_device.py drives it over stdin and stdout. A request is five 64-bit words (a command, a chip
// and three arguments), then any data; its answer is one word, then any data.

#include <cstdio>
#include <cstdlib>

#include "chip.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

enum Command : uint64_t {
  kReset, kSetStalls, kSetLatency, kSetPace, kReserve, kReadRegister, kWriteRegister,
  kReadMemory, kWriteMemory, kWait, kWatch, kReadProbe, kReadClock, kCountStrays,
  kPrepareWrite, kIdle, kUnplug, kPlug, kCut, kSetNoise, kSetPaths, kJoin, kFail, kGrow, kWaitForAny
};

struct Pod {
  std::deque<Chip<Vtpugen_top>> chips;
  std::vector<Wire> wires;
  Noise noise;
  unsigned link_bytes = 0;

  void tick() {
    for (Wire& wire : wires) {
      Word word = wire.pass(chips[wire.from.chip].sends(wire.from.port, link_bytes));
      noise.apply(word, 8 * link_bytes);
      chips[wire.to.chip].gets(wire.to.port, link_bytes, word);
    }
    for (auto& chip : chips) chip.hear_sibling();
    for (auto& chip : chips) chip.tick();
  }

  bool interrupts() const {
    return std::any_of(chips.begin(), chips.end(), [](auto& chip) { return chip.interrupts(); });
  }
};

void reply(uint64_t value = 0, const void* data = nullptr, uint64_t size = 0) {
  std::fwrite(&value, sizeof value, 1, stdout);
  if (size) std::fwrite(data, 1, size, stdout);
  std::fflush(stdout);
}

}  // namespace

// Arguments: the chips, the array's columns, a link's bytes, where a tracing build writes its
// waveform, then any plusargs.
int main(int argc, char** argv) {
  Verilated::randReset(2);
  Verilated::randSeed(1);
  Verilated::commandArgs(argc, argv);
  Verilated::traceEverOn(VM_TRACE);
  Pod pod;
  for (int n = std::atoi(argv[1]); n; --n) pod.chips.emplace_back(std::atoi(argv[2]), argv[4]);
  pod.link_bytes = std::atoi(argv[3]);

  for (uint64_t request[5]; std::fread(request, sizeof request, 1, stdin);) {
    const auto [command, number, a, b, c] = request;
    auto& chip = pod.chips.at(number);
    Memory& memory = a ? chip.weights : chip.host;
    switch (command) {
      case kReset:
        chip.top.rst = 1;
        for (int cycle = 0; cycle < 4; ++cycle) pod.tick();
        chip.top.rst = 0;
        reply();
        break;
      case kSetStalls:
        chip.timing.stall_percent = a;
        chip.timing.random.seed(b + 1);
        reply();
        break;
      case kSetLatency:
        memory.latency = b;
        reply();
        break;
      case kSetPace:
        memory.step = b;
        chip.timing.ticks = c;
        reply();
        break;
      case kSetPaths:
        chip.timing.is_shared = a;
        chip.timing.bursts = b;
        reply();
        break;
      case kWatch:
        chip.watching = true;
        chip.changes.clear();
        reply(chip.timing.now);
        break;
      case kReadProbe: {
        const uint64_t size = chip.changes.size() * sizeof(uint64_t);
        reply(size, chip.changes.data(), size);
        break;
      }
      case kReadClock:
        reply(chip.timing.now);
        break;
      case kCountStrays:
        reply(chip.host.strays + chip.weights.strays);
        break;
      case kReserve:
        memory.base = b;
        memory.bytes.assign(c, 0);
        reply();
        break;
      case kGrow:
        memory.bytes.resize(b);
        reply();
        break;
      case kReadRegister:
      case kWriteRegister:
      case kPrepareWrite:
        chip.access(a, command != kReadRegister, b);
        if (command != kPrepareWrite) pod.tick();
        reply(chip.register_value());
        break;
      case kReadMemory:
      case kWriteMemory: {
        uint8_t* bytes = memory.at(memory.base + b, c);
        if (c && !bytes) return EXIT_FAILURE;
        if (command == kWriteMemory && std::fread(bytes, 1, c, stdin) != c) return EXIT_FAILURE;
        reply(0, bytes, command == kReadMemory ? c : 0);
        break;
      }
      case kWait:
      case kIdle:
        for (uint64_t n = 0; n < a && (command == kIdle || !chip.interrupts()); ++n) pod.tick();
        reply(chip.interrupts());
        break;
      case kWaitForAny:
        for (uint64_t n = 0; n < a && !pod.interrupts(); ++n) pod.tick();
        reply();
        break;
      case kUnplug:
        pod.wires.clear();
        for (auto& each : pod.chips) each.unplug();
        reply();
        break;
      case kPlug:  // `b` is the far chip's number, times 256, and its port
        pod.wires.emplace_back(End{number, a}, End{b / 256, b % 256}, c);
        reply();
        break;
      case kJoin:
        chip.join(&pod.chips.at(a), b);
        reply();
        break;
      case kFail:
        chip.fails_at = std::min(chip.fails_at, chip.timing.now + a);
        reply();
        break;
      case kCut:
        chip.cut_at.at(a) = std::min(chip.cut_at.at(a), chip.timing.now + b);
        reply();
        break;
      case kSetNoise:  // one bit in `a`
        pod.noise.set(a ? 1.0 / a : 0, b);
        reply();
        break;
    }
  }
#if VM_COVERAGE
  VerilatedCov::write();
#endif
}
