/* Damages images, and loads and runs each. Usage: fuzz COUNT IMAGE...
 *
 * Most get their checksum back, so that the checks behind it are reached. The core is a stand-in
 * that touches all the memory that it is granted, so the sanitizers see a grant that is too large.
 */
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tpu_kernels.h"
#include "tpu_registers.h"

enum { LARGEST_IMAGE = 1 << 16, LARGEST_ARENA = 1 << 18, STATUSES = TPU_TIMEOUT + 1 };

static uint32_t registers[128], pitch;
static uint64_t dice = 88172645463325252u;
static volatile uint8_t sink;

static uint32_t roll(void) {
    dice ^= dice << 13, dice ^= dice >> 7, dice ^= dice << 17;
    return (uint32_t)(dice >> 16);
}

static uint8_t *address_in(uint32_t offset) {
    return (uint8_t *)(uintptr_t)((uint64_t)registers[offset / 4 + 1] << 32 | registers[offset / 4]);
}

static uint32_t read_register(void *context, uint32_t offset) {
    (void)context;
    return registers[offset / 4];
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    (void)context;
    registers[offset / 4] = offset == TPUGEN_REG_EVENTS ? 0 : value;
    if (offset != TPUGEN_REG_COMMAND || value != TPUGEN_COMMAND_START) return;
    const size_t weights = (size_t)registers[TPUGEN_REG_WEIGHT_ROWS / 4] * pitch;
    memset(address_in(TPUGEN_REG_WINDOW_LOW), roll() % 64, registers[TPUGEN_REG_WINDOW_BYTES / 4]);
    for (size_t n = 0; n < weights; n += 8) sink = address_in(TPUGEN_REG_WEIGHTS_LOW)[n];
    if (registers[TPUGEN_REG_CONFIG_SPARSE / 4]) memset(address_in(TPUGEN_REG_WEIGHTS_LOW), 1, weights);
    registers[TPUGEN_REG_EVENTS / 4] = TPUGEN_EVENT_DONE;
}

static void become_core_of(const tpu_image *image) {
    const tpu_setting *settings = tpu_at(image, image->settings);
    memset(registers, 0, sizeof registers);
    for (uint32_t n = 0; n < image->settings.count; n++)
        registers[settings[n].register_offset / 4] = settings[n].value;
    registers[TPUGEN_REG_ID / 4] = TPUGEN_ID;
    registers[TPUGEN_REG_ISA_VERSION / 4] = TPUGEN_ISA_VERSION;
    pitch = image->weight_pitch;
}

static void seal(uint8_t *content, size_t size) {
    static uint32_t table[256];
    tpu_image *image = (tpu_image *)(void *)content;
    uint32_t crc = ~0u;
    for (uint32_t n = 0; !table[255] && n < 256; n++) {
        uint32_t entry = n;
        for (int bit = 0; bit < 8; bit++) entry = entry >> 1 ^ (entry & 1 ? 0xEDB88320u : 0);
        table[n] = entry;
    }
    if (size < sizeof *image || image->image_bytes > size) return;
    for (size_t n = TPU_CHECKED_FROM; n < image->image_bytes; n++) crc = crc >> 8 ^ table[(crc ^ content[n]) & 255];
    image->crc = ~crc;
}

/* The tables lie at either end, around the code and the weights. */
static void damage(uint32_t *words, uint32_t count) {
    static const uint32_t odd[] = {0, 1, 2, 3, 6, 8, 11, 64, 4096, 1u << 24, 1u << 31, ~0u, ~7u, 0x7F800000u, 0x7FC00000u, 0xBF800000u};
    const uint32_t near = roll() % (count < 400 ? count : 400), kind = roll() % 5;
    uint32_t *word = words + (roll() % 2 ? near : count - 1 - near);
    *word = kind == 0 ? odd[roll() % 16] : kind == 1 ? *word ^ 1u << roll() % 32
          : kind == 2 ? *word + (roll() % 17 - 8) : kind == 3 ? *word + (roll() % 17 - 8) * 8 : words[roll() % count];
}

static void *on_a_page(size_t size) {
    void *memory = NULL;
    if (posix_memalign(&memory, TPU_PAGE_BYTES, size)) abort();
    return memory;
}

static tpu_status use(const uint8_t *content, size_t size) {
    static const tpu_platform platform = {.read = read_register, .write = write_register};
    const tpu_image *image = (const tpu_image *)(const void *)content;
    const tpu_source source = {content, size, tpu_all_kernels};
    const uint32_t needed = tpu_check(image, size) ? 0 : tpu_arena_bytes(image);
    const size_t arena_bytes = needed < LARGEST_ARENA ? needed : 0;
    void *arena = on_a_page(arena_bytes);
    tpu_device device;
    tpu_model model;
    tpu_status status = tpu_open(&device, &platform);
    if (!status) status = tpu_load(&model, &device, &source, arena, arena_bytes);
    for (uint32_t n = 0; !status && n < image->tensors.count; n++) {
        const tpu_tensor *tensors = tpu_at(image, image->tensors);
        memset(tpu_tensor_data(&model, n), (int)roll(), tensors[n].bytes);
        sink = tpu_input(&model, n) == tpu_output(&model, n);
    }
    for (int run = 0; run < 2 && !status; run++) status = tpu_run(&model);
    free(arena);
    return status;
}

int main(int argc, char **argv) {
    static uint32_t original[LARGEST_IMAGE / 4], changed[LARGEST_IMAGE / 4];
    long counts[STATUSES] = {0};
    for (int file = 2; file < argc; file++) {
        FILE *stream = fopen(argv[file], "rb");
        const size_t whole = fread(original, 1, sizeof original, stream);
        fclose(stream);
        for (long left = atol(argv[1]) / (argc - 2); left; left--) {
            const size_t size = roll() % 50 ? whole : roll() % whole;
            memcpy(changed, original, whole);
            for (uint32_t times = 1 + roll() % 3; times; times--) damage(changed, (uint32_t)whole / 4);
            if (roll() % 20) seal((uint8_t *)changed, size);
            uint8_t *content = memcpy(on_a_page(size), changed, size);
            become_core_of((const tpu_image *)(const void *)original);
            counts[use(content, size)]++;
            if (memcmp(content, changed, size)) abort(); /* it may lie in ROM */
            free(content);
        }
    }
    for (int status = 0; status < STATUSES; status++) printf("%s %ld\n", tpu_status_name(status), counts[status]);
    return 0;
}
