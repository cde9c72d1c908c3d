// A chip's memories, and the ports through which it reads and writes them.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <vector>

#include "verilated.h"

struct Memory {
  uint64_t base = 0, latency = 0, strays = 0;
  uint64_t step = 1;  // ticks from one beat to the next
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
  uint64_t ticks = 1;   // to a cycle, so that fractions of one carry over
  uint64_t bursts = 0;  // in flight on a path, or 0 for any number
  bool is_shared = false;
  std::minstd_rand random;

  bool goes() { return !stall_percent || random() % 100 >= stall_percent; }
  bool has_reached(uint64_t tick) const { return tick < (now + 1) * ticks; }
};

// One direction of a memory, or the port that all share. It serves bursts as they are offered.
class Path {
 public:
  struct Booking { uint64_t taken, tick; };  // the cycle of the request, and the first beat's tick

  // A read waits `before` its beats, and a write `after` them.
  Booking book(const Timing& timing, unsigned beats, uint64_t step, uint64_t before, uint64_t after) {
    uint64_t taken = timing.now;
    if (timing.bursts && ends_.size() >= timing.bursts) {
      taken = std::max(taken, ends_.front());
      ends_.pop_front();
    }
    const uint64_t start = std::max((taken + before) * timing.ticks, free_);
    free_ = start + beats * step;
    if (timing.bursts) ends_.push_back((free_ - step) / timing.ticks + after + 1);
    return {taken, start};
  }

  void clear() { free_ = 0, ends_.clear(); }

 private:
  uint64_t free_ = 0;
  std::deque<uint64_t> ends_;
};

// Answers bursts in order, the first beat `latency` cycles after its request.
class Reader {
 public:
  Reader(Memory& memory, unsigned beat_bytes) : memory_(memory), beat_bytes_(beat_bytes) {}

  // Returns whether a request can be taken in this cycle.
  bool request(Timing& timing, Path& path, bool valid, uint64_t address, unsigned beats) {
    if (!timing.goes()) return false;
    if (!valid) return true;
    if (!offered_) offered_ = path.book(timing, beats, memory_.step, memory_.latency, 0);
    if (timing.now < offered_->taken) return false;
    bursts_.push_back({offered_->tick, address, beats});
    offered_.reset();
    return true;
  }

  template <typename Data>
  void answer(Timing& timing, CData& valid, Data& data, CData& error) {
    valid = !bursts_.empty() && timing.has_reached(bursts_.front().tick) && timing.goes();
    if (!valid) return;
    Burst& burst = bursts_.front();
    const uint8_t* source = memory_.at(burst.address, beat_bytes_);
    error = !source;
    if (source) std::memcpy(&data, source, beat_bytes_);
    burst.address += beat_bytes_;
    burst.tick += memory_.step;
    if (--burst.beats == 0) bursts_.pop_front();
  }

  void clear() { offered_.reset(), bursts_.clear(); }

 private:
  struct Burst { uint64_t tick, address; unsigned beats; };
  Memory& memory_;
  const unsigned beat_bytes_;
  std::optional<Path::Booking> offered_;
  std::deque<Burst> bursts_;
};

// A burst lands only as it is answered, so a core that reports completion early is caught.
template <unsigned kBeatBytes>
class Writer {
 public:
  Writer(Memory& memory, unsigned beat_bytes) : memory_(memory), beat_bytes_(beat_bytes) {}

  bool ready(Timing& timing, Path& path, bool valid, unsigned beats) {
    if (valid && !tick_) tick_ = path.book(timing, beats, memory_.step, 0, memory_.latency).tick;
    return (!tick_ || timing.has_reached(*tick_)) && timing.goes();
  }

  void take(const Timing& timing, uint64_t address, const void* data, const void* strobe, bool last) {
    *tick_ += memory_.step;
    open_.push_back({address + beat_bytes_ * open_.size()});
    std::memcpy(open_.back().data, data, beat_bytes_);
    std::memcpy(open_.back().strobe, strobe, (beat_bytes_ + 7) / 8);
    if (!last) return;
    bursts_.push_back({timing.now + memory_.latency, open_});
    open_.clear();
    tick_.reset();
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

  void clear() { tick_.reset(), open_.clear(), bursts_.clear(); }

 private:
  struct Beat { uint64_t address; uint8_t data[kBeatBytes], strobe[(kBeatBytes + 7) / 8]; };
  struct Burst { uint64_t due; std::vector<Beat> beats; };
  Memory& memory_;
  const unsigned beat_bytes_;
  std::optional<uint64_t> tick_;  // from which the open burst's next beat may move
  std::vector<Beat> open_;
  std::deque<Burst> bursts_;
};
