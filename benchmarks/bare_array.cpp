// Clocks the systolic array alone, with new operands in every cycle. Its argument is the cycles.

#include <cstdio>
#include <cstdlib>
#include <random>

#include "Vtpugen_top.h"

int main(int, char** argv) {
  Vtpugen_top array;
  std::minstd_rand random;
  unsigned checksum = 0;
  array.dense = 0xFF;
  for (long cycle = 0, cycles = std::atol(argv[1]); cycle < cycles; ++cycle) {
    array.x = array.x << 8 ^ random();
    array.weights = array.weights << 8 ^ random();
    array.load = 1 << cycle % 8;
    array.swap = cycle % 8 == 0;
    for (int level : {0, 1}) {
      array.clk = level;
      array.eval();
    }
    checksum += array.sums[0];
  }
  std::printf("%u\n", checksum);
}
