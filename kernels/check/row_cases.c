/* Cases for the kernels that treat all rows alike: linear, embedding and the two norms. */
#include <math.h>

#include "kernels/check/cases.h"

static const Fill GAIN = {.mean = 1, .spread = 0.3}, SHIFT = {.spread = 0.5};

static Drop drop_over_rows(Trial *trial, int rows) {
    return (Drop){trial->dropout, trial_sequences(trial, LENGTHS(rows - rows / 3, rows / 3))};
}

typedef struct {
    int rows, inputs, outputs;
    bool swish, no_bias;
    int outer; /* the outputs of a second layer, after Swish */
    int rank;  /* of an update */
} LinearSpec;

static void build_linear(Trial *trial, const void *spec) {
    const LinearSpec *s = spec;
    Value *x = trial_variable(trial, "x", ROLE_SHARED_ACTIVATION, trial->type, s->rows, s->inputs, SPREAD(1));
    Value *weight = trial_variable(trial, "weight", ROLE_PARAMETER, trial->type, s->outputs, s->inputs,
                                   SPREAD(1 / sqrt(s->inputs)));
    Value *bias = s->no_bias ? NULL : trial_vector(trial, "bias", s->outputs, SHIFT);
    if (s->outer) {
        Value *outer = trial_variable(trial, "outer", ROLE_PARAMETER, trial->type, s->outer, s->outputs,
                                      SPREAD(1 / sqrt(s->outputs)));
        trial_output(trial, "out",
                     linear_swish_linear(trial->tape, x, weight, bias, drop_over_rows(trial, s->rows), outer));
        return;
    }
    LinearLayer layer = {weight, bias};
    if (s->rank) {
        layer.thin = trial_variable(trial, "thin", ROLE_ACTIVATION, trial->type, s->rows, s->rank, SPREAD(1));
        layer.up =
            trial_variable(trial, "up", ROLE_PARAMETER, trial->type, s->outputs, s->rank, SPREAD(1 / sqrt(s->rank)));
    }
    Drop drop = s->swish ? drop_over_rows(trial, s->rows) : NO_DROP;
    trial_output(trial, "y", linear_layer(trial->tape, x, layer, s->swish ? ACT_SWISH : ACT_NONE, drop));
}

static const Case linear_cases[] = {
    {"one-of-each", &(LinearSpec){1, 1, 1, .swish = true}},
    {"one-row", &(LinearSpec){1, 40, 69}},
    {"odd", &(LinearSpec){7, 31, 33}},
    {"odd-swish", &(LinearSpec){9, 33, 31, .swish = true}},
    {"no-bias", &(LinearSpec){17, 24, 40, .no_bias = true}},
    {"swish-no-bias", &(LinearSpec){5, 16, 176, .swish = true, .no_bias = true}},
    {"aligned-swish", &(LinearSpec){33, 48, 64, .swish = true}},
    {"pair-odd", &(LinearSpec){9, 7, 31, .outer = 5}},
    {"pair", &(LinearSpec){5, 64, 128, .outer = 64}, CASE_QUICK},
    {"pair-tile-edges", &(LinearSpec){131, 136, 136, .no_bias = true, .outer = 72}, CASE_QUICK | CASE_MEDIUM},
    {"ctc-head", &(LinearSpec){70, 16, 69}},
    {"pair-large", &(LinearSpec){601, 512, 1032, .outer = 512}, CASE_LARGE},
    {"many-rows", &(LinearSpec){531, 8, 24, .swish = true}, CASE_MEDIUM},
    {"wide", &(LinearSpec){3, 12, 2056, .swish = true}, CASE_MEDIUM},
    {"wide-odd", &(LinearSpec){5, 16, 1025}, CASE_MEDIUM},
    {"rank-1-down", &(LinearSpec){19, 72, 1, .no_bias = true}, CASE_MEDIUM},
    {"rank-1-update", &(LinearSpec){19, 5, 69, .rank = 1}},
    {"rank-3-update-swish", &(LinearSpec){9, 7, 31, .swish = true, .rank = 3}},
    {"rank-16-update-swish", &(LinearSpec){37, 64, 136, .swish = true, .rank = 16}, CASE_QUICK | CASE_MEDIUM},
    {"rank-8-down", &(LinearSpec){70, 1040, 8, .no_bias = true}, CASE_MEDIUM},
    {"rank-8-update", &(LinearSpec){70, 8, 1040, .no_bias = true, .rank = 8}, CASE_MEDIUM},
    {"feed-forward", &(LinearSpec){301, 176, 704, .swish = true}, CASE_LARGE},
    {"thousands-of-rows", &(LinearSpec){9001, 40, 56}, CASE_LARGE},
    {"deep-and-tall", &(LinearSpec){1103, 1030, 9, .swish = true}, CASE_LARGE},
    {"deep-and-wide", &(LinearSpec){9, 1030, 601, .swish = true}, CASE_LARGE},
};

const Suite linear_suite = {build_linear, CASES(linear_cases), USUAL_TOLERANCE, .mostly_simple = true};

typedef struct {
    int rows, tokens, width;
} EmbeddingSpec;

static void build_embedding(Trial *trial, const void *spec) {
    const EmbeddingSpec *s = spec;
    int32_t *ids = trial_indices(trial, s->rows, -1, s->tokens);
    ids[0] = -1;
    ids[s->rows - 1] = s->tokens - 1;
    Value *table = trial_variable(trial, "table", ROLE_PARAMETER, F32, s->tokens, s->width, SPREAD(1));
    trial_output(trial, "y", embedding(trial->tape, ids, s->rows, table));
}

static const Case embedding_cases[] = {
    {"one-of-each", &(EmbeddingSpec){1, 1, 1}},         {"repeated-tokens", &(EmbeddingSpec){41, 5, 33}, CASE_QUICK},
    {"unused-tokens", &(EmbeddingSpec){9, 69, 40}},     {"many-rows", &(EmbeddingSpec){600, 7, 8}, CASE_MEDIUM},
    {"wide", &(EmbeddingSpec){5, 3, 640}, CASE_MEDIUM}, {"subwords", &(EmbeddingSpec){3001, 1025, 320}, CASE_LARGE},
};

const Suite embedding_suite = {build_embedding, CASES(embedding_cases), USUAL_TOLERANCE};

typedef struct {
    int rows, width;
    bool no_x, no_branch, no_bias, sum_unused, swish, f32;
    double mean; /* of x */
} AddNormSpec;

static void build_add_norm(Trial *trial, const void *spec) {
    const AddNormSpec *s = spec;
    Value *x = NULL;
    if (!s->no_x) x = trial_variable(trial, "x", ROLE_SHARED_ACTIVATION, F32, s->rows, s->width, (Fill){2, s->mean});
    Norm norm = {.activation = s->swish ? ACT_SWISH : ACT_NONE, .f32 = s->f32};
    norm.gain = trial_vector(trial, "gain", s->width, GAIN);
    norm.shift = trial_vector(trial, "shift", s->width, SHIFT);
    if (s->no_branch) {
        trial_output(trial, "y", layer_norm(trial->tape, x, norm));
        return;
    }
    Branch branch = {.scale = 0.5f, .drop = drop_over_rows(trial, s->rows)};
    branch.value = trial_variable(trial, "branch", ROLE_ACTIVATION, trial->type, s->rows, s->width, SPREAD(2));
    if (!s->no_bias) branch.bias = trial_vector(trial, "bias", s->width, SHIFT);
    Stream stream = add_norm(trial->tape, x, branch, norm);
    trial_output(trial, "y", stream.normed);
    if (!s->sum_unused) trial_output(trial, "sum", stream.sum);
}

static const Case add_norm_cases[] = {
    {"one-column", &(AddNormSpec){3, 1}},
    {"one-row", &(AddNormSpec){1, 31}},
    {"residual", &(AddNormSpec){9, 176}, CASE_QUICK},
    {"no-x", &(AddNormSpec){6, 33, .no_x = true}},
    {"no-x-swish", &(AddNormSpec){5, 40, .no_x = true, .no_bias = true, .sum_unused = true, .swish = true}},
    {"no-branch", &(AddNormSpec){7, 64, .no_branch = true}},
    {"no-branch-f32", &(AddNormSpec){4, 33, .no_branch = true, .swish = true, .f32 = true}},
    {"layer-end", &(AddNormSpec){5, 48, .sum_unused = true, .f32 = true}},
    {"far-from-zero", &(AddNormSpec){4, 100, .no_bias = true, .mean = 100}, CASE_MEDIUM},
    {"wide", &(AddNormSpec){3, 1024}, CASE_MEDIUM},
    {"wider", &(AddNormSpec){2, 1288}, CASE_MEDIUM},
    {"wider-odd", &(AddNormSpec){2, 2051}, CASE_MEDIUM},
    {"many-rows", &(AddNormSpec){270, 24}, CASE_MEDIUM},
    {"encoder", &(AddNormSpec){701, 512}, CASE_LARGE},
    {"thousands-of-rows", &(AddNormSpec){9001, 24}, CASE_LARGE},
};

const Suite add_norm_suite = {build_add_norm, CASES(add_norm_cases), USUAL_TOLERANCE};

typedef struct {
    int rows, width;
    bool replayed, one_nan;
    double mean; /* of x */
} BatchNormSpec;

static void build_batch_norm(Trial *trial, const void *spec) {
    const BatchNormSpec *s = spec;
    Fill fill = {.spread = 1.5, .mean = s->mean, .one_nan = s->one_nan};
    Value *x = trial_variable(trial, "x", ROLE_ACTIVATION, trial->type, s->rows, s->width, fill);
    Value *gain = trial_vector(trial, "gain", s->width, GAIN), *shift = trial_vector(trial, "shift", s->width, SHIFT);
    Value *mean = trial_variable(trial, "running_mean", ROLE_STATE, F32, 1, s->width, SHIFT);
    Value *variance = trial_variable(trial, "running_var", ROLE_STATE, F32, 1, s->width, (Fill){0.1, .mean = 1.5});

    if (s->replayed) tape_recompute_from(trial->tape, RECOMPUTE_LAYERS);
    Value *y = batch_norm_swish(trial->tape, x, gain, shift, mean, variance);
    tape_recompute_from(trial->tape, RECOMPUTE_NOTHING);
    if (s->replayed) { /* the GEMM's backward pass asks for y again */
        Value *weight = trial_variable(trial, "weight", ROLE_PARAMETER, trial->type, 8, s->width, SPREAD(0.25));
        y = linear(trial->tape, y, weight, NULL);
    }
    trial_output(trial, "y", y);
}

static const Case batch_norm_cases[] = {
    /* With no variance, rounding is magnified by 1 / sqrt(epsilon). */
    {"one-row", &(BatchNormSpec){1, 8}, .slack = 4},
    {"one-column", &(BatchNormSpec){9, 1}},
    {"odd", &(BatchNormSpec){13, 33, .mean = 1}},
    {"aligned", &(BatchNormSpec){20, 176}, CASE_QUICK},
    {"running-values", &(BatchNormSpec){7, 40}, CASE_NOT_TRAINING},
    {"two-ranks", &(BatchNormSpec){6, 31, .mean = 1}, CASE_TWIN_RANK},
    {"replayed", &(BatchNormSpec){11, 16, .replayed = true}, CASE_TWIN_RANK},
    {"not-finite", &(BatchNormSpec){5, 24, .one_nan = true}, CASE_MEDIUM | CASE_FORWARD_ONLY},
    {"far-from-zero", &(BatchNormSpec){40, 16, .mean = 10}, CASE_MEDIUM},
    {"many-rows", &(BatchNormSpec){531, 16}, CASE_MEDIUM},
    {"wide", &(BatchNormSpec){7, 1030}, CASE_MEDIUM},
    {"encoder", &(BatchNormSpec){701, 512, .mean = 1}, CASE_LARGE},
    {"thousands-of-rows", &(BatchNormSpec){20001, 8, .mean = 1}, CASE_LARGE},
};

const Suite batch_norm_suite = {build_batch_norm, CASES(batch_norm_cases), USUAL_TOLERANCE};
