/* The ops: each records one kernel call on the tape and returns its result. calls.h says what they compute.
 * Parameters are passed as values too (tape_variable), and an optional one may be NULL. */
#pragma once

#include "kernels/tape.h"

/* A dropout site: a rate, and the sequences whose rows it falls on. It is off unless the pass is training. */
typedef struct {
    double rate;
    const Sequences *rows;
    uint64_t site; /* follows from its place in the network, so that no other part changes its numbers */
} Drop;

#define NO_DROP ((Drop){0})

/* A site's numbers in this pass, without row_keys. */
Dropout dropout_site(const Tape *t, Drop drop);

/* A site's one number in [0, 1). It is the same in every pass of a step, on every rank. */
double step_draw(const Tape *t, uint64_t site);

/* The operands of Linear, beside x. */
typedef struct {
    Value *weight, *bias;
    Value *thin, *up; /* LoRA's update */
    bool is_convolution;
} LinearLayer;

Value *linear_layer(Tape *t, Value *x, LinearLayer layer, Activation activation, Drop drop);
Value *linear(Tape *t, Value *x, Value *weight, Value *bias);
Value *linear_swish(Tape *t, Value *x, Value *weight, Value *bias, Drop drop);
/* linear_swish, and then a layer with no bias. */
Value *linear_swish_linear(Tape *t, Value *x, Value *weight, Value *bias, Drop drop, Value *outer);

/* A value and its factor in a sum. */
typedef struct {
    Value *value;
    float scale;
} Term;

/* The sum, of that type. */
Value *blend(Tape *t, Term x, Term w, DType type);
Value *drop_values(Tape *t, Value *x, Drop drop);
Value *blend_relu(Tape *t, Term x, Term w);

/* ids [sequences] is in host memory, and is checked against the number of classes. */
Value *append_one_hot(Tape *t, const Sequences *frames, Value *x, const int32_t *ids, int classes);

/* A stretch of a value's rows. {0} is empty. */
typedef struct {
    Value *value;
    int64_t first, count;
} Rows;

static inline Rows last_rows(Value *value, int64_t count) { return (Rows){value, value->tensor.rows - count, count}; }
static inline Rows all_rows(Value *value) { return last_rows(value, value->tensor.rows); }

/* One stretch after the other. No gradient passes through it. */
Value *splice_rows(Tape *t, Rows head, Rows tail);

/* A block's last GEMM, with what must still happen to it before it joins the residual stream. */
typedef struct {
    Value *value, *bias;
    float scale;
    Drop drop;
} Branch;

typedef struct {
    Value *gain, *shift;
    Activation activation;
    bool f32; /* the result is F32 rather than an activation */
} Norm;

/* The residual stream, and the normalised copy that the next block reads. */
typedef struct {
    Value *sum, *normed;
} Stream;

/* x may be NULL, which starts a stream. */
Stream add_norm(Tape *t, Value *x, Branch branch, Norm norm);
Value *layer_norm(Tape *t, Value *x, Norm norm);

/* The distances (query minus key) that can occur in sequences of up to that length run from behind down to -ahead.
 * Row r of attention's positions is for the distance behind - r. */
typedef struct {
    int behind, ahead;
} Reach;

Reach attention_reach(KeyRange range, int longest);
Value *attention(Tape *t, const Sequences *frames, Value *qkv, Value *positions, Value *bias_u, Value *bias_v,
                 int heads, KeyRange range, bool global_token, Drop drop);

Value *gated_conv(Tape *t, const Sequences *frames, Value *x, Value *weight, Value *bias, int left);
Value *batch_norm_swish(Tape *t, Value *x, Value *gain, Value *shift, Value *running_mean, Value *running_var);

/* Each utterance's [time, bin, channel] image, one row a time step. */
typedef struct {
    Value *pixels;
    const Sequences *time;
    int bins;
} Image;

/* The length of an axis after one stage. */
static inline int subsampled_length(int length, int pad) { return (length + pad - 2) / 2 + 1; }
/* `time` must hold the subsampled lengths. */
Image subsample_first(Tape *t, Image x, const Sequences *time, Value *weight, Value *bias, int pad);
Image subsample(Tape *t, Image x, const Sequences *time, Value *weight, Value *bias, int pad);
/* subsample_first and then subsample. The large image between them is made again for the backward pass. */
typedef struct {
    const Sequences *time;
    Value *weight, *bias;
} SubsampleStage;
Image subsample_twice(Tape *t, Image x, SubsampleStage first, SubsampleStage second, int pad);
Image subsample_separable(Tape *t, Image x, const Sequences *time, Value *depthwise, Value *depthwise_bias,
                          Value *weight, Value *bias, int pad);

/* ids is in host memory, and is checked against the table. */
Value *embedding(Tape *t, const int32_t *ids, int count, Value *table);

/* What decoding carries between calls of an LSTM layer. The rows are in host memory. */
typedef struct {
    Value *state;
    const int32_t *slots;
    const int32_t *sources; /* NULL: the slots */
} LstmMemory;

/* memory is {0} in training. */
Value *lstm(Tape *t, const Sequences *steps, Value *x, Value *weight, Value *bias, Drop drop, LstmMemory memory);

typedef struct {
    Value *f, *g, *weight, *bias;
    Durations durations;
} JointInputs;

typedef struct {
    double dropout, fastemit, clamp, threshold, sigma;
    bool plain;
    uint64_t site; /* of the dropout */
} LossOptions;

typedef struct {
    Value *loss; /* [count] */
    Value *kept; /* [count], or NULL unless the pass is training */
    int64_t cells;
} TransducerLoss;

/* tokens holds each utterance's U tokens end to end, in host memory, and is checked against the joint's outputs.
 * A pass that is only sized may give NULL. */
TransducerLoss transducer_loss(Tape *t, JointInputs joint, const Sequences *frames, const Sequences *labels,
                               const int32_t *tokens, LossOptions options);
/* [count]. labels and tokens are as for transducer_loss. */
Value *ctc_loss(Tape *t, Value *logits, const Sequences *frames, const Sequences *labels, const int32_t *tokens);

typedef struct {
    Value *tokens, *scores;
    Value *all_scores; /* NULL unless asked for */
} Ranking;

/* The rows are in host memory. For a CTC head, joint.g and label_rows are NULL. */
Ranking top_tokens(Tape *t, JointInputs joint, const int32_t *frame_rows, const int32_t *label_rows, int count, int k,
                   bool all_scores);
