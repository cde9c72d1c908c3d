// A chip's memories, and the ports through which it reads and writes them.

#pragma once

#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "verilated.h"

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
template <unsigned kBeatBytes>
class Writer {
 public:
  Writer(Memory& memory, unsigned beat_bytes)
      : memory_(memory), pace_(memory), beat_bytes_(beat_bytes) {}

  bool ready(Timing& timing) { return pace_.allows(timing.now) && timing.goes(); }

  void take(const Timing& timing, uint64_t address, const void* data, const void* strobe, bool last) {
    pace_.take(timing.now);
    open_.push_back({address + beat_bytes_ * open_.size()});
    std::memcpy(open_.back().data, data, beat_bytes_);
    std::memcpy(open_.back().strobe, strobe, (beat_bytes_ + 7) / 8);
    if (!last) return;
    bursts_.push_back({timing.now + memory_.latency, open_});
    open_.clear();
  }

  void answer(Timing& timing, CData& valid, CData& error) {
    valid = !bursts_.empty() && bursts_.front().due <= timing.now && timing.goes();
    if (!valid) return;
    error = false;
    for (const Beat& beat : bursts_.front().beats) {
      uint8_t* target = memory_.at(beat.address, beat_bytes_);
      error |= !target;
      for (unsigned n = 0; target && n < beat_bytes_; ++n)
        if (beat.strobe[n / 8] >> n % 8 & 1) target[n] = beat.data[n];
    }
    bursts_.pop_front();
  }

  void clear() { open_.clear(), bursts_.clear(); }

 private:
  struct Beat { uint64_t address; uint8_t data[kBeatBytes], strobe[(kBeatBytes + 7) / 8]; };
  struct Burst { uint64_t due; std::vector<Beat> beats; };
  Memory& memory_;
  Pace pace_;
  const unsigned beat_bytes_;
  std::vector<Beat> open_;
  std::deque<Burst> bursts_;
};
