/* From tpugen: the flat image of a program, for a little-endian CPU. */
#ifndef TPU_IMAGE_H
#define TPU_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TPU_OK,
    TPU_NOT_AN_IMAGE,
    TPU_OTHER_FORMAT,
    TPU_DAMAGED,          /* it is cut short, or its checksum is wrong */
    TPU_OUT_OF_BOUNDS,    /* its tables point outside it */
    TPU_NO_CORE,          /* the registers are not a TPU's */
    TPU_WRONG_VERSION,    /* the runtime, the image and the core differ in instruction set */
    TPU_WRONG_CORE,       /* the image was compiled for another configuration */
    TPU_UNSUPPORTED,      /* it needs a kernel that it was not given, or takes a table */
    TPU_MISALIGNED,       /* the image or the arena does not start a page */
    TPU_ARENA_TOO_SMALL,
    TPU_NOT_LOADED,
    TPU_NOT_FINITE,       /* a value to be quantised is NaN or infinite */
    TPU_BUSY,             /* the core is still at other work */
    TPU_FAULT,            /* it stopped early; the device's fault_cause says why */
    TPU_TIMEOUT
} tpu_status;

enum { TPU_FORMAT = 2, TPU_CHECKED_FROM = 48 };
enum tpu_role { TPU_INPUT = 1, TPU_OUTPUT = 2, TPU_STATE = 4, TPU_CONSTANT = 8 };
enum tpu_space { TPU_HOST, TPU_WINDOW, TPU_WEIGHTS };
enum tpu_type { TPU_INT8 = 2, TPU_UINT8 = 3, TPU_INT32 = 6, TPU_INT64 = 8, TPU_FLOAT32 = 11 };

typedef struct {
    uint32_t offset, count;
} tpu_span;

typedef struct {
    char magic[8];
    uint8_t seal[32];
    uint32_t format, crc, image_bytes, isa_version, weight_pitch;
    tpu_span settings, tensors, stages, graph;
} tpu_image;

typedef struct {
    tpu_span name;
    uint32_t value, register_offset;
} tpu_setting;

typedef struct {
    tpu_span name;
    uint32_t type, role, partner, bytes;
    tpu_span shape, scales, zero_points;
    uint32_t axis;
    tpu_span data;
} tpu_tensor;

typedef struct {
    tpu_span inputs, outputs, operators, labels, code, constants, weights;
    uint32_t code_offset, instructions;
} tpu_stage;

typedef struct {
    uint32_t tensor, space, offset, bytes;
} tpu_place;

typedef struct {
    tpu_span name, inputs, outputs, attributes;
} tpu_operator;

typedef struct {
    tpu_span name;
    float value;
} tpu_attribute;

/* Once this finds an image sound, every span in it but `graph` and `labels` is safe to follow. */
tpu_status tpu_check(const tpu_image *image, size_t size);

/* The first of a span's items. */
static inline const void *tpu_at(const tpu_image *image, tpu_span span) {
    return (const uint8_t *)image + span.offset;
}

#ifdef __cplusplus
}
#endif

#endif
