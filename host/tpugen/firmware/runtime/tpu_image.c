/* From tpugen: checks an image where it lies. */
#include "tpu_image.h"

#include <stdbool.h>

/* A byte's entry is the XOR of those of its bits. */
#define ENTRY(n)                                                                                 \
    (((n) & 1 ? 0x77073096u : 0) ^ ((n) & 2 ? 0xEE0E612Cu : 0) ^ ((n) & 4 ? 0x076DC419u : 0) ^   \
     ((n) & 8 ? 0x0EDB8832u : 0) ^ ((n) & 16 ? 0x1DB71064u : 0) ^ ((n) & 32 ? 0x3B6E20C8u : 0) ^ \
     ((n) & 64 ? 0x76DC4190u : 0) ^ ((n) & 128 ? 0xEDB88320u : 0))
#define ENTRIES_4(n) ENTRY(n), ENTRY(n + 1), ENTRY(n + 2), ENTRY(n + 3)
#define ENTRIES_16(n) ENTRIES_4(n), ENTRIES_4(n + 4), ENTRIES_4(n + 8), ENTRIES_4(n + 12)
#define ENTRIES_64(n) ENTRIES_16(n), ENTRIES_16(n + 16), ENTRIES_16(n + 32), ENTRIES_16(n + 48)

static uint32_t crc32(const uint8_t *byte, const uint8_t *end) {
    static const uint32_t table[] = {ENTRIES_64(0), ENTRIES_64(64), ENTRIES_64(128), ENTRIES_64(192)};
    uint32_t crc = 0xFFFFFFFFu;
    while (byte < end) crc = crc >> 8 ^ table[(crc ^ *byte++) & 255];
    return ~crc;
}

static bool within(uint32_t offset, uint32_t bytes, uint32_t size) {
    return offset <= size && bytes <= size - offset;
}

static bool holds(const tpu_image *image, tpu_span span, size_t item_bytes) {
    return span.offset % 8 == 0 && span.offset <= image->image_bytes &&
           span.count <= (image->image_bytes - span.offset) / item_bytes;
}

static bool sound_name(const tpu_image *image, tpu_span name) {
    return holds(image, name, 1) && name.offset + name.count < image->image_bytes &&
           ((const char *)tpu_at(image, name))[name.count] == '\0';
}

/* Whether the span holds items of that type, and `test` is true of each `item`. */
#define EVERY(type, span, test)                                         \
    do {                                                                \
        if (!holds(image, span, sizeof(type))) return false;            \
        const type *item = tpu_at(image, span);                         \
        for (uint32_t left = (span).count; left > 0; left--, item++)    \
            if (!(test)) return false;                                  \
    } while (0)

static bool sound_setting(const tpu_image *image, const tpu_setting *setting) {
    return sound_name(image, setting->name) && setting->register_offset < 512 &&
           setting->register_offset % 4 == 0;
}

static bool sound_tensor(const tpu_image *image, const tpu_tensor *tensor) {
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    return sound_name(image, tensor->name) && tensor->partner < image->tensors.count &&
           tensors[tensor->partner].bytes == tensor->bytes &&
           holds(image, tensor->shape, 4) && holds(image, tensor->scales, 4) &&
           holds(image, tensor->zero_points, 4) && holds(image, tensor->data, 1) &&
           (tensor->data.count == 0 || tensor->data.count == tensor->bytes);
}

static bool sound_place(const tpu_image *image, const tpu_stage *stage, const tpu_place *place) {
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    if (place->tensor >= image->tensors.count) return false;
    if (place->bytes < tensors[place->tensor].bytes || place->offset % 8) return false;
    switch (place->space) {
    case TPU_WINDOW: return within(place->offset, place->bytes, stage->code_offset);
    case TPU_WEIGHTS: return within(place->offset, place->bytes, stage->weights.count);
    default: return place->space == TPU_HOST && !stage->code.count;
    }
}

static bool sound_operator(const tpu_image *image, const tpu_operator *operation) {
    EVERY(uint32_t, operation->inputs, *item < image->tensors.count);
    EVERY(uint32_t, operation->outputs, *item < image->tensors.count);
    EVERY(tpu_attribute, operation->attributes, sound_name(image, item->name));
    return sound_name(image, operation->name);
}

static bool sound_stage(const tpu_image *image, const tpu_stage *stage) {
    EVERY(tpu_place, stage->inputs, sound_place(image, stage, item));
    EVERY(tpu_place, stage->outputs, sound_place(image, stage, item));
    EVERY(tpu_operator, stage->operators, sound_operator(image, item));
    return holds(image, stage->code, 1) && holds(image, stage->constants, 1) &&
           holds(image, stage->weights, 1) && stage->constants.count <= stage->code_offset &&
           stage->code_offset % 64 == 0 && within(stage->code_offset, stage->code.count, UINT32_MAX);
}

static bool sound_tables(const tpu_image *image) {
    EVERY(tpu_setting, image->settings, sound_setting(image, item));
    EVERY(tpu_tensor, image->tensors, sound_tensor(image, item));
    EVERY(tpu_stage, image->stages, sound_stage(image, item));
    return image->weight_pitch > 0;
}

tpu_status tpu_check(const tpu_image *image, size_t size) {
    const uint8_t *bytes = (const uint8_t *)image;
    if ((uintptr_t)image % 8) return TPU_MISALIGNED;
    if (size < sizeof *image) return TPU_NOT_AN_IMAGE;
    for (size_t n = 0; n < sizeof image->magic; n++)
        if (image->magic[n] != "TPUGEN\r\n"[n]) return TPU_NOT_AN_IMAGE;
    if (image->format != TPU_FORMAT) return TPU_OTHER_FORMAT;
    if (image->image_bytes < sizeof *image || image->image_bytes > size) return TPU_DAMAGED;
    if (image->crc != crc32(bytes + TPU_CHECKED_FROM, bytes + image->image_bytes))
        return TPU_DAMAGED;
    return sound_tables(image) ? TPU_OK : TPU_OUT_OF_BOUNDS;
}
