/* From tpugen. Each kernel accepts only a call in which it stays within both tensors. */
#include "tpu_kernels.h"

#include <stdbool.h>

#include "tpu_arithmetic.h"

enum { DEEPEST_SOFTMAX = 4095 }; /* more could overflow its sum */

/* A tensor, as rows along one axis: `outer` groups of `inner` rows, which lie interleaved. */
typedef struct {
    uint32_t outer, depth, inner;
} rows;

static bool is_bytes(const tpu_tensor *tensor) {
    return tensor->type == TPU_INT8 || tensor->type == TPU_UINT8;
}

static uint8_t flip_of(const tpu_tensor *tensor) { return tensor->type == TPU_UINT8 ? 0x80 : 0; }

static uint32_t count_of(const tpu_tensor *tensor) {
    return tensor->bytes / (is_bytes(tensor) ? 1 : tensor->type == TPU_INT64 ? 8 : 4);
}

static float attribute(const tpu_call *call, const char *name) {
    const tpu_attribute *each = tpu_at(call->image, call->operation->attributes);
    for (uint32_t left = call->operation->attributes.count; left; left--, each++)
        if (tpu_is_named(call->image, each->name, name)) return each->value;
    return 0;
}

/* A depth of 0 means that the axis or the shape makes no sense. */
static rows rows_of(const tpu_call *call, const tpu_tensor *tensor, float axis) {
    const uint32_t *shape = tpu_at(call->image, tensor->shape), rank = tensor->shape.count;
    const rows none = {0, 0, 0};
    rows split = {1, 1, 1};
    uint32_t left = count_of(tensor);
    if (!(axis >= -64 && axis < 64)) return none;
    const uint32_t along = (uint32_t)(int32_t)axis + (axis < 0 ? rank : 0);
    for (uint32_t n = 0; n < rank; n++) {
        if (!shape[n] || !left || left % shape[n]) return none;
        left /= shape[n];
        *(n < along ? &split.outer : n > along ? &split.inner : &split.depth) *= shape[n];
    }
    return along < rank && left == 1 ? split : none;
}

static float scale_of(const tpu_call *call, const tpu_tensor *tensor, uint32_t index) {
    return ((const float *)tpu_at(call->image, tensor->scales))[index];
}

static int32_t zero_of(const tpu_call *call, const tpu_tensor *tensor, uint32_t index) {
    return ((const int32_t *)tpu_at(call->image, tensor->zero_points))[index];
}

/* As it is for int8, whichever kind of byte the tensor has. */
static int32_t signed_zero(const tpu_call *call, const tpu_tensor *tensor) {
    return zero_of(call, tensor, 0) - flip_of(tensor);
}

static bool has_one_scale(const tpu_call *call, const tpu_tensor *tensor) {
    if (!is_bytes(tensor) || tensor->scales.count != 1 || tensor->zero_points.count != 1) return false;
    const float scale = scale_of(call, tensor, 0);
    const int32_t zero = zero_of(call, tensor, 0);
    return scale > 0 && scale - scale == 0 && zero >= -128 && zero <= 255;
}

static int32_t integer_at(const tpu_tensor *tensor, const void *data, uint32_t n) {
    if (tensor->type == TPU_INT32) return ((const int32_t *)data)[n];
    return tensor->type == TPU_INT8 ? ((const int8_t *)data)[n] : ((const uint8_t *)data)[n];
}

static int accepts_softmax(const tpu_call *call) {
    const tpu_tensor *x = call->input, *y = call->output;
    const uint32_t depth = rows_of(call, x, attribute(call, "axis")).depth;
    const float beta = attribute(call, "beta");
    if (!depth || x->type != y->type || x->bytes != y->bytes || !(beta > 0)) return false;
    if (x->type == TPU_FLOAT32) return true;
    return has_one_scale(call, x) && has_one_scale(call, y) && depth <= DEEPEST_SOFTMAX &&
           (double)scale_of(call, x, 0) * beta > 1.0 / (INT32_C(1) << 26) &&
           scale_of(call, y, 0) == 1 / 256.0f && signed_zero(call, y) == -128;
}

static tpu_status softmax(const tpu_call *call, const void *input, void *output) {
    const tpu_tensor *x = call->input;
    const rows split = rows_of(call, x, attribute(call, "axis"));
    const float beta = attribute(call, "beta");
    for (uint32_t row = 0; row < split.outer * split.inner; row++) {
        const uint32_t first = row / split.inner * split.depth * split.inner + row % split.inner;
        if (is_bytes(x))
            tpu_softmax_bytes((const uint8_t *)input + first, (uint8_t *)output + first, split.depth,
                              split.inner, (double)scale_of(call, x, 0) * beta, flip_of(x));
        else
            tpu_softmax_floats((const float *)input + first, (float *)output + first, split.depth,
                               split.inner, beta);
    }
    return TPU_OK;
}

static int accepts_arg_max(const tpu_call *call) {
    const tpu_tensor *x = call->input, *y = call->output;
    const rows split = rows_of(call, x, attribute(call, "axis"));
    return (x->type == TPU_FLOAT32 || (is_bytes(x) && x->scales.count <= 1)) && split.depth &&
           (y->type == TPU_INT32 || y->type == TPU_INT64) && count_of(y) == split.outer * split.inner;
}

static bool is_above(const tpu_tensor *tensor, const void *data, uint32_t a, uint32_t b) {
    if (is_bytes(tensor)) return integer_at(tensor, data, a) > integer_at(tensor, data, b);
    return ((const float *)data)[a] > ((const float *)data)[b];
}

static tpu_status arg_max(const tpu_call *call, const void *input, void *output) {
    const tpu_tensor *x = call->input;
    const rows split = rows_of(call, x, attribute(call, "axis"));
    const bool takes_last = attribute(call, "last") != 0;
    for (uint32_t row = 0; row < split.outer * split.inner; row++) {
        const uint32_t first = row / split.inner * split.depth * split.inner + row % split.inner;
        uint32_t best = 0;
        for (uint32_t n = 1; n < split.depth; n++) {
            const uint32_t own = first + n * split.inner, other = first + best * split.inner;
            if (takes_last ? !is_above(x, input, other, own) : is_above(x, input, own, other)) best = n;
        }
        if (call->output->type == TPU_INT64)
            ((int64_t *)output)[row] = best;
        else
            ((int32_t *)output)[row] = (int32_t)best;
    }
    return TPU_OK;
}

static double ratio_of(const tpu_call *call) {
    return (double)scale_of(call, call->input, 0) / scale_of(call, call->output, 0);
}

static int accepts_quantize(const tpu_call *call) {
    const tpu_tensor *x = call->input, *y = call->output;
    if (!has_one_scale(call, y) || count_of(x) != count_of(y)) return false;
    return x->type == TPU_FLOAT32 || (has_one_scale(call, x) && ratio_of(call) < INT32_C(1) << 30);
}

static int32_t rounded(float real, bool ties_to_even) {
    const float size = real < 0 ? -real : real, bounded = size < 1024 ? size : 1024;
    const int32_t whole = (int32_t)bounded;
    const float rest = bounded - (float)whole;
    const int32_t steps = whole + (rest > 0.5f || (rest == 0.5f && (!ties_to_even || whole % 2)));
    return real < 0 ? -steps : steps;
}

static tpu_status quantize(const tpu_call *call, const void *input, void *output) {
    const tpu_tensor *x = call->input, *y = call->output;
    const bool ties_to_even = attribute(call, "ties_to_even") != 0;
    const tpu_fixed ratio = tpu_fixed_point(is_bytes(x) ? ratio_of(call) : 1);
    const float scale = scale_of(call, y, 0);
    const int32_t zero = signed_zero(call, y);
    for (uint32_t n = 0; n < count_of(y); n++) {
        int32_t steps;
        if (is_bytes(x)) {
            steps = tpu_rescale(integer_at(x, input, n) - zero_of(call, x, 0), ratio);
        } else {
            const float real = ((const float *)input)[n];
            if (real - real != 0) return TPU_NOT_FINITE;
            steps = rounded(real / scale, ties_to_even);
        }
        steps = tpu_clamp(steps, -128 - zero, 127 - zero) + zero;
        ((uint8_t *)output)[n] = (uint8_t)steps ^ flip_of(y);
    }
    return TPU_OK;
}

/* Its scales may go along an axis. */
static int accepts_dequantize(const tpu_call *call) {
    const tpu_tensor *x = call->input, *y = call->output;
    const uint32_t scales = x->scales.count;
    if (!scales || (x->zero_points.count != scales && x->zero_points.count != 1)) return false;
    if (scales > 1 && rows_of(call, x, (float)x->axis).depth != scales) return false;
    return (is_bytes(x) || x->type == TPU_INT32) && y->type == TPU_FLOAT32 && count_of(x) == count_of(y);
}

static tpu_status dequantize(const tpu_call *call, const void *input, void *output) {
    const tpu_tensor *x = call->input;
    const uint32_t scales = x->scales.count;
    const uint32_t inner = scales > 1 ? rows_of(call, x, (float)x->axis).inner : 1;
    for (uint32_t n = 0; n < count_of(x); n++) {
        const uint32_t index = n / inner % scales, zero = index % x->zero_points.count;
        const int64_t steps = (int64_t)integer_at(x, input, n) - zero_of(call, x, zero);
        ((float *)output)[n] = (float)steps * scale_of(call, x, index);
    }
    return TPU_OK;
}

static int accepts_reshape(const tpu_call *call) {
    return call->input->type == call->output->type && call->input->bytes == call->output->bytes;
}

static tpu_status reshape(const tpu_call *call, const void *input, void *output) {
    for (uint32_t n = 0; n < call->input->bytes; n++)
        ((uint8_t *)output)[n] = ((const uint8_t *)input)[n];
    return TPU_OK;
}

const tpu_kernel tpu_softmax = {"SOFTMAX", accepts_softmax, softmax};
const tpu_kernel tpu_arg_max = {"ARG_MAX", accepts_arg_max, arg_max};
const tpu_kernel tpu_quantize = {"QUANTIZE", accepts_quantize, quantize};
const tpu_kernel tpu_dequantize = {"DEQUANTIZE", accepts_dequantize, dequantize};
const tpu_kernel tpu_reshape = {"RESHAPE", accepts_reshape, reshape};

const tpu_kernel *const tpu_all_kernels[] = {
    &tpu_softmax, &tpu_arg_max, &tpu_quantize, &tpu_dequantize, &tpu_reshape, NULL,
};
