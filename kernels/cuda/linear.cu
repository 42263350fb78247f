/* Linear. The GEMM adds the bias. Swish and dropout are within it too where gemm/swish.cuh applies, and else a pass. */
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/swish.cuh"
#include "kernels/cuda/runtime/columns.cuh"

template <typename T, int N>
KERNEL linear_swish(Linear c) {
    int cols = c.y.cols, column = first_column<N>();
    EACH_ROW(row, column, c.y.rows, cols) {
        Floats<N> x = load<N>((const T *)c.z.data + row * cols + column);
        EACH(i, N) x[i] = swish(x[i]);
        drop(x, c.dropout, dropout_line(&c.dropout, row, 0), column);
        store((T *)c.y.data + row * cols + column, x);
    }
}

/* to = from + bias, for matrices of any stride. Either term may be NULL. */
template <typename T>
KERNEL copy_rows(CudaMatrix to, CudaMatrix from, const float *bias, int64_t rows, int cols) {
    int64_t row = thread_item() / cols, column = thread_item() % cols;
    if (row >= rows) return;
    float value = load_or_zeros<1>((const T *)from.data, row * from.row_stride + column)[0];
    ((T *)to.data)[row * to.row_stride + column] = T(value + load_or_zeros<1>(bias, column)[0]);
}

/* Turns y's gradient into z's, in place, and sums it for the bias. */
template <typename T, int N>
KERNEL linear_swish_grad(Linear c, float *parts) {
    int cols = c.y.cols, column = first_column<N>();
    Floats<N> sum = {};
    EACH_ROW(row, column, c.y.rows, cols) {
        int64_t at = row * cols + column;
        Floats<N> z = load<N>((const T *)c.z.data + at), grad = load<N>((const T *)c.y.grad + at);
        drop(grad, c.dropout, dropout_line(&c.dropout, row, 0), column);
        EACH(i, N) sum[i] += grad[i] *= swish_slope(z[i]);
        store((T *)c.y.grad + at, grad);
    }
    leave_part(parts, 0, cols, sum);
}

namespace {
struct LinearScratch {
    void *bias;   /* forward: [N] act, as cuBLASLt wants it */
    void *wide;   /* like y: its padded copy or that of its gradient, or the gradient between two layers */
    float *parts; /* backward */
    size_t bytes;
};
} // namespace

/* A CTC head has an odd number of outputs. Rows of that stride would cost its GEMMs their tensor cores. */
static bool is_padded(const Linear &c) {
    return c.y.type == BF16 && c.activation == ACT_NONE && c.y.cols % VECTOR && c.y.cols > 4 * VECTOR;
}

static CudaMatrix padded(const Linear &c, void *memory) { return matrix(memory, c.y.type, ROUND_UP(c.y.cols, VECTOR)); }

static LinearScratch scratch_of(const CudaDevice *d, const Linear &c, void *memory, bool backward) {
    Carver carver = {memory};
    bool has_wide = is_padded(c) || (backward && c.outer.rows);
    size_t parts_bytes =
        MAX(column_parts_bytes(d, c.y.rows, c.y.cols), sizeof(float) * CEIL_DIV(c.y.rows, SWISH_TILE) * c.y.cols);
    return {carver.take(c.y.type, backward ? 0 : c.bias.cols),
            carver.take(c.y.type, has_wide ? c.y.rows * ROUND_UP(c.y.cols, VECTOR) : 0),
            (float *)carver.take_bytes(backward ? parts_bytes : 0), carver.bytes};
}

static Needs needs(const Device *device, const Call *call) {
    const CudaDevice *d = (const CudaDevice *)device;
    return {0, scratch_of(d, call->linear, nullptr, false).bytes, scratch_of(d, call->linear, nullptr, true).bytes};
}

static void copy(CudaDevice *d, CudaMatrix to, CudaMatrix from, const Tensor &bias, int64_t rows, int cols) {
    with_type(to.type, [&](auto element) {
        launch(d, {"copy_rows", bytes_of(to.type, (from.data ? 2 : 1) * rows * cols) + data_bytes(bias)},
               copy_rows<decltype(element)>, thread_for_each(rows * cols), to, from, (const float *)bias.data, rows,
               cols);
    });
}

static CudaMatrix as_weight(const Linear &c, CudaMatrix m) { return c.is_convolution ? of_cudnn(m) : m; }

static void multiply_forward(CudaDevice *d, const Linear &c, const LinearScratch &s, CudaMatrix z) {
    int64_t rows = c.y.rows;
    CudaMatrix x = data_of(&c.x), weight = transposed(as_weight(c, data_of(&c.weight)));
    if (is_padded(c)) {
        cuda_gemm(d, rows, c.y.cols, c.x.cols, x, weight, padded(c, s.wide), false);
        copy(d, z, padded(c, s.wide), c.bias, rows, c.y.cols);
    } else if (c.bias.data) {
        copy(d, matrix(s.bias, c.y.type, c.y.cols), {}, c.bias, 1, c.y.cols);
        cuda_gemm_with_bias(d, rows, c.y.cols, c.x.cols, x, weight, z, s.bias);
    } else {
        cuda_gemm(d, rows, c.y.cols, c.x.cols, x, weight, z, false);
    }
    if (c.thin.rows) cuda_gemm(d, rows, c.y.cols, c.thin.cols, data_of(&c.thin), transposed(data_of(&c.up)), z, true);
}

template <bool FAST>
static void forward(Device *device, const Call *call) {
    CudaDevice *d = (CudaDevice *)device;
    const Linear &c = call->linear;
    LinearScratch s = scratch_of(d, c, call->scratch, false);
    if (c.activation != ACT_SWISH) {
        multiply_forward(d, c, s, data_of(&c.y));
    } else if (FAST && !c.thin.rows && swish_gemm_applies(c, c.x.cols)) {
        swish_gemm(d, c);
    } else {
        multiply_forward(d, c, s, data_of(&c.z));
        with_vectors(c.y.type, c.y.cols, [&](auto element, auto n) {
            launch(d, {"linear_swish", data_bytes(c.z, c.y)}, linear_swish<decltype(element), n>,
                   column_grid(d, c.y.rows, c.y.cols, n), c);
        });
    }
    if (c.outer.rows)
        cuda_gemm(d, c.y.rows, c.out.cols, c.y.cols, data_of(&c.y), transposed(data_of(&c.outer)), data_of(&c.out),
                  false);
}

/* The weight's gradient, and the rest of a layer's backward pass. Each fills the multiprocessors that the other's last
 * blocks leave idle. */
template <typename Rest>
static void differentiate(CudaDevice *d, const Linear &c, const Tensor &weight, CudaMatrix dy, const Tensor &x,
                          Rest rest) {
    bool beside = weight.grad && d->current == MAIN_STREAM && !d->one_stream;
    if (beside) {
        cuda_aside(d, WEIGHT_STREAM, ASIDE_ALLOW);
        cuda_aside(d, WEIGHT_STREAM, ASIDE_BEGIN);
    }
    if (weight.grad)
        cuda_gemm(d, weight.rows, weight.cols, x.rows, transposed(dy), data_of(&x), as_weight(c, grad_of(&weight)),
                  weight.add);
    if (beside) cuda_aside(d, WEIGHT_STREAM, ASIDE_END);
    rest();
    if (beside) cuda_aside(d, WEIGHT_STREAM, ASIDE_AWAIT);
}

static void swish_backward(CudaDevice *d, const Linear &c, float *parts) {
    with_vectors(c.y.type, c.y.cols, [&](auto element, auto n) {
        launch(d, {"linear_swish_grad", 3 * data_bytes(c.z) + column_parts_bytes(d, c.y.rows, c.y.cols)},
               linear_swish_grad<decltype(element), n>, column_grid(d, c.y.rows, c.y.cols, n), c, parts);
    });
    sum_parts(d, parts, column_parts(d, c.y.rows, c.y.cols), c.y.cols, {target_of(c.bias)});
}

/* From out's gradient to z's. */
static void outer_backward(CudaDevice *d, const Linear &c, float *parts, bool fast) {
    differentiate(d, c, c.outer, grad_of(&c.out), c.y, [&] {
        if (fast && swish_gemm_applies(c, c.out.cols)) {
            swish_gemm_grad(d, c, parts);
            sum_parts(d, parts, CEIL_DIV(c.y.rows, SWISH_TILE), c.y.cols, {target_of(c.bias)});
        } else {
            cuda_gemm(d, c.y.rows, c.y.cols, c.out.cols, grad_of(&c.out), data_of(&c.outer), grad_of(&c.y), false);
            swish_backward(d, c, parts);
        }
    });
}

template <bool FAST>
static void backward(Device *device, const Call *call) {
    CudaDevice *d = (CudaDevice *)device;
    Linear c = call->linear;
    LinearScratch s = scratch_of(d, c, call->scratch, true);
    if (c.outer.rows) {
        c.y.grad = s.wide;
        outer_backward(d, c, s.parts, FAST);
    } else if (c.activation == ACT_SWISH) {
        swish_backward(d, c, s.parts);
    }
    CudaMatrix dz = is_padded(c) ? padded(c, s.wide) : grad_of(&c.y);
    if (is_padded(c)) copy(d, dz, grad_of(&c.y), {}, c.y.rows, c.y.cols);
    differentiate(d, c, c.weight, dz, c.x, [&] {
        if (c.activation != ACT_SWISH)
            sum_columns(d, c.y.grad, c.y.type, c.y.rows, c.y.cols, target_of(c.bias), s.parts);
        if (c.x.grad)
            cuda_gemm(d, c.y.rows, c.x.cols, c.y.cols, dz, as_weight(c, data_of(&c.weight)), grad_of(&c.x), c.x.add);
    });
    differentiate(d, c, c.up, dz, c.thin, [&] {
        if (c.thin.grad) cuda_gemm(d, c.y.rows, c.thin.cols, c.y.cols, dz, data_of(&c.up), grad_of(&c.thin), false);
    });
}

const Kernel cuda_linear = {needs, forward<true>, backward<true>};
const Kernel cuda_linear_simple = {needs, forward<false>, backward<false>};
