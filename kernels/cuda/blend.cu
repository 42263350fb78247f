/* The weighted sum of two tensors. Their types come in many combinations, so each access asks for its own: all threads
 * get the same answer, and memory sets the pace. */
#include "kernels/cuda/runtime/common.cuh"

template <int N>
DEVICE Floats<N> weighted_sum(const Blend &c, int64_t at) {
    Floats<N> x = load_as<N>(c.x.type, c.x.data, at), w = load_as<N>(c.w.type, c.w.data, at);
    EACH(i, N) x[i] = c.x_scale * x[i] + c.w_scale * w[i];
    return x;
}

template <int N>
DEVICE void drop_at(Floats<N> &x, const Blend &c, int64_t at) {
    if (c.dropout.threshold) drop(x, c.dropout, dropout_line(&c.dropout, at / c.y.cols, 0), at % c.y.cols);
}

template <int N>
KERNEL blend(Blend c) {
    int64_t at = thread_item() * N;
    if (at >= c.y.rows * c.y.cols) return;
    Floats<N> y = weighted_sum<N>(c, at);
    if (c.activation == ACT_RELU) EACH(i, N) y[i] = relu(y[i]);
    drop_at(y, c, at);
    store_as(c.y.type, c.y.data, at, y, false);
}

template <int N>
DEVICE void give_gradient(const Tensor &t, int64_t at, Floats<N> grad, float scale) {
    EACH(i, N) grad[i] *= scale;
    if (t.grad) store_as(t.grad_type, t.grad, at, grad, t.add);
}

template <int N>
KERNEL blend_grad(Blend c) {
    int64_t at = thread_item() * N;
    if (at >= c.y.rows * c.y.cols) return;
    Floats<N> grad = load_as<N>(c.y.grad_type, c.y.grad, at);
    drop_at(grad, c, at);
    if (c.activation == ACT_RELU) {
        Floats<N> sum = weighted_sum<N>(c, at);
        EACH(i, N) grad[i] = sum[i] > 0 ? grad[i] : 0;
    }
    give_gradient(c.x, at, grad, c.x_scale);
    give_gradient(c.w, at, grad, c.w_scale);
}

static void run(Device *device, const Blend &c, Work work, void (*by_ones)(Blend), void (*by_vectors)(Blend)) {
    int n = c.y.cols % VECTOR ? 1 : VECTOR;
    launch((CudaDevice *)device, work, n == 1 ? by_ones : by_vectors, thread_for_each(tensor_count(&c.y) / n), c);
}

static void forward(Device *device, const Call *call) {
    const Blend &c = call->blend;
    run(device, c, {"blend", data_bytes(c.x, c.y) + (c.w.data == c.x.data ? 0 : data_bytes(c.w))}, blend<1>,
        blend<VECTOR>);
}

static void backward(Device *device, const Call *call) {
    const Blend &c = call->blend;
    run(device, c, {"blend_grad", data_bytes(c.x, c.w) + grad_bytes(c.x, c.w, c.y)}, blend_grad<1>, blend_grad<VECTOR>);
}

const Kernel cuda_blend = {nullptr, forward, backward};
const Kernel cuda_splice = {nullptr, splice_by_copying, nullptr};
