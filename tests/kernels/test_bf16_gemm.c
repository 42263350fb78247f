/* GEMMs of bf16 operands, at every instruction set, against sums in double. AVX2 takes them as block floating point,
 * and the cases are those that would break it. The joint's weights are packed ahead, which selftest covers. */
#include <math.h>

#include "kernels/ops.h"
#include "tests/kernels/levels.h"

/* Element k of one of an operand's vectors, from a normal draw. */
typedef float Pattern(float draw, int vector, int k);

static float normal(float draw, int vector, int k) { return (void)vector, (void)k, draw; }
/* The largest sums that the scales allow, and the largest single products. */
static float aligned(float draw, int vector, int k) {
    return (void)draw, (void)k, (1 + vector / 16.0f) * (vector % 2 ? -1 : 1);
}
static float lone(float draw, int vector, int k) { return (void)draw, k ? 0 : 255.0f / 128 * (vector % 2 ? -1 : 1); }
static float far_apart(float draw, int vector, int k) { return (void)k, ldexpf(draw, vector % 5 * 20 - 50); }
static float outlier(float draw, int vector, int k) { return (void)vector, k == 5 ? 1000 * draw : draw; }
static float with_zeros(float draw, int vector, int k) { return (void)k, vector % 3 ? draw : 0; }
static float with_nan(float draw, int vector, int k) { return vector == 1 && k == 3 ? NAN : draw; }
static float with_infinity(float draw, int vector, int k) { return vector == 2 && k == 0 ? INFINITY : draw; }

enum { A_VECTORS = 19, B_VECTORS = 27 };

/* [vectors, depth], or its transpose. */
static Tensor operand_new(Random *random, Pattern *pattern, int vectors, int depth, bool transposed) {
    Tensor t = {.data = NEW(uint16_t, vectors * depth),
                .type = BF16,
                .rows = transposed ? depth : vectors,
                .cols = transposed ? vectors : depth};
    for (int v = 0; v < vectors; v++)
        for (int k = 0; k < depth; k++)
            element_store(t.data, BF16, transposed ? k * vectors + v : v * depth + k,
                          pattern((float)random_normal(random), v, k));
    return t;
}

/* A linear layer's result and its weight's gradient are the GEMMs whose operands run along and across the sum. Both are
 * asked for in F32, so that no rounding hides an error. */
static void multiply(Device *device, Tensor a, Tensor b, bool transposed, float *result) {
    const Kernel *kernel = &device->kernels[KERNEL_LINEAR];
    Tensor to = {.type = F32, .grad_type = F32, .rows = A_VECTORS, .cols = B_VECTORS};
    if (transposed) {
        to.grad = result, a.grad = a.data, a.grad_type = BF16;
        kernel->backward(device, &(Call){.linear = {.x = b, .weight = to, .y = a}});
    } else {
        to.data = result;
        kernel->forward(device, &(Call){.linear = {.x = a, .weight = b, .y = to}});
    }
}

static void check_product(Device *device, Pattern *pattern, int depth, bool transposed) {
    Random random = {.key = 7};
    Tensor a = operand_new(&random, pattern, A_VECTORS, depth, transposed);
    Tensor b = operand_new(&random, pattern, B_VECTORS, depth, transposed);
    float result[A_VECTORS * B_VECTORS];
    multiply(device, a, b, transposed, result);
    for (int i = 0; i < A_VECTORS; i++)
        for (int j = 0; j < B_VECTORS; j++) {
            double sum = 0, a_squares = 0, b_squares = 0;
            for (int k = 0; k < depth; k++) {
                double x = element_load(a.data, BF16, transposed ? k * A_VECTORS + i : i * depth + k);
                double y = element_load(b.data, BF16, transposed ? k * B_VECTORS + j : j * depth + k);
                sum += x * y, a_squares += x * x, b_squares += y * y;
            }
            /* An integer errs by 2^-14 / sqrt(12) of its norm, so a sum by sqrt(2) times that of both norms. This is
             * five such deviations. */
            double found = result[i * B_VECTORS + j], bound = 0x1p-13 * sqrt(a_squares * b_squares);
            if (isfinite(sum) ? !(fabs(found - sum) <= bound) : isfinite(found))
                fail_msg("%s, depth %d: [%d, %d] is %g, not %g", device->name, depth, i, j, found, sum);
        }
    free(a.data), free(b.data);
}

static void check_products(Device *device) {
    static Pattern *const patterns[] = {normal, aligned, lone, far_apart, outlier, with_zeros, with_nan, with_infinity};
    static const int depths[] = {7, 16, 331, 512, 1101};
    for (size_t p = 0; p < COUNT(patterns); p++)
        for (size_t d = 0; d < 2 * COUNT(depths); d++) check_product(device, patterns[p], depths[d / 2], d % 2);
}

static void test_every_level(void **state) {
    (void)state;
    at_each_level(check_products);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_level)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
