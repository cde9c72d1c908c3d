/* From tpugen: a softmax in fixed point, and one in float. */
#include "tpu_arithmetic.h"

#define FIXED(real, bits) ((int32_t)((real) * (double)(INT64_C(1) << (bits)) + ((real) < 0 ? -0.5 : 0.5)))

enum { DIFFERENCE_BITS = 26, SUM_BITS = 19 }; /* after the point */

/* e^x in Q0.31, for x <= 0: a series on its last quarter, and a factor for each other bit. */
static int32_t exponential(int32_t x) {
    static const int32_t factors[] = {
        FIXED(0.7788007830714049, 31),  FIXED(0.6065306597126334, 31),
        FIXED(0.36787944117144233, 31), FIXED(0.1353352832366127, 31),
        FIXED(0.01831563888873418, 31), FIXED(0.00033546262790251185, 31),
        FIXED(1.1253517471925912e-07, 31),
    };
    const int32_t quarter = INT32_C(1) << (DIFFERENCE_BITS - 2), centre = FIXED(0.8824969025845955, 31);
    if (!x) return INT32_MAX;
    const int32_t last = (x & (quarter - 1)) - quarter;
    const int32_t t = tpu_shift_left(last, 31 - DIFFERENCE_BITS) + FIXED(0.125, 31);
    const int32_t t2 = tpu_multiply_high(t, t), t3 = tpu_multiply_high(t2, t);
    const int32_t thirds = tpu_shift_right(tpu_multiply_high(t2, t2), 2) + t3;
    const int32_t higher = tpu_shift_right(tpu_multiply_high(thirds, FIXED(1 / 3.0, 31)) + t2, 1);
    int32_t result = centre + tpu_multiply_high(centre, t + higher);
    for (int bit = 0; bit < 7; bit++)
        if ((last - x) & (quarter << bit)) result = tpu_multiply_high(result, factors[bit]);
    return result;
}

/* 1 / (1 + x) in Q0.31, for x from 0 to 1, by three Newton steps. */
static int32_t reciprocal(int32_t x) {
    const int32_t half = (int32_t)(((uint32_t)x + UINT32_C(0x80000000)) >> 1);
    int32_t estimate = FIXED(48 / 17.0, 29) + tpu_multiply_high(half, FIXED(-32 / 17.0, 29));
    for (int step = 0; step < 3; step++) {
        const int32_t error = FIXED(1.0, 29) - tpu_multiply_high(half, estimate);
        estimate += tpu_multiply_high(estimate, error) * 4;
    }
    return estimate >= INT32_C(1) << 30 ? INT32_MAX : estimate * 2;
}

/* Of a value so many steps below the largest; 0 if that is too far to count. */
static int32_t weight(int32_t below, tpu_fixed scale) {
    if (below > (INT32_C(31) << DIFFERENCE_BITS) >> scale.exponent) return 0;
    return exponential(tpu_rescale(-below, scale));
}

void tpu_softmax_bytes(const uint8_t *input, uint8_t *output, uint32_t depth, uint32_t step,
                       double scale, uint8_t flip) {
    const double scaled = scale * (INT32_C(1) << DIFFERENCE_BITS);
    const tpu_fixed fixed = tpu_fixed_point(scaled < INT32_MAX ? scaled : INT32_MAX);
    const uint8_t order = flip ^ 0x80; /* makes the bytes rise with their values */
    int32_t most = 0, length = 0;
    uint32_t total = 0;
    for (uint32_t n = 0; n < depth; n++)
        if ((input[n * step] ^ order) > most) most = input[n * step] ^ order;
    for (uint32_t n = 0; n < depth; n++)
        total += (uint32_t)tpu_shift_right(weight(most - (input[n * step] ^ order), fixed), 31 - SUM_BITS);
    while (length < 32 && total >> length) length++;
    if (!length) return;
    const int32_t inverse = reciprocal((int32_t)((total << (32 - length)) - UINT32_C(0x80000000)));
    for (uint32_t n = 0; n < depth; n++) {
        const int32_t share = tpu_multiply_high(inverse, weight(most - (input[n * step] ^ order), fixed));
        const int32_t steps = tpu_shift_right(share, length - 1 - SUM_BITS + 31 - 8);
        output[n * step] = (uint8_t)(tpu_clamp(steps, 0, 255) ^ order);
    }
}

/* For x <= 0, rounded as glibc's expf is: a power of 2 in steps of 1/32, times Arm's cubic. */
static float float_exponential(float x) {
    static const double fractions[] = { /* 2^(-n/32) */
        1.0, 0.9785720620877001, 0.9576032806985737, 0.93708381705515,
        0.9170040432046712, 0.8973545375015536, 0.8781260801866497, 0.859309649061239,
        0.8408964152537145, 0.8228777390769825, 0.8052451659746271, 0.7879904225539432,
        0.7711054127039704, 0.7545822137967114, 0.7384130729697497, 0.7225904034885233,
        0.7071067811865476, 0.691954940981916, 0.6771277734684463, 0.6626183215798707,
        0.6484197773255048, 0.6345254785958666, 0.620928906036742, 0.6076236799902345,
        0.5946035575013605, 0.5818624293887887, 0.5693943173783458, 0.5571933712979462,
        0.5452538663326288, 0.5335702003384118, 0.5221368912137069, 0.5109485743270583,
    };
    if (!(x > -128)) return x < 0 ? 0 : x;
    const double twos = x * 1.4426950408889634;
    const int32_t steps = (int32_t)(0.5 - 32 * twos);
    const double rest = twos + steps / 32.0;
    const double cubic =
        ((0.05550361559341535 * rest + 0.2402284522445722) * rest + 0.6931471806916203) * rest + 1;
    const union { uint64_t bits; double real; } power = {(uint64_t)(1023 - steps / 32) << 52};
    return (float)(cubic * fractions[steps % 32] * power.real);
}

void tpu_softmax_floats(const float *input, float *output, uint32_t depth, uint32_t step, float beta) {
    float most = input[0], total = 0;
    for (uint32_t n = 1; n < depth; n++)
        if (input[n * step] > most) most = input[n * step];
    for (uint32_t n = 0; n < depth; n++)
        total += output[n * step] = float_exponential((input[n * step] - most) * beta);
    for (uint32_t n = 0; n < depth; n++) output[n * step] /= total;
}
