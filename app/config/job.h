/* Everything that a command needs to know before it touches data: the config, the vocabulary and the weights to start
 * from, each checked and all in agreement. */
#pragma once

#include "app/arguments.h"
#include "app/config/settings.h"
#include "model/checkpoint/load.h"
#include "tokenizer/vocabulary.h"

/* The job owns all that it points to. */
typedef struct {
    /* Merged and resolved. It loads again as a config, and its `model` is what a checkpoint should keep. */
    Yaml *tree;
    Settings settings;
    const struct Binding *bindings; /* see schema.h */
    const Settings *bound;          /* whose members they name: `settings` or, in a copy, the original's */
    Vocabulary *vocabulary;
    WeightSources sources; /* none when training from scratch */
    const char *base_name; /* the first source's, which outlasts it */
    Yaml *provenance;      /* see provenance.h */
    Pool pool;
} Job;

/* Both report every fault they can find. Call job_free whatever they return. */

/* For training: a config in either of NeMo's forms, with Hydra's overrides. */
Status job_load(Job *job, const char *config_path, Strings overrides, Report *report);

/* For running or converting a model, which becomes the only source. The other two paths may be NULL.
 * config_path is a training config or a bare model_config.yaml. Its model section is laid over the model's own, and
 * gives the vocabulary if the model cannot. The folder tokenizer_dir becomes the job's vocabulary.
 * Data sets and trainer keys come from the overrides alone, and the optimizer's settings are not filled. */
Status job_from_model(Job *job, const char *model_path, const char *config_path, const char *tokenizer_dir,
                      Strings overrides, Report *report);

/* A job with no sources, whose settings may be changed. It takes over `vocabulary`, and must not outlast `job`. */
Job job_copy(const Job *job, Vocabulary *vocabulary);

/* Makes one of the run's own checkpoints the job's only source, which gives the weights as they were trained. The job
 * takes over the checkpoint and its vocabulary. The base of a partial one is the model that the config starts from. */
Status job_resume_from(Job *job, Checkpoint *checkpoint, Vocabulary *vocabulary, Report *report);

/* Once the weights are loaded. A gzipped checkpoint is held in memory until then. */
void job_close_sources(Job *job);
void job_free(Job *job);

/* What loading should take from the sources. */
LoadRequest job_load_request(const Job *job);

/* The key from which a member of job->settings was read. */
const char *job_key(const Job *job, const void *member);
/* Where that key got its value or, if it has none, the nearest section above it. */
Location job_locate(const Job *job, const void *member);
