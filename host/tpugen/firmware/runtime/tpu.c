/* From tpugen: loads models into their arenas, and runs their stages. */
#include "tpu.h"

#include <stdbool.h>

#include "tpu_registers.h"

#define EACH(type, item, span) \
    for (const type *item = tpu_at(image, span), *end = item + (span).count; item < end; item++)
#define ENDINGS (TPUGEN_EVENT_DONE | TPUGEN_EVENT_FAULT)
#define NO_HOME UINT32_MAX
#define TOO_LARGE UINT32_MAX

enum { RESET_POLLS = 100000, STILL_POLLS = 16 };

static uint32_t get(const tpu_device *device, uint32_t offset) {
    return device->platform->read(device->platform->context, offset);
}

static void set(const tpu_device *device, uint32_t offset, uint32_t value) {
    device->platform->write(device->platform->context, offset, value);
}

static uint64_t on_bus(const tpu_device *device, const void *address) {
    const tpu_platform *platform = device->platform;
    if (!platform->bus_address) return (uintptr_t)address;
    return platform->bus_address(platform->context, address);
}

static void set_address(const tpu_device *device, uint32_t low_offset, const void *address) {
    const uint64_t value = on_bus(device, address);
    set(device, low_offset, (uint32_t)value);
    set(device, low_offset + 4, (uint32_t)(value >> 32));
}

static void clean(const tpu_device *device, const void *start, size_t bytes) {
    if (device->platform->clean) device->platform->clean(device->platform->context, start, bytes);
}

/* It ends once memory has answered all that the core had asked of it. */
static tpu_status stop(const tpu_device *device) {
    set(device, TPUGEN_REG_COMMAND, TPUGEN_COMMAND_RESET);
    for (uint32_t polls = 0; polls < RESET_POLLS; polls++)
        if (!get(device, TPUGEN_REG_BUSY)) return TPU_OK;
    return TPU_BUSY;
}

tpu_status tpu_open(tpu_device *device, const tpu_platform *platform) {
    device->platform = platform;
    device->timeout_cycles = UINT32_C(1) << 30;
    device->fault_cause = device->fault_index = device->events = 0;
    if (TPUGEN_CMEM_BYTES) device->warm = NULL;
    if (get(device, TPUGEN_REG_ID) != TPUGEN_ID) return TPU_NO_CORE;
    if (get(device, TPUGEN_REG_ISA_VERSION) != TPUGEN_ISA_VERSION) return TPU_WRONG_VERSION;
    return stop(device);
}

void tpu_interrupt(tpu_device *device) {
    const uint32_t events = get(device, TPUGEN_REG_EVENTS);
    set(device, TPUGEN_REG_EVENTS, events);
    device->events |= events & ENDINGS;
}

/* The arena has each stage's window, then tensors that need room of their own, then `homes`. */

/* `used` and then `bytes` more, in whole units. A sum that would overflow stays at TOO_LARGE. */
static uint32_t extended(uint32_t used, uint32_t bytes, uint32_t unit) {
    const uint32_t room = TOO_LARGE - used;
    return bytes > room || room - bytes < unit ? TOO_LARGE : used + (bytes + unit - 1) / unit * unit;
}

/* A SparseCore may write to its weights, so it gets a copy of them, behind the window. */
static bool copies_weights(const tpu_image *image) {
    EACH(tpu_setting, setting, image->settings)
        if (setting->register_offset == TPUGEN_REG_CONFIG_SPARSE && !setting->value) return false;
    return true;
}

static uint32_t window_bytes(const tpu_stage *stage) {
    return extended(0, stage->code_offset + stage->code.count, TPU_PAGE_BYTES);
}

static uint32_t stage_bytes(const tpu_image *image, const tpu_stage *stage) {
    if (!stage->code.count) return 0;
    const uint32_t weights = copies_weights(image) ? stage->weights.count : 0;
    return extended(window_bytes(stage), weights, TPU_PAGE_BYTES);
}

/* A tensor lives in the first window that has it, unless it is converted or a constant. */
static uint32_t home_in_window(const tpu_image *image, uint32_t number) {
    const tpu_tensor *tensor = (const tpu_tensor *)tpu_at(image, image->tensors) + number;
    if (tensor->type == TPU_UINT8 || tensor->role & TPU_CONSTANT) return NO_HOME;
    uint32_t window = 0;
    EACH(tpu_stage, stage, image->stages) {
        for (int side = 0; side < 2 && stage->code.count; side++)
            EACH(tpu_place, place, side ? stage->outputs : stage->inputs)
                if (place->tensor == number) return window + place->offset;
        window += stage_bytes(image, stage);
    }
    return NO_HOME;
}

/* Returns where `homes` starts, and fills it if it is given. */
static uint32_t lay_out(const tpu_image *image, uint32_t *homes) {
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    uint32_t used = 0;
    EACH(tpu_stage, stage, image->stages) used = extended(used, stage_bytes(image, stage), 1);
    for (uint32_t number = 0; number < image->tensors.count; number++) {
        const uint32_t home = home_in_window(image, number);
        if (homes) homes[number] = home == NO_HOME ? used : home;
        if (home == NO_HOME) used = extended(used, tensors[number].bytes, 8);
    }
    return used;
}

uint32_t tpu_arena_bytes(const tpu_image *image) {
    return extended(lay_out(image, NULL), 4 * image->tensors.count, 1);
}

static void copy(void *to, const void *from, uint32_t bytes, uint8_t flip) {
    uint8_t *target = to;
    const uint8_t *source = from;
    while (target != source && bytes--) *target++ = *source++ ^ flip;
}

int tpu_is_named(const tpu_image *image, tpu_span name, const char *text) {
    const char *own = tpu_at(image, name);
    while (*own && *own == *text) own++, text++;
    return *own == *text;
}

static const tpu_kernel *kernel_for(const tpu_model *model, const tpu_image *image,
                                    const tpu_operator *operation, tpu_call *call) {
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    if (operation->inputs.count != 1 || operation->outputs.count != 1) return NULL;
    call->image = image;
    call->operation = operation;
    call->input = tensors + *(const uint32_t *)tpu_at(image, operation->inputs);
    call->output = tensors + *(const uint32_t *)tpu_at(image, operation->outputs);
    for (const tpu_kernel *const *each = model->kernels; each && *each; each++)
        if (tpu_is_named(image, operation->name, (*each)->name)) return *each;
    return NULL;
}

static tpu_status check_core(const tpu_device *device, const tpu_image *image) {
    uint32_t pitch = 8;
    if (image->isa_version != TPUGEN_ISA_VERSION) return TPU_WRONG_VERSION;
    EACH(tpu_setting, setting, image->settings)
        if (setting->register_offset && get(device, setting->register_offset) != setting->value)
            return TPU_WRONG_CORE;
    for (const uint32_t cols = get(device, TPUGEN_REG_CONFIG_COLS); pitch < cols && pitch < 256;)
        pitch *= 2;
    const bool writes_image = get(device, TPUGEN_REG_CONFIG_SPARSE) && !copies_weights(image);
    return image->weight_pitch != pitch || writes_image ? TPU_WRONG_CORE : TPU_OK;
}

static tpu_status check_stage(const tpu_model *model, const tpu_image *image,
                              const tpu_stage *stage) {
    tpu_call call;
    EACH(tpu_operator, operation, stage->operators) {
        const tpu_kernel *kernel = kernel_for(model, image, operation, &call);
        if (!kernel || !kernel->accepts(&call)) return TPU_UNSUPPORTED;
    }
    for (int side = 0; side < 2; side++)
        EACH(tpu_place, place, side ? stage->outputs : stage->inputs)
            if (place->space == TPU_WEIGHTS) return TPU_UNSUPPORTED;
    const bool is_in_place = stage->weights.count && !copies_weights(image);
    if (is_in_place && on_bus(model->device, tpu_at(image, stage->weights)) % TPU_PAGE_BYTES)
        return TPU_MISALIGNED;
    return TPU_OK;
}

static void fill_arena(tpu_model *model, uint32_t used) {
    const tpu_image *image = model->image;
    uint8_t *window = model->arena;
    for (uint32_t n = 0; n < used; n++) window[n] = 0;
    EACH(tpu_stage, stage, image->stages) {
        if (!stage->code.count) continue;
        const uint8_t *weights = tpu_at(image, stage->weights);
        copy(window, tpu_at(image, stage->constants), stage->constants.count, 0);
        copy(window + stage->code_offset, tpu_at(image, stage->code), stage->code.count, 0);
        if (copies_weights(image))
            copy(window + window_bytes(stage), weights, stage->weights.count, 0);
        else
            clean(model->device, weights, stage->weights.count);
        clean(model->device, window, stage_bytes(image, stage));
        window += stage_bytes(image, stage);
    }
    tpu_reset_state(model);
}

tpu_status tpu_load(tpu_model *model, tpu_device *device, const tpu_source *source, void *arena,
                    size_t arena_bytes) {
    const tpu_image *image = source->image;
    model->image = NULL;
    model->device = device;
    model->kernels = source->kernels;
    model->arena = arena;
    model->cycles = 0;
    if (TPUGEN_CMEM_BYTES) device->warm = NULL; /* another image may have lain there */
    tpu_status status = tpu_check(image, source->bytes);
    if (status || (status = check_core(device, image))) return status;
    EACH(tpu_stage, stage, image->stages)
        if ((status = check_stage(model, image, stage))) return status;
    const uint32_t needed = tpu_arena_bytes(image);
    if (needed > arena_bytes || needed == TOO_LARGE) return TPU_ARENA_TOO_SMALL;
    if ((uintptr_t)arena % 8 || on_bus(device, arena) % TPU_PAGE_BYTES) return TPU_MISALIGNED;
    const uint32_t used = needed - 4 * image->tensors.count;
    model->image = image;
    model->homes = (uint32_t *)(void *)(model->arena + used);
    lay_out(image, model->homes);
    fill_arena(model, used);
    return TPU_OK;
}

void *tpu_tensor_data(const tpu_model *model, uint32_t number) {
    if (!model->image || number >= model->image->tensors.count) return NULL;
    return model->arena + model->homes[number];
}

static void *nth(const tpu_model *model, uint32_t role, uint32_t n) {
    const tpu_image *image = model->image;
    for (uint32_t number = 0; image && number < image->tensors.count; number++) {
        const tpu_tensor *tensor = (const tpu_tensor *)tpu_at(image, image->tensors) + number;
        if ((tensor->role & (role | TPU_STATE)) == role && !n--)
            return tpu_tensor_data(model, number);
    }
    return NULL;
}

void *tpu_input(const tpu_model *model, uint32_t n) { return nth(model, TPU_INPUT, n); }

const void *tpu_output(const tpu_model *model, uint32_t n) { return nth(model, TPU_OUTPUT, n); }

void tpu_reset_state(tpu_model *model) {
    const tpu_image *image = model->image;
    for (uint32_t number = 0; image && number < image->tensors.count; number++) {
        const tpu_span data = ((const tpu_tensor *)tpu_at(image, image->tensors))[number].data;
        copy(tpu_tensor_data(model, number), tpu_at(image, data), data.count, 0);
    }
}

/* CYCLES rises for as long as a run lasts, so if it stands still the core is dead. */
static tpu_status await_ending(tpu_device *device) {
    const tpu_platform *platform = device->platform;
    uint32_t cycles = 0, still = 0;
    for (;;) {
        /* In this order, as the interrupt moves an event from the first to the second. */
        uint32_t events = get(device, TPUGEN_REG_EVENTS);
        events |= device->events;
        if (events & ENDINGS) {
            set(device, TPUGEN_REG_EVENTS, events);
            return events & TPUGEN_EVENT_FAULT ? TPU_FAULT : TPU_OK;
        }
        const uint32_t earlier = cycles;
        cycles = get(device, TPUGEN_REG_CYCLES_LOW);
        still = cycles == earlier ? still + 1 : 0;
        if (cycles > device->timeout_cycles || still > STILL_POLLS) {
            stop(device);
            return TPU_TIMEOUT;
        }
        if (platform->wait) platform->wait(platform->context, &device->events);
    }
}

/* The device holds uint8 as int8, less 128. */
static void move(const tpu_model *model, const tpu_place *place, uint8_t *window, bool inward) {
    const tpu_image *image = model->image;
    const tpu_tensor *tensor = (const tpu_tensor *)tpu_at(image, image->tensors) + place->tensor;
    const tpu_platform *platform = model->device->platform;
    uint8_t *home = tpu_tensor_data(model, place->tensor), *there = window + place->offset;
    const uint8_t flip = tensor->type == TPU_UINT8 ? 0x80 : 0;
    if (inward) {
        copy(there, home, tensor->bytes, flip);
        clean(model->device, there, tensor->bytes);
    } else {
        if (platform->invalidate) platform->invalidate(platform->context, there, tensor->bytes);
        copy(home, there, tensor->bytes, flip);
    }
}

static tpu_status run_on_device(tpu_model *model, const tpu_stage *stage, uint8_t *window) {
    const tpu_image *image = model->image;
    tpu_device *device = model->device;
    const uint8_t *weights = tpu_at(image, stage->weights);
    if (get(device, TPUGEN_REG_BUSY)) return TPU_BUSY;
    EACH(tpu_place, place, stage->inputs) move(model, place, window, true);
    if (copies_weights(image)) weights = window + window_bytes(stage);
    set_address(device, TPUGEN_REG_WINDOW_LOW, window);
    set_address(device, TPUGEN_REG_WEIGHTS_LOW, weights);
    set(device, TPUGEN_REG_WINDOW_BYTES, stage->code_offset + stage->code.count);
    set(device, TPUGEN_REG_PROGRAM_OFFSET, stage->code_offset);
    set(device, TPUGEN_REG_PROGRAM_WORDS, stage->code.count / 8);
    set(device, TPUGEN_REG_WEIGHT_ROWS, stage->weights.count / image->weight_pitch);
    set(device, TPUGEN_REG_EVENT_ENABLE, device->platform->takes_interrupt ? ENDINGS : 0);
    device->events = 0;
    const bool is_warm = TPUGEN_CMEM_BYTES && device->warm == stage;
    set(device, TPUGEN_REG_COMMAND, TPUGEN_COMMAND_START | (is_warm ? TPUGEN_COMMAND_WARM : 0));
    const tpu_status status = await_ending(device);
    if (TPUGEN_CMEM_BYTES) device->warm = status ? NULL : stage;
    if (status == TPU_FAULT) {
        device->fault_cause = get(device, TPUGEN_REG_FAULT_CAUSE);
        device->fault_index = get(device, TPUGEN_REG_FAULT_INDEX);
        if (device->fault_cause == TPUGEN_CAUSE_WRONG_CONFIGURATION) return TPU_WRONG_CORE;
    }
    if (status) return status;
    model->cycles += get(device, TPUGEN_REG_CYCLES_LOW);
    EACH(tpu_place, place, stage->outputs) move(model, place, window, false);
    return TPU_OK;
}

static tpu_status run_on_host(const tpu_model *model, const tpu_stage *stage) {
    const tpu_image *image = model->image;
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    tpu_call call;
    EACH(tpu_operator, operation, stage->operators) {
        const tpu_kernel *kernel = kernel_for(model, image, operation, &call);
        const void *input = tpu_tensor_data(model, (uint32_t)(call.input - tensors));
        void *output = tpu_tensor_data(model, (uint32_t)(call.output - tensors));
        const tpu_status status = kernel->run(&call, input, output);
        if (status) return status;
    }
    return TPU_OK;
}

tpu_status tpu_run(tpu_model *model) {
    const tpu_image *image = model->image;
    uint8_t *window = model->arena;
    if (!image) return TPU_NOT_LOADED;
    model->cycles = 0;
    tpu_status status = TPU_OK;
    EACH(tpu_stage, stage, image->stages) {
        status = stage->code.count ? run_on_device(model, stage, window) : run_on_host(model, stage);
        if (status) break;
        window += stage_bytes(image, stage);
    }
    const tpu_tensor *tensors = tpu_at(image, image->tensors);
    for (uint32_t number = 0; number < image->tensors.count; number++) {
        if ((tensors[number].role & (TPU_STATE | TPU_INPUT)) != (TPU_STATE | TPU_INPUT)) continue;
        if (status) /* some of the state may have changed in place */
            model->image = NULL;
        else
            copy(tpu_tensor_data(model, number), tpu_tensor_data(model, tensors[number].partner),
                 tensors[number].bytes, 0);
    }
    return status;
}

const char *tpu_status_name(tpu_status status) {
#define NAMED(name) [name] = #name
    static const char *const names[] = {
        NAMED(TPU_OK),          NAMED(TPU_NOT_AN_IMAGE),    NAMED(TPU_OTHER_FORMAT),
        NAMED(TPU_DAMAGED),     NAMED(TPU_OUT_OF_BOUNDS),   NAMED(TPU_NO_CORE),
        NAMED(TPU_WRONG_CORE),  NAMED(TPU_WRONG_VERSION),   NAMED(TPU_UNSUPPORTED),
        NAMED(TPU_MISALIGNED),  NAMED(TPU_ARENA_TOO_SMALL), NAMED(TPU_NOT_LOADED),
        NAMED(TPU_NOT_FINITE),  NAMED(TPU_BUSY),            NAMED(TPU_FAULT),
        NAMED(TPU_TIMEOUT),
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "no status";
}
