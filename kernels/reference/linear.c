/* Linear and Embedding. */
#include "kernels/reference/reference.h"

DenseView dense_widen(Pool *pool, const Tensor *weight, const Tensor *bias) {
    return (DenseView){
        .inputs = weight->cols,
        .outputs = weight->rows,
        .weight = wide_data(pool, weight),
        .bias = wide_data(pool, bias),
        .d_weight = wide_zeros(pool, tensor_count(weight)),
        .d_bias = wide_zeros(pool, weight->rows),
    };
}

void dense_forward(const DenseView *dense, const double *x, double *y) {
    for (int64_t n = 0; n < dense->outputs; n++)
        y[n] = dot(dense->weight + n * dense->inputs, x, dense->inputs) + (dense->bias ? dense->bias[n] : 0);
}

void dense_backward(DenseView *dense, const double *x, const double *dy, double *dx) {
    for (int64_t n = 0; n < dense->outputs; n++) {
        add_scaled(dx, dy[n], dense->weight + n * dense->inputs, dense->inputs);
        add_scaled(dense->d_weight + n * dense->inputs, dy[n], x, dense->inputs);
        dense->d_bias[n] += dy[n];
    }
}

static void linear_forward(Pool *pool, const Linear *c) {
    int64_t M = c->y.rows, N = c->y.cols, K = c->x.cols;
    DenseView dense = dense_widen(pool, &c->weight, &c->bias);
    double *x = wide_data(pool, &c->x), *y = wide_zeros(pool, M * N);

    for (int64_t m = 0; m < M; m++) dense_forward(&dense, x + m * K, y + m * N);
    double *thin = wide_data(pool, &c->thin), *up = wide_data(pool, &c->up);
    for (int64_t i = 0, R = c->thin.cols; thin && i < M * N; i++) y[i] += dot(thin + i / N * R, up + i % N * R, R);
    if (c->activation == ACT_SWISH) {
        store_data(&c->z, y);
        for (int64_t i = 0; i < M * N; i++) y[i] = swish(y[i]) * dropout_at(&c->dropout, i / N, 0, i % N);
    }
    store_data(&c->y, y);
}

static void linear_backward(Pool *pool, const Linear *c) {
    int64_t M = c->y.rows, N = c->y.cols, K = c->x.cols;
    DenseView dense = dense_widen(pool, &c->weight, &c->bias);
    double *x = wide_data(pool, &c->x), *dz = wide_grad(pool, &c->y), *dx = wide_zeros(pool, M * K);

    if (c->activation == ACT_SWISH) {
        double *z = wide_data(pool, &c->z);
        for (int64_t i = 0; i < M * N; i++) dz[i] *= swish_slope(z[i]) * dropout_at(&c->dropout, i / N, 0, i % N);
    }
    for (int64_t m = 0; m < M; m++) dense_backward(&dense, x + m * K, dz + m * N, dx + m * K);
    store_grad(&c->x, dx);
    store_grad(&c->weight, dense.d_weight);
    store_grad(&c->bias, dense.d_bias);
    if (!c->thin.rows) return;

    int64_t R = c->thin.cols;
    DenseView update = dense_widen(pool, &c->up, &(Tensor){0});
    double *thin = wide_data(pool, &c->thin), *d_thin = wide_zeros(pool, M * R);
    for (int64_t m = 0; m < M; m++) dense_backward(&update, thin + m * R, dz + m * N, d_thin + m * R);
    store_grad(&c->thin, d_thin);
    store_grad(&c->up, update.d_weight);
}

static void embedding_forward(Pool *pool, const Embedding *c) {
    int64_t P = c->y.cols;
    double *table = wide_data(pool, &c->table), *y = wide_zeros(pool, tensor_count(&c->y));

    for (int64_t r = 0; r < c->y.rows; r++)
        if (c->ids[r] >= 0) add_scaled(y + r * P, 1, table + c->ids[r] * P, P);
    store_data(&c->y, y);
}

static void embedding_backward(Pool *pool, const Embedding *c) {
    int64_t P = c->y.cols;
    double *dy = wide_grad(pool, &c->y), *d_table = wide_zeros(pool, tensor_count(&c->table));

    for (int64_t r = 0; r < c->y.rows; r++)
        if (c->ids[r] >= 0) add_scaled(d_table + c->ids[r] * P, 1, dy + r * P, P);
    store_grad(&c->table, d_table);
}

REFERENCE_KERNEL(linear);
REFERENCE_KERNEL(embedding);
