/* What the parts of the emulated card offer each other: the runtime double, the scheduler and the library doubles. */
#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <functional>
#include <string_view>

#include "tests/emulation/launch.h"

namespace emulation {

/* The limit of an RTX card, the smallest that we support. */
constexpr size_t MAX_SHARED_BYTES = 99 * 1024;
constexpr int MAX_THREADS = 1024;

/* Whether that environment variable has that value. */
inline bool variable_is(const char *name, std::string_view value) {
    const char *text = getenv(name);
    return text && text == value;
}

/* The order of lanes, warps, blocks and streams, from ASRTRAIN_EMULATION_ORDER. No result may depend on it. */
enum class Order { FORWARD, REVERSE, SHUFFLE };
Order order();

/* Prints the cause and spoils the context, as a fault on a card does: queued work is dropped and later calls fail. */
void fault(cudaError_t error, const char *format, ...) PRINTF_LIKE(2);
bool has_faulted();

/* Work runs only when the host waits for it, and only then can device memory be touched. */
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/* The same for work that computes or copies, which is counted, and which a dry run leaves out. */
cudaError_t enqueue_counted(cudaStream_t stream, LaunchCost cost, std::function<void()> work);

/* A traced build has these. The second gives the bytes of card memory moved since its last call, as Work counts. */
__attribute__((weak)) void trace_access(const void *start, size_t bytes, bool writes);
__attribute__((weak)) double traced_bytes();
extern char *memory; /* the card's */
constexpr size_t RESERVED_BYTES = 80ull << 30;

/* Whether the bytes lie within one live allocation. */
bool is_device_memory(const void *start, size_t bytes);

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread);

} // namespace emulation
