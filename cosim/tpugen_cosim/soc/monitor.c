/* The firmware of the `soc` device. It calls the runtime as a product's would, when device.py asks. */
#include "board.h"
#include "tpu_kernels.h"
#include "tpu_registers.h"

enum { OPEN, READ_REGISTER, WRITE_REGISTER, FREE_MEMORY, LOAD, FIND_TENSOR, RUN, CALL_CYCLES, COUNTERS, STATUS_NAME };
enum { COUNTER_COUNT = 16, LONGEST_SLEEP = 1 << 14, MACHINE_INTERRUPTS = 8, EXTERNAL_INTERRUPT = 1 << 11 };

static tpu_device device;
static tpu_model model;
static uint64_t counters[COUNTER_COUNT]; /* of all the stages of the last run */
static uint32_t starts, call_cycles;

static uint32_t read_register(void *context, uint32_t offset) {
    (void)context;
    return REGISTER(SYSTEM_TPU_REGISTERS + offset);
}

static void add_counters(void) {
    for (uint32_t n = 0, offset = TPUGEN_REG_CYCLES_LOW; n < COUNTER_COUNT; n++, offset += 8)
        counters[n] += (uint64_t)read_register(NULL, offset + 4) << 32 | read_register(NULL, offset);
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    (void)context;
    if (offset == TPUGEN_REG_COMMAND && value == TPUGEN_COMMAND_START && starts++) add_counters();
    REGISTER(SYSTEM_TPU_REGISTERS + offset) = value;
}

static void invalidate(void *context, void *start, size_t bytes) {
    (void)context, (void)start, (void)bytes;
    invalidate_cache();
}

/* This CPU cannot sleep, but it spins in its caches, and so leaves the memory to the TPU. */
static void wait(void *context, const volatile uint32_t *events) {
    (void)context;
    for (uint32_t spins = 0; spins < LONGEST_SLEEP && !*events; spins++) continue;
}

void handle_interrupt(void) { tpu_interrupt(&device); }

static uint32_t open(void) {
    static const tpu_platform platform = {
        .read = read_register, .write = write_register, .invalidate = invalidate, .wait = wait, .takes_interrupt = 1,
    };
    const tpu_status status = tpu_open(&device, &platform);
    model.image = NULL;
    REGISTER(SYSTEM_TPU_EV_ENABLE) = 1;
    __asm__ volatile("csrw 0xBC0, %0" ::"r"(1 << SYSTEM_TPU_LINE)); /* VexRiscv's mask of lines */
    __asm__ volatile("csrs mie, %0" ::"r"(EXTERNAL_INTERRUPT));
    __asm__ volatile("csrs mstatus, %0" ::"r"(MACHINE_INTERRUPTS));
    return status;
}

/* The image lies at `free_memory`, and the arena goes on the next page. */
static uint32_t load(uint32_t image_bytes, uint32_t arena_bytes) {
    const tpu_source source = {free_memory, image_bytes, tpu_all_kernels};
    uint8_t *arena = free_memory + (image_bytes + TPU_PAGE_BYTES - 1) / TPU_PAGE_BYTES * TPU_PAGE_BYTES;
    return tpu_load(&model, &device, &source, arena, arena_bytes);
}

static uint32_t run(void) {
    starts = 0;
    for (uint32_t n = 0; n < COUNTER_COUNT; n++) counters[n] = 0;
    const uint32_t called = now();
    const tpu_status status = tpu_run(&model);
    call_cycles = now() - called;
    if (starts) add_counters();
    return status;
}

uint32_t serve(uint32_t command, uint32_t first, uint32_t second) {
    switch (command) {
    case OPEN: return open();
    case READ_REGISTER: return read_register(NULL, first);
    case WRITE_REGISTER: write_register(NULL, first, second); return 0;
    case FREE_MEMORY: return (uint32_t)free_memory;
    case LOAD: return load(first, second);
    case FIND_TENSOR: return (uint32_t)tpu_tensor_data(&model, first);
    case RUN: return run();
    case CALL_CYCLES: return call_cycles;
    case COUNTERS: return (uint32_t)counters;
    default: return (uint32_t)tpu_status_name((tpu_status)first);
    }
}
