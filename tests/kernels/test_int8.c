/* The linear layer with I8 weights, at every instruction set, against sums in double of the unrounded values. */
#include <math.h>

#include "kernels/int8.h"
#include "kernels/ops.h"
#include "tests/kernels/levels.h"

typedef struct {
    int rows, inputs, outputs;
    bool swish;
    float outlier;  /* one channel of the input is so many times the others */
    float constant; /* if set, every value is this or its negative, which drives all codes to their limits */
} Shape;

static float *draw(Random *random, int count, const Shape *s) {
    float *values = NEW(float, count);
    for (int i = 0; i < count; i++)
        values[i] = s->constant ? (i / s->inputs % 2 ? -s->constant : s->constant) : (float)random_normal(random);
    return values;
}

/* The root mean square of the error, as a share of the result's. An outlier's own weights are zero. */
static double error_of(Device *device, DType type, Shape s, float poison) {
    Random random = {.key = 7};
    float *x = draw(&random, s.rows * s.inputs, &s), *w = draw(&random, s.outputs * s.inputs, &s);
    float *bias = draw(&random, s.outputs, &s);
    for (int r = 0; s.outlier && r < s.rows; r++) x[r * s.inputs + 5] = s.outlier;
    for (int n = 0; s.outlier && n < s.outputs; n++) w[n * s.inputs + 5] = 0;
    x[0] += poison;
    void *stored = NEW(float, s.rows *s.inputs);
    for (int i = 0; i < s.rows * s.inputs; i++) element_store(stored, type, i, x[i]);

    Tensor weight = {.type = I8, .rows = s.outputs, .cols = s.inputs};
    weight.data = device->allocate(device, int8_matrix_bytes(&weight));
    int half = s.outputs / 2;
    device->quantize(device, &weight, half, s.outputs - half, w + half * s.inputs);
    if (half) device->quantize(device, &weight, 0, half, w);

    Tape *t = tape_new(device);
    tape_begin(t, (Pass){.type = type});
    Value *input = tape_input(t, stored, type, s.rows, s.inputs), *shift = tape_input(t, bias, F32, 1, s.outputs);
    Value *matrix = tape_variable(t, &weight);
    Value *y = s.swish ? linear_swish(t, input, matrix, shift, NO_DROP) : linear(t, input, matrix, shift);
    tape_keep(t, y);
    Report report = {0};
    assert_ok(tape_run(t, &report), &report);

    double error = 0, size = 0;
    for (int i = 0; i < s.rows * s.outputs; i++) {
        int r = i / s.outputs, n = i % s.outputs;
        double z = bias[n];
        for (int k = 0; k < s.inputs; k++) z += (double)x[r * s.inputs + k] * w[n * s.inputs + k];
        if (s.swish) z /= 1 + exp(-z);
        error += pow(element_load(y->tensor.data, type, i) - z, 2), size += z * z;
    }
    tape_free(t);
    device->release(device, weight.data);
    free(x), free(w), free(bias), free(stored);
    return sqrt(error / size);
}

static void check_errors(Device *device) {
    for (int i = 0; i < 2; i++) {
        DType type = i ? BF16 : F32;
        /* Seven bits over 3.5 deviations leave 1.6% in a weight, and eight leave 0.8% in the input. */
        assert_true(error_of(device, type, (Shape){.rows = 9, .inputs = 4, .outputs = 33}, 0) < 0.02);
        assert_true(error_of(device, type, (Shape){.rows = 70, .inputs = 180, .outputs = 53, .swish = true}, 0) < 0.02);
        assert_true(error_of(device, type, (Shape){.rows = 5, .inputs = 4100, .outputs = 150}, 0) < 0.025);
        assert_true(error_of(device, type, (Shape){.rows = 3, .inputs = 28, .outputs = 5, .constant = 2}, 0) < 0.004);
        /* Without the transform this channel would make the error 5.7%. */
        assert_true(error_of(device, type, (Shape){.rows = 8, .inputs = 1024, .outputs = 200, .outlier = 25}, 0) <
                    0.03);
        assert_true(isnan(error_of(device, type, (Shape){.rows = 2, .inputs = 64, .outputs = 9}, NAN)));
    }
}

static void test_every_level(void **state) {
    (void)state;
    at_each_level(check_errors);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_level)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
