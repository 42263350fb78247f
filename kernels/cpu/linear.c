/* The linear layer, with Swish and dropout done on each patch of the GEMM as it is finished; and the embedding. */
#include "kernels/cpu/kernels.h"

static void activate(const void *context, Patch patch) {
    const Linear *l = context;
    int end = patch.col + patch.cols;
    for (int64_t r = patch.row; r < patch.row + patch.rows; r++) {
        Row z = data_row(&l->z, r), y = data_row(&l->y, r);
        Mask mask = mask_of(&l->dropout, r, 0);
        for (int c = patch.col; c < end; c += LANES) store(y, c, end, dropped(mask, c, swish(load(z, c, end))));
    }
}

/* to = from + x weight', and then Swish if asked. */
static void multiply(const Cpu *cpu, const Linear *l, const Tensor *x, const Tensor *weight, Matrix to, Matrix from,
                     bool with_swish) {
    gemm_parallel(cpu, &(Gemm){l->y.rows, l->y.cols, x->cols, data_matrix(x), transposed(data_matrix(weight)), to, from,
                               with_swish ? activate : NULL, l});
}

static void linear_forward(Device *device, const Call *call) {
    const Cpu *cpu = cpu_of(device);
    const Linear *l = &call->linear;
    bool has_swish = l->activation == ACT_SWISH;
    Matrix z = data_matrix(has_swish ? &l->z : &l->y);
    if (l->weight.type == I8)
        int8_linear(cpu, call);
    else
        multiply(cpu, l, &l->x, &l->weight, z, bias_matrix(&l->bias), has_swish && !l->thin.rows);
    if (l->thin.rows) multiply(cpu, l, &l->thin, &l->up, z, z, has_swish);
}

typedef struct {
    const Linear *linear;
    Partials bias;
} Backward;

static Backward backward_plan(const Cpu *cpu, const Linear *l, Carver *scratch) {
    return (Backward){l, partials_carve(scratch, parts_for(cpu, l->y.rows, l->y.cols), l->y.cols)};
}

static Needs linear_needs(const Device *device, const Call *call) {
    if (call->linear.weight.type == I8) return (Needs){.forward_scratch = int8_linear_scratch(&call->linear)};
    Carver scratch = {0};
    backward_plan(cpu_of(device), &call->linear, &scratch);
    return (Needs){.backward_scratch = scratch.used};
}

/* Turns y's gradient into z's, and sums it for the bias. */
static void backward_rows(const void *job, Part part) {
    const Backward *b = job;
    const Linear *l = b->linear;
    int width = l->y.cols;
    Vec *bias = (Vec *)partials_begin(b->bias, part.index);
    for (int64_t r = part.first; r < part.end; r++) {
        Row dy = grad_row(&l->y, r);
        if (l->activation == ACT_NONE) {
            for (int c = 0; c < width; c += LANES) bias[c / LANES] += load(dy, c, width);
            continue;
        }
        Row z = data_row(&l->z, r);
        Mask mask = mask_of(&l->dropout, r, 0);
        for (int c = 0; c < width; c += LANES) {
            prefetch_beyond(row_from(z, c).data); /* which has lain in memory since the forward pass */
            Vec dz = dropped(mask, c, load(dy, c, width)) * swish_slope(load(z, c, width));
            store(dy, c, width, dz);
            bias[c / LANES] += dz;
        }
    }
}

/* From z's gradient, which is in y's place, to those of the two factors of one of its terms. */
static void multiply_backward(const Cpu *cpu, const Tensor *y, const Tensor *x, const Tensor *weight) {
    if (x->grad)
        gemm_parallel(cpu, &(Gemm){y->rows, x->cols, y->cols, grad_matrix(y), data_matrix(weight), grad_matrix(x),
                                   grad_so_far(x)});
    if (weight->grad)
        gemm_parallel(cpu, &(Gemm){y->cols, x->cols, y->rows, transposed(grad_matrix(y)), data_matrix(x),
                                   grad_matrix(weight), grad_so_far(weight), .unread = true});
}

static void linear_backward(Device *device, const Call *call) {
    const Cpu *cpu = cpu_of(device);
    const Linear *l = &call->linear;
    if (l->activation == ACT_SWISH || l->bias.grad) {
        Backward b = backward_plan(cpu, l, &(Carver){call->scratch});
        parallel(cpu, l->y.rows, b.bias.parts, backward_rows, &b);
        partials_finish(cpu, b.bias, &l->bias);
    }
    multiply_backward(cpu, &l->y, &l->thin, &l->up);
    multiply_backward(cpu, &l->y, &l->x, &l->weight);
}

const Kernel linear_kernel = {linear_needs, linear_forward, linear_backward};

static void embedding_forward(Device *device, const Call *call) {
    (void)device;
    const Embedding *e = &call->embedding;
    for (int64_t r = 0; r < e->y.rows; r++) {
        if (e->ids[r] < 0)
            row_zero(data_row(&e->y, r), e->y.cols);
        else
            row_copy(data_row(&e->y, r), data_row(&e->table, e->ids[r]), e->y.cols);
    }
}

/* A part owns some rows of the table. */
static void embedding_gather(const void *job, Part part) {
    const Embedding *e = job;
    if (!e->table.add) row_zero(grad_row(&e->table, part.first), (part.end - part.first) * e->table.cols);
    for (int64_t r = 0; r < e->y.rows; r++)
        if (e->ids[r] >= part.first && e->ids[r] < part.end)
            row_add(grad_row(&e->table, e->ids[r]), grad_row(&e->y, r), e->y.cols);
}

static void embedding_backward(Device *device, const Call *call) {
    const Embedding *e = &call->embedding;
    if (e->table.grad) parallel_rows(cpu_of(device), e->table.rows, e->table.cols, embedding_gather, e);
}

const Kernel embedding_kernel = {NULL, embedding_forward, embedding_backward};
