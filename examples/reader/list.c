/* Lists the program on standard input, a line for each row of its tables.
 * Build it with tpu_image.c, from a folder that `tpugen export` wrote. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tpu_image.h"

#define EACH(type, item, span) \
    for (const type *item = tpu_at(image, span), *end = item + (span).count; item < end; item++)

static const tpu_image *image;

static const char *text(tpu_span name) { return tpu_at(image, name); }

static const char *name_of(uint32_t number) {
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    return text(tensors[number].name);
}

static void print_bytes(const char *title, tpu_span span) {
    printf(" %s=", title);
    EACH(uint8_t, byte, span) printf("%02x", *byte);
}

static void print_tensor(const tpu_tensor *tensor) {
    printf("tensor %s type=%" PRIu32 " role=%" PRIu32 " partner=%s shape=", text(tensor->name),
           tensor->type, tensor->role, name_of(tensor->partner));
    EACH(uint32_t, size, tensor->shape) printf("%" PRIu32 ",", *size);
    EACH(float, scale, tensor->scales) printf(" scale=%.9g", *scale);
    EACH(int32_t, zero, tensor->zero_points) printf(" zero_point=%" PRId32, *zero);
    print_bytes("data", tensor->data);
    printf("\n");
}

static void print_places(const char *verb, tpu_span places) {
    static const char *const spaces[] = {"host", "window", "weights"};
    EACH(tpu_place, place, places)
    printf("  %s %s %s+%" PRIu32 "\n", verb, name_of(place->tensor), spaces[place->space],
           place->offset);
}

static void print_stage(const tpu_stage *stage) {
    printf("stage code_offset=%" PRIu32, stage->code_offset);
    print_bytes("code", stage->code);
    print_bytes("constants", stage->constants);
    print_bytes("weights", stage->weights);
    printf("\n");
    print_places("takes", stage->inputs);
    print_places("gives", stage->outputs);
    EACH(tpu_operator, operation, stage->operators) {
        printf("  operator %s", text(operation->name));
        EACH(uint32_t, input, operation->inputs) printf(" in=%s", name_of(*input));
        EACH(uint32_t, output, operation->outputs) printf(" out=%s", name_of(*output));
        EACH(tpu_attribute, each, operation->attributes)
        printf(" %s=%g", text(each->name), each->value);
        printf("\n");
    }
}

int main(void) {
    static const char *const verdicts[] = {"sound", "not an image", "of another format", "damaged",
                                           "out of bounds"};
    char *content = NULL;
    size_t size = 0;
    while (!feof(stdin)) {
        if (ferror(stdin) || !(content = realloc(content, 2 * size + 4096))) return 1;
        size += fread(content + size, 1, size + 4096, stdin);
    }
    image = (const tpu_image *)(void *)content;
    tpu_status verdict = tpu_check(image, size);
    printf("%s\n", verdicts[verdict]);
    if (verdict != TPU_OK) return 2;
    EACH(tpu_setting, setting, image->settings)
    printf("setting %s=%" PRIu32 " register=%" PRIu32 "\n", text(setting->name), setting->value,
           setting->register_offset);
    EACH(tpu_tensor, tensor, image->tensors) print_tensor(tensor);
    EACH(tpu_stage, stage, image->stages) print_stage(stage);
    return 0;
}
