/* What each kernel computes: the contract between the model and every back end.
 *
 * "act" is the run's activation type, F32 or BF16. Whatever it is, sums, statistics and softmaxes are at least float32,
 * and their order is fixed, so that the same call gives the same bits.
 *
 * A forward kernel writes the outputs' data. A backward kernel reads the outputs' gradients, which it may destroy, and
 * writes the inputs' gradients. It is given the data of the parameters and of the tensors marked "saved", and no other.
 *   - An activation's gradient has the activation's type. It is never NULL and is overwritten, unless marked otherwise.
 *   - A parameter's gradient is F32, is NULL if the parameter is frozen, and honours Tensor.add.
 * Memory holds garbage until written. Any width of 1 or more is legal, and no call has zero rows. */
#pragma once

#include "kernels/dropout.h"
#include "kernels/tensor.h"

#define NORM_EPSILON 1e-5f
#define BATCH_NORM_MOMENTUM 0.1f

typedef enum { ACT_NONE, ACT_SWISH, ACT_RELU /* only in Blend */ } Activation;

/* z = x weight' + bias + thin up', and y = dropout(activation(z)). Dropout comes only with Swish.
 * Where Device.joins_ops, a second layer may follow the Swish: out = y outer'. y is then saved and has no gradient. */
typedef struct {
    Tensor x;      /* [M, K] act, saved. Its gradient may be NULL and honours add. */
    Tensor weight; /* [N, K] act parameter; or I8, where the device can quantize and no backward pass follows */
    Tensor bias;   /* [N] F32 parameter, optional */
    Tensor thin;   /* [M, R] act, saved; optional, but not with outer or I8. Its gradient may be NULL. */
    Tensor up;     /* [N, R] act parameter; only with thin */
    Activation activation;
    Dropout dropout;
    Tensor z;            /* [M, N] act, saved, with no gradient; only with Swish */
    Tensor y;            /* [M, N] act */
    Tensor outer;        /* [L, N] act parameter, optional */
    Tensor out;          /* [M, L] act; only with outer */
    bool is_convolution; /* of kernel size 1, in NeMo: see Device.allows_tf32 */
} Linear;

/* Everything between one block's last GEMM and the next block's first:
 *   sum = x + scale * dropout(branch + bias), and y = activation(layer_norm(sum) * gain + shift).
 * Either x or branch may be left out. With no branch there is no sum either, and x itself is normalised. */
typedef struct {
    Tensor x;      /* [M, D] F32; saved if there is no branch. Its gradient honours add. */
    Tensor branch; /* [M, D] act */
    Tensor bias;   /* [D] F32 parameter, optional */
    float scale;
    Dropout dropout;
    Tensor gain, shift; /* [D] F32 parameters */
    Activation activation;
    Tensor sum;   /* [M, D] F32, saved. Its gradient is NULL if only y was used. */
    Tensor stats; /* [M, 2] F32, saved, with no gradient: each row's mean and 1 / sqrt(variance + epsilon) */
    Tensor y;     /* [M, D] act or F32 */
} AddNorm;

/* y = dropout(activation(x_scale * x + w_scale * w)), element by element. The activation is ReLU or none.
 * Where no backward pass follows, y may be x itself. */
typedef struct {
    /* [M, N], both act or both F32; saved only with an activation. Each gradient may be NULL and honours add. */
    Tensor x, w;
    float x_scale, w_scale;
    Activation activation;
    Dropout dropout;
    Tensor y; /* [M, N] act or F32 */
} Blend;

/* y is a stretch of rows of one tensor, then a stretch of another's. No backward. */
typedef struct {
    struct {
        Tensor from; /* of y's type and width; left out if count is 0 */
        int64_t first, count;
    } parts[2];
    Tensor y;
} Splice;

/* y[r] is x[r], and then P more columns: 1 at ids[s], where s is the row's sequence, and 0 elsewhere. */
typedef struct {
    Packing frames;
    const int32_t *ids; /* [frames.count] in device memory */
    Tensor x;           /* [M, D] act. Its gradient honours add. */
    Tensor y;           /* [M, D + P] act */
} AppendOneHot;

/* Which keys a query sees. One rule serves full attention, windows and chunks: the query's chunk, widened by `before`
 * and `after` frames and cut to the utterance. A plain window has chunks of one frame. */
typedef struct {
    int chunk, before, after;
} KeyRange;

enum { KEYS_UNLIMITED = 1 << 29 };

/* Both grow with the query, so a block of queries needs the keys from its first's first to its last's end. */
SHARED_INLINE int keys_first(KeyRange r, int query) { return MAX(query / r.chunk * r.chunk - r.before, 0); }
SHARED_INLINE int keys_end(KeyRange r, int query, int length) {
    return MIN((query / r.chunk + 1) * r.chunk + r.after, length);
}

/* Self-attention with relative positions. For each utterance and head of size K = D / heads, with query i and key j
 * counted from the utterance's start:
 *   score(i, j) = ((q[i] + bias_u) . k[j] + (q[i] + bias_v) . positions[zero_row - i + j]) / sqrt(K)
 *   y[i] = sum over j of dropout(softmax over j of score) * v[j]
 * The dropout line is (row of i, head) and its column is j. Memory must stay linear in the utterance's length.
 *
 * Longformer's global token changes two things. Every query but 0 gets one more entry in its softmax, whether or not
 * key 0 is in its range: the score q[i] . k[0] / sqrt(K), with the value v[0] and, for dropout, the column that equals
 * the utterance's length. And query 0 sees all keys, with the scores q[0] . k[j] / sqrt(K). */
typedef struct {
    Packing frames;
    int heads;
    KeyRange range;
    bool global_token; /* only with chunks of one frame */
    Tensor qkv;        /* [M, 3D] act, saved: q, k and v side by side, each with its heads side by side */
    /* [P, D] act, saved: a row for each distance that the range allows, and maybe no more. Its gradient may be NULL. */
    Tensor positions;
    int zero_row;          /* the row of distance 0 */
    Tensor bias_u, bias_v; /* [D] F32 parameters */
    Dropout dropout;
    Tensor y; /* [M, D] act, saved */
} Attention;

/* A gate and a depthwise convolution over time. With g[t] = x[t, :D] * sigmoid(x[t, D:]), and zero outside the
 * utterance: y[t] = bias + sum over k of weight[k] * g[t + k - left]. */
typedef struct {
    Packing frames;
    int left;
    Tensor x;      /* [M, 2D] act, saved */
    Tensor weight; /* [taps, D] F32 parameter */
    Tensor bias;   /* [D] F32 parameter, optional */
    Tensor y;      /* [M, D] act */
} GatedConv;

typedef enum {
    STATS_OF_BATCH, /* the mean and biased variance of x's rows; the running values move towards them */
    STATS_RUNNING,  /* the running values, which the backward pass treats as constants */
} BatchStats;

/* Adds up doubles in device memory over all ranks, in order with the kernels. With sum NULL this rank is alone. */
typedef struct {
    void (*sum)(void *context, double *values, int count);
    void *context;
} RankSum;

/* y = swish((x - mean) / sqrt(variance + epsilon) * gain + shift), by column.
 * The running variance is the unbiased one (the biased one for a single row), and a column whose statistics are not
 * finite keeps its running values. With `ranks`, the forward and the backward pass each make one call to it, of 2D sums
 * and the row count; the gradients of gain and shift come from this rank's rows alone. */
typedef struct {
    BatchStats source;
    bool replay; /* a recomputation: read stats rather than write it, and touch neither running values nor ranks */
    RankSum ranks;
    Tensor x;                         /* [M, D] act, saved */
    Tensor gain, shift;               /* [D] F32 parameters */
    Tensor running_mean, running_var; /* [D] F32, with no gradient */
    Tensor stats; /* [2, D] F32, saved, with no gradient: the mean and 1 / sqrt(variance + epsilon) that were used */
    Tensor y;     /* [M, D] act */
} BatchNorm;

/* One stage of subsampling: a 3x3 convolution of stride 2 over each utterance's [time, bin] image, then ReLU.
 * Output (t, b) reads inputs (2t + i - pad, 2b + j - pad) for i and j in 0..2, and zero outside the image.
 * The first stage has its own kernel, as its input has one channel and needs no gradient. So has a separable stage, in
 * which each channel is convolved by itself with `depthwise`, and weight [C out, C in] then mixes the channels. */
typedef struct {
    Packing in, out; /* of time steps */
    int in_bins, out_bins;
    int pad;       /* 1, or 2 if causal */
    Tensor x;      /* saved. First stage: [in.rows, in_bins] F32. Later: [in.rows, in_bins * C] act. */
    Tensor weight; /* First stage: [9, C] F32 parameter. Later: [C out, 9 * C in] act parameter. Taps go as 3i + j. */
    Tensor bias;   /* [C] F32 parameter */
    Tensor depthwise, depthwise_bias; /* [9, C] and [C] F32 parameters; only in a separable stage */
    Tensor y;                         /* [out.rows, out_bins * C] act, saved */
    /* Where Device.joins_ops, a second stage that is not separable may have the first in place of x. */
    struct {
        Packing in;
        int in_bins;
        Tensor x, weight, bias;
    } first;
} Subsample;

/* y[r] = table[ids[r]], or zeros where the id is -1. */
typedef struct {
    const int32_t *ids; /* [R] in device memory */
    Tensor table;       /* [V, P] F32 parameter */
    Tensor y;           /* [R, P] act */
} Embedding;

/* One LSTM layer, given the GEMM with its input. At each step of each sequence, from h = c = 0:
 *   (i, f, g, o) = x + h weight' + bias;  c = sigmoid(f) c + sigmoid(i) tanh(g);  h = sigmoid(o) tanh(c);
 *   y = dropout(h).
 * Decoding, which has no backward pass, carries h and c between calls: sequence s then starts from row sources[s] of
 * state, and leaves its last h and c in row slots[s], which is no other sequence's source or slot. */
typedef struct {
    Packing steps;
    Tensor x;      /* [R, 4P] act, saved */
    Tensor weight; /* [4P, P] act parameter */
    Tensor bias;   /* [4P] F32 parameter */
    Dropout dropout;
    Tensor state;                   /* [any, 2P] F32, optional: h, then c */
    const int32_t *sources, *slots; /* [steps.count] in device memory; only with state */
    Tensor y;                       /* [R, P] act */
} Lstm;

enum { DURATIONS_LIMIT = 16 };

/* The numbers of frames that an arc of a token-and-duration transducer (TDT) may span, in rising order. */
typedef struct {
    int count, frames[DURATIONS_LIMIT];
} Durations;

/* The joint network of frame row t and label row u: logits = dropout(relu(f[t] + g[u])) weight' + bias.
 * The outputs are the tokens, the blank, and then the durations, which have a softmax of their own.
 * The dropout line is (t, position of u in its utterance). */
typedef struct {
    Tensor f;            /* [frame rows, J] act, saved */
    Tensor g;            /* [label rows, J] act, saved */
    Tensor weight;       /* [V, J] act parameter */
    Tensor bias;         /* [V] F32 parameter */
    Durations durations; /* none in a plain transducer */
    Dropout dropout;
} Joint;

/* The blank's output, which is also the number of tokens. */
SHARED_INLINE int joint_blank(const Joint *j) { return (int)j->weight.rows - j->durations.count - 1; }

/* The joint and the transducer loss, with no tensor of cells x J or cells x V.
 *
 * A cell is (utterance, t, u). Let wb and wl be the posteriors of the blank and the label arc that leave it. For each
 * frame, the backward pass keeps the shortest run of u that holds every cell with wb + wl > threshold. There, with wl
 * multiplied by 1 + fastemit,
 *   dlogits = clamp((wb + wl) softmax(logits) - wb [blank] - wl [label]) * the gradient of the utterance's loss.
 * The loss itself is exact and has no FastEmit factor. Scores that are not finite give a loss that is not finite.
 *
 * With durations, a cell has a blank arc to (t + d, u) for each duration d > 0, and a label arc to (t + d, u + 1) for
 * each d with t + d < T. An arc's score is its token's log-probability, minus sigma, plus its duration's. A path ends
 * with a blank that lands on (T, U); if there is no path, the loss and its gradient are 0. wb and wl add up over the
 * durations. Those get neither FastEmit nor the clamp: with wd the posterior of the two arcs of duration d,
 *   dlogits[d] = ((wb + wl) softmax(durations' logits)[d] - wd) * the gradient of the utterance's loss. */
typedef struct {
    Joint joint;
    Packing frames, labels;    /* an utterance of U tokens has U + 1 label rows */
    const int32_t *targets;    /* [labels.rows] in device memory: the token that leaves each row; last, the blank */
    const int64_t *cell_start; /* [count + 1] in device memory: the running sum of T (U + 1) */
    int64_t cells;
    float fastemit, threshold;
    float clamp; /* off unless positive */
    float sigma;
    bool plain; /* the lattice is a plain transducer's: sigma and the durations go unused, but the needs are the same */
    Tensor loss; /* [count] F32: minus the log-likelihood */
    Tensor kept; /* [count] F32, with no gradient: cells that the backward pass keeps; only if one follows */
} Transducer;

SHARED_INLINE bool uses_durations(const Transducer *t) { return t->joint.durations.count && !t->plain; }

/* The CTC loss of each utterance, whose last output is the blank. Where no alignment exists, the loss and its gradient
 * are 0. Scores that are not finite give a loss that is not finite. */
typedef struct {
    Packing frames, labels; /* these four are as for Transducer */
    const int32_t *targets;
    const int64_t *cell_start;
    int64_t cells;
    Tensor logits; /* [M, V] act, saved */
    Tensor loss;   /* [count] F32: minus the log-likelihood */
} Ctc;

enum { TOP_TOKENS_LIMIT = 64 };

/* For decoding: what the joint makes of each pair (frame_rows[n], label_rows[n]). Without g and label_rows it is a CTC
 * head instead: logits = f[t] weight' + bias. No backward. */
typedef struct {
    Joint joint;
    const int32_t *frame_rows, *label_rows; /* [N] in device memory */
    /* [N, k] I32, with k at most the number of tokens and TOP_TOKENS_LIMIT: the tokens with the largest logits, best
     * first, and the earlier of equals first. The blank is not among them. A NaN ranks as minus infinity. */
    Tensor tokens;
    Tensor scores;     /* [N, k + 1 + durations] F32 log-probabilities: of those tokens, the blank and each duration */
    Tensor all_scores; /* [N, tokens] F32, optional: the log-probability of every token */
} TopTokens;

/* Every kernel: its id, its name, its arguments, and whether it has a backward pass. The tables of the tape, the back
 * ends and the self-test are made from this list, so a row needs NAME_kernel in cpu/, reference_NAME, cuda_NAME and
 * NAME_suite, or the build fails. */
#define EACH_KERNEL(X)                                                                                                 \
    X(LINEAR, linear, Linear, true)                                                                                    \
    X(ADD_NORM, add_norm, AddNorm, true)                                                                               \
    X(ATTENTION, attention, Attention, true)                                                                           \
    X(GATED_CONV, gated_conv, GatedConv, true)                                                                         \
    X(BATCH_NORM, batch_norm, BatchNorm, true)                                                                         \
    X(SUBSAMPLE_FIRST, subsample_first, Subsample, true)                                                               \
    X(SUBSAMPLE, subsample, Subsample, true)                                                                           \
    X(EMBEDDING, embedding, Embedding, true)                                                                           \
    X(LSTM, lstm, Lstm, true)                                                                                          \
    X(TRANSDUCER, transducer, Transducer, true)                                                                        \
    X(BLEND, blend, Blend, true)                                                                                       \
    X(SUBSAMPLE_SEPARABLE, subsample_separable, Subsample, true)                                                       \
    X(CTC, ctc, Ctc, true)                                                                                             \
    X(TOP_TOKENS, top_tokens, TopTokens, false)                                                                        \
    X(SPLICE, splice, Splice, false)                                                                                   \
    X(APPEND_ONE_HOT, append_one_hot, AppendOneHot, true)

#define KERNEL_ID(ID, ...) KERNEL_##ID,
typedef enum { EACH_KERNEL(KERNEL_ID) KERNEL_COUNT } KernelId;
#undef KERNEL_ID

/* One use of a kernel: the same struct goes to its forward and its backward pass. */
typedef struct {
    union {
#define KERNEL_ARGUMENTS(ID, name, Arguments, ...) Arguments name;
        EACH_KERNEL(KERNEL_ARGUMENTS)
#undef KERNEL_ARGUMENTS
    };
    bool has_backward; /* a backward pass will follow */
    void *saved;       /* the kernel's own, from its forward to its backward pass; aligned to 256 bytes */
    void *scratch;     /* the kernel's own for one pass; aligned to 256 bytes */
} Call;

/* The bytes of those two that a call needs. */
typedef struct {
    size_t saved, forward_scratch, backward_scratch;
} Needs;

/* The optimizer's numbers stay on the device, so that an update never waits for the host. */
typedef struct {
    double grad_norm; /* before clipping */
    int64_t updates;  /* those applied, which leaves out the ones with a norm that is not finite */
} UpdateState;

/* A stretch of parameters that are updated alike. */
typedef struct {
    int64_t first, count; /* multiples of 64 */
    double lr, weight_decay;
    int64_t missed; /* updates that passed while it was frozen, which its bias corrections leave out */
} AdamSpan;

/* One update of all parameters, as torch's Adam and AdamW do it. First state->grad_norm is measured. If it is not
 * finite, nothing else changes. Otherwise state->updates goes up by one and sets the bias corrections, and the gradient
 * is taken times min(1, clip / (grad_norm + 1e-6)). The gradient itself is only read, and what lies in no span stays as
 * it is. All arrays but the spans are on the device. */
typedef struct {
    int64_t count; /* a multiple of 64 */
    float *weights, *mean, *square;
    const float *grad;
    uint16_t *bf16_weights; /* rewritten from the new weights, or NULL */
    UpdateState *state;
    const AdamSpan *spans;
    int span_count;
    double beta1, beta2, eps;
    bool decoupled; /* AdamW: decay shrinks the weight rather than adds to the gradient */
    double clip;    /* off unless positive */
} AdamUpdate;
