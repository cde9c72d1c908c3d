// One way of a cable between two chips. It delays words, and can flip their bits or be cut.

#pragma once

#include <cstdint>
#include <random>
#include <vector>

struct Word {
  uint8_t data[32] = {};
  bool first = false;
};

// Picks the bits to flip, of all that pass through it.
class Noise {
 public:
  void set(double rate, uint64_t seed) {
    rate_ = rate;
    random_.seed(seed);
    if (rate_) sound_bits_ = gap();
  }

  void apply(Word& word, unsigned data_bits) {
    if (!rate_) return;
    for (; sound_bits_ <= data_bits; sound_bits_ += 1 + gap()) {
      if (sound_bits_ == data_bits) word.first = !word.first;
      else word.data[sound_bits_ / 8] ^= 1 << sound_bits_ % 8;
    }
    sound_bits_ -= data_bits + 1;
  }

 private:
  uint64_t gap() { return std::geometric_distribution<uint64_t>(rate_)(random_); }

  double rate_ = 0;
  uint64_t sound_bits_ = 0;
  std::mt19937_64 random_;
};

struct End { uint64_t chip, port; };

class Wire {
 public:
  End from, to;

  Wire(End from, End to, uint64_t latency) : from(from), to(to), words_(latency) {}

  // Takes this cycle's word, and gives the one from `latency` cycles ago.
  Word pass(Word word) {
    std::swap(word, words_[place_]);
    place_ = (place_ + 1) % words_.size();
    return word;
  }

 private:
  std::vector<Word> words_;
  size_t place_ = 0;
};
