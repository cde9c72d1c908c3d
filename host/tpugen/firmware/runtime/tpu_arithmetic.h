/* From tpugen: fixed-point arithmetic that rounds as TFLite Micro's does. */
#ifndef TPU_ARITHMETIC_H
#define TPU_ARITHMETIC_H

#include <stdint.h>

/* multiplier * 2^(exponent - 31) */
typedef struct {
    int32_t multiplier, exponent;
} tpu_fixed;

/* Of a ratio above 0. */
static inline tpu_fixed tpu_fixed_point(double real) {
    const union { double real; uint64_t bits; } number = {real};
    const uint64_t fraction = (number.bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    const uint32_t rounded = (uint32_t)((fraction + (UINT32_C(1) << 21)) >> 22), over = rounded >> 31;
    const tpu_fixed fixed = {(int32_t)(rounded >> over), (int32_t)(number.bits >> 52) - 1022 + (int32_t)over};
    const tpu_fixed zero = {0, 0};
    return fixed.exponent < -31 ? zero : fixed;
}

/* a * b / 2^31, with ties upwards. */
static inline int32_t tpu_multiply_high(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (INT32_C(1) << 30)) >> 31);
}

/* value / 2^places, with ties away from zero. */
static inline int32_t tpu_shift_right(int32_t value, int32_t places) {
    if (places <= 0 || places > 31) return places ? 0 : value;
    const uint32_t size = value < 0 ? 0u - (uint32_t)value : (uint32_t)value;
    const int32_t rounded = (int32_t)(((size >> (places - 1)) + 1) >> 1);
    return value < 0 ? -rounded : rounded;
}

static inline int32_t tpu_shift_left(int32_t value, int32_t places) {
    return (int32_t)((uint32_t)value << places);
}

static inline int32_t tpu_rescale(int32_t value, tpu_fixed by) {
    const int32_t left = by.exponent > 0 ? by.exponent : 0;
    const int32_t product = tpu_multiply_high(tpu_shift_left(value, left), by.multiplier);
    return tpu_shift_right(product, left - by.exponent);
}

static inline int32_t tpu_clamp(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

/* One row, whose items are `step` apart, as bytes that `flip` turns into int8. `scale` has beta. */
void tpu_softmax_bytes(const uint8_t *input, uint8_t *output, uint32_t depth, uint32_t step,
                       double scale, uint8_t flip);

void tpu_softmax_floats(const float *input, float *output, uint32_t depth, uint32_t step, float beta);

#endif
