/* CUDA's device language for a plain C++ compiler: the other half of kernels/cuda/runtime/simt.cuh. This code is
 * compiled into the kernels, so the sanitizers see its memory accesses as theirs. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <type_traits>

#include "tests/emulation/launch.h"

namespace emulation {

/* Turns the 32 lanes' inputs into their results, once all have arrived. */
using Combine = void (*)(void *const *lanes);

struct Shuffle {
    uint64_t value, result;
    int source;
};
struct Matrices {
    uint4 row;
    uint32_t result[4];
};
struct Mma {
    uint32_t a[4], b[2];
    float sum[4];
};
void combine_shuffle(void *const *lanes);
void combine_ballot(void *const *lanes);
void combine_matrices(void *const *lanes);
void combine_matrices_transposed(void *const *lanes);
void combine_mma(void *const *lanes);

/* These park the calling thread. All who meet must come from the same line. */
void meet_warp(Combine combine, void *lane, int line);
void warp_barrier(int line);
void block_barrier(int line);

void *shared_bytes();
/* Ends the kernel with a fault unless these are 16 aligned bytes of shared memory. */
void check_shared_row(const void *row);
int lane();

template <typename T>
T shuffle(T value, int source, int line) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves one or two registers");
    Shuffle mine = {0, 0, source};
    memcpy(&mine.value, &value, sizeof value);
    meet_warp(combine_shuffle, &mine, line);
    memcpy(&value, &mine.result, sizeof value);
    return value;
}

inline void load_rows(uint32_t (&m)[4], const void *row, Combine combine, int line) {
    check_shared_row(row);
    Matrices mine = {*static_cast<const uint4 *>(row), {}};
    meet_warp(combine, &mine, line);
    for (int i = 0; i < 4; i++) m[i] = mine.result[i];
}

void finish_copies(int pending_groups);

template <typename To, typename From>
To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* Leaves a value's bytes in whole 8-byte words, so that the launch can look for host pointers inside structs. */
template <typename T>
void append_words(uint64_t *&words, T value) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&value);
#endif
    memcpy(words, &value, sizeof value);
    words += CEIL_DIV(sizeof value, 8);
}

} // namespace emulation

inline void declare_work(const Work &w) { emulation::declared_cost = {w.name, w.bytes, w.flops, w.tensor_flops}; }

template <typename... Parameters, typename... Arguments>
static cudaError_t queue_kernel(const cudaLaunchConfig_t &config, void (*kernel)(Parameters...),
                                Arguments... arguments) {
    uint64_t words[(CEIL_DIV(sizeof(Parameters), 8) + ... + 1)] = {}, *end = words;
    (emulation::append_words<Parameters>(end, arguments), ...);
    const auto closure = [=] { kernel(arguments...); };
    static_assert((std::is_trivially_copyable_v<Arguments> && ...), "a card gets only the bytes of an argument");
    auto run = [](const void *copy) { (*static_cast<decltype(&closure)>(copy))(); };
    return emulation::launch(config, (const void *)kernel, words, (end - words) * 8, {run, &closure, sizeof closure});
}

template <typename T>
static T *shared_memory() {
    return static_cast<T *>(emulation::shared_bytes());
}

inline void load_matrices(uint32_t (&m)[4], const void *row, int line = __builtin_LINE()) {
    emulation::load_rows(m, row, emulation::combine_matrices, line);
}
inline void load_matrices_transposed(uint32_t (&m)[4], const void *row, int line = __builtin_LINE()) {
    emulation::load_rows(m, row, emulation::combine_matrices_transposed, line);
}
inline void mma_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
    emulation::Mma mine = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {sum[0], sum[1], sum[2], sum[3]}};
    emulation::meet_warp(emulation::combine_mma, &mine, line);
    for (int i = 0; i < 4; i++) sum[i] = mine.sum[i];
}

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

/* The target holds NaN from the start of a copy until the wait that covers it. */
void copy_async(void *shared, const void *global, bool present);
void copy_async_commit();
template <int PENDING>
static void copy_async_wait() {
    emulation::finish_copies(PENDING);
}

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
inline unsigned thread_index_afresh() { return threadIdx.x; }
using std::isfinite;
template <typename T>
T max(T a, T b) {
    return a < b ? b : a;
}
template <typename T>
T min(T a, T b) {
    return b < a ? b : a;
}

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are CUDA's */
#define __launch_bounds__(...)
/* Static shared memory would keep the previous block's values and hide a missing write. */
#undef __shared__
#pragma GCC poison __shared__

inline void __syncthreads(int line = __builtin_LINE()) { emulation::block_barrier(line); }
inline void __syncwarp(int line = __builtin_LINE()) { emulation::warp_barrier(line); }

template <typename T>
T __shfl_sync(unsigned /*all*/, T value, int lane, int line = __builtin_LINE()) {
    return emulation::shuffle(value, lane % WARP, line);
}
template <typename T>
T __shfl_xor_sync(unsigned /*all*/, T value, int bits, int line = __builtin_LINE()) {
    return emulation::shuffle(value, emulation::lane() ^ bits, line);
}
inline unsigned __ballot_sync(unsigned /*all*/, bool vote, int line = __builtin_LINE()) {
    emulation::Shuffle mine = {vote, 0, 0};
    emulation::meet_warp(emulation::combine_ballot, &mine, line);
    return mine.result;
}

inline uint32_t __float_as_uint(float x) { return emulation::same_bits<uint32_t>(x); }
inline float __uint_as_float(uint32_t x) { return emulation::same_bits<float>(x); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __fdividef(float x, float y) { return x / y; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __expf expf
/* NOLINTEND(clang-diagnostic-reserved-*) */
