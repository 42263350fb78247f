#include "app/evaluation/evaluation.h"

#include "app/commands/manifests.h"
#include "app/console.h"
#include "app/inference/hypothesis.h"
#include "base/clock.h"

const MeasureName measure_names[MEASURE_COUNT] = {
    [MEASURE_WER] = {"wer", "WER"},
    [MEASURE_PLAIN_WER] = {"wer_plain", "WER, no case or punctuation"},
    [MEASURE_SWER] = {"swer", "sWER (spacing forgiven)"},
    [MEASURE_CER] = {"cer", "CER"},
    [MEASURE_SPACELESS_CER] = {"cer_no_spaces", "CER, no spaces"},
    [MEASURE_PLAIN_CER] = {"cer_plain", "CER, no case or punctuation"},
};

Measure measure_at(bool plain, int row) {
    static const Measure orders[2][MEASURE_COUNT] = {
        {MEASURE_WER, MEASURE_PLAIN_WER, MEASURE_SWER, MEASURE_CER, MEASURE_SPACELESS_CER, MEASURE_PLAIN_CER},
        {MEASURE_PLAIN_WER, MEASURE_PLAIN_CER, MEASURE_WER, MEASURE_SWER, MEASURE_CER, MEASURE_SPACELESS_CER},
    };
    return orders[plain][row];
}

Status evaluation_open(Evaluation *v, Report *report) {
    Engine *e = &v->engine;
    TRY(engine_open_model(e, report));
    DatasetConfig config = e->job.settings.test_ds;
    if (config.min_duration > 0 || config.max_duration > 0)
        report_note(report, job_locate(&e->job, &e->job.settings.written.test_ds.config.max_duration),
                    "eval scores every line, so duration limits have no effect");
    Strings paths = {0};
    manifests_split(&e->job.pool, v->manifest, &paths);
    config.manifest_filepath = paths.items;
    config.manifest_count = (int)paths.count;
    engine_load_dataset(e, &v->dataset, &config, (DatasetOptions){.use = DATASET_FOR_SCORING}, report);
    free(paths.items);
    return report->status;
}

typedef struct {
    Evaluation *v;
    int32_t first_unaligned;
    double started;
} Outcomes;

static void keep_outcome(void *context, const Recognition *result, const char *hypothesis) {
    Outcomes *o = context;
    Evaluation *v = o->v;
    int32_t utterance = result->utterance;
    if (result->unaligned && v->score.unaligned == 1) o->first_unaligned = utterance;
    v->predictions[utterance] = string_copy(result->text);
    v->hypotheses[utterance] = string_copy(hypothesis);
    v->losses[utterance] = result->loss;
    const char *reference = v->dataset.utterances[utterance].reference;
    confusions_add(&v->words, reference, hypothesis);
    confusions_add(&v->characters, reference, hypothesis);
    confusions_add(&v->plain_words, reference, hypothesis);
    if (clock_seconds() - o->started > 1) console_aside("scoring  %d/%d", utterance + 1, v->dataset.count);
}

static void judge_style(Evaluation *v, Report *report) {
    const ErrorCounts *errors = &v->score.errors;
    v->plain = error_counts_style_differs(errors);
    if (!v->plain) return;
    report_warning(
        report, IN_FILE(v->manifest),
        "%s writes %s, but the references are %s; its WER is %.2f%% with no case or punctuation, against %.2f%% as "
        "written",
        v->model, style_name(style_of_texts(&errors->hypotheses)), style_name(style_of_texts(&errors->references)),
        100 * evaluation_rate(v, MEASURE_PLAIN_WER), 100 * evaluation_rate(v, MEASURE_WER));
}

Status evaluation_run(Evaluation *v, Report *report) {
    Engine *e = &v->engine;
    v->use_cer = e->job.settings.use_cer;
    v->words.measure = MEASURE_WER;
    v->characters.measure = MEASURE_SPACELESS_CER;
    v->plain_words.measure = MEASURE_PLAIN_WER;
    v->predictions = NEW(char *, v->dataset.count);
    v->hypotheses = NEW(char *, v->dataset.count);
    v->losses = NEW(double, v->dataset.count);
    Outcomes outcomes = {.v = v, .started = clock_seconds()};
    ScoreRequest request = {.dataset = &v->dataset,
                            .stride = 1,
                            .end = v->dataset.count,
                            .num_workers = e->job.settings.test_ds.num_workers,
                            .visit = keep_outcome,
                            .context = &outcomes};
    Status status = score_dataset(e, &request, &v->score, report);
    console_aside_end();
    engine_close(e); /* another model may need the memory */
    *e = (Engine){0};
    TRY(status);
    if (v->score.unaligned)
        report_warning(report, dataset_location(&v->dataset, outcomes.first_unaligned),
                       "%lld utterances, this one first, have more labels than the model can write on their frames, so "
                       "they have no loss",
                       (long long)v->score.unaligned);
    judge_style(v, report);
    return ST_OK;
}

void evaluation_follow_rules(Evaluation *v, const Evaluation *first, Report *report) {
    int32_t differing = 0;
    for (int32_t i = 0; i < v->dataset.count; i++) {
        differing += strcmp(v->dataset.utterances[i].reference, first->dataset.utterances[i].reference) != 0;
        free(v->hypotheses[i]);
        v->hypotheses[i] = hypothesis_under_rules(&first->dataset, i, v->predictions[i]);
    }
    if (!differing) return;
    report_note(
        report, IN_FILE(v->manifest),
        "the text rules or normaliser of %s would change %d references; the comparison uses the first model's for all",
        v->model, differing);
    report_fix(report, "to use another model's, name it first");
}

void evaluation_free(Evaluation *v) {
    for (int32_t i = 0; v->hypotheses && i < v->dataset.count; i++) free(v->predictions[i]), free(v->hypotheses[i]);
    free(v->predictions);
    free(v->hypotheses);
    free(v->losses);
    confusions_free(&v->words);
    confusions_free(&v->plain_words);
    confusions_free(&v->characters);
    dataset_free(&v->dataset);
    engine_close(&v->engine);
    free(v->own_overrides.items);
}
