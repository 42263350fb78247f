/* The optimizer: one pass for the gradient's norm, and one for everything else. Both run at the speed of memory. */
#include "kernels/cpu/kernels.h"

/* A fixed number of parts, so that the norm does not even depend on the threads. */
enum { PARTS = 256, GROUP = 64 /* parameters */ };
/* One core gets more from memory by reading in several places at once. */
enum { STREAMS = 4 };

INLINE Vec load_streaming(const float *p) {
    prefetch_beyond(p);
    return load_f32(p, LANES);
}

typedef struct {
    const float *grad;
    double *squares; /* [PARTS] */
} GradientNorm;

static void sum_squares(const void *job, Part part) {
    const GradientNorm *n = job;
    int64_t length = (part.end - part.first) * (GROUP / STREAMS);
    const float *grad = n->grad + part.first * GROUP;
    typedef double Half __attribute__((vector_size(sizeof(Vec)))); /* a sum in Doubles would go through memory */
    Half sums[2] = {0};
    for (int64_t i = 0; i < length; i += LANES) UNROLLED for (int stream = 0; stream < STREAMS; stream++) {
            Doubles wide = __builtin_convertvector(load_streaming(grad + stream * length + i), Doubles);
            Half g[2];
            memcpy(g, &wide, sizeof g);
            sums[0] += g[0] * g[0], sums[1] += g[1] * g[1];
        }
    n->squares[part.index] = 0;
    for (int lane = 0; lane < LANES; lane++) n->squares[part.index] += sums[2 * lane / LANES][lane % (LANES / 2)];
}

typedef struct {
    const AdamUpdate *update;
    int64_t first;
    float clip, decay, shrink; /* the gradient's factor, the weight's share in it, and the weight's factor */
    float rate, correction;    /* with the bias corrections of the mean and of the root of the square */
} AdamStep;

static void update_groups(const void *job, Part part) {
    const AdamStep s = *(const AdamStep *)job;
    const AdamUpdate u = *s.update;
    float new_mean = 1 - u.beta1, old_square = u.beta2, new_square = 1 - u.beta2, eps = u.eps;
    for (int64_t i = s.first + part.first * GROUP; i < s.first + part.end * GROUP; i += LANES) {
        Vec weight = load_streaming(u.weights + i), mean = load_streaming(u.mean + i);
        Vec g = load_streaming(u.grad + i) * s.clip + weight * s.decay;
        Vec square = load_streaming(u.square + i) * old_square + g * g * new_square;
        mean += (g - mean) * new_mean;
        weight = weight * s.shrink - s.rate * mean / (vec_sqrt(square) * s.correction + eps);
        store_f32(u.mean + i, LANES, mean);
        store_f32(u.square + i, LANES, square);
        store_f32(u.weights + i, LANES, weight);
        if (u.bf16_weights) stream_bf16(u.bf16_weights + i, weight);
    }
}

void adam_update(Device *device, const AdamUpdate *update) {
    const Cpu *cpu = cpu_of(device);
    double squares[PARTS], total = 0;
    parallel(cpu, update->count / GROUP, PARTS, sum_squares, &(GradientNorm){update->grad, squares});
    for (int i = 0; i < PARTS; i++) total += squares[i];
    double norm = update->state->grad_norm = sqrt(total);
    if (!isfinite(norm)) return;

    update->state->updates++;
    for (const AdamSpan *span = update->spans; span < update->spans + update->span_count; span++) {
        double updates = (double)MAX(update->state->updates - span->missed, 1);
        AdamStep step = {update,
                         span->first,
                         .clip = update->clip > 0 ? MIN(1, update->clip / (norm + 1e-6)) : 1,
                         .decay = update->decoupled ? 0 : span->weight_decay,
                         .shrink = update->decoupled ? 1 - span->lr * span->weight_decay : 1,
                         .rate = span->lr / (1 - pow(update->beta1, updates)),
                         .correction = 1 / sqrt(1 - pow(update->beta2, updates))};
        parallel(cpu, span->count / GROUP, PARTS, update_groups, &step);
    }
}
