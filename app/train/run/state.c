#include "app/train/run/state.h"

#include <inttypes.h>

#include <jansson.h>

static const struct {
    const char *name;
    size_t offset;
    int since; /* the version that added it, if not the first */
} counts[] = {
    {"step", offsetof(RunState, progress.step)},
    {"epoch", offsetof(RunState, progress.data.epoch)},
    {"utterances_in_epoch", offsetof(RunState, progress.data.consumed)},
    {"batches", offsetof(RunState, progress.batches)},
    {"batches_in_epoch", offsetof(RunState, progress.batches_in_epoch)},
    {"updates", offsetof(RunState, updates)},
    {"bad_steps", offsetof(RunState, bad_steps)},
    {"metrics_bytes", offsetof(RunState, logs.metrics)},
    {"events_bytes", offsetof(RunState, logs.events)},
    {"scores_from_byte", offsetof(RunState, logs.scores_from), .since = 2},
    {"ranks", offsetof(RunState, ranks)},
    {"validations", offsetof(RunState, validations)},
    {"validations_since_best", offsetof(RunState, validations_since_best)},
    {"asking_step", offsetof(RunState, asking_step)},
    {"validated_step", offsetof(RunState, validated_step)},
    {"diagnosed_step", offsetof(RunState, diagnosed_step)},
};

Ending run_ending(const RunState *state, const StepPlan *step_plan, const Settings *settings) {
    const EarlyStoppingConfig *stopping = &settings->exp_manager.early_stopping;
    if (step_plan_is_over(step_plan, &state->progress)) return OUT_OF_STEPS;
    if (settings->trainer.max_time && state->seconds >= settings->trainer.max_time) return OUT_OF_TIME;
    if (stopping->enabled && state->validations_since_best >= MAX(stopping->patience, 1)) return OUT_OF_PATIENCE;
    return GOING_ON;
}

char *run_state_to_json(const RunState *state) {
    json_t *best = json_array();
    for (const Ranked *r = state->best.items; r < state->best.items + state->best.count; r++)
        json_array_append_new(best, json_pack("[I, f, f]", (json_int_t)r->step, r->cost, r->loss));
    json_t *json = json_pack("{s:i, s:o, s:o, s:f, s:f, s:f, s:o}", "version", RUN_STATE_VERSION, "data",
                             json_sprintf("%016" PRIx64, state->data), "validation",
                             json_sprintf("%016" PRIx64, state->validation), "load_limit", state->load_limit, "seconds",
                             state->seconds, "best_cost", state->best_cost, "best", best);
    for (size_t i = 0; i < COUNT(counts); i++)
        json_object_set_new(json, counts[i].name,
                            json_integer(*(const int64_t *)((const char *)state + counts[i].offset)));
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    return text;
}

static bool read_fields(RunState *state, json_t *json, json_int_t version) {
    const char *data, *validation = "0";
    json_t *best, *item;
    if (json_unpack(json, "{s:s, s:F, s:F, s:F, s:o}", "data", &data, "load_limit", &state->load_limit, "seconds",
                    &state->seconds, "best_cost", &state->best_cost, "best", &best) != 0)
        return false;
    if (version >= 2 && json_unpack(json, "{s:s}", "validation", &validation) != 0) return false;
    state->data = strtoull(data, NULL, 16);
    state->validation = strtoull(validation, NULL, 16);
    for (size_t i = 0; i < COUNT(counts); i++) {
        if (version < counts[i].since) continue;
        json_int_t count;
        if (json_unpack(json, "{s:I}", counts[i].name, &count) != 0 || count < 0 || count > INT64_MAX / 4) return false;
        *(int64_t *)((char *)state + counts[i].offset) = count;
    }
    size_t i;
    json_array_foreach(best, i, item) {
        json_int_t step;
        double cost, loss = 0;
        if (json_unpack(item, version >= 3 ? "[I, F, F]" : "[I, F]", &step, &cost, &loss) != 0) return false;
        LIST_PUSH(&state->best, (Ranked){step, cost, loss});
    }
    return state->load_limit == 0 || state->load_limit >= 1;
}

Status run_state_from_json(RunState *state, const char *text, Location at, Report *report) {
    *state = (RunState){0};
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    bool whole = version >= 1 && version <= RUN_STATE_VERSION && read_fields(state, json, version);
    json_decref(json);
    if (whole) return ST_OK;
    run_state_free(state);
    if (version <= RUN_STATE_VERSION) return report_error(report, ST_INPUT, at, "holds no state to resume from");
    report_error(report, ST_CONFIG, at, "was written by a later asrtrain (run state version %lld)", (long long)version);
    report_fix(report, "resume with that release");
    return ST_CONFIG;
}

void run_state_free(RunState *state) {
    free(state->best.items);
    *state = (RunState){0};
}
