/* What a run must remember, besides its tensors, to go on exactly where it was. */
#pragma once

#include "app/train/plan/step_plan.h"

enum { RUN_STATE_VERSION = 3 };

/* A checkpoint that a validation has ranked. Lower is better, whatever is monitored. */
typedef struct {
    int64_t step;
    double cost;
    double loss; /* of the monitored set, to break a tie; 0 if it is not known */
} Ranked;

/* In bytes: of metrics.jsonl, and of all TensorBoard's event files together. */
typedef struct {
    int64_t metrics, events;
    int64_t scores_from; /* in metrics.jsonl: earlier scores are of another validation */
} LogSizes;

/* {0} is a new run. */
typedef struct {
    Progress progress;
    int64_t updates;   /* the optimizer's count, which leaves out skipped steps */
    int64_t bad_steps; /* skipped in a row */
    LogSizes logs;
    int64_t ranks;
    uint64_t data;       /* the training set's fingerprint */
    uint64_t validation; /* the same for what `best` and early stopping compare; 0 if it is not known */
    double load_limit;   /* the step plan's, or 0 for none */
    double seconds;      /* spent training, over all of the run's jobs */
    LIST(Ranked) best;   /* best first */
    double best_cost;    /* for early stopping: the best so far, once validations is positive */
    int64_t validations, validations_since_best;
    int64_t diagnosed_step; /* at which a stall was reported, or 0 */
    /* The last step that asked for a validation, and the last that got one. A stop can come between the two. */
    int64_t asking_step, validated_step;
} RunState;

typedef enum { GOING_ON, OUT_OF_STEPS, OUT_OF_TIME, OUT_OF_PATIENCE } Ending;

/* Judged by the present settings, so that a run which is given more goes on. */
Ending run_ending(const RunState *state, const StepPlan *step_plan, const Settings *settings);

/* The caller frees the text. */
char *run_state_to_json(const RunState *state);
Status run_state_from_json(RunState *state, const char *text, Location at, Report *report);
void run_state_free(RunState *state);
