/* From tpugen: the operators that the CPU works out, at a model's edges. */
#ifndef TPU_KERNELS_H
#define TPU_KERNELS_H

#include "tpu.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const tpu_kernel tpu_softmax, tpu_arg_max, tpu_quantize, tpu_dequantize, tpu_reshape;

/* For images that are not known until they are loaded. */
extern const tpu_kernel *const tpu_all_kernels[];

#ifdef __cplusplus
}
#endif

#endif
