/* The plan: what a run will do, said before it does it. */
#include "app/console.h"
#include "app/inference/languages.h"
#include "app/train/training.h"

/* Outside these, Adam either leaves a Conformer as it was or wrecks it. */
#define LEAST_USEFUL_RATE 5e-6
#define USUAL_RATE 1e-3
#define MOST_USEFUL_RATE 2e-2

static const char *const recompute_names[] = {[RECOMPUTE_NOTHING] = "nothing",
                                              [RECOMPUTE_FIRST_STAGE] = "the first convolution",
                                              [RECOMPUTE_LAYERS] = "every layer"};

static int64_t peak_update(const Training *t) { return schedule_peak(&t->schedule, t->step_plan.updates); }
static double peak_rate(const Training *t) { return schedule_rate(&t->schedule, peak_update(t)); }
static const char *precision_name(const Training *t) {
    return t->engine.model->parameters.type == BF16 ? "bf16" : "fp32";
}

/* The model's own, which leaves adapters out; and those that the run trains, which has them. */
typedef struct {
    json_int_t all, trained;
} ParameterCount;

static ParameterCount parameter_count(const Training *t) {
    const Parameters *p = &t->engine.model->parameters;
    ParameterCount count = {0};
    for (const Entry *e = p->entries.items; e < p->entries.items + p->entries.count; e++) {
        if (e->host || e->parameter->role == ROLE_BUFFER) continue;
        if (!e->of_adapter) count.all += stored_tensor_elements(&e->stored);
        if (is_trainable(e->parameter)) count.trained += stored_tensor_elements(&e->stored);
    }
    return count;
}

/* The encoder's frames at the clip's own speed, where u->frames allows for the slowest perturbation. */
static int plain_frames(const Engine *e, const Utterance *u) {
    int64_t samples = (int64_t)ceil(audio_span_seconds(&u->audio) * e->job.settings.features.sample_rate);
    int64_t frames = featurizer_frames(e->featurizer, samples);
    return subsampling_frames(&e->model->encoder.pre_encode, (int)MIN(frames, u->frames));
}

/* An utterance that only a second head cannot write still teaches the first. */
static void check_label_counts(const Training *t, Report *report) {
    const ModelConfig *c = &t->engine.model->config;
    int64_t too_long = 0, too_long_for_second = 0;
    int32_t first = 0, first_for_second = 0;
    TokenIds labels = {0};
    for (int32_t i = 0; i < t->train.count; i++) {
        const Utterance *u = &t->train.utterances[i];
        LIST_RESERVE(&labels, u->label_count + 1);
        utterance_labels(u, labels.items);
        int frames = plain_frames(&t->engine, u);
        if (!model_can_align(c, labels.items, u->label_count, frames) && !too_long++) first = i;
        bool has_second = !c->ctc.alone && ctc_is_trained(&c->ctc);
        if (has_second && ctc_frames_needed(labels.items, u->label_count) > frames && !too_long_for_second++)
            first_for_second = i;
    }
    free(labels.items);
    if (too_long_for_second) {
        report_warning(
            report, dataset_location(&t->train, first_for_second),
            "%lld of %d training utterances (%.0f%%), this one first, have more labels than their frames can "
            "hold, so they teach the CTC head nothing",
            (long long)too_long_for_second, t->train.count, 100.0 * (double)too_long_for_second / t->train.count);
        report_fix(report, "subwords make fewer labels: asrtrain tokenizer --type bpe; or drop the head with "
                           "model.aux_ctc=null");
    }
    if (too_long) {
        report_error(report, ST_INPUT, dataset_location(&t->train, first),
                     "%lld training utterances, this one first, %s", (long long)too_long,
                     c->ctc.alone
                         ? "have more labels than their frames can hold, and CTC cannot write them"
                         : "have no fewer labels than frames, and a TDT without the duration 0 cannot write them");
        report_fix(report, "use subwords, which make fewer labels, or leave those lines out with max_tps");
    }
}

void training_check_plan(const Training *t, Report *report) {
    check_label_counts(t, report);
    languages_check_training(&t->engine.job, &t->train, report);
    const Job *job = &t->engine.job;
    const Schedule *s = &t->schedule;
    double peak = schedule_rate(s, schedule_peak(s, INT64_MAX));
    bool is_useful = peak >= LEAST_USEFUL_RATE && peak <= MOST_USEFUL_RATE;
    if (!is_useful) {
        report_warning(report, job_locate(job, &job->settings.optim.lr), "the learning rate peaks at %.2g, which is %s",
                       peak,
                       peak < LEAST_USEFUL_RATE ? "too small to learn anything" : "large enough to wreck the weights");
        if (s->kind == SCHEDULE_NOAM && peak > 0)
            report_fix(report,
                       "under NoamAnnealing, lr is a multiplier and not a rate: model.optim.lr=%.2g peaks at %g",
                       s->lr * USUAL_RATE / peak, USUAL_RATE);
        else
            report_fix(report, "set model.optim.lr between 1e-4 and 1e-3");
    }
    if (s->warmup_steps >= t->step_plan.updates && t->step_plan.updates > 0) {
        report_warning(report, job_locate(job, &job->settings.optim.sched.warmup_steps),
                       "the warm-up of %lld steps outlasts the run of %lld, so the learning rate only reaches %.2g",
                       (long long)s->warmup_steps, (long long)t->step_plan.updates, peak_rate(t));
        long long steps = MAX(t->step_plan.updates / 10, 1);
        if (s->kind == SCHEDULE_NOAM)
            report_fix(report,
                       "set model.optim.sched.warmup_steps=%lld model.optim.lr=%.2g; under NoamAnnealing, a shorter "
                       "warm-up alone would raise the peak",
                       steps, (is_useful ? peak : USUAL_RATE) * sqrt((double)s->d_model * (double)steps));
        else
            report_fix(report, "set model.optim.sched.warmup_steps=%lld, a tenth of the run", steps);
    }
}

static json_t *id_or_null(int id) { return id == NO_TOKEN ? json_null() : json_integer(id); }

json_t *training_plan(const Training *t) {
    const Vocabulary *v = t->engine.job.vocabulary;
    const MemoryPlan *m = &t->memory;
    json_t *vocabulary =
        json_pack("{s:i, s:i, s:o, s:o}", "size", vocabulary_size(v), "blank_id", vocabulary_blank(v), "unknown_id",
                  id_or_null(vocabulary_unknown(v)), "pad_id", id_or_null(vocabulary_pad(v)));
    json_t *memory = json_pack(
        "{s:I, s:I, s:I, s:I, s:I, s:s, s:i}", "total_bytes", (json_int_t)memory_plan_total(m), "budget_bytes",
        (json_int_t)m->budget, "weights_bytes", (json_int_t)m->weights, "activations_bytes", (json_int_t)m->activations,
        "overhead_bytes", (json_int_t)m->overhead, "recompute", recompute_names[m->recompute], "passes", m->passes);
    return json_pack("{s:s, s:i, s:s, s:I, s:I, s:o, s:I, s:I, s:f, s:I, s:o, s:f, s:I}", "device",
                     t->engine.device->name, "ranks", t->world.ranks->count, "precision", precision_name(t),
                     "parameters", parameter_count(t).all, "trained_parameters", parameter_count(t).trained,
                     "vocabulary", vocabulary, "updates_per_epoch", (json_int_t)t->step_plan.updates_per_epoch,
                     "updates", (json_int_t)t->step_plan.updates, "peak_lr", peak_rate(t), "peak_lr_step",
                     (json_int_t)peak_update(t) + 1, "memory", memory, "expected_seconds", t->forecast.seconds,
                     "disk_bytes", (json_int_t)(t->forecast.folder_bytes + t->forecast.cache_bytes));
}

static void print_model(const Training *t) {
    const ModelConfig *c = &t->engine.model->config;
    const EmaConfig *ema = &t->engine.job.settings.optim.ema;
    ParameterCount count = parameter_count(t);
    console_info("model    %.1fM parameters, %d layers of width %d%s%s%s", 1e-6 * (double)count.all,
                 c->encoder.n_layers, c->encoder.d_model, c->joint.durations.count ? "; TDT" : "",
                 c->ctc.alone     ? "; CTC only"
                 : c->ctc.present ? "; with a CTC head"
                                  : "",
                 c->num_prompts ? "; with a language prompt" : "");
    for (int i = 0; i < c->ctc.inner.count; i++)
        console_info("         InterCTC on layer %d has %g of the loss", c->ctc.inner.layers[i],
                     c->ctc.inner.weights[i]);
    if (c->lora.rank)
        console_info("         %.1fM are trained: the encoder is frozen but for its LoRA updates of rank %d",
                     1e-6 * (double)count.trained, c->lora.rank);
    else if (count.trained < count.all)
        console_info("         %.1fM are trained, and the rest frozen", 1e-6 * (double)count.trained);
    const FrameCacheConfig *cache = &t->engine.job.settings.frame_cache;
    if (cache->layers)
        console_info("         the first %d layers run once on each clip, in %d variant%s", cache->layers,
                     cache->variants, cache->variants == 1 ? "" : "s");
    if (cache->head_warmup_steps)
        console_info("         the first %lld updates train only the heads", (long long)cache->head_warmup_steps);
    if (ema->enable) console_info("         the result is the weights' moving average, with a decay of %g", ema->decay);
}

static void print_vocabulary(const Vocabulary *v) {
    Buffer ids = {0};
    buffer_printf(&ids, "blank is id %d", vocabulary_blank(v));
    if (vocabulary_unknown(v) != NO_TOKEN) buffer_printf(&ids, ", unknown is %d", vocabulary_unknown(v));
    if (vocabulary_pad(v) != NO_TOKEN) buffer_printf(&ids, ", <pad> is %d", vocabulary_pad(v));
    console_info("tokens   %d %s; %s", vocabulary_size(v),
                 vocabulary_kind(v) == VOCABULARY_CHARACTERS ? "characters" : "SentencePiece pieces", ids.data);
    free(ids.data);
}

static void print_dataset(const char *role, const char *name, const Dataset *d) {
    console_info("%-8s %s%s%d utterance%s, %.2f h%s", role, name, *name ? ": " : "", d->count, d->count == 1 ? "" : "s",
                 d->seconds / 3600, d->left_out ? ", after the duration limits" : "");
}

static void print_held_out(const char *role, const HeldOut *h) {
    for (int i = 0; i < h->named.count; i++)
        print_dataset(role, h->named.count > 1 ? h->named.items[i].name : "", &h->sets[i].data);
}

static void print_memory(const Training *t) {
    const MemoryPlan *m = &t->memory;
    const Device *device = t->engine.device;
    console_info("memory   %.2f of %.2f GB: weights and optimizer %.2f, activations %.2f, workspace %.2f (peak: %d "
                 "clips, %.0f s, %lld tokens)",
                 1e-9 * (double)memory_plan_total(m), 1e-9 * (double)m->budget, 1e-9 * (double)m->weights,
                 1e-9 * (double)m->activations, 1e-9 * (double)m->overhead, m->heaviest.utterances,
                 (double)m->heaviest.frames * t->engine.job.settings.features.window_stride,
                 (long long)m->heaviest.tokens);
    bool tight = m->recompute == RECOMPUTE_LAYERS;
    if (tight) console_info("         to fit, the backward pass recomputes every layer, which changes no result");
    if (t->state.load_limit)
        console_info("         and a step takes up to %d passes, each with BatchNorm statistics of its own", m->passes);
    if (t->engine.model->parameters.type == F32 && device->has_fast_bf16 && (tight || device->is_gpu))
        console_info("         trainer.precision=bf16 would be faster, and need about 40%% less for activations");
}

static void print_forecast(const Training *t) {
    const RunForecast *f = &t->forecast;
    const Settings *s = &t->engine.job.settings;
    Buffer text = {0};
    buffer_printf(&text, "about %s", duration_text(f->seconds).text);
    if (f->caching_seconds >= 1)
        buffer_printf(&text, ", of which %s fill the frame cache", duration_text(f->caching_seconds).text);
    if (s->trainer.max_time && t->state.seconds + f->seconds > s->trainer.max_time)
        buffer_printf(&text, "; but trainer.max_time ends the run after %s", duration_text(s->trainer.max_time).text);
    if (!t->finished) console_info("time     %s", text.data);
    free(text.data);
    console_info("disk     up to %.2f GB in the run folder; a checkpoint takes %.2f", 1e-9 * f->folder_bytes,
                 1e-9 * f->checkpoint_bytes);
    if (!f->cache_bytes) return;
    char *store = frame_cache_folder(&s->frame_cache);
    console_info("         and %.2f GB of cached frames in %s", 1e-9 * f->cache_bytes, store);
    free(store);
}

void training_print_needs(const Training *t) {
    print_memory(t);
    print_forecast(t);
}

void training_print_plan(const Training *t) {
    const Settings *settings = &t->engine.job.settings;
    int ranks = t->world.ranks->count;
    console_info("device   %s; %s; %d rank%s", t->engine.device->name, precision_name(t), ranks, ranks == 1 ? "" : "s");
    print_model(t);
    print_vocabulary(t->engine.job.vocabulary);
    print_dataset("train", "", &t->train);
    print_held_out("dev", &t->validation);
    print_held_out("test", &t->test);
    console_info("updates  %lld, %lld to an epoch; the learning rate peaks at %.2g in step %lld; seed %lld",
                 (long long)t->step_plan.updates, (long long)t->step_plan.updates_per_epoch, peak_rate(t),
                 (long long)peak_update(t) + 1, (long long)settings->seed);
    training_print_needs(t);
    if (t->resumed)
        console_info("folder   %s, resuming after step %lld", t->folder.path, (long long)t->state.progress.step);
    else
        console_info("folder   %s", t->folder.path);
}
