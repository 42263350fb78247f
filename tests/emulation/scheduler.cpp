/* Runs a kernel's grid on one CPU thread: a block at a time, with a fiber for each of its threads. A warp goes as far
 * as it can before the next starts, which is the schedule most likely to expose a missing barrier.
 *
 * With RACE_CHECK each fiber is a thread to ThreadSanitizer, and only barriers order them. The kernels are then
 * instrumented and this file is not. Only races within a block can be seen, so the blocks of a launch repeat one check,
 * and only the first few to run are put to it. */
#include <boost/context/detail/fcontext.hpp>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <numeric>
#include <random>
#include <vector>

#include "kernels/cuda/runtime/simt.cuh"
#include "tests/emulation/emulation.h"

#ifdef RACE_CHECK
#include <sanitizer/tsan_interface.h>
extern "C" void AnnotateIgnoreReadsBegin(const char *file, int line); /* and writes too */
extern "C" void AnnotateIgnoreReadsEnd(const char *file, int line);
#define IF_RACE_CHECK(statement) statement
#else
#define IF_RACE_CHECK(statement)
#endif
#ifdef __SANITIZE_ADDRESS__
#define IF_ADDRESS_CHECK(statement) statement
#else
#define IF_ADDRESS_CHECK(statement)
#endif

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulation {
namespace {

namespace context = boost::context::detail;

constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
constexpr int RACE_CHECKED_BLOCKS = 8;
constexpr int MAX_COPIES = 128, COPY_BYTES = 16;

struct Fiber {
    context::fcontext_t resume;
    const void *stack;
    size_t stack_bytes;
    void *race_identity;
};

struct Copy {
    void *target;
    const void *source; /* NULL for zeros */
    int group;
};

enum class State { READY, AT_WARP, AT_BLOCK, DONE };

struct Thread {
    Fiber fiber;
    uint3 index;
    State state;
    int line;        /* where it waits */
    Combine combine; /* and for what, if AT_WARP */
    void *lane;
    int block_barriers, warp_barriers; /* passed so far */
    int copy_count, open_group;
    Copy copies[MAX_COPIES];
};

Fiber scheduler;
Thread threads[MAX_THREADS], *current;
/* The lanes of the running warp that have yet to take their turn. */
struct {
    Thread *warp;
    const int *next, *end;
} turns_left;
const std::function<void()> *kernel;
alignas(COPY_BYTES) char shared[MAX_SHARED_BYTES + 1024];
size_t shared_size;
[[maybe_unused]] bool checks_races;

/* Addresses that stand for orderings. A barrier alternates between two, because a fast thread reaches the next barrier
 * before a slow one has left this one. */
struct {
    char block_start, block_end, block_barrier[2], warp_barrier[MAX_THREADS / WARP][2];
} tokens;

void release([[maybe_unused]] char *token) { IF_RACE_CHECK(if (checks_races) __tsan_release(token)); }
void acquire([[maybe_unused]] char *token) { IF_RACE_CHECK(if (checks_races) __tsan_acquire(token)); }

/* What a fiber does first whenever it gains control: it notes where the one that left stands. */
void arrive(context::transfer_t transfer, [[maybe_unused]] void *fake_stack) {
    Fiber &from = *static_cast<Fiber *>(transfer.data);
    from.resume = transfer.fctx;
    IF_ADDRESS_CHECK(__sanitizer_finish_switch_fiber(fake_stack, &from.stack, &from.stack_bytes));
}

/* Returns when some fiber switches back. */
void switch_between(Fiber &from, Fiber &to) {
    void *fake_stack = nullptr;
    IF_ADDRESS_CHECK(__sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes));
    IF_RACE_CHECK(if (checks_races) __tsan_switch_to_fiber(to.race_identity, __tsan_switch_to_fiber_no_sync));
    context::transfer_t transfer = context::jump_fcontext(to.resume, &from);
    arrive(transfer, fake_stack);
}

/* Each lane hands over to the next, and the last to the scheduler. */
void run_next_lane(Fiber &from) {
    if (turns_left.next == turns_left.end) return switch_between(from, scheduler);
    current = turns_left.warp + *turns_left.next++;
    threadIdx = current->index;
    switch_between(from, current->fiber);
}

void park(State state, int line) {
    current->state = state;
    current->line = line;
    run_next_lane(current->fiber);
}

[[noreturn]] void end_kernel(cudaError_t error, const char *cause) {
    fault(error, "%s, in thread %u of block %u", cause, threadIdx.x, blockIdx.x);
    turns_left.next = turns_left.end;
    park(State::DONE, 0);
    abort(); /* nothing runs after a fault */
}

void thread_main(context::transfer_t from) {
    arrive(from, nullptr);
    for (;;) {
        acquire(&tokens.block_start);
        (*kernel)();
        release(&tokens.block_end);
        park(State::DONE, 0);
    }
}

Fiber fiber_new() {
    char *guard = (char *)mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE)) abort();
    char *stack = guard + GUARD_BYTES;
    Fiber fiber = {context::make_fcontext(stack + STACK_BYTES, STACK_BYTES, thread_main), stack, STACK_BYTES, nullptr};
    IF_RACE_CHECK(fiber.race_identity = __tsan_create_fiber(0));
    return fiber;
}

std::vector<int> in_order(size_t count) {
    static std::mt19937 generator;
    std::vector<int> turns(count);
    std::iota(turns.begin(), turns.end(), 0);
    if (order() == Order::REVERSE) std::reverse(turns.begin(), turns.end());
    if (order() == Order::SHUFFLE) std::shuffle(turns.begin(), turns.end(), generator);
    return turns;
}

/* If any of these threads waits in that state, all must, at the same place. Returns whether they do. */
bool all_meet(const Thread *group, int count, State state) {
    const Thread *waiting = group;
    while (waiting < group + count && waiting->state != state) waiting++;
    if (waiting == group + count) return false;
    for (const Thread *other = group; other < group + count; other++) {
        if (other->state == state && other->line == waiting->line && other->combine == waiting->combine) continue;
        fault(cudaErrorLaunchFailure, "thread %td waits at line %d for thread %td, which %s (line %d)",
              waiting - threads, waiting->line, other - threads,
              other->state == State::DONE ? "has returned" : "waits elsewhere", other->line);
        return false;
    }
    return true;
}

/* Until its lanes are done or wait for the block. */
void run_warp(Thread *warp, const std::vector<int> &lane_turns) {
    for (;;) {
        turns_left = {warp, lane_turns.data(), lane_turns.data() + WARP};
        run_next_lane(scheduler);
        if (has_faulted() || !all_meet(warp, WARP, State::AT_WARP)) return;
        void *lanes[WARP];
        for (int i = 0; i < WARP; i++) {
            lanes[i] = warp[i].lane;
            warp[i].state = State::READY;
        }
        if (warp->combine) warp->combine(lanes);
    }
}

void run_block(int count, const std::vector<int> &warp_turns, const std::vector<int> &lane_turns) {
    memset(shared, 0xFF, shared_size);
    for (Thread *t = threads; t < threads + count; t++)
        t->block_barriers = t->warp_barriers = t->copy_count = t->open_group = 0;
    release(&tokens.block_start);
    do {
        for (int i = 0; i < count; i++) threads[i].state = State::READY;
        for (int turn : warp_turns)
            if (!has_faulted()) run_warp(&threads[turn * WARP], lane_turns);
    } while (!has_faulted() && all_meet(threads, count, State::AT_BLOCK));
    acquire(&tokens.block_end);
}

uint3 position(unsigned i, dim3 size) { return {i % size.x, i / size.x % size.y, i / size.x / size.y}; }

/* A size that the compiler cannot see keeps the call, which the sanitizers intercept. */
volatile size_t copy_bytes = COPY_BYTES;

} // namespace

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    kernel = &thread;
    shared_size = config.dynamicSmemBytes;
    ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
    ASAN_UNPOISON_MEMORY_REGION(shared, shared_size);
    IF_RACE_CHECK(scheduler.race_identity = __tsan_get_current_fiber());
    int count = blockDim.x * blockDim.y * blockDim.z;
    for (int i = 0; i < count; i++) {
        if (!threads[i].fiber.resume) threads[i].fiber = fiber_new();
        threads[i].index = position(i, blockDim);
    }
    std::vector<int> warp_turns = in_order(count / WARP), lane_turns = in_order(WARP);
    int blocks_run = 0;
    for (int turn : in_order((size_t)gridDim.x * gridDim.y * gridDim.z)) {
        blockIdx = position(turn, gridDim);
        checks_races = blocks_run++ < RACE_CHECKED_BLOCKS;
        IF_RACE_CHECK(if (!checks_races) AnnotateIgnoreReadsBegin(__FILE__, __LINE__));
        if (!has_faulted()) run_block(count, warp_turns, lane_turns);
        IF_RACE_CHECK(if (!checks_races) AnnotateIgnoreReadsEnd(__FILE__, __LINE__));
    }
}

int lane() { return (current - threads) % WARP; }

void meet_warp(Combine combine, void *lane, int line) {
    current->combine = combine;
    current->lane = lane;
    park(State::AT_WARP, line);
}

void warp_barrier(int line) {
    char *token = &tokens.warp_barrier[(current - threads) / WARP][current->warp_barriers++ % 2];
    release(token);
    meet_warp(nullptr, nullptr, line);
    acquire(token);
}

void block_barrier(int line) {
    char *token = &tokens.block_barrier[current->block_barriers++ % 2];
    release(token);
    current->combine = nullptr;
    park(State::AT_BLOCK, line);
    acquire(token);
}

void *shared_bytes() { return shared; }

void check_shared_row(const void *row) {
    uintptr_t offset = (uintptr_t)row - (uintptr_t)shared;
    if (offset >= shared_size || offset + COPY_BYTES > shared_size)
        end_kernel(cudaErrorIllegalAddress, "an address outside shared memory");
    if (offset % COPY_BYTES) end_kernel(cudaErrorMisalignedAddress, "a misaligned row of shared memory");
}

void finish_copies(int pending_groups) {
    int left = 0;
    for (int i = 0; i < current->copy_count; i++) {
        Copy copy = current->copies[i];
        if (copy.group >= current->open_group - pending_groups)
            current->copies[left++] = copy;
        else if (copy.source)
            memcpy(copy.target, copy.source, copy_bytes);
        else
            memset(copy.target, 0, copy_bytes);
    }
    current->copy_count = left;
}

} // namespace emulation

void copy_async(void *shared, const void *global, bool present) {
    using namespace emulation;
    check_shared_row(shared);
    if ((uintptr_t)global % COPY_BYTES) end_kernel(cudaErrorMisalignedAddress, "a copy from a misaligned address");
    if (!is_device_memory(global, present ? COPY_BYTES : 1))
        end_kernel(cudaErrorIllegalAddress, "a copy from outside device memory");
    if (current->copy_count == MAX_COPIES) end_kernel(cudaErrorLaunchFailure, "too many copies in flight");
    if (trace_access && present) trace_access(global, COPY_BYTES, false);
    memset(shared, 0xFF, copy_bytes);
    current->copies[current->copy_count++] = {shared, present ? global : nullptr, current->open_group};
}

void copy_async_commit() { emulation::current->open_group++; }
