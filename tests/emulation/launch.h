/* How a kernel's source hands a launch to the emulated card. Every .cu file includes this, in three builds and for
 * clang-tidy, so it does without <functional>, which would take much of their time. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulation/counting.h"

namespace emulation {

/* What each thread runs. The launch copies the bytes of the closure. */
struct ThreadCode {
    void (*run)(const void *closure);
    const void *closure;
    size_t closure_bytes;
};

/* Of the kernel that is launched next. */
extern LaunchCost declared_cost;

/* Checks a launch and queues it. `arguments` are the kernel's, with their padding cleared. */
cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, const void *arguments, size_t argument_bytes,
                   ThreadCode thread);

} // namespace emulation
