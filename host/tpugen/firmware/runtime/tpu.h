/* From tpugen: runs compiled models on the core. Freestanding C99, with no heap. */
#ifndef TPU_H
#define TPU_H

#include "tpu_image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An image and an arena each start a page, in memory that the core can reach. */
#define TPU_PAGE_BYTES 4096u
#ifndef TPU_PAGE_ALIGNED
#define TPU_PAGE_ALIGNED __attribute__((aligned(4096)))
#endif

/* What the system supplies. All but `read` and `write` may be left null. */
typedef struct {
    uint32_t (*read)(void *context, uint32_t offset);
    /* It must not pass the CPU's earlier writes to memory. */
    void (*write)(void *context, uint32_t offset, uint32_t value);
    /* Called before the core reads memory that the CPU has written, and the other way round. */
    void (*clean)(void *context, const void *start, size_t bytes);
    void (*invalidate)(void *context, void *start, size_t bytes);
    /* Sleeps unless `*events` is set. It must return now and then, for a timeout to be seen. */
    void (*wait)(void *context, const volatile uint32_t *events);
    /* Where the core finds what the CPU has at `address`, if that is not the same. */
    uint64_t (*bus_address)(void *context, const void *address);
    void *context;
    int takes_interrupt; /* the handler of `irq` calls tpu_interrupt */
} tpu_platform;

/* One core. Its models take turns, so only one thread at a time may use it. */
typedef struct {
    const tpu_platform *platform;
    uint32_t timeout_cycles;           /* of the core, for each start; 2^30 unless you set it */
    uint32_t fault_cause, fault_index; /* after TPU_FAULT */
    volatile uint32_t events;
    const void *warm; /* the stage whose weights CMEM has */
} tpu_device;

/* An operator for the CPU, with one operand and one result. */
typedef struct {
    const tpu_image *image;
    const tpu_operator *operation;
    const tpu_tensor *input, *output;
} tpu_call;

typedef struct {
    const char *name;
    int (*accepts)(const tpu_call *call);
    tpu_status (*run)(const tpu_call *call, const void *input, void *output);
} tpu_kernel;

/* An image, and the kernels that it may use: null, or a list that ends with a null. */
typedef struct {
    const void *image;
    size_t bytes;
    const tpu_kernel *const *kernels;
} tpu_source;

/* A loaded model. Its image and its arena must outlast it. */
typedef struct {
    tpu_device *device;
    const tpu_image *image;
    const tpu_kernel *const *kernels;
    uint8_t *arena;
    uint32_t *homes; /* where in the arena each tensor lies */
    uint32_t cycles; /* of the core, in the last run */
} tpu_model;

/* Checks that the core is there, and stops whatever it was doing. */
tpu_status tpu_open(tpu_device *device, const tpu_platform *platform);

/* For an image that tpu_check has found sound. UINT32_MAX means too many. */
uint32_t tpu_arena_bytes(const tpu_image *image);

/* Checks the image, and that it suits this core. Each model needs an arena of its own. */
tpu_status tpu_load(tpu_model *model, tpu_device *device, const tpu_source *source, void *arena,
                    size_t arena_bytes);

/* Where to put the nth input and find the nth output; null past the last. They never move. */
void *tpu_input(const tpu_model *model, uint32_t n);
const void *tpu_output(const tpu_model *model, uint32_t n);

/* The same for any tensor, by its number in the image. */
void *tpu_tensor_data(const tpu_model *model, uint32_t number);

/* One inference. It leaves the inputs as they are. If it fails, a model with state is unloaded. */
tpu_status tpu_run(tpu_model *model);

/* Gives a model's state its first values again. */
void tpu_reset_state(tpu_model *model);

/* For the handler of `irq`, which it lowers. */
void tpu_interrupt(tpu_device *device);

/* For kernels: whether a name in the image is this text. */
int tpu_is_named(const tpu_image *image, tpu_span name, const char *text);

const char *tpu_status_name(tpu_status status);

#ifdef __cplusplus
}
#endif

#endif
