/* A known-answer test. This file is yours: `tpugen export` writes it only if it is missing.
 *
 * Define TPU_REGISTERS as the address of the core's registers. It returns 0 if the answer is right.
 */
#include "{{ name }}.h"

#if __STDC_HOSTED__
#include <stdio.h>
#define SAY(text) puts(text)
#else
#define SAY(text) (void)(text)
#endif

#ifndef TPU_REGISTERS
#define TPU_REGISTERS 0
#endif

static uint32_t read_register(void *registers, uint32_t offset) {
    const uint32_t value = ((volatile uint32_t *)registers)[offset / 4];
    __sync_synchronize();
    return value;
}

static void write_register(void *registers, uint32_t offset, uint32_t value) {
    __sync_synchronize();
    ((volatile uint32_t *)registers)[offset / 4] = value;
}

/* This polls. If the core does not see the CPU's data cache, add `clean` and `invalidate`. */
static const tpu_platform platform = {
    .read = read_register,
    .write = write_register,
    .context = (void *)(uintptr_t)(TPU_REGISTERS),
};

static uint8_t arena[{{ NAME }}_ARENA_BYTES] TPU_PAGE_ALIGNED;

int main(void) {
    static tpu_device device;
    static tpu_model model;
    uint32_t wrong = 0;
    if (!platform.context) {
        SAY("FAIL: there is no core to test; build with -DTPU_REGISTERS=ADDRESS");
        return 2;
    }
    tpu_status status = tpu_open(&device, &platform);
    if (!status) status = tpu_load(&model, &device, &{{ name }}_source, arena, sizeof arena);
    if (!status) status = {{ name }}_known_answer(&model, &wrong);
    SAY(status ? tpu_status_name(status) : wrong ? "FAIL: the answer is wrong" : "PASS");
    return status || wrong;
}
