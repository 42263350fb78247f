/* The CPU device, its threads, and how a kernel shares out its work and its scratch. */
#pragma once

#include "kernels/device.h"

/* A thread's fixed workspace for GEMMs, in floats. */
enum { WORKER_A_FLOATS = 64 << 10, WORKER_B_FLOATS = 130 << 10, WORKER_SUM_FLOATS = 256 << 10 };

typedef struct {
    float a[WORKER_A_FLOATS], b[WORKER_B_FLOATS], sums[WORKER_SUM_FLOATS];
    bool has_amx;
} Workspace;

/* The threads and their workspaces, in memory that the caller gives and frees. */
typedef struct ThreadPool ThreadPool;

size_t thread_pool_bytes(int threads);
bool thread_pool_start(ThreadPool *pool, int threads, bool has_amx);
void thread_pool_stop(ThreadPool *pool);

/* Which of a linear layer's fp32 GEMMs oneDNN takes. Our own tile takes the rest. */
typedef struct {
    bool forward, backward;
} LibraryShare;

typedef struct {
    Device device;
    int threads;
    bool has_vnni; /* AVX-512's dot product of bytes */
    bool has_amx;
    LibraryShare library;
    ThreadPool *pool;
} Cpu;

static inline const Cpu *cpu_of(const Device *device) { return (const Cpu *)device; }

/* One of the runs that some items were cut into. Which thread gets it is left to chance, so whatever is summed across
 * parts is kept by part, never by thread: that is what makes a rerun give the same bits. */
typedef struct {
    int index;
    int64_t first, end;
    int thread; /* less than both the threads and the parts */
    Workspace *workspace;
} Part;

typedef void Work(const void *job, Part part);

/* Cuts `count` items evenly into parts and works on all of them, with denormals flushed to zero. */
void parallel(const Cpu *cpu, int64_t count, int parts, Work *work, const void *job);

/* A part for each thread, or fewer if items of that many elements would not repay waking them. */
static inline int parts_for(const Cpu *cpu, int64_t count, int64_t elements) {
    return (int)MIN(MIN(count, cpu->threads), CEIL_DIV(count * elements, 8192));
}

static inline void parallel_rows(const Cpu *cpu, int64_t rows, int64_t cols, Work *work, const void *job) {
    parallel(cpu, rows, parts_for(cpu, rows, cols), work, job);
}

/* The size of the fewest equal blocks of at most `most` items, rounded up to a multiple that divides `most`. */
static inline int64_t even_block(int64_t count, int64_t most, int multiple) {
    int64_t blocks = MAX(CEIL_DIV(count, most), 1);
    return ROUND_UP(CEIL_DIV(count, blocks), multiple);
}

/* Hands out a call's saved or scratch bytes in turn. Without a base it only counts them, so that one function can both
 * size a kernel's memory and lay it out. */
typedef struct {
    void *base;
    size_t used;
} Carver;

static inline void *carve(Carver *carver, int64_t count, size_t size) {
    uintptr_t address = (uintptr_t)carver->base + carver->used;
    carver->used += ROUND_UP((size_t)count * size, 256);
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): adding to a null pointer is undefined */
}
