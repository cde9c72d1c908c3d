// One tpugen_top, with its two memories.

#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "Vtpugen_top.h"
#include "cables.h"
#include "memories.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

// A core with no weight port has no probe either.
template <typename Top, typename = void> constexpr unsigned kRowBytes = 0;
template <typename Top>
constexpr unsigned kRowBytes<Top, std::void_t<decltype(Top::weight_read_data)>> =
    sizeof Top::weight_read_data;
template <typename Top, typename = void> constexpr bool kWritesWeights = false;
template <typename Top>
constexpr bool kWritesWeights<Top, std::void_t<decltype(Top::weight_write_valid)>> = true;
template <typename Top, typename = void> constexpr bool kHasLinks = false;
template <typename Top>
constexpr bool kHasLinks<Top, std::void_t<decltype(Top::links_tx_first)>> = true;
template <typename Top, typename = void> constexpr bool kHasSibling = false;
template <typename Top>
constexpr bool kHasSibling<Top, std::void_t<decltype(Top::links_sibling_tx)>> = true;

// It is a template so that the ports of optional blocks need not exist.
template <typename Top>
class Chip {
 public:
  Memory host, weights;
  Timing timing;
  Top top;
  bool watching = false;
  std::vector<uint64_t> changes;  // of the probe: a cycle, then its value from that cycle on
  std::array<uint64_t, 8> cut_at;  // the cycle in which each port dies
  uint64_t fails_at = UINT64_MAX;  // and the whole chip
  const Chip* sibling = nullptr;   // whose CMEM is joined to its own

  Chip(unsigned cols, const char* trace_path) : cols_(cols) {
    // Power-up state is random, and Verilator wants the unused bits of a port to be zero.
    if constexpr (kRowBytes<Top> > 0) std::memset(&top.weight_read_data, 0, kRowBytes<Top>);
    top.registers_write = 0;
    top.rst = 1;
    cut_at.fill(UINT64_MAX);
    unplug();
#if VM_TRACE
    top.trace(&trace_, 99);
    trace_.open(trace_path);
#endif
  }

  void unplug() {
    if constexpr (kHasLinks<Top>) {
      std::memset(&top.links_rx_data, 0, sizeof top.links_rx_data);
      top.links_rx_first = 0;
    }
    join(nullptr, false);
  }

  void join(const Chip* other, bool is_second) {
    sibling = other;
    if constexpr (kHasSibling<Top>) {
      std::memset(&top.links_sibling_rx, 0, sizeof top.links_sibling_rx);
      top.links_sibling_second = is_second;
    }
  }

  void hear_sibling() {
    if constexpr (kHasSibling<Top>) {
      if (!sibling) return;
      constexpr size_t size = sizeof top.links_sibling_rx;
      if (sibling->has_failed()) std::memset(&top.links_sibling_rx, 0, size);
      else std::memcpy(&top.links_sibling_rx, &sibling->top.links_sibling_tx, size);
    }
  }

  // It then has no clock, its pins are low, and its registers read as a missing device's do.
  bool has_failed() const { return timing.now >= fails_at; }
  bool interrupts() const { return top.irq && !has_failed(); }
  uint32_t register_value() const { return has_failed() ? UINT32_MAX : top.registers_read_data; }

  Word sends(unsigned port, unsigned size) const {
    Word word;
    if constexpr (kHasLinks<Top>) {
      std::memcpy(word.data, reinterpret_cast<uint8_t*>(&top.links_tx_data) + port * size, size);
      word.first = top.links_tx_first >> port & 1;
    }
    return timing.now < cut_at[port] && !has_failed() ? word : Word();
  }

  void gets(unsigned port, unsigned size, Word word) {
    if (timing.now >= cut_at[port]) word = Word();
    if constexpr (kHasLinks<Top>) {
      std::memcpy(reinterpret_cast<uint8_t*>(&top.links_rx_data) + port * size, word.data, size);
      top.links_rx_first = (top.links_rx_first & ~(1 << port)) | word.first << port;
    }
  }

  // The core's outputs all come from registers, so they can be read before the inputs settle.
  void tick() {
    if (has_failed()) return void(++timing.now);
    if (top.rst) {
      host_reader_.clear(), weight_reader_.clear(), host_writer_.clear(), weight_writer_.clear();
      for (Path& each : paths_) each.clear();
    }
    host_reader_.answer(timing, top.host_read_data_valid, top.host_read_data, top.host_read_error);
    if constexpr (kRowBytes<Top> > 0)
      weight_reader_.answer(timing, top.weight_read_data_valid, top.weight_read_data,
                            top.weight_read_error);
    host_writer_.answer(timing, top.host_write_response_valid, top.host_write_error);
    top.host_read_ready = host_reader_.request(timing, path(0), top.host_read_valid,
                                               top.host_read_address, top.host_read_beats);
    if constexpr (kRowBytes<Top> > 0)
      top.weight_read_ready =
          weight_reader_.request(timing, path(1), top.weight_read_valid,
                                 uint64_t{top.weight_read_address} * cols_, top.weight_read_beats);
    top.host_write_ready =
        host_writer_.ready(timing, path(2), top.host_write_valid, top.host_write_beats);
    if (top.host_write_valid && top.host_write_ready)
      host_writer_.take(timing, top.host_write_address, &top.host_write_data,
                        &top.host_write_strobe, top.host_write_last);
    if constexpr (kWritesWeights<Top>) {
      weight_writer_.answer(timing, top.weight_write_response_valid, top.weight_write_error);
      top.weight_write_ready = weight_writer_.ready(timing, path(3), top.weight_write_valid, 1);
      if (top.weight_write_valid && top.weight_write_ready)
        weight_writer_.take(timing, uint64_t{top.weight_write_address} * cols_,
                            &top.weight_write_data, &top.weight_write_strobe, top.weight_write_last);
    }
    if constexpr (kRowBytes<Top> > 0) {
      if (watching && (changes.empty() || changes.back() != top.probe))
        changes.insert(changes.end(), {timing.now, top.probe});
    }
    for (int level : {0, 1}) {
      top.clk = level;
      top.eval();
#if VM_TRACE
      trace_.dump(2 * timing.now + level);
#endif
    }
    top.registers_write = 0;
    ++timing.now;
  }

  // It takes effect with the next tick.
  void access(uint64_t offset, bool write, uint32_t value) {
    top.registers_address = offset;
    top.registers_write = write;
    top.registers_write_data = value;
  }

 private:
  Path& path(unsigned number) { return paths_[timing.is_shared ? 0 : number]; }

  static constexpr unsigned kPortBytes = sizeof Top::host_read_data;
  const unsigned cols_;
  std::array<Path, 4> paths_;
  Reader host_reader_{host, kPortBytes}, weight_reader_{weights, cols_};
  Writer<kPortBytes> host_writer_{host, kPortBytes};
  Writer<std::max(kRowBytes<Top>, 1u)> weight_writer_{weights, cols_};
#if VM_TRACE
  VerilatedFstC trace_;
#endif
};
