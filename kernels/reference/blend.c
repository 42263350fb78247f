/* The weighted sum of two tensors. */
#include "kernels/reference/reference.h"

static double *weighted_sum(Pool *pool, const Blend *c) {
    double *sum = wide_data(pool, &c->x), *w = wide_data(pool, &c->w);
    for (int64_t i = 0; i < tensor_count(&c->y); i++) sum[i] = c->x_scale * sum[i] + c->w_scale * w[i];
    return sum;
}

static double dropout_of(const Blend *c, int64_t i) { return dropout_at(&c->dropout, i / c->y.cols, 0, i % c->y.cols); }

static void blend_forward(Pool *pool, const Blend *c) {
    double *y = weighted_sum(pool, c);
    for (int64_t i = 0; i < tensor_count(&c->y); i++) {
        if (c->activation == ACT_RELU) y[i] = relu(y[i]);
        y[i] *= dropout_of(c, i);
    }
    store_data(&c->y, y);
}

static void blend_backward(Pool *pool, const Blend *c) {
    int64_t count = tensor_count(&c->y);
    double *sum = c->activation == ACT_NONE ? NULL : weighted_sum(pool, c), *dy = wide_grad(pool, &c->y);
    double *dx = wide_zeros(pool, count), *dw = wide_zeros(pool, count);
    for (int64_t i = 0; i < count; i++) {
        double d_sum = dy[i] * dropout_of(c, i);
        if (sum) d_sum = sum[i] > 0 ? d_sum : 0;
        dx[i] = c->x_scale * d_sum;
        dw[i] = c->w_scale * d_sum;
    }
    store_grad(&c->x, dx);
    store_grad(&c->w, dw);
}

REFERENCE_KERNEL(blend);
const Kernel reference_splice = {.forward = splice_by_copying};
