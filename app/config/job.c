/* From a config file, a checkpoint and overrides to a job. Either way the user's own keys come first, a checkpoint may
 * fill in the rest, and then the whole is resolved, read and checked. */
#include "app/config/job.h"

#include <string.h>

#include "app/config/choose_vocabulary.h"
#include "app/config/compose.h"
#include "app/config/provenance.h"
#include "app/config/sources.h"
#include "app/config/steps.h"
#include "app/config/trained_with.h"

/* For a tree of which only a part matters: what fails is left marked as faulty. */
static void resolve_quietly(Pool *pool, Yaml *tree) {
    Report ignored = {0};
    yaml_resolve(pool, tree, &ignored);
    report_free(&ignored);
}

static void apply_override(Reader *r, const char *text) {
    if (yaml_override(r->pool, r->tree, text, schema_knows, r->report) == ST_OK) return;
    text += strspn(text, "+~");
    schema_suggest(pool_copy(r->pool, text, strcspn(text, "=")), r->report);
}

/* Deleting a key of the model must also keep it from coming from a checkpoint, which is not open yet. */
typedef struct {
    const char *override;
    bool done; /* the file had the key */
} Deletion;
typedef LIST(Deletion) Deletions;

static Deletions apply_overrides(Reader *r, Strings overrides) {
    Deletions deletions = {0};
    for (size_t i = 0; i < overrides.count; i++) {
        const char *text = overrides.items[i];
        if (config_is_for_hydra(text)) continue;
        bool deletes = string_starts_with(text, "~model.") && !strchr(text, '=');
        bool now = !deletes || yaml_get(r->tree, text + 1);
        if (deletes) LIST_PUSH(&deletions, (Deletion){text, now});
        if (now) apply_override(r, text);
    }
    r->own = yaml_copy(r->pool, r->tree);
    return deletions;
}

static void finish_deletions(Reader *r, Deletions deletions) {
    for (size_t i = 0; i < deletions.count && !r->incomplete; i++) {
        const char *text = deletions.items[i].override;
        if (yaml_get(r->own, text + 1)) continue; /* a later override put it back */
        if (deletions.items[i].done)
            yaml_remove(r->tree, text + 1);
        else
            apply_override(r, text);
    }
    free(deletions.items);
}

LoadRequest job_load_request(const Job *job) {
    return (LoadRequest){.sources = job->sources.items,
                         .source_count = job->sources.count,
                         .vocabulary_change = job->settings.vocabulary_change,
                         .seed = job->settings.seed,
                         .strict = job->settings.init_strict};
}

static void match_sources(Job *job, Reader *r) {
    Settings *s = &job->settings;
    LoadRequest request = job_load_request(job);
    if (s->vocabulary_change == VOCABULARY_AUTO)
        s->vocabulary_change = load_choose_vocabulary_change(&request, job->vocabulary, r->report);
    request.vocabulary_change = s->vocabulary_change;
    trained_with_check(r, s, &request, job->vocabulary);
}

/* The last steps of both kinds of job. `inherited` is a checkpoint's `model` section, or NULL. */
static Status finish(Job *job, Reader *r, Yaml *inherited, Deletions deletions) {
    if (job->sources.count) job->base_name = string_copy_to(r->pool, job->sources.items[0].base_name);
    if (inherited) {
        inherit_clip_lengths(r->pool, inherited);
        inherit_prune(inherited, job->sources.items[0].at, r->report);
        inherit_ctc_head(r->pool, inherited, &job->sources.items[0]);
        inherit_keys(r, inherited);
    }
    finish_deletions(r, deletions);
    yaml_resolve(r->pool, r->tree, r->report);
    schema_read(r, &job->settings);
    job->bindings = r->bindings;
    job->bound = &job->settings;
    settings_complete(r, &job->settings);
    job->vocabulary = vocabulary_choose(r, &job->settings.written, job->sources, inherited || r->incomplete);
    if (job->vocabulary && r->report->status == ST_OK) match_sources(job, r);
    prompts_check_model(r, &job->settings.model, job->vocabulary);
    decoding_complete(r, &job->settings);
    if (r->report->status == ST_OK) provenance_gather(job, r->own, r->training);
    schema_withhold_environment(config_keys, r->tree);
    return r->report->status;
}

/* A copy of the source's `model` section, or NULL. */
static Yaml *copy_config(Pool *pool, const WeightSource *source) {
    const Yaml *config = checkpoint_config(source->checkpoint);
    return config && config->kind == YAML_MAP ? yaml_copy(pool, config) : NULL;
}

static bool gives_whole_encoder(const Yaml *tree) {
    const Yaml *encoder = yaml_get(tree, "model.encoder");
    return yaml_get(encoder, "feat_in") && yaml_get(encoder, "n_layers") && yaml_get(encoder, "d_model");
}

/* The second form takes what it leaves out from its first checkpoint. */
static Yaml *config_to_inherit(Job *job, Reader *r) {
    WeightSource *source = job->sources.count ? &job->sources.items[0] : NULL;
    Yaml *model = source ? copy_config(r->pool, source) : NULL;
    r->incomplete = !model;
    if (model) {
        vocabulary_recover(r, source, model, false);
    } else if (source) {
        report_error(r->report, ST_CONFIG, source->at, "%s holds weights but no config",
                     checkpoint_path(source->checkpoint));
        report_fix(r->report, "describe the whole model in this config, with feat_in, n_layers and d_model under "
                              "model.encoder");
    }
    return model;
}

Status job_load(Job *job, const char *config_path, Strings overrides, Report *report) {
    *job = (Job){0};
    TRY(config_compose(&job->pool, config_path, &job->tree, report));
    if (!yaml_get(job->tree, "model") && yaml_get(job->tree, "encoder")) {
        report_error(report, ST_CONFIG, job->tree->at,
                     "this is a model's own config, and training needs it under `model:`");
        return report_fix(report,
                          "indent it so, or name the model in init_from_nemo_model, which brings its config along");
    }
    Reader r = {.tree = job->tree, .training = true, .pool = &job->pool, .report = report};
    Deletions deletions = apply_overrides(&r, overrides);
    /* Training never reads this one, and NeMo's older examples leave it open. */
    if (yaml_is_missing(yaml_get(r.tree, "model.test_ds.manifest_filepath")))
        yaml_remove(r.tree, "model.test_ds.manifest_filepath");

    /* The checkpoint's path may be an interpolation, while others must wait for the checkpoint's keys. */
    Yaml *early = yaml_copy(r.pool, r.tree);
    resolve_quietly(r.pool, early);
    bool second_form = sources_open(&job->sources, &r, early) && !gives_whole_encoder(early);
    return finish(job, &r, second_form ? config_to_inherit(job, &r) : NULL, deletions);
}

/* The `model` section of a config file, laid over the checkpoint's, which may be NULL, and resolved. */
static Status describe_model(Reader *r, const char *config_path, Yaml **model) {
    Yaml *root = yaml_new(r->pool, YAML_MAP), *file = NULL;
    if (config_path) TRY(config_compose(r->pool, config_path, &file, r->report));
    if (file && yaml_get(file, "model")) {
        root = file;
    } else if (file) {
        /* A bare model_config.yaml may refer to its keys with or without "model." */
        root = yaml_copy(r->pool, file);
        yaml_set(r->pool, root, "model", file);
    }
    if (*model) inherit_keys(&(Reader){.tree = root, .own = root, .pool = r->pool}, *model);
    resolve_quietly(r->pool, root);
    *model = yaml_get(root, "model");
    if (*model && (*model)->kind == YAML_MAP) return ST_OK;
    report_error(r->report, ST_CONFIG, r->tree->at, "this file holds weights but no config");
    report_fix(r->report, "asrtrain convert joins it with --config FILE, the config that it was trained with");
    return ST_CONFIG;
}

Status job_from_model(Job *job, const char *model_path, const char *config_path, const char *tokenizer_dir,
                      Strings overrides, Report *report) {
    *job = (Job){0};
    Pool *pool = &job->pool;
    job->tree = yaml_new(pool, YAML_MAP);
    job->tree->at = IN_FILE(string_copy_to(pool, model_path));
    Reader r = {.tree = job->tree, .pool = pool, .report = report};
    WeightSource *source = source_open(&job->sources, pool, model_path, job->tree->at, report);
    if (!source) return report->status;
    Yaml *model = copy_config(pool, source);
    TRY(describe_model(&r, config_path, &model));
    vocabulary_recover(&r, source, model, config_path && !tokenizer_dir);

    if (tokenizer_dir) {
        yaml_set(pool, r.tree, "model.tokenizer.dir", yaml_new_text(pool, tokenizer_dir));
        yaml_set(pool, r.tree, "model.tokenizer.update_tokenizer", yaml_new_bool(pool, true));
    }
    Deletions deletions = apply_overrides(&r, overrides);
    /* Either name serves for the data that the model is run on. */
    Yaml *data = yaml_get(r.tree, "model.test_ds") ? NULL : yaml_remove(r.tree, "model.validation_ds");
    if (data) yaml_set(pool, r.tree, "model.test_ds", data);
    TRY(finish(job, &r, model, deletions));
    /* The config follows the tensors, so only an override can have dropped a head that they have. */
    static const char *ctc_head[] = {"ctc_decoder."}, *transducer[] = {"decoder.prediction.", "joint."};
    if (!job->settings.model.ctc.present) source->exclude = (Strings){ctc_head, COUNT(ctc_head)};
    if (job->settings.model.ctc.alone) source->exclude = (Strings){transducer, COUNT(transducer)};
    return ST_OK;
}

Status job_resume_from(Job *job, Checkpoint *checkpoint, Vocabulary *vocabulary, Report *report) {
    job_close_sources(job);
    LIST_PUSH(&job->sources, (WeightSource){.checkpoint = checkpoint, .vocabulary = vocabulary, .raw = true});
    WeightSource *source = job->sources.items;
    TRY(weight_source_read_record(source, report));
    if (!source->record) return ST_OK;
    if (job->base_name) source->base_name = job->base_name;
    return source_open_base(source, &job->pool, report);
}

void job_close_sources(Job *job) {
    for (size_t i = 0; i < job->sources.count; i++) weight_source_close(&job->sources.items[i]);
    job->sources.count = 0;
}

Job job_copy(const Job *job, Vocabulary *vocabulary) {
    return (Job){job->tree, job->settings, job->bindings, job->bound, vocabulary};
}

void job_free(Job *job) {
    job_close_sources(job);
    free(job->sources.items);
    vocabulary_free(job->vocabulary);
    pool_free(&job->pool);
    *job = (Job){0};
}

const char *job_key(const Job *job, const void *member) {
    ptrdiff_t offset = (const char *)member - (const char *)&job->settings;
    return schema_binding(job->bindings, (const char *)job->bound + offset)->path;
}

Location job_locate(const Job *job, const void *member) { return config_locate(job->tree, job_key(job, member)); }
