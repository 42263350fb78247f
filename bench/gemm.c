/* Times the three fp32 GEMMs of a linear layer on one thread, by our tile and by oneDNN, and prints a Markdown table.
 * As in training, the weights and their gradients come from memory, and the row count changes from step to step. */
#include <dnnl.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "kernels/ops.h"

enum { STEPS = 4, LAYERS = 16 };
enum { FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, PASSES };

typedef struct {
    int rows, inputs, outputs;
} Shape;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static Tensor tensor_new(Device *device, int64_t rows, int cols) {
    float *data = device->allocate(device, rows * cols * sizeof *data);
    float *grad = device->allocate(device, rows * cols * sizeof *grad);
    for (int64_t i = 0; i < rows * cols; i++) data[i] = (float)(i % 37 - 18) / 50, grad[i] = (float)(i % 41 - 20) / 50;
    return (Tensor){.data = data, .grad = grad, .type = F32, .grad_type = F32, .rows = rows, .cols = cols};
}

static void tensor_free(Device *device, Tensor *t) {
    device->release(device, t->data), device->release(device, t->grad);
}

static void run_pass(Device *device, Linear linear, int pass, int rows) {
    linear.x.rows = linear.y.rows = rows;
    if (pass != INPUT_GRADIENT) linear.x.grad = NULL;
    if (pass != WEIGHT_GRADIENT) linear.weight.grad = NULL;
    const Kernel *kernel = &device->kernels[KERNEL_LINEAR];
    (pass == FORWARD ? kernel->forward : kernel->backward)(device, &(Call){.linear = linear});
}

/* GFLOP/s in the best step, for both sides in turn, so that a change in the host's speed falls on both. */
static void print_row(Device *const sides[2], Shape shape) {
    Device *device = sides[0];
    Linear linear = {.x = tensor_new(device, shape.rows, shape.inputs),
                     .y = tensor_new(device, shape.rows, shape.outputs)};
    Tensor weights[LAYERS];
    for (int i = 0; i < LAYERS; i++) weights[i] = tensor_new(device, shape.outputs, shape.inputs);
    printf("| %d x %d x %d |", shape.rows, shape.inputs, shape.outputs);
    for (int pass = 0; pass < PASSES; pass++) {
        double best[2] = {0};
        for (int turn = 0; turn < 2 * STEPS; turn++) {
            int side = turn % 2, rows = shape.rows - 3 * (turn / 2);
            double started = thread_seconds();
            for (int i = 0; i < LAYERS; i++) linear.weight = weights[i], run_pass(sides[side], linear, pass, rows);
            best[side] =
                fmax(best[side], 2e-9 * LAYERS * rows * shape.inputs * shape.outputs / (thread_seconds() - started));
        }
        printf(" %.0f / %.0f |", best[0], best[1]);
    }
    puts("");
    for (int i = 0; i < LAYERS; i++) tensor_free(device, &weights[i]);
    tensor_free(device, &linear.x), tensor_free(device, &linear.y);
}

static Device *open_side(const char *name) {
    Device *device = NULL;
    setenv("ASRTRAIN_GEMM", name, 1);
    if (cpu_device_open(&device, &(Report){0}) != ST_OK) exit(EXIT_FAILURE);
    return device;
}

int main(void) {
    static const Shape shapes[] = {{660, 176, 704}, {330, 512, 2048}, {330, 2048, 512}, {330, 1024, 4096}};
    Device *const sides[] = {open_side("own"), open_side("onednn")};
    printf("%s, GFLOP/s of our tile / of oneDNN %d.%d\n\n", sides[0]->name, dnnl_version()->major,
           dnnl_version()->minor);
    puts("| Rows x inputs x outputs | Forward | Input's gradient | Weight's gradient |\n|---|--:|--:|--:|");
    for (size_t i = 0; i < COUNT(shapes); i++) print_row(sides, shapes[i]);
    device_close(sides[0]), device_close(sides[1]);
    return 0;
}
