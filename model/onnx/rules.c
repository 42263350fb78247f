/* Each kernel of kernels/calls.h in ONNX's operators, as it is in evaluation: with no dropout, and with BatchNorm's
 * running statistics. Attention has a file of its own. */
#include <assert.h>

#include "model/onnx/walk.h"

static Onnx activate(OnnxGraph *g, Onnx x, Activation activation) {
    if (activation == ACT_SWISH) return OP(g, "Mul", x, OP(g, "Sigmoid", x));
    return activation == ACT_RELU ? OP(g, "Relu", x) : x;
}

static Onnx scaled(OnnxGraph *g, Onnx x, float scale) { return scale == 1 ? x : OP(g, "Mul", x, onnx_float(g, scale)); }

/* One of the stretches of that width that lie side by side in x's rows. */
static Onnx columns(OnnxGraph *g, Onnx x, int part, int width) {
    return slice_axis(g, x, 2, part * width, (part + 1) * width);
}

static void linear_rule(Walk *w, const Call *call) {
    const Linear *a = &call->linear;
    assert(!a->thin.rows); /* adapters are merged on loading */
    Padded x = walk_read(w, &a->x);
    Onnx z = walk_add_bias(w, walk_product(w, x.values, &a->weight), &a->bias);
    walk_write(w, &a->y, (Padded){activate(w->graph, z, a->activation), x.mask});
}

static void add_norm_rule(Walk *w, const Call *call) {
    const AddNorm *a = &call->add_norm;
    OnnxGraph *g = w->graph;
    Padded sum = walk_read(w, &a->x), branch = walk_read(w, &a->branch);
    if (branch.values) {
        Onnx term = scaled(g, walk_add_bias(w, branch.values, &a->bias), a->scale);
        sum = sum.values ? (Padded){OP(g, "Add", sum.values, term), sum.mask} : (Padded){term, branch.mask};
        walk_write(w, &a->sum, sum);
    }
    Onnx gain = walk_vector(w, &a->gain), shift = walk_vector(w, &a->shift);
    Onnx y = OP(g, onnx_text(g, "LayerNormalization axis=-1 epsilon=%e", NORM_EPSILON), sum.values, gain, shift);
    walk_write(w, &a->y, (Padded){activate(g, y, a->activation), sum.mask});
}

static void blend_rule(Walk *w, const Call *call) {
    const Blend *a = &call->blend;
    OnnxGraph *g = w->graph;
    Padded x = walk_read(w, &a->x);
    Onnx y = scaled(g, x.values, a->x_scale);
    if (a->w_scale) y = OP(g, "Add", y, scaled(g, walk_read(w, &a->w).values, a->w_scale));
    walk_write(w, &a->y, (Padded){activate(g, y, a->activation), x.mask});
}

static void splice_rule(Walk *w, const Call *call) {
    const Splice *a = &call->splice;
    OnnxGraph *g = w->graph;
    assert(w->fixed_rows);
    Padded y = {0};
    for (size_t i = 0; i < COUNT(a->parts); i++) {
        int64_t first = a->parts[i].first, count = a->parts[i].count;
        if (!count) continue;
        Padded x = walk_read(w, &a->parts[i].from);
        if (count < a->parts[i].from.rows)
            x = (Padded){slice_axis(g, x.values, 1, first, first + count),
                         slice_axis(g, x.mask, 1, first, first + count)};
        y = y.values ? (Padded){OP(g, "Concat axis=1", y.values, x.values), OP(g, "Concat axis=1", y.mask, x.mask)} : x;
    }
    walk_write(w, &a->y, y);
}

static void append_one_hot_rule(Walk *w, const Call *call) {
    const AppendOneHot *a = &call->append_one_hot;
    OnnxGraph *g = w->graph;
    Padded x = walk_read(w, &a->x);
    Onnx classes = count_up_to(g, onnx_int(g, a->y.cols - a->x.cols));
    Onnx one_hot = OP(g, "Cast to=1", OP(g, "Equal", OP(g, "Reshape", w->prompts, INTS(g, -1, 1, 1)), classes));
    Onnx in_each_row = OP(g, "Mul", one_hot, x.mask);
    walk_write(w, &a->y, (Padded){OP(g, "Concat axis=2", x.values, in_each_row), x.mask});
}

/* As an image of one row, for which ONNX Runtime has its fast depthwise convolution. */
static void gated_conv_rule(Walk *w, const Call *call) {
    const GatedConv *a = &call->gated_conv;
    OnnxGraph *g = w->graph;
    int width = a->weight.cols, taps = (int)a->weight.rows;
    Padded x = walk_read(w, &a->x);
    Onnx gated = OP(g, "Mul", columns(g, x.values, 0, width), OP(g, "Sigmoid", columns(g, x.values, 1, width)));
    Onnx image = OP(g, "Unsqueeze", OP(g, "Transpose perm=[0,2,1]", OP(g, "Mul", gated, x.mask)), INTS(g, 2));
    Onnx weight = walk_weight(w, &a->weight, (OnnxTensor){.rank = 4, .shape = {width, 1, 1, taps}, .transposed = true});
    image = OP(g, onnx_text(g, "Conv group=%d pads=[0,%d,0,%d]", width, a->left, taps - 1 - a->left), image, weight);
    Onnx y = OP(g, "Transpose perm=[0,2,1]", OP(g, "Squeeze", image, INTS(g, 2)));
    walk_write(w, &a->y, (Padded){walk_add_bias(w, y, &a->bias), x.mask});
}

static void batch_norm_rule(Walk *w, const Call *call) {
    const BatchNorm *a = &call->batch_norm;
    OnnxGraph *g = w->graph;
    assert(a->source == STATS_RUNNING);
    Padded x = walk_read(w, &a->x);
    Onnx deviation = OP(g, "Sqrt", OP(g, "Add", walk_vector(w, &a->running_var), onnx_float(g, NORM_EPSILON)));
    Onnx factor = OP(g, "Div", walk_vector(w, &a->gain), deviation);
    Onnx y = OP(g, "Mul", OP(g, "Sub", x.values, walk_vector(w, &a->running_mean)), factor);
    walk_write(w, &a->y, (Padded){activate(g, walk_add_bias(w, y, &a->shift), ACT_SWISH), x.mask});
}

/* A stage's 3x3 convolution, with zeros in the place of the padding. */
static Onnx convolve(Walk *w, const Subsample *a, Onnx weight, const Tensor *bias, int groups) {
    OnnxGraph *g = w->graph;
    Padded x = walk_read(w, &a->x);
    Onnx image = x.image ? x.image : OP(g, "Unsqueeze", x.values, INTS(g, 1));
    image = OP(g, "Mul", image, OP(g, "Unsqueeze", x.mask, INTS(g, 1)));
    const char *op = onnx_text(g, "Conv group=%d strides=[2,2] pads=[%d,%d,1,1]", groups, a->pad, a->pad);
    return OP(g, op, image, weight, walk_vector(w, bias));
}

/* Row t is an utterance's own if one of the `pad` rows up to 2t was. That is subsampled_length, and it also holds where
 * the padding comes first, as at the start of a stream. */
static void finish_stage(Walk *w, const Subsample *a, Onnx image) {
    OnnxGraph *g = w->graph;
    const char *pool =
        onnx_text(g, "MaxPool kernel_shape=[%d] strides=[2] pads=[%d,%d]", a->pad, a->pad - 1, a->pad - 1);
    Onnx mask = OP(g, pool, OP(g, "Transpose perm=[0,2,1]", walk_read(w, &a->x).mask));
    Padded y = {.mask = OP(g, "Transpose perm=[0,2,1]", mask), .image = OP(g, "Relu", image)};
    y.values = OP(g, "Reshape", OP(g, "Transpose perm=[0,2,3,1]", y.image), INTS(g, 0, 0, a->y.cols));
    walk_write(w, &a->y, y);
}

/* [9, C] as [C, 1, 3, 3]. */
static Onnx filter_of_each_channel(Walk *w, const Tensor *weight) {
    return walk_weight(w, weight, (OnnxTensor){.rank = 4, .shape = {weight->cols, 1, 3, 3}, .transposed = true});
}

static void subsample_first_rule(Walk *w, const Call *call) {
    const Subsample *a = &call->subsample;
    finish_stage(w, a, convolve(w, a, filter_of_each_channel(w, &a->weight), &a->bias, 1));
}

static void subsample_rule(Walk *w, const Call *call) {
    const Subsample *a = &call->subsample;
    OnnxTensor form = {.rank = 4, .shape = {a->weight.rows, 3, 3, a->weight.cols / 9}};
    Onnx weight = OP(w->graph, "Transpose perm=[0,3,1,2]", walk_weight(w, &a->weight, form));
    finish_stage(w, a, convolve(w, a, weight, &a->bias, 1));
}

static void subsample_separable_rule(Walk *w, const Call *call) {
    const Subsample *a = &call->subsample;
    Onnx image = convolve(w, a, filter_of_each_channel(w, &a->depthwise), &a->depthwise_bias, a->depthwise.cols);
    Onnx weight = walk_weight(w, &a->weight, (OnnxTensor){.rank = 4, .shape = {a->weight.rows, a->weight.cols, 1, 1}});
    finish_stage(w, a, OP(w->graph, "Conv", image, weight, walk_vector(w, &a->bias)));
}

static void embedding_rule(Walk *w, const Call *call) {
    const Embedding *a = &call->embedding;
    OnnxGraph *g = w->graph;
    Onnx table = walk_weight(w, &a->table, (OnnxTensor){.rank = 2, .shape = {a->table.rows, a->table.cols}});
    Onnx is_start = OP(g, "Unsqueeze", OP(g, "Less", w->tokens, onnx_int(g, 0)), INTS(g, 2));
    walk_write(w, &a->y, (Padded){OP(g, "Where", is_start, onnx_float(g, 0), OP(g, "Gather", table, w->tokens))});
}

/* One step, from the state [B, 1, 2P] to the next. */
static void lstm_rule(Walk *w, const Call *call) {
    const Lstm *a = &call->lstm;
    OnnxGraph *g = w->graph;
    assert(w->fixed_rows && a->steps.longest == 1);
    int width = a->weight.cols;
    Onnx x = walk_read(w, &a->x).values, state = walk_read(w, &a->state).values;
    Onnx recurrent = walk_add_bias(w, walk_product(w, columns(g, state, 0, width), &a->weight), &a->bias);
    Onnx gates = OP(g, "Add", x, recurrent), opened = OP(g, "Sigmoid", gates);
    Onnx kept = OP(g, "Mul", columns(g, opened, 1, width), columns(g, state, 1, width));
    Onnx added = OP(g, "Mul", columns(g, opened, 0, width), OP(g, "Tanh", columns(g, gates, 2, width)));
    Onnx c = OP(g, "Add", kept, added), h = OP(g, "Mul", columns(g, opened, 3, width), OP(g, "Tanh", c));
    walk_write(w, &a->state, (Padded){OP(g, "Concat axis=2", h, c)});
    walk_write(w, &a->y, (Padded){h});
}

/* Each row of f goes with the same row of g. A runtime does its own ranking, so the scores are those of every token by
 * its id, then the blank's and the durations'. */
static void top_tokens_rule(Walk *w, const Call *call) {
    const Joint *a = &call->top_tokens.joint;
    OnnxGraph *g = w->graph;
    Padded f = walk_read(w, &a->f), predicted = walk_read(w, &a->g);
    Onnx hidden = predicted.values ? OP(g, "Relu", OP(g, "Add", f.values, predicted.values)) : f.values;
    Onnx logits = walk_add_bias(w, walk_product(w, hidden, &a->weight), &a->bias);
    int outputs = joint_blank(a) + 1;
    Onnx scores = OP(g, "LogSoftmax", a->durations.count ? slice_axis(g, logits, 2, 0, outputs) : logits);
    if (a->durations.count)
        scores = OP(g, "Concat axis=2", scores, OP(g, "LogSoftmax", slice_axis(g, logits, 2, outputs, a->weight.rows)));
    walk_write(w, &call->top_tokens.scores, (Padded){scores, f.mask});
}

Rule *const onnx_rules[KERNEL_COUNT] = {
    [KERNEL_LINEAR] = linear_rule,         [KERNEL_ADD_NORM] = add_norm_rule,
    [KERNEL_ATTENTION] = attention_rule,   [KERNEL_GATED_CONV] = gated_conv_rule,
    [KERNEL_BATCH_NORM] = batch_norm_rule, [KERNEL_SUBSAMPLE_FIRST] = subsample_first_rule,
    [KERNEL_SUBSAMPLE] = subsample_rule,   [KERNEL_SUBSAMPLE_SEPARABLE] = subsample_separable_rule,
    [KERNEL_EMBEDDING] = embedding_rule,   [KERNEL_LSTM] = lstm_rule,
    [KERNEL_BLEND] = blend_rule,           [KERNEL_TOP_TOKENS] = top_tokens_rule,
    [KERNEL_SPLICE] = splice_rule,         [KERNEL_APPEND_ONE_HOT] = append_one_hot_rule,
};
