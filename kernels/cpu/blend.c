/* The weighted sum of two tensors. The work is shared out by stretches of rows, as all the weights may be one row. */
#include "kernels/cpu/kernels.h"

enum { STRETCH = 4096 /* columns */ };

typedef struct {
    int64_t row, start; /* start counts elements from the tensor's first */
    int first, end;
} Stretch;

INLINE Stretch stretch_at(const Tensor *y, int64_t index) {
    int across = CEIL_DIV((int64_t)y->cols, STRETCH), first = (int)(index % across) * STRETCH;
    return (Stretch){index / across, index / across * y->cols, first, first + MIN(y->cols - first, STRETCH)};
}

INLINE Vec weighted_sum(const Blend *b, Stretch s, int c) {
    return b->x_scale * load(row_from(data_row(&b->x, 0), s.start), c, s.end) +
           b->w_scale * load(row_from(data_row(&b->w, 0), s.start), c, s.end);
}

static void forward_stretches(const void *job, Part part) {
    const Blend b = *(const Blend *)job;
    for (int64_t i = part.first; i < part.end; i++) {
        Stretch s = stretch_at(&b.y, i);
        Mask mask = mask_of(&b.dropout, s.row, 0);
        for (int c = s.first; c < s.end; c += LANES) {
            Vec sum = weighted_sum(&b, s, c);
            if (b.activation == ACT_RELU) sum = relu(sum);
            store(data_row(&b.y, s.row), c, s.end, dropped(mask, c, sum));
        }
    }
}

INLINE void give_gradient(const Tensor *t, Stretch s, int c, Vec gradient) {
    if (!t->grad) return;
    Row row = row_from(grad_row(t, 0), s.start);
    store(row, c, s.end, t->add ? gradient + load(row, c, s.end) : gradient);
}

static void backward_stretches(const void *job, Part part) {
    const Blend b = *(const Blend *)job;
    for (int64_t i = part.first; i < part.end; i++) {
        Stretch s = stretch_at(&b.y, i);
        Mask mask = mask_of(&b.dropout, s.row, 0);
        for (int c = s.first; c < s.end; c += LANES) {
            Vec d_sum = dropped(mask, c, load(grad_row(&b.y, s.row), c, s.end));
            if (b.activation == ACT_RELU) d_sum = choose(weighted_sum(&b, s, c) > 0, d_sum, (Vec){0});
            give_gradient(&b.x, s, c, b.x_scale * d_sum);
            give_gradient(&b.w, s, c, b.w_scale * d_sum);
        }
    }
}

static void run(Device *device, const Blend *b, Work *work) {
    parallel_rows(cpu_of(device), b->y.rows * CEIL_DIV((int64_t)b->y.cols, STRETCH), MIN(b->y.cols, STRETCH), work, b);
}

static void blend_forward(Device *device, const Call *call) { run(device, &call->blend, forward_stretches); }
static void blend_backward(Device *device, const Call *call) { run(device, &call->blend, backward_stretches); }

const Kernel blend_kernel = {NULL, blend_forward, blend_backward};
const Kernel splice_kernel = {.forward = splice_by_copying};
