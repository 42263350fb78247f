/* The kernel table of one instruction set. */
#include "kernels/cpu/kernels.h"

void fill_table(Device *device) {
    device->has_fast_bf16 = HAS_PAIRS;
#define SET_KERNEL(ID, name, ...) device->kernels[KERNEL_##ID] = name##_kernel;
    EACH_KERNEL(SET_KERNEL)
    device->adam = adam_update;
    device->quantize = int8_quantize;
}
