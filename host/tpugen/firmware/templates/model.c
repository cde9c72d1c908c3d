/* From tpugen {{ version }}: the image in {{ name }}.bin, as an array. */
#include "{{ name }}.h"

#include "tpu_kernels.h"

/* The core reads its weights from here. Define this to put them in a section that it can reach. */
#ifndef TPU_IMAGE_SECTION
#define TPU_IMAGE_SECTION
#endif

TPU_IMAGE_SECTION static const uint32_t image[] TPU_PAGE_ALIGNED = {
{{ image | numbers(4) }}
};

static const tpu_kernel *const kernels[] = { {%- for kernel in kernels %}&{{ kernel }}, {% endfor %}NULL};

const tpu_source {{ name }}_source = {image, {{ NAME }}_IMAGE_BYTES, kernels};
