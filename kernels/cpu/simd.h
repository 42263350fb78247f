/* Vectors as wide as the instruction set that this file is compiled for, and the only intrinsics of the kernels. */
#pragma once

#include <math.h>

#include "kernels/dropout.h"
#include "kernels/tensor.h"

/* Ends the declaration of a function or object that exists once for each level, and gives it that level's symbol. */
#define PER_LEVEL(name) __asm__(#name "_" LEVEL)

#define INLINE static inline __attribute__((always_inline))
/* For loops over registers, whose counts are constants once inlined. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#else
#define LANES 4
#endif

#ifdef __AVX512BF16__
#define HAS_BF16 true
#else
#define HAS_BF16 false
#endif
/* AVX2 multiplies bf16 as int16 (gemm/int16.h). */
#define HAS_INT16 (LANES == 8)
#define HAS_PAIRS (HAS_BF16 || HAS_INT16)

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef double Doubles __attribute__((vector_size(8 * LANES), aligned(4 * LANES)));

INLINE Vec splat(float x) { return x - (Vec){0}; }

INLINE Ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Ints v;
    memcpy(&v, numbers, sizeof v);
    return v;
}

/* Lane by lane, where the condition is the result of a comparison. */
INLINE Vec choose(Ints condition, Vec yes, Vec no) { return (Vec)((condition & (Ints)yes) | (~condition & (Ints)no)); }
INLINE Vec only_if(Ints condition, Vec v) { return (Vec)(condition & (Ints)v); }
INLINE Vec first_lanes(Vec v, int n, float rest) { return n >= LANES ? v : choose(lane_numbers() < n, v, splat(rest)); }

/* What differs between instruction sets:
 *   vec_max and vec_min give b where either is NaN;
 *   zip interleaves the lanes of a and b, for transpose;
 *   times_power_of_two takes whole exponents from -127, which may give zero, to 127. */
#if LANES == 16
INLINE Vec vec_max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec vec_min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
INLINE Vec vec_sqrt(Vec v) { return _mm512_sqrt_ps(v); }
INLINE float lanes_sum(Vec v) { return _mm512_reduce_add_ps(v); }
INLINE float lanes_max(Vec v) { return _mm512_reduce_max_ps(v); }
INLINE Vec times_power_of_two(Vec v, Vec exponent) { return _mm512_scalef_ps(v, exponent); }
INLINE Bits halves_widen(Halves h) { return (Bits)_mm512_cvtepu16_epi32((__m256i)h); }
INLINE Halves halves_narrow(Bits b) { return (Halves)_mm512_cvtepi32_epi16((__m512i)b); }
INLINE void zip(Vec a, Vec b, Vec *low, Vec *high) {
    Ints order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
}
#else
INLINE float lanes_sum(Vec v) {
    float sum = v[0];
    UNROLLED for (int i = 1; i < LANES; i++) sum += v[i];
    return sum;
}
INLINE float lanes_max(Vec v) {
    float top = v[0];
    UNROLLED for (int i = 1; i < LANES; i++) top = MAX(top, v[i]);
    return top;
}
INLINE Vec times_power_of_two(Vec v, Vec exponent) { return v * (Vec)((Bits)(exponent + (0x1.8p23f + 127)) << 23); }
#endif

#if LANES == 8
INLINE Vec vec_max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec vec_min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
INLINE Vec vec_sqrt(Vec v) { return _mm256_sqrt_ps(v); }
INLINE Bits halves_widen(Halves h) { return (Bits)_mm256_cvtepu16_epi32((__m128i)h); }
INLINE Halves halves_narrow(Bits b) {
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)b), _mm256_extracti128_si256((__m256i)b, 1));
}
#elif LANES == 4
INLINE Vec vec_max(Vec a, Vec b) { return choose(a > b, a, b); }
INLINE Vec vec_min(Vec a, Vec b) { return choose(a < b, a, b); }
INLINE Vec vec_sqrt(Vec v) { return (Vec){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])}; }
INLINE Bits halves_widen(Halves h) { return __builtin_convertvector(h, Bits); }
INLINE Halves halves_narrow(Bits b) { return __builtin_convertvector(b, Halves); }
INLINE void zip(Vec a, Vec b, Vec *low, Vec *high) {
    *low = (Vec){a[0], b[0], a[1], b[1]};
    *high = (Vec){a[2], b[2], a[3], b[3]};
}
#endif

INLINE void transpose(Vec v[LANES]) {
#if LANES == 8
    /* AVX2 is slow to cross the halves of a vector, so that is done once, and the zips stay within them. */
    UNROLLED for (int i = 0; i < 4; i++) {
        Vec low = _mm256_permute2f128_ps(v[i], v[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(v[i], v[i + 4], 0x31), v[i] = low;
    }
    UNROLLED for (int round = 0; round < 2; round++) UNROLLED for (Vec *q = v; q < v + LANES; q += 4) {
        Vec a = q[0], b = q[1], c = q[2], d = q[3];
        q[0] = _mm256_unpacklo_ps(a, c), q[1] = _mm256_unpackhi_ps(a, c);
        q[2] = _mm256_unpacklo_ps(b, d), q[3] = _mm256_unpackhi_ps(b, d);
    }
#else
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        Vec zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) zip(v[i], v[i + LANES / 2], &zipped[2 * i], &zipped[2 * i + 1]);
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
#endif
}

/* What a lane holds in a GEMM: elements that follow each other along the sum. */
typedef enum {
    WORD_FLOAT,
    WORD_PAIR, /* two bf16 */
    WORD_PAIR_AMX,
    WORD_PAIR_INT16, /* two bf16, turned into int16; from here on, sums are integers */
    WORD_QUAD,       /* four bytes: unsigned in a, and within +-63 in b, so that two products fit 16 bits */
    WORD_QUAD_VNNI,  /* the same, with any b */
    WORD_QUAD_AMX,
} WordKind;

INLINE bool is_pair(WordKind kind) {
    return HAS_PAIRS && (kind == WORD_PAIR || kind == WORD_PAIR_AMX || kind == WORD_PAIR_INT16);
}
INLINE bool is_int16(WordKind kind) { return HAS_INT16 && kind == WORD_PAIR_INT16; }
/* A macro, so that the levels without AMX's functions drop their calls even when they are not optimised. */
#define IS_AMX(kind) (HAS_BF16 && ((kind) == WORD_PAIR_AMX || (kind) == WORD_QUAD_AMX))
INLINE bool has_integer_sums(WordKind kind) { return kind >= WORD_PAIR_INT16; }

/* b stays in memory, since with sixteen registers there is none left for it. */
INLINE Vec quads_multiply_add(Vec sum, Vec a, const Vec *b) {
#if LANES == 4
    UNROLLED for (int shift = 0; shift < 32; shift += 8) sum =
        (Vec)((Ints)sum + ((Ints)a >> shift & 0xFF) * ((Ints)((Bits)*b << (24 - shift)) >> 24));
#else
    Ints pairs, ones = (Ints){0} + 0x10001;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(pairs)
            : "v"(a), "m"(*b), "v"(ones));
#endif
    return sum;
}

INLINE Vec words_multiply_add(Vec sum, Vec a, const Vec *b, WordKind kind) {
#ifdef __AVX512BF16__
    if (kind == WORD_PAIR) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)*b);
#endif
#if LANES == 16
    if (kind == WORD_QUAD_VNNI) {
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(*b));
        return sum;
    }
#endif
    if (kind == WORD_QUAD) return quads_multiply_add(sum, a, b);
#ifdef __FMA__
    /* In place. Left to choose, GCC moves sums from register to register in an unrolled loop. */
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(*b));
    return sum;
#else
    return sum + a * *b;
#endif
}

/* A row of one or two sums. Zen 3 fills its pipes best when both products come before both additions. Without
 * volatile, clang loads b early and spills sums. */
INLINE void int16_multiply_add(Vec *sums, Vec a, const Vec *b, int vectors) {
#if HAS_INT16
    Vec products;
    if (vectors == 1)
        __asm__("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(sums[0]), "+v"(a) : "v"(b[0]));
    else
        __asm__ volatile("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                         : "+v"(sums[0]), "+v"(sums[1]), "+&v"(a), "=&v"(products)
                         : "v"(b[0]), "v"(b[1]));
#else
    (void)sums, (void)a, (void)b, (void)vectors;
#endif
}

/* The low byte of each lane. */
INLINE void store_bytes(void *p, int n, Ints v) {
#if LANES == 16
    _mm512_mask_cvtepi32_storeu_epi8(p, n < LANES ? (1u << n) - 1 : 0xFFFF, (__m512i)v);
#else
#if LANES == 8
    __m128i halves = (__m128i)halves_narrow((Bits)v & 0xFF), bytes = _mm_packus_epi16(halves, halves);
#else
    uint8_t bytes[LANES] = {v[0], v[1], v[2], v[3]};
#endif
    if (n < LANES)
        memcpy(p, &bytes, n);
    else
        memcpy(p, &bytes, LANES);
#endif
}

INLINE Halves halves_round(Vec v) {
#ifdef __AVX512BF16__
    return (Halves)_mm512_cvtneps_pbh(v);
#else
    Bits bits = (Bits)v, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return halves_narrow((Bits)choose((Ints)(bits & 0x7FFFFFFF) > 0x7F800000, splat(NAN), (Vec)rounded) >> 16);
#endif
}

/* Loads and stores take n, the elements left in the row, and touch no more. Lanes past the end load as zero. */
#if LANES == 16
INLINE Vec floats_load_some(const void *p, int n) { return _mm512_maskz_loadu_ps((1u << n) - 1, p); }
INLINE void floats_store_some(void *p, int n, Vec v) { _mm512_mask_storeu_ps(p, (1u << n) - 1, v); }
INLINE Halves halves_load_some(const void *p, int n) { return (Halves)_mm256_maskz_loadu_epi16((1u << n) - 1, p); }
INLINE void halves_store_some(void *p, int n, Halves h) { _mm256_mask_storeu_epi16(p, (1u << n) - 1, (__m256i)h); }
#else
#if LANES == 8
INLINE Vec floats_load_some(const void *p, int n) { return _mm256_maskload_ps(p, (__m256i)(lane_numbers() < n)); }
INLINE void floats_store_some(void *p, int n, Vec v) { _mm256_maskstore_ps(p, (__m256i)(lane_numbers() < n), v); }
#else
INLINE Vec floats_load_some(const void *p, int n) { return *(Vec *)memcpy(&(Vec){0}, p, 4 * (size_t)n); }
INLINE void floats_store_some(void *p, int n, Vec v) { memcpy(p, &v, 4 * (size_t)n); }
#endif
INLINE Halves halves_load_some(const void *p, int n) { return *(Halves *)memcpy(&(Halves){0}, p, 2 * (size_t)n); }
INLINE void halves_store_some(void *p, int n, Halves h) { memcpy(p, &h, 2 * (size_t)n); }
#endif

INLINE Vec load_f32(const void *p, int n) {
    if (__builtin_expect(n < LANES, 0)) return floats_load_some(p, n);
    Vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store_f32(void *p, int n, Vec v) {
    if (__builtin_expect(n < LANES, 0))
        floats_store_some(p, n, v);
    else
        memcpy(p, &v, sizeof v);
}

INLINE Vec load_bf16(const void *p, int n) {
    Halves h;
    if (__builtin_expect(n < LANES, 0))
        h = halves_load_some(p, n);
    else
        memcpy(&h, p, sizeof h);
    return (Vec)(halves_widen(h) << 16);
}

INLINE void store_bf16(void *p, int n, Vec v) {
    Halves h = halves_round(v);
    if (__builtin_expect(n < LANES, 0))
        halves_store_some(p, n, h);
    else
        memcpy(p, &h, sizeof h);
}

/* To an aligned place, past the caches, which spares reading it first. The end of a part orders such stores. */
INLINE void stream_bf16(void *p, Vec v) {
#if LANES == 16
    _mm256_stream_si256(p, (__m256i)halves_round(v));
#elif LANES == 8
    _mm_stream_si128(p, (__m128i)halves_round(v));
#else
    store_bf16(p, LANES, v);
#endif
}

#if LANES == 16
INLINE void stream_f32(void *p, Vec v) { _mm512_stream_ps(p, v); }
#endif

enum { CACHE_LINE = 64 };

/* Into the second-level cache. Any address will do, even one past the end of an array. */
INLINE void prefetch(uintptr_t address) {
    __builtin_prefetch((void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* For a pass through memory: with this, one core gets a quarter more from it than the CPU's own guesses give. */
INLINE void prefetch_beyond(const void *p) { prefetch((uintptr_t)p + 32 * CACHE_LINE); }

/* Part of an array of either type, from some element on. */
typedef struct {
    void *data;
    DType type;
} Row;

INLINE Row row_from(Row row, int64_t i) {
    return (Row){(char *)row.data + i * (int64_t)dtype_size(row.type), row.type};
}
INLINE Row data_row(const Tensor *t, int64_t r) { return row_from((Row){t->data, t->type}, r * t->cols); }
INLINE Row grad_row(const Tensor *t, int64_t r) { return row_from((Row){t->grad, t->grad_type}, r * t->cols); }
INLINE Row f32_row(const void *floats) { return (Row){(void *)floats, F32}; }

/* The vector that starts at column c of a row of that width. */
INLINE Vec load(Row row, int c, int width) {
    return row.type == BF16 ? load_bf16((uint16_t *)row.data + c, width - c)
                            : load_f32((float *)row.data + c, width - c);
}

INLINE void store(Row row, int c, int width, Vec v) {
    if (row.type == BF16)
        store_bf16((uint16_t *)row.data + c, width - c, v);
    else
        store_f32((float *)row.data + c, width - c, v);
}

INLINE void store_sum(Row row, int c, int width, Vec v) { store(row, c, width, load(row, c, width) + v); }
INLINE void row_zero(Row row, int64_t count) { memset(row.data, 0, count * dtype_size(row.type)); }

INLINE void row_copy(Row to, Row from, int width) {
    for (int c = 0; c < width; c += LANES) store(to, c, width, load(from, c, width));
}

INLINE void row_add(Row to, Row from, int width) {
    for (int c = 0; c < width; c += LANES) store_sum(to, c, width, load(from, c, width));
}

/* 2^n e^r with |r| <= ln(2) / 2, where a polynomial is good to two units in the last place. NaN stays NaN. */
INLINE Vec vec_exp(Vec x) {
    x = vec_min(splat(88), vec_max(splat(-88), x));
    Vec n = x * (float)M_LOG2E + 0x1.8p23f - 0x1.8p23f;
    Vec r = x - n * 0x1.62ep-1f - n * (float)(M_LN2 - 0x1.62ep-1);
    Vec p = r * 0.00138146f + 0.00836871f;
    p = p * r + 0.04166839f;
    p = p * r + 0.16666521f;
    p = p * r + 0.49999994f;
    return times_power_of_two((p * r + 1) * r + 1, n);
}

INLINE Vec relu(Vec x) { return vec_max((Vec){0}, x); }
INLINE Vec sigmoid(Vec x) { return 1 / (1 + vec_exp(-x)); }
INLINE Vec swish(Vec x) { return x * sigmoid(x); }

INLINE Vec swish_slope(Vec x) {
    Vec s = sigmoid(x);
    return s * (1 + x * (1 - s));
}

/* Near zero, where the sigmoid's form would cancel, this takes the series. */
INLINE Vec vec_tanh(Vec x) {
    Vec square = x * x, series = x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
    return choose(square < 0.03f, series, 2 * sigmoid(x + x) - 1);
}

/* Replaces each x of a row by exp(x - top), where top is the largest, and returns their sum. */
INLINE float row_exponentiate(float *x, int width, float *top) {
    Vec largest = splat(-INFINITY), sum = {0};
    for (int c = 0; c < width; c += LANES)
        largest = vec_max(largest, first_lanes(load_f32(x + c, width - c), width - c, -INFINITY));
    float shift = *top = lanes_max(largest);
    for (int c = 0; c < width; c += LANES) {
        Vec e = first_lanes(vec_exp(load_f32(x + c, width - c) - shift), width - c, 0);
        store_f32(x + c, width - c, e);
        sum += e;
    }
    return lanes_sum(sum);
}

/* One line of dropout draws. */
typedef struct {
    uint32_t line, threshold;
    float scale;
} Mask;

INLINE Mask mask_of(const Dropout *d, int64_t row, uint32_t part) {
    return (Mask){dropout_line(d, row, part), d->threshold, d->scale};
}

/* v times dropout_factor of the columns from c on. */
INLINE Vec dropped(Mask mask, int c, Vec v) {
    if (!mask.threshold) return v;
    Bits columns = (Bits)lane_numbers() + (uint32_t)c, x = mask.line + (columns >> 1) * 0x9E3779B9u;
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    Ints draws = (Ints)((x ^ x >> 16) >> ((columns & 1) << 4) & 0xFFFF);
    return v * only_if(draws >= (int32_t)mask.threshold, splat(mask.scale));
}
