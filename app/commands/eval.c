/* asrtrain eval: a model's loss and error rates on a manifest, or a comparison of several models. */
#include "app/commands/commands.h"
#include "app/commands/manifests.h"
#include "app/console.h"
#include "app/evaluation/comparison.h"
#include "app/json.h"
#include "app/scorers/scorers.h"
#include "base/file.h"
#include "data/manifest/manifest.h"

typedef struct {
    Strings models, overrides;
    const char *manifest, *output, *page;
    bool as_json;
    Evaluation *evaluations; /* [models] */
    int32_t written;         /* utterances, to the output */
} EvalRun;

/* The N of an override N:KEY=VALUE, which is for that model alone; or -1. */
static long model_number(const char *override) {
    size_t digits = strspn(override, "0123456789");
    return digits && override[digits] == ':' ? strtol(override, NULL, 10) : -1;
}

static Status check_request(const EvalRun *r, Report *report) {
    if (r->models.count > MODELS_LIMIT)
        report_error(report, ST_CONFIG, NOWHERE, "%zu models are over the limit of %d", r->models.count, MODELS_LIMIT);
    for (size_t i = 0; i < r->overrides.count; i++) {
        long number = model_number(r->overrides.items[i]);
        if (number != 0 && number <= (long)r->models.count) continue;
        report_error(report, ST_CONFIG, NOWHERE, "%s is for model %ld, but there is no such --model",
                     r->overrides.items[i], number);
        report_fix(report, "count the models from 1; to compare two settings of one model, name it twice");
    }
    Pool pool = {0};
    Strings paths = {0};
    manifests_split(&pool, r->manifest, &paths);
    bool all_plain = true;
    for (size_t i = 0; i < paths.count; i++) all_plain &= !path_exists(paths.items[i]) || path_is_file(paths.items[i]);
    if (r->output && (paths.count > 1 || !all_plain)) {
        report_error(report, ST_CONFIG, IN_FILE(r->manifest),
                     "--output copies the manifest, so that must be one plain file");
        report_fix(report, "save the lines in one file, or leave --output out");
    } else if (r->models.count > 1 && !all_plain) {
        report_error(report, ST_CONFIG, IN_FILE(r->manifest), "each model reads the manifest, so it cannot be a pipe");
        report_fix(report, "save the lines in a file");
    }
    pool_free(&pool);
    free(paths.items);
    return report->status;
}

/* A model's own overrides come last, so they win. */
static Status load_job(const EvalRun *r, int model, Report *report) {
    Evaluation *v = &r->evaluations[model];
    *v = (Evaluation){.model = r->models.items[model], .manifest = r->manifest};
    Strings overrides = {0};
    for (size_t i = 0; i < r->overrides.count; i++) {
        const char *override = r->overrides.items[i];
        if (model_number(override) < 0) LIST_PUSH(&overrides, override);
        if (model_number(override) == model + 1) LIST_PUSH(&v->own_overrides, strchr(override, ':') + 1);
    }
    for (size_t i = 0; i < v->own_overrides.count; i++) LIST_PUSH(&overrides, v->own_overrides.items[i]);
    Status status = job_from_model(&v->engine.job, v->model, NULL, NULL, overrides, report);
    free(overrides.items);
    return status == ST_OK ? scorers_open(&v->engine.scorers, &v->engine.job, report) : status;
}

/* skip_bad_lines may leave out a line for one model and not for another. */
static Status check_same_lines(const Evaluation *first, const Evaluation *v, Report *report) {
    const Dataset *a = &first->dataset, *b = &v->dataset;
    int32_t i = 0;
    while (i < MIN(a->count, b->count) && a->utterances[i].line == b->utterances[i].line &&
           a->utterances[i].manifest == b->utterances[i].manifest)
        i++;
    if (i == MAX(a->count, b->count)) return ST_OK;
    report_error(report, ST_INPUT, IN_FILE(v->manifest),
                 "%s and %s do not keep the same lines, so they cannot be compared", first->model, v->model);
    return report_fix(report, "remove the lines that either one skips");
}

/* Every job and its scorers are checked before the first model runs, and one model is in memory at a time. */
static Status evaluate(const EvalRun *r, Report *report) {
    for (int i = 0; i < (int)r->models.count; i++) TRY(load_job(r, i, report));
    input_add(r->manifest);
    TRY(output_check_pair(r->output, r->page, report)); /* the audio is not yet known, but a large model loads slowly */
    for (Evaluation *v = r->evaluations; v < r->evaluations + r->models.count; v++) {
        TRY(evaluation_open(v, report));
        TRY(check_same_lines(r->evaluations, v, report));
        TRY(output_check_pair(r->output, r->page, report));
        console_report(report);
        TRY(evaluation_run(v, report));
        if (v != r->evaluations) evaluation_follow_rules(v, r->evaluations, report);
    }
    return console_report(report);
}

/* The keys of later models end in their number, as in pred_text_2. */
static void set_for_model(json_t *line, const char *key, size_t model, json_t *value) {
    char *name = model ? string_format("%s_%zu", key, model + 1) : string_copy(key);
    json_object_set_new(line, name, value);
    free(name);
}

/* Lines come in order, and a skipped one has no utterance. */
static void annotate_line(void *context, int64_t line, json_t *added) {
    EvalRun *r = context;
    const Dataset *dataset = &r->evaluations[0].dataset;
    if (r->written == dataset->count || dataset->utterances[r->written].line != line) return;
    for (size_t i = 0; i < r->models.count; i++) {
        set_for_model(added, "pred_text", i, json_string(r->evaluations[i].predictions[r->written]));
        set_for_model(added, "loss", i, json_finite(r->evaluations[i].losses[r->written]));
    }
    r->written++;
}

static Status give_results(EvalRun *r, Report *report) {
    const Evaluation *first = r->evaluations;
    Comparison *c = r->models.count > 1 ? comparison_new(first, (int)r->models.count) : NULL;
    if (r->as_json)
        json_print(c ? comparison_json(c) : evaluation_json(first));
    else if (c)
        comparison_print(c);
    else
        evaluation_print(first);
    console_flush(); /* an output may be stdout too */
    Status status = r->output ? manifest_annotate(r->manifest, r->output, annotate_line, r, report) : ST_OK;
    if (status == ST_OK && r->page)
        status = c ? comparison_write_page(c, r->page, report) : evaluation_write_page(first, r->page, report);
    comparison_free(c);
    return status;
}

static Status command_eval(const Invocation *call, Report *report) {
    EvalRun r = {0};
    const Option options[] = {
        {"model", "MODEL", "the checkpoint to run; several are compared with the first", .strings = &r.models,
         .required = true},
        {"manifest", "FILE", "the audio and its reference texts", .string = &r.manifest, .required = true},
        {"output", "FILE", "write the manifest again, with pred_text and loss on each line", .string = &r.output},
        {"report", "FILE", "write the result and the worst utterances as a web page", .string = &r.page},
        {"json", NULL, "print the result as one JSON object", .flag = &r.as_json},
        {NULL, "KEY=VALUE", "settings to change, such as trainer.precision=bf16", .strings = &r.overrides},
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;

    r.evaluations = NEW(Evaluation, r.models.count);
    Status status = check_request(&r, report);
    if (status == ST_OK) status = evaluate(&r, report);
    if (status == ST_OK) status = give_results(&r, report);
    for (size_t i = 0; i < r.models.count; i++) evaluation_free(&r.evaluations[i]);
    free(r.evaluations);
    free(r.models.items);
    free(r.overrides.items);
    return status;
}

const Command eval_command = {
    "eval",
    command_eval,
    "measure a model's loss and error rates, or compare models",
    {"asrtrain eval --model model.nemo --manifest dev.json",
     "asrtrain eval --model model.nemo --manifest dev.json --output scored.json --json",
     "asrtrain eval --model old.nemo --model new.nemo --manifest dev.json --report dev.html",
     "asrtrain eval --model model.nemo --model model.nemo --manifest dev.json 2:model.decoding.strategy=beam"},
    "With several models, eval gives each difference from the first with a 95% interval, also by speaker and by "
    "length. N:KEY=VALUE changes a setting for model N alone. The first model's references and text rules serve for "
    "all, and --output adds pred_text_2, loss_2 and so on.\n"
    "A line has no loss if the model cannot write its text, or if it is cut into pieces and lasts over two minutes. "
    "Its errors count as usual.",
};
