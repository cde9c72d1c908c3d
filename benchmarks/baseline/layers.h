/* int8 layers as plain loops, with TFLite Micro's arithmetic. Tensors are rows, columns, channels. */
#include "tpu_arithmetic.h"

typedef struct {
    int height, width, channels, zero;
} shape;

typedef struct {
    int height, width, stride_y, stride_x, top, left;
} window;

typedef struct {
    const int8_t *weights;
    const int32_t *biases;
    const tpu_fixed *rescales;
} filters;

typedef struct {
    int low, high;
} bounds;

static inline int8_t finished(int32_t sum, tpu_fixed by, shape out, bounds limits) {
    return (int8_t)tpu_clamp(tpu_rescale(sum, by) + out.zero, limits.low, limits.high);
}

#define EACH_OUTPUT                                                        \
    for (int y = -w.top; y < out.height * w.stride_y - w.top; y += w.stride_y)     \
        for (int x = -w.left; x < out.width * w.stride_x - w.left; x += w.stride_x) \
            for (int c = 0; c < out.channels; c++)

/* Only the taps that lie inside the image. */
#define EACH_TAP                                                             \
    for (int i = y < 0 ? -y : 0; i < w.height && y + i < in.height; i++)     \
        for (int j = x < 0 ? -x : 0; j < w.width && x + j < in.width; j++)

#define PIXEL (source + ((y + i) * in.width + x + j) * in.channels)

/* A dense layer is one of these, on a single pixel. */
static inline void convolve(const int8_t *source, shape in, int8_t *target, shape out, window w,
                            filters f, bounds limits) {
    EACH_OUTPUT {
        int32_t sum = f.biases[c];
        EACH_TAP {
            const int8_t *pixel = PIXEL;
            const int8_t *weights = f.weights + ((c * w.height + i) * w.width + j) * in.channels;
            for (int k = 0; k < in.channels; k++) sum += (pixel[k] - in.zero) * weights[k];
        }
        *target++ = finished(sum, f.rescales[c], out, limits);
    }
}

static inline void depthwise(const int8_t *source, shape in, int8_t *target, shape out, window w,
                             filters f, bounds limits) {
    EACH_OUTPUT {
        int32_t sum = f.biases[c];
        EACH_TAP sum += (PIXEL[c] - in.zero) * f.weights[(i * w.width + j) * in.channels + c];
        *target++ = finished(sum, f.rescales[c], out, limits);
    }
}

static inline void average(const int8_t *source, shape in, int8_t *target, shape out, window w,
                           bounds limits) {
    EACH_OUTPUT {
        int32_t sum = 0, count = 0;
        EACH_TAP sum += PIXEL[c], count++;
        const int32_t mean = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
        *target++ = (int8_t)tpu_clamp(mean, limits.low, limits.high);
    }
}

/* `by` has the rescales of the two operands, and then that of their sum. */
static inline void add(const int8_t *a, int a_zero, const int8_t *b, int b_zero, int8_t *target,
                       shape out, const tpu_fixed *by, bounds limits) {
    for (int n = 0; n < out.height * out.width * out.channels; n++) {
        const int32_t sum = tpu_rescale((a[n] - a_zero) * (1 << 20), by[0]) +
                            tpu_rescale((b[n] - b_zero) * (1 << 20), by[1]);
        target[n] = finished(sum, by[2], out, limits);
    }
}
