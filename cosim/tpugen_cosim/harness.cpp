// Clocks tpugen_top and plays its two memories. It computes nothing.
//
// rtl_device.py drives it over stdin and stdout. A request is four 64-bit words (a command and
// three arguments), then any data; its answer is one word, then any data.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "Vtpugen_top.h"
#include "verilated.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

enum Command : uint64_t {
  kReset, kSetStalls, kSetLatency, kSetPace, kReserve, kReadRegister, kWriteRegister,
  kReadMemory, kWriteMemory, kWait, kWatch, kReadProbe, kReadClock, kCountStrays
};

constexpr unsigned kPortBytes = sizeof Vtpugen_top::host_read_data;

struct Memory {
  uint64_t base = 0, latency = 0, strays = 0;
  uint64_t cycles = 1, beats = 1;  // it moves at most `beats` in `cycles`, each way
  std::vector<uint8_t> bytes;

  // Null if any of it is outside, which the bus reports as an error.
  uint8_t* at(uint64_t address, uint64_t size) {
    const uint64_t offset = address - base;
    if (offset <= bytes.size() && size <= bytes.size() - offset) return bytes.data() + offset;
    ++strays;
    return nullptr;
  }
};

struct Timing {
  uint64_t now = 0, stall_percent = 0;
  std::minstd_rand random;

  bool goes() { return !stall_percent || random() % 100 >= stall_percent; }
};

// Holds one direction of a memory to its bandwidth. Fractions of a cycle carry over.
class Pace {
 public:
  explicit Pace(const Memory& memory) : memory_(memory) {}

  bool allows(uint64_t now) const { return now >= cycle_; }

  void take(uint64_t now) {
    fraction_ = (now == cycle_ ? fraction_ : 0) + memory_.cycles;
    cycle_ = now + fraction_ / memory_.beats;
    fraction_ %= memory_.beats;
  }

 private:
  const Memory& memory_;
  uint64_t cycle_ = 0, fraction_ = 0;
};

// Answers bursts in order, the first beat `latency` cycles after its request.
class Reader {
 public:
  Reader(Memory& memory, unsigned beat_bytes)
      : memory_(memory), pace_(memory), beat_bytes_(beat_bytes) {}

  void request(const Timing& timing, uint64_t address, unsigned beats) {
    bursts_.push_back({timing.now + memory_.latency, address, beats});
  }

  template <typename Data>
  void answer(Timing& timing, CData& valid, Data& data, CData& error) {
    valid = !bursts_.empty() && bursts_.front().due <= timing.now && pace_.allows(timing.now) &&
            timing.goes();
    if (!valid) return;
    pace_.take(timing.now);
    Burst& burst = bursts_.front();
    const uint8_t* source = memory_.at(burst.address, beat_bytes_);
    error = !source;
    if (source) std::memcpy(&data, source, beat_bytes_);
    burst.address += beat_bytes_;
    if (--burst.beats == 0) bursts_.pop_front();
  }

  void clear() { bursts_.clear(); }

 private:
  struct Burst { uint64_t due, address; unsigned beats; };
  Memory& memory_;
  Pace pace_;
  const unsigned beat_bytes_;
  std::deque<Burst> bursts_;
};

// A burst lands only as it is answered, so a core that reports completion early is caught.
class Writer {
 public:
  explicit Writer(Memory& memory) : memory_(memory), pace_(memory) {}

  bool ready(Timing& timing) { return pace_.allows(timing.now) && timing.goes(); }

  void take(const Timing& timing, uint64_t address, const void* data, uint64_t strobe, bool last) {
    pace_.take(timing.now);
    open_.push_back({address + kPortBytes * open_.size(), strobe});
    std::memcpy(open_.back().data, data, kPortBytes);
    if (!last) return;
    bursts_.push_back({timing.now + memory_.latency, open_});
    open_.clear();
  }

  void answer(Timing& timing, CData& valid, CData& error) {
    valid = !bursts_.empty() && bursts_.front().due <= timing.now && timing.goes();
    if (!valid) return;
    error = false;
    for (const Beat& beat : bursts_.front().beats) {
      uint8_t* target = memory_.at(beat.address, kPortBytes);
      error |= !target;
      for (unsigned n = 0; target && n < kPortBytes; ++n)
        if (beat.strobe >> n & 1) target[n] = beat.data[n];
    }
    bursts_.pop_front();
  }

  void clear() { open_.clear(), bursts_.clear(); }

 private:
  struct Beat { uint64_t address, strobe; uint8_t data[kPortBytes]; };
  struct Burst { uint64_t due; std::vector<Beat> beats; };
  Memory& memory_;
  Pace pace_;
  std::vector<Beat> open_;
  std::deque<Burst> bursts_;
};

class Bench {
 public:
  Memory host, weights;
  Timing timing;
  Vtpugen_top top;
  bool watching = false;
  std::vector<uint64_t> changes;  // of the probe: a cycle, then its value from that cycle on

  Bench(unsigned cols, const char* trace_path)
      : cols_(cols), host_reader_(host, kPortBytes), weight_reader_(weights, cols), writer_(host) {
    // Power-up state is random, and Verilator wants the unused bits of a port to be zero.
    std::memset(&top.weight_read_data, 0, sizeof top.weight_read_data);
    top.registers_write = 0;
#if VM_TRACE
    top.trace(&trace_, 99);
    trace_.open(trace_path);
#endif
  }

  void reset() {
    top.rst = 1;
    for (int cycle = 0; cycle < 4; ++cycle) {
      host_reader_.clear(), weight_reader_.clear(), writer_.clear();
      tick();
    }
    top.rst = 0;
  }

  // The core's outputs all come from registers, so they can be read before the inputs settle.
  void tick() {
    host_reader_.answer(timing, top.host_read_data_valid, top.host_read_data, top.host_read_error);
    weight_reader_.answer(timing, top.weight_read_data_valid, top.weight_read_data,
                          top.weight_read_error);
    writer_.answer(timing, top.host_write_response_valid, top.host_write_error);
    top.host_read_ready = timing.goes();
    top.weight_read_ready = timing.goes();
    top.host_write_ready = writer_.ready(timing);
    if (top.host_read_valid && top.host_read_ready)
      host_reader_.request(timing, top.host_read_address, top.host_read_beats);
    if (top.weight_read_valid && top.weight_read_ready)
      weight_reader_.request(timing, uint64_t{top.weight_read_address} * cols_,
                             top.weight_read_beats);
    if (top.host_write_valid && top.host_write_ready)
      writer_.take(timing, top.host_write_address, &top.host_write_data, top.host_write_strobe,
                   top.host_write_last);
    if (watching && (changes.empty() || changes.back() != top.probe))
      changes.insert(changes.end(), {timing.now, top.probe});
    for (int level : {0, 1}) {
      top.clk = level;
      top.eval();
#if VM_TRACE
      trace_.dump(2 * timing.now + level);
#endif
    }
    ++timing.now;
  }

  uint32_t access(uint64_t offset, bool write, uint32_t value) {
    top.registers_address = offset;
    top.registers_write = write;
    top.registers_write_data = value;
    tick();
    top.registers_write = 0;
    return top.registers_read_data;
  }

 private:
  const unsigned cols_;
  Reader host_reader_, weight_reader_;
  Writer writer_;
#if VM_TRACE
  VerilatedFstC trace_;
#endif
};

void reply(uint64_t value, const void* data = nullptr, uint64_t size = 0) {
  std::fwrite(&value, sizeof value, 1, stdout);
  if (size) std::fwrite(data, 1, size, stdout);
  std::fflush(stdout);
}

}  // namespace

// Arguments: the array's columns, where a tracing build writes its waveform, then any plusargs.
int main(int argc, char** argv) {
  Verilated::randReset(2);
  Verilated::randSeed(1);
  Verilated::commandArgs(argc, argv);
  Verilated::traceEverOn(VM_TRACE);
  Bench bench(std::atoi(argv[1]), argv[2]);

  for (uint64_t request[4]; std::fread(request, sizeof request, 1, stdin);) {
    const auto [command, a, b, c] = request;
    Memory& memory = a ? bench.weights : bench.host;
    switch (command) {
      case kReset:
        bench.reset();
        reply(0);
        break;
      case kSetStalls:
        bench.timing.stall_percent = a;
        bench.timing.random.seed(b + 1);
        reply(0);
        break;
      case kSetLatency:
        memory.latency = b;
        reply(0);
        break;
      case kSetPace:
        memory.cycles = b;
        memory.beats = c;
        reply(0);
        break;
      case kWatch:
        bench.watching = true;
        bench.changes.clear();
        reply(bench.timing.now);
        break;
      case kReadProbe: {
        const uint64_t size = bench.changes.size() * sizeof(uint64_t);
        reply(size, bench.changes.data(), size);
        break;
      }
      case kReadClock:
        reply(bench.timing.now);
        break;
      case kCountStrays:
        reply(bench.host.strays + bench.weights.strays);
        break;
      case kReserve:
        memory.base = b;
        memory.bytes.assign(c, 0);
        reply(0);
        break;
      case kReadRegister:
      case kWriteRegister:
        reply(bench.access(a, command == kWriteRegister, b));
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
        for (uint64_t cycle = 0; cycle < a && !bench.top.irq; ++cycle) bench.tick();
        reply(bench.top.irq);
        break;
    }
  }
#if VM_COVERAGE
  VerilatedCov::write();
#endif
}
