/* Cases for the kernels that make one tensor of two: blend, splice and append_one_hot. */
#include "kernels/check/cases.h"

typedef struct {
    int rows, cols;
    bool relu, only_dropout, f32_in, f32_out;
    bool weights; /* the terms are parameters, whose gradients are F32 whatever they are themselves */
    bool twice;   /* one value is both terms */
} BlendSpec;

static void build_blend(Trial *trial, const void *spec) {
    const BlendSpec *s = spec;
    DType type = s->f32_in ? F32 : trial->type;
    VariableRole role = s->weights ? ROLE_PARAMETER : ROLE_SHARED_ACTIVATION;
    /* On these two grids no sum comes near the ReLU's edge, where rounding would decide the slope. */
    Fill x_fill = s->relu ? (Fill){.spread = 1, .mean = 0.25, .step = 0.5} : SPREAD(1);
    Fill w_fill = s->relu ? (Fill){.spread = 1, .step = 0.5} : SPREAD(1);
    Term x = {trial_variable(trial, "x", role, type, s->rows, s->cols, x_fill), 0.75f};
    Term w = {s->twice ? x.value : trial_variable(trial, "w", role, type, s->rows, s->cols, w_fill), -1.3f};
    Drop drop = {trial->dropout, trial_sequences(trial, LENGTHS(s->rows - s->rows / 3, s->rows / 3))};
    Tape *t = trial->tape;
    DType result = s->f32_out ? F32 : trial->type;
    trial_output(trial, "y",
                 s->relu           ? blend_relu(t, x, w)
                 : s->only_dropout ? blend(t, (Term){drop_values(t, x.value, drop), 1}, w, result)
                                   : blend(t, x, w, result));
}

static const Case blend_cases[] = {
    {"one-of-each", &(BlendSpec){1, 1, .only_dropout = true}},
    {"odd", &(BlendSpec){7, 33}},
    {"odd-dropout", &(BlendSpec){9, 31, .only_dropout = true}},
    {"aligned-dropout", &(BlendSpec){33, 72, .only_dropout = true}, CASE_QUICK | CASE_MEDIUM},
    {"odd-relu", &(BlendSpec){9, 31, .relu = true}},
    {"aligned-relu-twice", &(BlendSpec){5, 72, .relu = true, .twice = true}, CASE_MEDIUM},
    {"dropout", &(BlendSpec){9, 40, .only_dropout = true}, CASE_MEDIUM},
    {"to-f32", &(BlendSpec){5, 24, .f32_out = true}, CASE_MEDIUM},
    {"from-f32", &(BlendSpec){5, 17, .f32_in = true}, CASE_MEDIUM},
    {"weights", &(BlendSpec){6, 40, .weights = true}},
    {"same-twice", &(BlendSpec){3, 16, .twice = true}, CASE_MEDIUM},
    {"one-long-row", &(BlendSpec){1, 12352, .f32_in = true, .f32_out = true}, CASE_MEDIUM},
    {"wide-dropout", &(BlendSpec){3, 4101, .only_dropout = true}, CASE_MEDIUM},
    {"thousands-of-rows", &(BlendSpec){3001, 56, .only_dropout = true}, CASE_LARGE},
};

const Suite blend_suite = {build_blend, CASES(blend_cases), USUAL_TOLERANCE};

enum { SOURCE_ROWS = 9 };

typedef struct {
    int cols;
    Rows head, tail; /* without their values */
} SpliceSpec;

static void build_splice(Trial *trial, const void *spec) {
    const SpliceSpec *s = spec;
    Rows head = s->head, tail = s->tail;
    head.value = trial_variable(trial, "head", ROLE_CONSTANT, trial->type, SOURCE_ROWS, s->cols, SPREAD(1));
    tail.value = trial_variable(trial, "tail", ROLE_CONSTANT, trial->type, SOURCE_ROWS, s->cols, SPREAD(1));
    trial_result(trial, "y", splice_rows(trial->tape, head, tail), RESULT_EXACT);
}

enum { ONCE = CASE_MEDIUM | CASE_FORWARD_ONLY };

static const Case splice_cases[] = {
    {"one-of-each", &(SpliceSpec){1, {.first = 8, .count = 1}, {.count = 1}}, ONCE},
    {"odd", &(SpliceSpec){33, {.first = 3, .count = 5}, {.first = 1, .count = 7}}, ONCE | CASE_QUICK},
    {"whole", &(SpliceSpec){16, {.count = SOURCE_ROWS}, {.count = SOURCE_ROWS}}, ONCE},
    {"no-head", &(SpliceSpec){7, .tail = {.first = 2, .count = 7}}, ONCE},
    {"no-tail", &(SpliceSpec){7, .head = {.first = 5, .count = 3}}, ONCE},
};

const Suite splice_suite = {build_splice, CASES(splice_cases), USUAL_TOLERANCE};

typedef struct {
    const int32_t *lengths;
    int cols, classes;
} OneHotSpec;

static void build_one_hot(Trial *trial, const void *spec) {
    const OneHotSpec *s = spec;
    const Sequences *frames = trial_sequences(trial, s->lengths);
    Value *x =
        trial_variable(trial, "x", ROLE_SHARED_ACTIVATION, trial->type, frames->packing.rows, s->cols, SPREAD(1));
    const int32_t *ids = trial_indices(trial, frames->packing.count, 0, s->classes);
    trial_output(trial, "y", append_one_hot(trial->tape, frames, x, ids, s->classes));
}

static const Case one_hot_cases[] = {
    {"one-of-each", &(OneHotSpec){LENGTHS(1), 1, 1}},
    {"odd", &(OneHotSpec){LENGTHS(3, 1, 5), 33, 5}, CASE_QUICK},
    {"128-classes", &(OneHotSpec){LENGTHS(20, 7, 2, 11), 64, 128}, CASE_MEDIUM},
    {"thousands-of-rows", &(OneHotSpec){LENGTHS(2000, 1001), 56, 3}, CASE_LARGE},
};

const Suite append_one_hot_suite = {build_one_hot, CASES(one_hot_cases), USUAL_TOLERANCE};
