/* The CPU's GEMM peak: GFLOP/s of multiply-adds that never leave the registers, on every OpenMP thread.
 * Prints a JSON object with fp32, bf16 where the CPU has it, and int16 with AVX2. side_by_side.py compiles it with
 * -march=native. */
#include <omp.h>
#include <stdio.h>

/* Enough independent chains to hide the latency, and few enough to stay in registers. */
#ifdef __AVX512F__
#include <immintrin.h>
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 24 };
#endif
enum { ROUNDS = 250000, TRIALS = 8000 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));
typedef Vector (*MultiplyAdd)(Vector sum, Vector x);

static volatile float opaque = 0.5f; /* keeps the compiler from working out the result, or dropping it */

static inline __attribute__((always_inline)) float spin(MultiplyAdd multiply_add) {
    Vector x = (Vector){0} + opaque, sums[CHAINS];
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) sums[c] = x * (float)c;
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 24
        for (int c = 0; c < CHAINS; c++) sums[c] = multiply_add(sums[c], x);
    }
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) x += sums[c];
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += x[lane];
    return total;
}

static Vector multiply_add_fp32(Vector sum, Vector x) { return sum * x + x; }
static float spin_fp32(void) { return spin(multiply_add_fp32); }

#ifdef __AVX512BF16__
static Vector multiply_add_bf16(Vector sum, Vector x) { return _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x); }
static float spin_bf16(void) { return spin(multiply_add_bf16); }
#elif defined(__AVX2__) && !defined(__AVX512F__)
static Vector multiply_add_int16(Vector sum, Vector x) {
    __asm__("vpmaddwd %1, %0, %0; vpaddd %1, %0, %0" : "+x"(sum) : "x"(x)); /* GCC spills the sums of the intrinsics */
    return sum;
}
static float spin_int16(void) { return spin(multiply_add_int16); }
#endif

/* The quickest trial counts, since anything else on the machine can only slow one down. They last some seconds, as two
 * threads may start on one core. */
static double gigaflops(float (*work)(void), int products_per_lane) {
    double least = 1e9;
    for (int trial = 0; trial < TRIALS; trial++) {
        float total = 0;
        double start = omp_get_wtime();
#pragma omp parallel reduction(+ : total)
        total += work();
        double seconds = omp_get_wtime() - start;
        if (total > 0 && seconds < least) least = seconds;
    }
    return 2e-9 * omp_get_max_threads() * ROUNDS * CHAINS * LANES * products_per_lane / least;
}

int main(void) {
    printf("{\"fp32\": %.1f", gigaflops(spin_fp32, 1));
#ifdef __AVX512BF16__
    printf(", \"bf16\": %.1f", gigaflops(spin_bf16, 2));
#elif defined(__AVX2__) && !defined(__AVX512F__)
    printf(", \"int16\": %.1f", gigaflops(spin_int16, 2));
#endif
    puts("}");
    return 0;
}
