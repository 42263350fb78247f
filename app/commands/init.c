/* asrtrain init: a config that fine-tunes a checkpoint on some manifests, and the vocabulary that it needs. */

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "app/commands/commands.h"
#include "app/console.h"
#include "app/hub/hub.h"
#include "app/init/costs.h"
#include "app/init/starter.h"
#include "app/style_check.h"
#include "app/train/training.h"
#include "base/clock.h"
#include "base/file.h"
#include "data/manifest/shards.h"

/* A few seconds of timing cannot foresee all of an hour, so a run is planned for this share of its budget. */
#define PLANNED_SHARE 0.85
#define DEFAULT_OUTPUT "finetune.yaml"

typedef struct {
    Starter starter;
    const char *output, *time_budget;
    bool force;
    int64_t most_updates; /* that the recipe wants, given the time */
    double deadline;      /* on clock_seconds; 0 without a budget */
    Engine engine;
    Dataset sets[2]; /* train and dev */
    Pool pool;
} Init;

/* So that the config trains from any folder. Links stay, since audio is looked for beside a manifest. */
static void make_absolute(Init *init, const char **path, Report *report) {
    *path = string_move_to(&init->pool, path_absolute(*path));
    if (text_is_valid(*path, strlen(*path))) return;
    report_error(report, ST_CONFIG, IN_FILE(*path), "this path is not UTF-8, so a config cannot hold it");
    report_fix(report, "rename the file or folder");
}

static void settle_manifests(Init *init, Strings manifests, Report *report) {
    for (const char **path = manifests.items; path < manifests.items + manifests.count; path++) {
        make_absolute(init, path, report);
        Strings meant = {0};
        if (strchr(*path, ',') || !shards_expand(&init->pool, *path, &meant) || strcmp(meant.items[0], *path) != 0) {
            report_error(report, ST_CONFIG, IN_FILE(*path),
                         "a config would read this path as several, because of its comma or range");
            report_fix(report, "rename the file or folder");
        }
        free(meant.items);
    }
}

/* Such a path stands for whatever the shell has opened, even if that is a file. */
static bool names_descriptor(const char *path) {
    return string_starts_with(path, "/dev/std") || string_starts_with(path, "/dev/fd/") ||
           string_starts_with(path, "/proc/self/fd/");
}

static Status check_output(const Init *init, const char *path, Report *report) {
    if (!path_is_folder(path)) TRY(output_check(path, report));
    if (init->force || names_descriptor(path) || !(path_may_be_file(path) || path_is_folder(path))) return ST_OK;
    report_error(report, ST_CONFIG, IN_FILE(path), "this already exists");
    return report_fix(report, "choose another --output, or add --force to replace it");
}

/* korean.yaml names the experiment korean, and its vocabulary korean_vocabulary. */
static Status settle_paths(Init *init, Report *report) {
    Starter *s = &init->starter;
    const char *file = names_descriptor(init->output) ? DEFAULT_OUTPUT : init->output;
    const char *dot = strrchr(path_name(file), '.');
    const char *stem = dot && dot != path_name(file) ? pool_copy(&init->pool, file, dot - file) : file;
    s->name = path_name(stem);
    s->tokenizer_dir = string_move_to(&init->pool, string_format("%s_vocabulary", stem));
    make_absolute(init, &s->tokenizer_dir, report);
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%d_%H-%M-%S", localtime(&(time_t){time(NULL)}));
    s->version = string_copy_to(&init->pool, stamp); /* so that a new config does not resume an old one's run */
    if (!hub_is_name(s->model)) make_absolute(init, &s->model, report);
    settle_manifests(init, s->train, report);
    settle_manifests(init, s->dev, report);
    check_output(init, init->output, report);
    return report->status;
}

/* As training loads them, but with no vocabulary yet. */
static Status load_data(Init *init, Report *report) {
    Engine *e = &init->engine;
    Engine without_vocabulary = {.featurizer = e->featurizer = featurizer_new(&e->job.settings.features, report)};
    if (!e->featurizer) return report->status;
    const Strings lists[] = {init->starter.train, init->starter.dev};
    for (size_t i = 0; i < COUNT(lists) && lists[i].count; i++) {
        DatasetConfig config = {lists[i].items, (int)lists[i].count, .text_rules = e->job.settings.text_rules};
        engine_load_dataset(&without_vocabulary, &init->sets[i], &config, (DatasetOptions){DATASET_FOR_TRAINING},
                            report);
    }
    return report->status;
}

static Status settle_budget(Init *init, Report *report) {
    if (!init->time_budget) return ST_OK;
    double seconds = time_budget_parse(init->time_budget);
    init->deadline = clock_seconds() + seconds;
    if (seconds > 0 && seconds < 1e9) return ST_OK;
    report_error(report, ST_CONFIG, NOWHERE, "--time-budget is '%s', which is no length of time", init->time_budget);
    return report_fix(report, "give numbers with the units d, h, m or s, such as 90m, 8h or 1h30m");
}

static double seconds_left(const Init *init) { return init->deadline - clock_seconds(); }

static Status choose_recipe(Init *init, Report *report) {
    Starter *s = &init->starter;
    const Job *job = &init->engine.job;
    Novelty novelty = s->step.fate == VOCABULARY_IS_REPLACED      ? NEW_SCRIPT
                      : s->step.share_lacking >= NEW_SCRIPT_SHARE ? ADDED_SCRIPT
                                                                  : KNOWN_SCRIPT;
    s->recipe = recipe_for(&init->sets[0], &job->settings.model, novelty);
    if (!init->deadline) return ST_OK;
    Costs costs;
    TRY(costs_measure(&costs, job, s->step.vocabulary ? s->step.vocabulary : job->vocabulary, &s->recipe,
                      &init->sets[0], &init->sets[1], report));
    s->recipe.most_seconds = seconds_left(init);
    init->most_updates = s->recipe.updates;
    recipe_fit(&s->recipe, costs, PLANNED_SHARE * s->recipe.most_seconds);
    if (s->recipe.updates > 0) return ST_OK;
    report_error(report, ST_CONFIG, NOWHERE, "--time-budget %s leaves no time to train this model on this machine",
                 init->time_budget);
    return report_fix(report, "allow more time, or leave the option out to see how long the best recipe takes");
}

static Status write_vocabulary(const Init *init, Report *report) {
    const Starter *s = &init->starter;
    if (!s->step.vocabulary) return ST_OK;
    TRY(check_output(init, s->tokenizer_dir, report));
    return vocabulary_write_folder(s->step.vocabulary, s->tokenizer_dir, report);
}

static Status write_config(const Init *init, const char *path, Report *report) {
    Buffer yaml = {0};
    starter_write(&init->starter, &yaml);
    file_write(path, yaml.data, yaml.size, report);
    free(yaml.data);
    return report->status;
}

/* The plan has timed the very model that will train, so it has the last word on the number of updates. */
static void refit(Init *init, RunForecast *forecast, double setup_seconds, Report *report) {
    Recipe *r = &init->starter.recipe;
    r->most_seconds = fmax(seconds_left(init) - setup_seconds, 1);
    double fixed = forecast->seconds - forecast->step_seconds * (double)(r->updates - r->head_warmup_steps);
    double fitting = floor((PLANNED_SHARE * r->most_seconds - fixed) / forecast->step_seconds);
    if (fitting < 1) {
        report_warning(report, NOWHERE,
                       "--time-budget %s is too short for this model here, so the run would stop unfinished",
                       init->time_budget);
        report_fix(report, "allow at least %s", duration_text(2 * (fixed + setup_seconds) + 60).text);
    }
    double updates = fmax(1, fmin(fitting, (double)(init->most_updates - r->head_warmup_steps)));
    r->updates = r->head_warmup_steps + (int64_t)updates;
    forecast->seconds = fixed + updates * forecast->step_seconds;
}

static void print_recipe(const Init *init) {
    const Starter *s = &init->starter;
    const Recipe *r = &s->recipe;
    if (s->step.vocabulary) console_info("wrote %s: %d tokens", s->tokenizer_dir, vocabulary_size(s->step.vocabulary));
    console_info("wrote %s: %.3g epochs over %.3g hours, at a peak rate of %.1e", init->output,
                 (double)r->updates / (double)r->updates_per_epoch, s->hours, r->rate);
    if (r->cached_layers == r->layers)
        console_info("trains   the heads alone, on the cached output of layer %d", r->layers);
    else
        console_info("trains   the heads, and layers %d to %d %s", r->cached_layers + 1, r->layers,
                     r->lora_rank ? "through LoRA" : "in full");
}

static void print_command(const Init *init) {
    Buffer command = {0};
    buffer_printf(&command, "asrtrain --config ");
    buffer_shell_word(&command, init->output);
    console_info("to train:");
    console_command(command.data);
    free(command.data);
}

/* Checks the config as `check` would, for its time, disk and memory. It may be meant for a larger machine, so what
 * stops it here is a warning. The output may be a pipe, which cannot be read back, so a draft in memory is checked. */
static Status dry_run(const Init *init, Training *t, Report *report) {
    static const char *one_device[] = {"++trainer.devices=1"};
    int descriptor = memfd_create("config", MFD_CLOEXEC);
    char *draft = string_format("/dev/fd/%d", descriptor);
    Report findings = {0};
    Status status = write_config(init, draft, &findings);
    if (status == ST_OK) status = training_setup(t, draft, (Strings){one_device, 1}, SETUP_TO_CHECK, &findings);
    for (Message *m = findings.messages.items; m < findings.messages.items + findings.messages.count; m++) {
        if (m->severity != SEVERITY_ERROR) continue;
        if (m->at.file && strcmp(m->at.file, draft) == 0) m->at.file = init->output;
        report_warning(report, m->at, "the config will not train here as it is: %s", m->what);
        if (m->fix) report_fix(report, "%s", m->fix);
    }
    report_free(&findings);
    free(draft);
    close(descriptor);
    return status;
}

/* The config is written once, as soon as it is final. Under a time budget, that is after the dry run. */
static Status check_and_write(Init *init, Report *report) {
    if (!init->deadline) TRY(write_config(init, init->output, report));
    Training t = {.command = "asrtrain --config FILE"};
    double started = clock_seconds();
    Status checked = dry_run(init, &t, report);
    if (init->deadline && checked == ST_OK) refit(init, &t.forecast, clock_seconds() - started, report);
    Status status = init->deadline ? write_config(init, init->output, report) : ST_OK;
    if (status == ST_OK) {
        console_report(report);
        print_recipe(init);
        if (checked == ST_OK) training_print_needs(&t);
        print_command(init);
    }
    training_close(&t, ST_OK, report);
    return status;
}

static Status run(Init *init, Report *report) {
    Starter *s = &init->starter;
    Job *job = &init->engine.job;
    TRY(settle_budget(init, report));
    TRY(settle_paths(init, report));
    TRY(job_from_model(job, s->model, NULL, NULL, (Strings){0}, report));
    TRY(load_data(init, report));
    TRY(output_check_own(init->output, "# From `asrtrain init`", report));
    TRY(vocabulary_step_choose(&s->step, &job->settings.model, job->vocabulary, init->sets, COUNT(init->sets), report));
    if (s->step.fate != VOCABULARY_IS_REPLACED) style_check(job->vocabulary, &init->sets[0], report);
    s->hours = init->sets[0].seconds / 3600;
    s->old_tokens = vocabulary_size(job->vocabulary);
    s->has_interctc = yaml_given(job->tree, "model.interctc.loss_weights.0");
    s->old_layers = job->settings.model.encoder.n_layers;
    TRY(choose_recipe(init, report));
    TRY(write_vocabulary(init, report));
    job_close_sources(job);
    return check_and_write(init, report);
}

static Status command_init(const Invocation *call, Report *report) {
    Init init = {.output = DEFAULT_OUTPUT};
    Starter *s = &init.starter;
    const Option options[] = {
        {"model", "MODEL", "the checkpoint to start from: a path, or a name on the hub", .string = &s->model,
         .required = true},
        {"manifest", "FILE", "the speech to train on; may be repeated", .strings = &s->train, .required = true},
        {"dev", "FILE", "a manifest to validate on; may be repeated", .strings = &s->dev},
        {"time-budget", "TIME", "how long init and training may take on this machine, such as 90m or 8h",
         .string = &init.time_budget},
        {"output", "FILE", "the config to write (default: " DEFAULT_OUTPUT ")", .string = &init.output},
        {"force", NULL, "replace what an earlier init wrote", .flag = &init.force},
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;
    Status status = run(&init, report);
    vocabulary_free(s->step.vocabulary);
    for (size_t i = 0; i < COUNT(init.sets); i++) dataset_free(&init.sets[i]);
    engine_close(&init.engine);
    pool_free(&init.pool);
    free(s->train.items);
    free(s->dev.items);
    return status;
}

const Command init_command = {
    "init",
    command_init,
    "write a config that fine-tunes a checkpoint on your manifests",
    {"asrtrain init --model english.nemo --manifest train.json --dev dev.json",
     "asrtrain init --model nvidia/parakeet-tdt-0.6b-v3 --manifest train.json \\\n"
     "    --dev dev.json --time-budget 60m --output korean.yaml"},
    "init checks the model and the manifests as training would, writes a commented config, and prints the time, disk "
    "and memory that the run will need. The recipe follows from the hours of speech and the model's size. A model as "
    "wide as Parakeet trains through LoRA on up to 100 hours, and others train in full. Only the recipe for Parakeet "
    "and a new script was tuned; the others are rules of thumb.\n"
    "If the model cannot spell the transcripts, a vocabulary that can is written beside the config. It extends the old "
    "one if up to half of the characters are missing, or if some manifest is in a language that the old one spells. "
    "Otherwise it replaces the old one, and the predictor and joint start fresh. Hangul is spelt in jamo. Where only "
    "capitals are missing, the transcripts are put in lower case instead.\n"
    "With a time budget, init times a few steps and trains as many of the top layers as leaves time for enough "
    "updates. The layers below go into the frame cache. The plan fills 85% of the budget on one device of this "
    "machine, and trainer.max_time ends a run that turns out slower.\n"
    "The run resumes when its command is given again. With --dev it delivers the weights with the lowest error rate, "
    "which is the CER if there is a script to learn and otherwise the WER.",
};
