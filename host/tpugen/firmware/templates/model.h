/* From tpugen {{ version }}: a model for the core {{ config }}. */
#ifndef {{ NAME }}_MODEL_H
#define {{ NAME }}_MODEL_H

#include "tpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#define {{ NAME }}_IMAGE_BYTES {{ image | length }}u
#define {{ NAME }}_ARENA_BYTES {{ arena_bytes }}u
#define {{ NAME }}_CYCLES {{ cycles }}u /* of the core; modelled, for the memory that it was compiled for */
{% for side, tensors in (("INPUT", inputs), ("OUTPUT", outputs)) %}

#define {{ NAME }}_{{ side }}S {{ tensors | length }}u
{% for tensor in tensors %}
{% set prefix = "%s_%s_%d" % (NAME, side, loop.index0) %}

#define {{ prefix }}_NAME {{ tensor.name | string_literal }}
#define {{ prefix }}_TYPE {{ tensor.dtype | c_type }} /* {{ tensor.dtype }} */
#define {{ prefix }}_BYTES {{ tensor.nbytes }}u
#define {{ prefix }}_RANK {{ tensor.shape | length }}u
#define {{ prefix }}_SHAPE {{ "{%s}" % (tensor.shape or (1,)) | join(", ") }}
{% if tensor.quantization and tensor.quantization.scales | length == 1 %}
#define {{ prefix }}_SCALE {{ "%.9e" % tensor.quantization.scales[0] }}f /* real = scale * (q - zero point) */
#define {{ prefix }}_ZERO_POINT ({{ tensor.quantization.zero_points[0] }})
{% endif %}
{% endfor %}
{% endfor %}

/* For tpu_load. */
extern const tpu_source {{ name }}_source;

/* Runs a loaded model from its first state, and sets `*wrong` to the count of output bytes that are
 * not the golden model's. The state is then reset again. */
tpu_status {{ name }}_known_answer(tpu_model *model, uint32_t *wrong);

#ifdef __cplusplus
}
#endif

#endif
