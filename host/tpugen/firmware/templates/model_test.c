/* From tpugen {{ version }}: seeded random inputs, and what the golden model makes of them. */
#include "{{ name }}.h"
{% for side, arrays in (("input", test_inputs), ("output", test_outputs)) %}
{% for array in arrays %}

static const uint8_t {{ side }}_{{ loop.index0 }}[] = {
{{ array | numbers(1) }}
};
{% endfor %}
{% endfor %}

tpu_status {{ name }}_known_answer(tpu_model *model, uint32_t *wrong) {
    *wrong = 0;
    if (!model->image) return TPU_NOT_LOADED;
    tpu_reset_state(model);
{% for array in test_inputs %}
    for (size_t n = 0; n < sizeof input_{{ loop.index0 }}; n++) ((uint8_t *)tpu_input(model, {{ loop.index0 }}))[n] = input_{{ loop.index0 }}[n];
{% endfor %}
    const tpu_status status = tpu_run(model);
{% for array in test_outputs %}
    for (size_t n = 0; n < sizeof output_{{ loop.index0 }}; n++)
        *wrong += ((const uint8_t *)tpu_output(model, {{ loop.index0 }}))[n] != output_{{ loop.index0 }}[n];
{% endfor %}
    tpu_reset_state(model);
    return status;
}
