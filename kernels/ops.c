#include "kernels/ops.h"

#include <assert.h>
#include <math.h>

#include "kernels/tape/record.h"

static int64_t rows_of(const Value *v) { return v->tensor.rows; }
static int cols_of(const Value *v) { return v->tensor.cols; }
static double count_of(const Value *v) { return (double)tensor_count(&v->tensor); }

static Value *writes_activation(Tape *t, Tensor *slot, int64_t rows, int cols, unsigned use) {
    return tape_writes(t, slot, tape_pass(t)->type, rows, cols, use);
}

static void reads_packing(Tape *t, Packing *slot, const Sequences *s) {
    *slot = s->packing;
    tape_points(t, &slot->start, s->start);
    tape_points(t, &slot->owner, s->owner);
}

static void reads_indices(Tape *t, const int32_t **slot, const int32_t *host, int count, int least, int64_t end) {
    /* A last defence: on a GPU, an index out of range is a silent wrong read or a fault far from its cause. */
    for (int i = 0; i < count; i++) assert(host[i] >= least && host[i] < end);
    tape_points(t, slot, tape_input(t, host, I32, 1, count));
}

Dropout dropout_site(const Tape *t, Drop drop) {
    const Pass *pass = tape_pass(t);
    uint32_t key = (uint32_t)random_key(pass->key, drop.site);
    uint32_t threshold = pass->training ? MIN(lround(drop.rate * 65536), 65535) : 0;
    return (Dropout){.key = key, .threshold = threshold, .scale = 65536.0f / (float)(65536 - threshold)};
}

double step_draw(const Tape *t, uint64_t site) { return random_uniform(&(Random){tape_pass(t)->key, site}); }

static void uses_dropout(Tape *t, Dropout *slot, Drop drop) {
    *slot = dropout_site(t, drop);
    if (!slot->threshold) return;
    assert(drop.rows);
    tape_points(t, &slot->row_keys, drop.rows->row_keys);
}

/* All but y. With `outer`, Swish's results are for a second layer within the call. */
static Linear *begin_linear(Tape *t, Value *x, LinearLayer l, Activation activation, Drop drop, Value *outer) {
    int64_t outputs = rows_of(l.weight);
    assert(cols_of(x) == cols_of(l.weight) && (!outer || cols_of(outer) == outputs));
    assert(!l.thin || (cols_of(l.thin) == cols_of(l.up) && rows_of(l.up) == outputs && l.weight->tensor.type != I8));
    double weights = count_of(l.weight) + (l.thin ? count_of(l.up) : 0) + (outer ? count_of(outer) : 0);
    Linear *a = &tape_call(t, KERNEL_LINEAR, 2 * (double)rows_of(x) * weights)->linear;
    a->activation = activation;
    a->is_convolution = l.is_convolution;
    uses_dropout(t, &a->dropout, drop);
    tape_reads(t, &a->x, x, USE_SAVED | USE_ADDS | USE_OPTIONAL);
    tape_reads(t, &a->weight, l.weight, USE_PARAMETER);
    tape_reads(t, &a->bias, l.bias, USE_PARAMETER);
    tape_reads(t, &a->thin, l.thin, USE_SAVED | USE_OPTIONAL);
    tape_reads(t, &a->up, l.up, USE_PARAMETER);
    tape_reads(t, &a->outer, outer, USE_PARAMETER);
    if (activation == ACT_SWISH) writes_activation(t, &a->z, rows_of(x), (int)outputs, USE_SAVED | USE_NO_GRAD);
    return a;
}

static Value *end_linear(Tape *t, Linear *a, unsigned use) {
    return writes_activation(t, &a->y, a->x.rows, (int)a->weight.rows, use);
}

Value *linear_layer(Tape *t, Value *x, LinearLayer layer, Activation activation, Drop drop) {
    return end_linear(t, begin_linear(t, x, layer, activation, drop, NULL), 0);
}

Value *linear(Tape *t, Value *x, Value *weight, Value *bias) {
    return linear_layer(t, x, (LinearLayer){weight, bias}, ACT_NONE, NO_DROP);
}

Value *linear_swish(Tape *t, Value *x, Value *weight, Value *bias, Drop drop) {
    return linear_layer(t, x, (LinearLayer){weight, bias}, ACT_SWISH, drop);
}

Value *linear_swish_linear(Tape *t, Value *x, Value *weight, Value *bias, Drop drop, Value *outer) {
    if (!tape_device(t)->joins_ops) return linear(t, linear_swish(t, x, weight, bias, drop), outer, NULL);
    Linear *a = begin_linear(t, x, (LinearLayer){weight, bias}, ACT_SWISH, drop, outer);
    end_linear(t, a, USE_SAVED | USE_NO_GRAD);
    return writes_activation(t, &a->out, rows_of(x), (int)rows_of(outer), 0);
}

static Value *record_blend(Tape *t, Term x, Term w, DType type, Activation activation, Drop drop) {
    assert(count_of(x.value) == count_of(w.value) && x.value->tensor.type == w.value->tensor.type);
    Blend *a = &tape_call(t, KERNEL_BLEND, 0)->blend;
    a->x_scale = x.scale;
    a->w_scale = w.scale;
    a->activation = activation;
    uses_dropout(t, &a->dropout, drop);
    unsigned use = USE_ADDS | USE_OPTIONAL | (activation == ACT_NONE ? 0 : USE_SAVED);
    tape_reads(t, &a->x, x.value, use);
    tape_reads(t, &a->w, w.value, use);
    return tape_writes(t, &a->y, type, rows_of(x.value), cols_of(x.value), 0);
}

Value *blend(Tape *t, Term x, Term w, DType type) { return record_blend(t, x, w, type, ACT_NONE, NO_DROP); }

Value *drop_values(Tape *t, Value *x, Drop drop) {
    if (!dropout_site(t, drop).threshold) return x;
    return record_blend(t, (Term){x, 1}, (Term){x, 0}, x->tensor.type, ACT_NONE, drop);
}

Value *blend_relu(Tape *t, Term x, Term w) { return record_blend(t, x, w, tape_pass(t)->type, ACT_RELU, NO_DROP); }

Value *append_one_hot(Tape *t, const Sequences *frames, Value *x, const int32_t *ids, int classes) {
    AppendOneHot *a = &tape_call(t, KERNEL_APPEND_ONE_HOT, 0)->append_one_hot;
    reads_packing(t, &a->frames, frames);
    reads_indices(t, &a->ids, ids, frames->packing.count, 0, classes);
    tape_reads(t, &a->x, x, USE_ADDS);
    return writes_activation(t, &a->y, rows_of(x), cols_of(x) + classes, 0);
}

Value *splice_rows(Tape *t, Rows head, Rows tail) {
    Splice *a = &tape_call(t, KERNEL_SPLICE, 0)->splice;
    const Rows parts[] = {head, tail};
    const Tensor *like = &(head.count ? head : tail).value->tensor;
    for (size_t i = 0; i < COUNT(parts); i++) {
        if (!parts[i].count) continue;
        const Tensor *from = &parts[i].value->tensor;
        assert(from->type == like->type && from->cols == like->cols);
        assert(parts[i].first >= 0 && parts[i].first + parts[i].count <= from->rows);
        a->parts[i].first = parts[i].first;
        a->parts[i].count = parts[i].count;
        tape_reads(t, &a->parts[i].from, parts[i].value, USE_NO_GRAD);
    }
    return tape_writes(t, &a->y, like->type, head.count + tail.count, like->cols, USE_NO_GRAD);
}

Stream add_norm(Tape *t, Value *x, Branch branch, Norm norm) {
    AddNorm *a = &tape_call(t, KERNEL_ADD_NORM, 0)->add_norm;
    const Value *shape = x ? x : branch.value;
    assert(shape);
    a->scale = branch.scale;
    a->activation = norm.activation;
    uses_dropout(t, &a->dropout, branch.drop);
    tape_reads(t, &a->x, x, USE_ADDS | (branch.value ? 0 : USE_SAVED));
    tape_reads(t, &a->branch, branch.value, 0);
    tape_reads(t, &a->bias, branch.bias, USE_PARAMETER);
    tape_reads(t, &a->gain, norm.gain, USE_PARAMETER);
    tape_reads(t, &a->shift, norm.shift, USE_PARAMETER);
    Stream s = {.sum = branch.value ? tape_writes(t, &a->sum, F32, rows_of(shape), cols_of(shape), USE_SAVED) : x};
    tape_writes(t, &a->stats, F32, rows_of(shape), 2, USE_SAVED | USE_NO_GRAD);
    s.normed = tape_writes(t, &a->y, norm.f32 ? F32 : tape_pass(t)->type, rows_of(shape), cols_of(shape), 0);
    return s;
}

Value *layer_norm(Tape *t, Value *x, Norm norm) { return add_norm(t, x, (Branch){0}, norm).normed; }

Reach attention_reach(KeyRange range, int longest) {
    return (Reach){MIN(range.chunk - 1 + range.before, longest - 1), MIN(range.chunk - 1 + range.after, longest - 1)};
}

Value *attention(Tape *t, const Sequences *frames, Value *qkv, Value *positions, Value *bias_u, Value *bias_v,
                 int heads, KeyRange range, bool global_token, Drop drop) {
    assert(!global_token || range.chunk == 1);
    const Packing *p = &frames->packing;
    Reach reach = attention_reach(range, p->longest);
    int width = cols_of(positions), distances = reach.behind + reach.ahead + 1;
    assert(rows_of(positions) == distances && cols_of(qkv) == 3 * width && width % heads == 0);
    double pairs = 0;
    for (int i = 0; i < p->count; i++) pairs += (double)packing_length(p, i) * MIN(packing_length(p, i), distances);

    Attention *a = &tape_call(t, KERNEL_ATTENTION, 6 * pairs * width)->attention;
    a->heads = heads;
    a->range = range;
    a->global_token = global_token;
    a->zero_row = reach.behind;
    reads_packing(t, &a->frames, frames);
    uses_dropout(t, &a->dropout, drop);
    tape_reads(t, &a->qkv, qkv, USE_SAVED);
    tape_reads(t, &a->positions, positions, USE_SAVED | USE_OPTIONAL);
    tape_reads(t, &a->bias_u, bias_u, USE_PARAMETER);
    tape_reads(t, &a->bias_v, bias_v, USE_PARAMETER);
    return writes_activation(t, &a->y, p->rows, width, USE_SAVED);
}

Value *gated_conv(Tape *t, const Sequences *frames, Value *x, Value *weight, Value *bias, int left) {
    GatedConv *a = &tape_call(t, KERNEL_GATED_CONV, 2 * (double)rows_of(x) * count_of(weight))->gated_conv;
    a->left = left;
    reads_packing(t, &a->frames, frames);
    tape_reads(t, &a->x, x, USE_SAVED);
    tape_reads(t, &a->weight, weight, USE_PARAMETER);
    tape_reads(t, &a->bias, bias, USE_PARAMETER);
    return writes_activation(t, &a->y, rows_of(x), cols_of(weight), 0);
}

Value *batch_norm_swish(Tape *t, Value *x, Value *gain, Value *shift, Value *running_mean, Value *running_var) {
    const Pass *pass = tape_pass(t);
    BatchNorm *a = &tape_call(t, KERNEL_BATCH_NORM, 0)->batch_norm;
    a->source = pass->training && !pass->frozen_statistics ? STATS_OF_BATCH : STATS_RUNNING;
    if (a->source == STATS_OF_BATCH) a->ranks = pass->ranks;
    tape_flags_replay(t, &a->replay);
    tape_reads(t, &a->x, x, USE_SAVED);
    tape_reads(t, &a->gain, gain, USE_PARAMETER);
    tape_reads(t, &a->shift, shift, USE_PARAMETER);
    tape_reads(t, &a->running_mean, running_mean, USE_NO_GRAD);
    tape_reads(t, &a->running_var, running_var, USE_NO_GRAD);
    tape_writes(t, &a->stats, F32, 2, cols_of(x), USE_SAVED | USE_NO_GRAD | USE_ONE_TIME);
    return writes_activation(t, &a->y, rows_of(x), cols_of(x), 0);
}

static Subsample *begin_subsample(Tape *t, KernelId kernel, Image x, const Sequences *time, Value *weight, Value *bias,
                                  int pad) {
    int bins = subsampled_length(x.bins, pad);
    Subsample *a = &tape_call(t, kernel, 2.0 * time->packing.rows * bins * count_of(weight))->subsample;
    a->in_bins = x.bins;
    a->out_bins = bins;
    a->pad = pad;
    reads_packing(t, &a->in, x.time);
    reads_packing(t, &a->out, time);
    tape_reads(t, &a->x, x.pixels, USE_SAVED | (kernel == KERNEL_SUBSAMPLE_FIRST ? USE_NO_GRAD : 0));
    tape_reads(t, &a->weight, weight, USE_PARAMETER);
    tape_reads(t, &a->bias, bias, USE_PARAMETER);
    return a;
}

static Image end_subsample(Tape *t, Subsample *a, const Sequences *time) {
    return (Image){writes_activation(t, &a->y, time->packing.rows, a->out_bins * a->bias.cols, USE_SAVED), time,
                   a->out_bins};
}

Image subsample_first(Tape *t, Image x, const Sequences *time, Value *weight, Value *bias, int pad) {
    return end_subsample(t, begin_subsample(t, KERNEL_SUBSAMPLE_FIRST, x, time, weight, bias, pad), time);
}

Image subsample(Tape *t, Image x, const Sequences *time, Value *weight, Value *bias, int pad) {
    return end_subsample(t, begin_subsample(t, KERNEL_SUBSAMPLE, x, time, weight, bias, pad), time);
}

Image subsample_twice(Tape *t, Image x, SubsampleStage first, SubsampleStage second, int pad) {
    if (!tape_device(t)->joins_ops) {
        Recompute outer = tape_recompute_from(t, RECOMPUTE_FIRST_STAGE);
        x = subsample_first(t, x, first.time, first.weight, first.bias, pad);
        tape_recompute_from(t, outer);
        return subsample(t, x, second.time, second.weight, second.bias, pad);
    }
    Image between = {.time = first.time, .bins = subsampled_length(x.bins, pad)};
    Subsample *a = begin_subsample(t, KERNEL_SUBSAMPLE, between, second.time, second.weight, second.bias, pad);
    a->first.in_bins = x.bins;
    reads_packing(t, &a->first.in, x.time);
    tape_reads(t, &a->first.x, x.pixels, USE_SAVED | USE_NO_GRAD);
    tape_reads(t, &a->first.weight, first.weight, USE_PARAMETER);
    tape_reads(t, &a->first.bias, first.bias, USE_PARAMETER);
    return end_subsample(t, a, second.time);
}

Image subsample_separable(Tape *t, Image x, const Sequences *time, Value *depthwise, Value *depthwise_bias,
                          Value *weight, Value *bias, int pad) {
    Subsample *a = begin_subsample(t, KERNEL_SUBSAMPLE_SEPARABLE, x, time, weight, bias, pad);
    tape_reads(t, &a->depthwise, depthwise, USE_PARAMETER);
    tape_reads(t, &a->depthwise_bias, depthwise_bias, USE_PARAMETER);
    return end_subsample(t, a, time);
}

Value *embedding(Tape *t, const int32_t *ids, int count, Value *table) {
    Embedding *a = &tape_call(t, KERNEL_EMBEDDING, 0)->embedding;
    reads_indices(t, &a->ids, ids, count, -1, rows_of(table));
    tape_reads(t, &a->table, table, USE_PARAMETER);
    return writes_activation(t, &a->y, count, cols_of(table), 0);
}

Value *lstm(Tape *t, const Sequences *steps, Value *x, Value *weight, Value *bias, Drop drop, LstmMemory memory) {
    Lstm *a = &tape_call(t, KERNEL_LSTM, 2 * (double)rows_of(x) * count_of(weight))->lstm;
    reads_packing(t, &a->steps, steps);
    uses_dropout(t, &a->dropout, drop);
    if (memory.state) {
        const int32_t *sources = memory.sources ? memory.sources : memory.slots;
        reads_indices(t, &a->sources, sources, steps->packing.count, 0, rows_of(memory.state));
        reads_indices(t, &a->slots, memory.slots, steps->packing.count, 0, rows_of(memory.state));
    }
    tape_reads(t, &a->state, memory.state, USE_NO_GRAD);
    tape_reads(t, &a->x, x, USE_SAVED);
    tape_reads(t, &a->weight, weight, USE_PARAMETER);
    tape_reads(t, &a->bias, bias, USE_PARAMETER);
    return writes_activation(t, &a->y, rows_of(x), cols_of(weight), 0);
}

static void reads_joint(Tape *t, Joint *slot, JointInputs joint, Drop drop) {
    slot->durations = joint.durations;
    uses_dropout(t, &slot->dropout, drop);
    tape_reads(t, &slot->f, joint.f, USE_SAVED);
    tape_reads(t, &slot->g, joint.g, USE_SAVED);
    tape_reads(t, &slot->weight, joint.weight, USE_PARAMETER);
    tape_reads(t, &slot->bias, joint.bias, USE_PARAMETER);
}

static int64_t count_cells(const Sequences *frames, const Sequences *labels, int64_t *cell_start) {
    int64_t cells = 0;
    for (int i = 0; i < frames->packing.count; i++) {
        cells += (int64_t)packing_length(&frames->packing, i) * packing_length(&labels->packing, i);
        if (cell_start) cell_start[i + 1] = cells;
    }
    return cells;
}

static void reads_cell_starts(Tape *t, const int64_t **slot, const Sequences *frames, const Sequences *labels) {
    int count = frames->packing.count;
    int64_t *cell_start = NEW(int64_t, count + 1);
    count_cells(frames, labels, cell_start);
    tape_points(t, slot, tape_input(t, cell_start, I32, count + 1, sizeof(int64_t) / sizeof(int32_t)));
    free(cell_start);
}

/* Each utterance's tokens, then the blank. */
static void reads_targets(Tape *t, const int32_t **slot, const Sequences *labels, const int32_t *tokens, int blank) {
    const Packing *rows = &labels->packing;
    int32_t *targets = NEW(int32_t, rows->rows);
    for (int i = 0; i < rows->count; i++) {
        int last = rows->host_start[i + 1] - 1;
        for (int row = rows->host_start[i]; tokens && row < last; row++) {
            assert(*tokens != blank);
            targets[row] = *tokens++;
        }
        targets[last] = blank;
    }
    reads_indices(t, slot, targets, rows->rows, 0, blank + 1);
    free(targets);
}

static int blank_of(JointInputs joint) { return (int)rows_of(joint.weight) - joint.durations.count - 1; }

TransducerLoss transducer_loss(Tape *t, JointInputs joint, const Sequences *frames, const Sequences *labels,
                               const int32_t *tokens, LossOptions options) {
    TransducerLoss result = {.cells = count_cells(frames, labels, NULL)};
    Transducer *a = &tape_call(t, KERNEL_TRANSDUCER, 2 * (double)result.cells * count_of(joint.weight))->transducer;
    a->cells = result.cells;
    a->fastemit = (float)options.fastemit;
    a->threshold = (float)options.threshold;
    a->clamp = (float)options.clamp;
    a->sigma = (float)options.sigma;
    a->plain = options.plain;
    reads_packing(t, &a->frames, frames);
    reads_packing(t, &a->labels, labels);
    reads_targets(t, &a->targets, labels, tokens, blank_of(joint));
    reads_cell_starts(t, &a->cell_start, frames, labels);
    reads_joint(t, &a->joint, joint, (Drop){options.dropout, frames, options.site});
    result.loss = tape_writes(t, &a->loss, F32, 1, frames->packing.count, 0);
    if (tape_pass(t)->training) result.kept = tape_writes(t, &a->kept, F32, 1, frames->packing.count, USE_NO_GRAD);
    return result;
}

Value *ctc_loss(Tape *t, Value *logits, const Sequences *frames, const Sequences *labels, const int32_t *tokens) {
    Ctc *a = &tape_call(t, KERNEL_CTC, 0)->ctc;
    a->cells = count_cells(frames, labels, NULL);
    reads_packing(t, &a->frames, frames);
    reads_packing(t, &a->labels, labels);
    reads_targets(t, &a->targets, labels, tokens, cols_of(logits) - 1);
    reads_cell_starts(t, &a->cell_start, frames, labels);
    tape_reads(t, &a->logits, logits, USE_SAVED);
    return tape_writes(t, &a->loss, F32, 1, frames->packing.count, 0);
}

Ranking top_tokens(Tape *t, JointInputs joint, const int32_t *frame_rows, const int32_t *label_rows, int count, int k,
                   bool all_scores) {
    assert(k >= 1 && k <= MIN(blank_of(joint), TOP_TOKENS_LIMIT));
    TopTokens *a = &tape_call(t, KERNEL_TOP_TOKENS, 2.0 * count * count_of(joint.weight))->top_tokens;
    reads_indices(t, &a->frame_rows, frame_rows, count, 0, rows_of(joint.f));
    if (joint.g) reads_indices(t, &a->label_rows, label_rows, count, 0, rows_of(joint.g));
    reads_joint(t, &a->joint, joint, NO_DROP);
    Ranking ranking = {.tokens = tape_writes(t, &a->tokens, I32, count, k, USE_NO_GRAD)};
    ranking.scores = tape_writes(t, &a->scores, F32, count, k + 1 + joint.durations.count, USE_NO_GRAD);
    if (all_scores) ranking.all_scores = tape_writes(t, &a->all_scores, F32, count, blank_of(joint), USE_NO_GRAD);
    return ranking;
}
