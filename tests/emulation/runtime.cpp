/* A double of the CUDA runtime calls that we use, made to expose what a card would often forgive:
 *   - the host cannot touch device memory, which starts as NaN and has gaps that AddressSanitizer guards;
 *   - a stream's work runs as late as it may, or in reverse order the other streams' as early as it may;
 *   - the default stream, pageable copies and blocks that are not whole warps are refused.
 * ASRTRAIN_EMULATION_CARD plays another machine: no-driver, old-driver, none, four (cards), sm75 or no-code. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "tests/emulation/emulation.h"
#include "tests/emulation/injection.h"

struct CUstream_st {
    std::deque<std::function<void()>> queue;
    uint64_t queued, started;
};

/* An event is the point in a stream where it was last recorded. */
struct CUevent_st {
    cudaStream_t stream;
    uint64_t position;
};

namespace emulation {
namespace {

constexpr size_t HUGE_PAGE_BYTES = 2 << 20;
constexpr size_t ALIGNMENT = 256, GAP_BYTES = 1024, DEFAULT_SHARED_BYTES = 48 * 1024;

using Allocations = std::map<const char *, size_t>;
Allocations device_blocks, pinned_blocks;
size_t memory_reached;
std::vector<cudaStream_t> streams;
std::map<const void *, size_t> shared_limits;
size_t events;
cudaError_t sticky_error;

const struct LeakCheck {
    ~LeakCheck() {
        if (device_blocks.size() + pinned_blocks.size() + streams.size() + events)
            fprintf(stderr, "emulation: leaked %zu blocks, %zu pinned blocks, %zu streams and %zu events\n",
                    device_blocks.size(), pinned_blocks.size(), streams.size(), events);
    }
} leak_check;

bool is_dry() { return emulation_is_dry && emulation_is_dry(); }
size_t memory_bytes() { return is_dry() ? RESERVED_BYTES : 8ull << 30; }

bool card_is(const char *kind) { return variable_is("ASRTRAIN_EMULATION_CARD", kind); }

int card_count() { return card_is("four") ? 4 : 1; }
int current_card;

bool lies_within(const Allocations &blocks, const void *start, size_t bytes) {
    auto block = blocks.upper_bound((const char *)start);
    if (block == blocks.begin()) return false;
    --block;
    return (uintptr_t)start + bytes <= (uintptr_t)block->first + block->second;
}

/* Heaps, stacks and libraries lie high in the address space, far above any count or size. Two ints side by side can
 * look like such an address, but hardly like that of a page in use. */
bool is_host_pointer(uint64_t word) {
    if (word >> 46 == 0 || word >> 48 != 0 || word - (uintptr_t)memory < RESERVED_BYTES) return false;
    void *page = (void *)(word - word % getpagesize()); /* NOLINT(performance-no-int-to-ptr) */
    unsigned char resident = 0;
    return mincore(page, 1, &resident) == 0 && resident & 1;
}

/* Huge pages make it cheap to open and close. */
char *reserve_memory() {
    void *start =
        mmap(nullptr, RESERVED_BYTES + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) abort();
    madvise(start, RESERVED_BYTES + HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return (char *)start + -(uintptr_t)start % HUGE_PAGE_BYTES;
}

void open_memory(bool open) {
    if (memory_reached && !is_dry() && mprotect(memory, memory_reached, open ? PROT_READ | PROT_WRITE : PROT_NONE))
        abort();
}

void run_stream(cudaStream_t stream, uint64_t position) {
    while (stream->started < position) {
        std::function<void()> work = std::move(stream->queue.front());
        stream->queue.pop_front();
        stream->started++;
        if (!sticky_error) work();
    }
}

cudaError_t wait_for(cudaStream_t stream, uint64_t position) {
    if (!stream || stream->started >= position) return sticky_error;
    open_memory(true);
    if (order() == Order::REVERSE)
        for (cudaStream_t other : streams)
            if (other != stream) run_stream(other, other->queued);
    run_stream(stream, position);
    open_memory(false);
    return sticky_error;
}

cudaError_t refuse(cudaError_t error, const char *cause) {
    fprintf(stderr, "emulation: %s\n", cause);
    return error;
}

} // namespace

char *memory;
LaunchCost declared_cost;

Order order() {
    const char *name = "ASRTRAIN_EMULATION_ORDER";
    return variable_is(name, "reverse")   ? Order::REVERSE
           : variable_is(name, "shuffle") ? Order::SHUFFLE
                                          : Order::FORWARD;
}

void fault(cudaError_t error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("emulation: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    sticky_error = error;
}

bool has_faulted() { return sticky_error != cudaSuccess; }

bool is_device_memory(const void *start, size_t bytes) { return lies_within(device_blocks, start, bytes); }

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
    if (!stream) return refuse(cudaErrorInvalidResourceHandle, "work on the default stream");
    stream->queue.push_back(std::move(work));
    stream->queued++;
    return sticky_error;
}

cudaError_t enqueue_counted(cudaStream_t stream, LaunchCost cost, std::function<void()> work) {
    if (!emulation_count) return enqueue(stream, std::move(work));
    return enqueue(stream, [cost, work = std::move(work)]() mutable {
        if (!is_dry()) work();
        double touched = traced_bytes ? traced_bytes() : 0;
        cost.touched = touched ? touched : -1;
        emulation_count(&cost);
    });
}

cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, const void *arguments, size_t argument_bytes,
                   ThreadCode thread) {
    if (emulation_call_fails("cudaLaunchKernelEx", "simt.cuh", 0)) return cudaErrorLaunchFailure;
    if (card_is("no-code")) return cudaErrorNoKernelImageForDevice;
    dim3 grid = config.gridDim, block = config.blockDim;
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    if (threads == 0 || threads > MAX_THREADS || threads % 32 || block.z > 64)
        return refuse(cudaErrorInvalidConfiguration, "a block must have 1 to 32 whole warps");
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
        return refuse(cudaErrorInvalidConfiguration, "an empty or oversized grid");
    if (config.dynamicSmemBytes > std::max(DEFAULT_SHARED_BYTES, shared_limits[kernel]))
        return refuse(cudaErrorInvalidValue, "more shared memory than the kernel has opted for");
    if (argument_bytes > 4096) return refuse(cudaErrorInvalidValue, "over 4 KiB of kernel arguments");
    const uint64_t *words = static_cast<const uint64_t *>(arguments);
    if (std::any_of(words, words + argument_bytes / 8, is_host_pointer))
        return enqueue(config.stream, [] { fault(cudaErrorIllegalAddress, "a kernel was given a host pointer"); });
    std::vector<max_align_t> closure(CEIL_DIV(thread.closure_bytes, sizeof(max_align_t)));
    memcpy(closure.data(), thread.closure, thread.closure_bytes);
    return enqueue_counted(config.stream, declared_cost, [config, run = thread.run, closure = std::move(closure)] {
        run_grid(config, [&] { run(closure.data()); });
    });
}

} // namespace emulation

using namespace emulation;

/* ---- The card ---- */

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    *driverVersion = card_is("no-driver") ? 0 : card_is("old-driver") ? 11040 : CUDART_VERSION;
    return cudaSuccess;
}

/* Like the real call, it leaves the count unwritten when it fails. */
cudaError_t cudaGetDeviceCount(int *count) {
    if (card_is("no-driver") || card_is("old-driver")) return cudaErrorInsufficientDriver;
    if (card_is("none")) return cudaErrorNoDevice;
    *count = card_count();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= card_count()) return cudaErrorInvalidDevice;
    current_card = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_card;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    if (emulation_call_fails("cudaGetDeviceProperties", "open.c", 0)) return cudaErrorLaunchFailure;
    *prop = {};
    strcpy(prop->name, "emulated card"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    prop->major = card_is("sm75") ? 7 : 8;
    prop->minor = card_is("sm75") ? 5 : 6;
    const char *multiprocessors = getenv("ASRTRAIN_EMULATION_MULTIPROCESSORS");
    prop->multiProcessorCount = multiprocessors ? atoi(multiprocessors) : 2;
    prop->totalGlobalMem = memory_bytes();
    return device == current_card ? cudaSuccess : refuse(cudaErrorInvalidDevice, "a card that has not been chosen");
}

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value) {
    if (emulation_call_fails(__func__, "common.cuh", 0)) return cudaErrorLaunchFailure;
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || (size_t)value > MAX_SHARED_BYTES)
        return refuse(cudaErrorInvalidValue, "more shared memory than the card has");
    shared_limits[func] = value;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorMisalignedAddress: return "misaligned address";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    default: return "refused by the emulation";
    }
}

/* ---- Memory ---- */

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = *total = memory_bytes();
    for (auto [start, bytes] : device_blocks) *free -= bytes;
    return sticky_error;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    if (!memory) memory = reserve_memory();
    *devPtr = nullptr;
    if (size == 0 || sticky_error) return sticky_error;
    size_t offset = GAP_BYTES;
    for (auto [start, bytes] : device_blocks) {
        if (size + GAP_BYTES <= start - memory - offset) break;
        offset = ROUND_UP(start - memory + bytes, ALIGNMENT) + GAP_BYTES;
    }
    if (size > memory_bytes() || offset + size + GAP_BYTES > memory_bytes()) return cudaErrorMemoryAllocation;
    char *block = memory + offset;
    memory_reached = std::max(memory_reached, ROUND_UP(offset + size + GAP_BYTES, HUGE_PAGE_BYTES));
    device_blocks[block] = size;
    *devPtr = block;
    if (is_dry()) return cudaSuccess;
    ASAN_POISON_MEMORY_REGION(block - GAP_BYTES, size + 2 * GAP_BYTES);
    ASAN_UNPOISON_MEMORY_REGION(block, size);
    open_memory(true);
    memset(block, 0xFF, size);
    open_memory(false);
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    for (cudaStream_t stream : streams) cudaStreamSynchronize(stream);
    return sticky_error;
}

cudaError_t cudaFree(void *devPtr) {
    if (!devPtr) return sticky_error;
    cudaDeviceSynchronize();
    auto block = device_blocks.find((char *)devPtr);
    if (block == device_blocks.end()) return refuse(cudaErrorInvalidValue, "freeing what cudaMalloc did not give");
    if (!is_dry()) ASAN_POISON_MEMORY_REGION(devPtr, block->second);
    device_blocks.erase(block);
    return sticky_error;
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    *ptr = malloc(size);
    if (!*ptr) return cudaErrorMemoryAllocation;
    pinned_blocks[(char *)*ptr] = size;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    cudaDeviceSynchronize();
    if (ptr && !pinned_blocks.erase((char *)ptr)) return refuse(cudaErrorInvalidValue, "freeing what is not pinned");
    free(ptr);
    return sticky_error;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
    if (!lies_within(kind == cudaMemcpyHostToDevice ? pinned_blocks : device_blocks, src, count) ||
        !lies_within(kind == cudaMemcpyDeviceToHost ? pinned_blocks : device_blocks, dst, count))
        return refuse(cudaErrorInvalidValue, "a copy outside device or pinned memory");
    double bytes = (kind == cudaMemcpyDeviceToDevice ? 2.0 : 1.0) * count;
    return enqueue_counted(stream, {"copy", bytes}, [=] { memcpy(dst, src, count); });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    if (!is_device_memory(devPtr, count)) return refuse(cudaErrorInvalidValue, "a fill outside device memory");
    return enqueue_counted(stream, {"zero", (double)count}, [=] { memset(devPtr, value, count); });
}

/* ---- Streams and events ---- */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    if (flags != cudaStreamNonBlocking) return refuse(cudaErrorInvalidValue, "a stream tied to the default stream");
    streams.push_back(*pStream = new CUstream_st{});
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int /*priority*/) {
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaDeviceSynchronize();
    streams.erase(std::find(streams.begin(), streams.end(), stream));
    delete stream;
    return sticky_error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_for(stream, stream->queued); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
    *event = new CUevent_st{};
    events++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    events--;
    return sticky_error;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    cudaError_t error = enqueue(stream, [] {});
    if (stream) *event = {stream, stream->queued};
    return error;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return !sticky_error && event->stream && event->stream->started < event->position ? cudaErrorNotReady
                                                                                      : sticky_error;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for(event->stream, event->position); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    return enqueue(stream, [point = *event] {
        if (point.stream) run_stream(point.stream, point.position);
    });
}
