/* asrtrain check: everything that training would say before step 1, or the faults of one manifest. */
#include "app/commands/commands.h"
#include "app/commands/manifests.h"
#include "app/config/choice.h"
#include "app/console.h"
#include "app/inference/languages.h"
#include "app/json.h"
#include "app/report/suspects.h"
#include "app/style_check.h"
#include "app/train/training.h"
#include "base/file.h"
#include "data/manifest/manifest.h"

enum { SUSPECTS_SHOWN = 10 };

typedef struct {
    const char *manifest, *model;
    bool as_json, ranks;
    const char *output, *page;
    int drop; /* 0: those of a suspect misfit */
    Engine engine;
    Dataset dataset;
    LineFits fits;
    size_t dropped;
    Report unreadable; /* the lines whose audio failed only when it was decoded */
} ManifestCheck;

static json_t *messages_json(const Report *report, Severity severity) {
    json_t *list = json_array();
    for (const Message *m = report->messages.items; m < report->messages.items + report->messages.count; m++) {
        if (m->severity != severity) continue;
        json_t *item = json_pack("{s:o, s:o*, s:o*}", "message", json_text(m->what), "file", json_text(m->at.file),
                                 "fix", json_text(m->fix));
        if (m->at.line) json_object_set_new(item, "line", json_integer(m->at.line));
        if (m->more) json_object_set_new(item, "more_of_this_kind", json_integer(m->more));
        json_array_append_new(list, item);
    }
    return list;
}

/* Releases the further keys, which may be NULL. */
static void print_result(const Dataset *dataset, json_t *more, bool as_json, const Report *report) {
    if (!as_json) {
        json_decref(more);
        if (report->status == ST_OK)
            printf("ok: %d utterance%s, %.2f s (%.2f h)\n", dataset->count, dataset->count == 1 ? "" : "s",
                   dataset->seconds, dataset->seconds / 3600);
        return;
    }
    json_t *result =
        json_pack("{s:i, s:f, s:I, s:f, s:o, s:o, s:o}", "utterances", dataset->count, "seconds", dataset->seconds,
                  "utterances_left_out", (json_int_t)dataset->left_out, "seconds_left_out", dataset->seconds_left_out,
                  "errors", messages_json(report, SEVERITY_ERROR), "warnings", messages_json(report, SEVERITY_WARNING),
                  "notes", messages_json(report, SEVERITY_NOTE));
    if (more) json_object_update_new(result, more);
    json_print(result);
}

static Status check_config(const char *config, const char *command, Strings overrides, bool as_json, Report *report) {
    Training t = {command};
    Status status = training_setup(&t, config, overrides, SETUP_TO_CHECK, report);
    bool speaks = !t.world.ranks || world_is_root(&t.world);
    if (speaks && as_json)
        print_result(&t.train, status == ST_OK ? json_pack("{s:o}", "plan", training_plan(&t)) : NULL, true, report);
    if (speaks && status == ST_OK) {
        console_report(report);
        training_print_plan(&t);
        if (!as_json) print_result(&t.train, NULL, false, report);
    }
    training_close(&t, status, report);
    return status;
}

/* With a model, the texts are checked against its vocabulary. */
static Status open_model(ManifestCheck *c, Strings overrides, Report *report) {
    Engine *e = &c->engine;
    TRY(job_from_model(&e->job, c->model, NULL, NULL, overrides, report));
    TRY(vocabulary_check_hangul(e->job.vocabulary, c->manifest, report));
    if (c->ranks) return engine_open_model(e, report);
    e->featurizer = featurizer_new(&e->job.settings.features, report);
    return report->status;
}

static Status load_manifest(ManifestCheck *c, Report *report) {
    Engine *e = &c->engine;
    DatasetConfig config = e->job.settings.test_ds;
    Strings paths = {0};
    manifests_split(&e->job.pool, c->manifest, &paths);
    config.manifest_filepath = paths.items;
    config.manifest_count = (int)paths.count;
    if (c->ranks && (paths.count > 1 || (c->output && path_exists(c->manifest) && !path_is_file(c->manifest)))) {
        report_error(report, ST_CONFIG, IN_FILE(c->manifest), "--rank names and copies the lines of one plain file");
        report_fix(report, "save the lines in one file");
    } else {
        engine_load_dataset(e, &c->dataset, &config, (DatasetOptions){.use = DATASET_FOR_TRAINING}, report);
    }
    if (c->model) style_check(e->job.vocabulary, &c->dataset, report);
    free(paths.items);
    return report->status;
}

static int32_t line_of(const ManifestCheck *c, size_t place) {
    return c->dataset.utterances[c->fits.items[place].utterance].line;
}

static int compare_lines(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

typedef LIST(int32_t) LineNumbers;

static bool is_among(void *sorted, int64_t line) {
    const LineNumbers *lines = sorted;
    return lines->count &&
           bsearch(&(int32_t){(int32_t)line}, lines->items, lines->count, sizeof(int32_t), compare_lines);
}

static Status write_cleaned(const ManifestCheck *c, Report *report) {
    LineNumbers kept = {0};
    LIST_RESERVE(&kept, c->fits.count);
    for (size_t i = c->dropped; i < c->fits.count; i++) LIST_PUSH(&kept, line_of(c, i));
    qsort(kept.items, kept.count, sizeof *kept.items, compare_lines);
    Status status = manifest_filter(c->manifest, c->output, is_among, &kept, report);
    if (status == ST_OK)
        console_info("wrote %zu of %zu lines to %s%s", kept.count, c->fits.count, c->output,
                     c->dataset.faults.count || c->unreadable.status != ST_OK ? ", and none whose audio is faulty"
                                                                              : "");
    free(kept.items);
    return status;
}

static bool is_stdout(const char *path) { return path && path_same_file(path, "/dev/stdout"); }

static Status rank(ManifestCheck *c, Report *report) {
    TRY(output_check_pair(c->output, c->page, report));
    if (is_stdout(c->output) || is_stdout(c->page)) {
        report_error(report, ST_CONFIG, NOWHERE, "the ranking goes to standard output, which a file cannot share");
        return report_fix(report, "give --output and --report files of their own");
    }
    TRY(rank_lines(&c->engine, &c->dataset, &c->fits, &c->unreadable, report));
    while (c->dropped < c->fits.count &&
           (c->drop ? c->dropped < (size_t)c->drop : c->fits.items[c->dropped].misfit >= SUSPECT_MISFIT))
        c->dropped++;
    if (!c->fits.count) return report_error(report, ST_INPUT, IN_FILE(c->manifest), "no line's audio could be read");
    if (c->output && c->dropped == c->fits.count) {
        report_error(report, ST_INPUT, IN_FILE(c->manifest), "no line would be left, so nothing is written");
        return report_fix(report, "give --drop a number below %zu", c->fits.count);
    }
    if (c->page) TRY(suspects_write(c->page, &c->dataset, c->fits, c->dropped, report));
    return c->output ? write_cleaned(c, report) : ST_OK;
}

static json_t *ranking_json(const ManifestCheck *c) {
    json_t *lines = json_array(), *misfits = json_array();
    for (size_t i = 0; i < c->fits.count; i++) {
        json_array_append_new(lines, json_integer(line_of(c, i)));
        json_array_append_new(misfits, json_real(round(100 * c->fits.items[i].misfit) / 100));
    }
    return json_pack("{s:o, s:o, s:I}", "suspect_lines", lines, "misfits", misfits, "lines_to_drop",
                     (json_int_t)c->dropped);
}

static void print_ranking(const ManifestCheck *c) {
    for (size_t i = 0; i < MIN(c->fits.count, SUSPECTS_SHOWN); i++) {
        const LineFit *fit = &c->fits.items[i];
        console_print("%s:%d: misfit %.1f", c->manifest, line_of(c, i), fit->misfit);
        console_print("  text   %s", c->dataset.utterances[fit->utterance].text);
        console_print("  heard  %s", fit->heard);
    }
    if (c->dropped)
        printf("to leave out: the %zu of %zu lines that fit worst\n", c->dropped, c->fits.count);
    else
        printf("to leave out: none of %zu lines, since a suspect one has a misfit of %g or more\n", c->fits.count,
               SUSPECT_MISFIT);
}

/* The sound lines are ranked even if others are faulty. */
static Status check_manifest(ManifestCheck *c, Strings overrides, Report *report) {
    Status status = c->model ? open_model(c, overrides, report) : ST_OK;
    if (status == ST_OK) status = load_manifest(c, report);
    bool is_ranked = false;
    if (c->ranks && c->dataset.count && (status == ST_OK || status == ST_INPUT)) {
        Report own = {0};
        if (languages_check(&c->engine.job, &c->dataset, &own) == ST_OK) {
            is_ranked = rank(c, &own) == ST_OK;
            report_merge(report, &c->unreadable);
            report_merge(report, &own);
        }
        report_free(&own);
    }
    if (is_ranked && !c->as_json) print_ranking(c);
    print_result(&c->dataset, is_ranked ? ranking_json(c) : NULL, c->as_json, report);
    line_fits_free(&c->fits);
    dataset_free(&c->dataset);
    engine_close(&c->engine);
    return report->status;
}

static Status command_check(const Invocation *call, Report *report) {
    ConfigChoice choice = {0};
    ManifestCheck c = {0};
    Strings overrides = {0};
    const Option options[] = {
        {"manifest", "FILE", "check this manifest alone, in place of a config", .string = &c.manifest},
        {"model", "MODEL", "with --manifest: check its texts against this model's vocabulary", .string = &c.model},
        {"rank", NULL, "with those two: run the model, and rank the lines by how badly they fit", .flag = &c.ranks},
        {"report", "FILE", "with --rank: write a web page on which to listen to the worst", .string = &c.page},
        {"output", "FILE", "with --rank: write the manifest without the suspect lines", .string = &c.output},
        {"drop", "N", "with --rank: take the worst so many as the suspect ones", .count = &c.drop},
        {"json", NULL, "print the result as one JSON object", .flag = &c.as_json},
        CONFIG_OPTIONS(choice, overrides),
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;

    Status status;
    if (c.manifest && (choice.file || choice.name)) {
        status = report_error(report, ST_CONFIG, NOWHERE, "give --config or --manifest, not both");
    } else if (c.manifest ? overrides.count && !c.model : c.model != NULL) {
        status = report_error(report, ST_CONFIG, NOWHERE,
                              "--model goes with --manifest, and KEY=VALUE with --model or --config");
    } else if (c.ranks ? !c.model : c.page || c.output || c.drop) {
        status = report_error(report, ST_CONFIG, NOWHERE,
                              "--rank goes with --manifest and --model, and --report, --output and --drop with --rank");
    } else if (c.manifest) {
        status = check_manifest(&c, overrides, report);
    } else {
        char *config = config_choice_path(&choice, report), *command = invocation_text(call);
        status = config ? check_config(config, command, overrides, c.as_json, report) : report->status;
        free(config);
        free(command);
    }
    free(overrides.items);
    return status;
}

const Command check_command = {
    "check",
    command_check,
    "find the mistakes in a config or a manifest, without training",
    {"asrtrain check --config finetune.yaml", "asrtrain check --manifest train.json --model model.nemo",
     "asrtrain check --manifest train.json --model model.nemo --rank --report worst.html --output clean.json"},
    "With a config, check does all that training does before step 1. It reports every fault in the config, the "
    "checkpoint, the manifests and the audio's headers, and then prints the plan: the vocabulary, the data, the "
    "updates, the true peak of the learning rate, and the memory, time and disk.\n"
    "--rank aligns each text to its audio, and gives each line a misfit that is high for a wrong text or a missing "
    "word. Misfits are measured from the manifest's median, so most lines must be right. A line is suspect from a "
    "misfit of 5, or if its audio is faulty. The page holds the worst 100 clips, or ten minutes of them, with their "
    "audio. --json adds suspect_lines, misfits and lines_to_drop. A model may have learnt a bad label that it was "
    "trained on, so prefer one that has not seen the manifest.",
};
