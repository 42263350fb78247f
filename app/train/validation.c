#include "app/train/validation.h"

#include <float.h>

#include "app/console.h"
#include "app/scorers/scorers.h"
#include "base/clock.h"
#include "base/hash.h"
#include "model/weights/average.h"

/* Without synchronised BatchNorm, or after a pass that left a rank idle, the ranks' running statistics differ. Rank
 * 0's are the ones that are saved, so they are the ones to score. */
static Status share_running_statistics(Training *t, Report *report) {
    Device *device = t->engine.device;
    FloatSpan statistics = parameters_buffers(&t->engine.model->parameters);
    size_t bytes = statistics.count * sizeof(float);
    if (t->world.ranks->count == 1 || !bytes) return ST_OK;
    Buffer values = {0};
    Status status = device_read(device, buffer_extend(&values, bytes), statistics.values, bytes, report);
    ranks_broadcast(t->world.ranks, &values);
    device->upload(device, statistics.values, values.data, bytes);
    free(values.data);
    return status;
}

/* One rank's part in scoring a set. */
typedef struct {
    const char *name;
    int32_t utterances; /* of all ranks */
    double show_from;   /* the time after which progress is worth showing */
    Buffer hypotheses;  /* end to end, each with its zero byte */
} Scoring;

static void keep_hypothesis(void *context, const Recognition *result, const char *hypothesis) {
    Scoring *s = context;
    buffer_append(&s->hypotheses, hypothesis, strlen(hypothesis) + 1);
    if (clock_seconds() > s->show_from)
        console_aside("scoring %s  %d/%d", s->name, result->utterance + 1, s->utterances);
}

/* Rank r has scored utterances r, r + ranks, and so on. */
static void pool_results(const World *world, const Score *own, const Scoring *s, HeldOutSet *set) {
    int ranks = world->ranks->count;
    Score *scores = world_all_gather(world, own, sizeof *own);
    char *texts = world_all_gather(world, s->hypotheses.data, s->hypotheses.size), *text = texts;
    set->hypotheses = NEW(char *, s->utterances);
    for (int rank = 0; rank < ranks; rank++) {
        score_add(&set->score, &scores[rank]);
        for (int32_t i = rank; i < s->utterances; i += ranks, text += strlen(text) + 1)
            set->hypotheses[i] = text_clean(text);
    }
    free(scores);
    free(texts);
}

static Status score_set(Training *t, const NamedSet *named, HeldOutSet *set, int32_t utterances, Report *report) {
    const Ranks *ranks = t->world.ranks;
    bool shows = world_is_root(&t->world) && t->engine.job.settings.trainer.enable_progress_bar;
    Scoring s = {named->name, utterances, shows ? clock_seconds() + 1 : INFINITY};
    /* With no backward pass, as many frames as training's heaviest pass fit in its arena. */
    ScoreRequest request = {.dataset = &set->data,
                            .first = ranks->rank,
                            .stride = ranks->count,
                            .end = utterances,
                            .batch_frames = t->memory.heaviest.frames,
                            .num_workers = named->config.num_workers,
                            .visit = keep_hypothesis,
                            .context = &s,
                            .cache = set->cache};
    Score own = {0};
    Status status = world_agree(&t->world, score_dataset(&t->engine, &request, &own, report), report);
    console_aside_end();
    if (status == ST_OK) pool_results(&t->world, &own, &s, set);
    free(s.hypotheses.data);
    return status;
}

static Status score_sets(Training *t, HeldOut *h, bool *scored, Report *report) {
    *scored = false;
    for (int i = 0; i < h->named.count; i++) {
        HeldOutSet *set = &h->sets[i];
        held_out_forget_score(set);
        int32_t utterances = held_out_limited_size(h, i, t->world.ranks->count);
        if (!utterances) continue;
        if (!*scored) TRY(world_agree(&t->world, share_running_statistics(t, report), report));
        *scored = true;
        TRY(score_set(t, &h->named.items[i], set, utterances, report));
    }
    return ST_OK;
}

Status validation_score(Training *t, HeldOut *h, bool as_delivered, bool *scored, Report *report) {
    bool averaged = h->named.count && as_delivered;
    if (averaged) average_use(&t->engine.model->parameters, true);
    Status status = score_sets(t, h, scored, report);
    if (averaged) average_use(&t->engine.model->parameters, false);
    return status;
}

/* Lower is better. */
static double cost_of(const Training *t, Monitor monitor) {
    const Score *score = &t->validation.sets[named_sets_find(&t->validation.named, monitor)].score;
    double value = (double)t->state.progress.step;
    /* With use_cer, NeMo logs the CER under the name val_wer. */
    bool characters = monitor.metric == METRIC_CER || t->engine.job.settings.use_cer;
    if (monitor.metric == METRIC_TRAIN_LOSS) value = t->last_loss;
    if (monitor.metric == METRIC_LOSS) value = score_loss(score);
    if (monitor.metric == METRIC_WER || monitor.metric == METRIC_CER)
        value = characters ? score_cer(score) : score_wer(score);
    return isfinite(value) ? (monitor.mode == MODE_MAX ? -value : value) : FLT_MAX;
}

/* Error rates move in whole words, so on a small set, or at 0 or 100%, many steps tie. */
static bool is_better(Ranked a, Ranked b) { return a.cost != b.cost ? a.cost < b.cost : a.loss < b.loss; }

bool validation_rank(Training *t) {
    const CheckpointConfig *config = &t->engine.job.settings.exp_manager.checkpoints;
    RunState *state = &t->state;
    Monitor by_loss = config->monitor;
    by_loss.metric = METRIC_LOSS;
    by_loss.mode = MODE_MIN;
    Ranked entry = {state->progress.step, cost_of(t, config->monitor), cost_of(t, by_loss)};
    LIST_PUSH(&state->best, entry);
    size_t place = state->best.count - 1;
    for (; place > 0 && is_better(entry, state->best.items[place - 1]); place--)
        state->best.items[place] = state->best.items[place - 1];
    state->best.items[place] = entry;
    if (config->save_top_k >= 0) state->best.count = MIN(state->best.count, (size_t)config->save_top_k);
    return place < state->best.count;
}

void validation_count(Training *t) {
    const EarlyStoppingConfig *config = &t->engine.job.settings.exp_manager.early_stopping;
    RunState *state = &t->state;
    if (!config->enabled) return;
    double cost = cost_of(t, config->monitor);
    bool gains = state->validations++ == 0 || cost < state->best_cost - config->min_delta;
    state->validations_since_best = gains ? 0 : state->validations_since_best + 1;
    if (gains) state->best_cost = cost;
}

static uint64_t hash_monitor(uint64_t hash, const Training *t, Monitor monitor) {
    int set = named_sets_find(&t->validation.named, monitor);
    const uint64_t facts[] = {monitor.metric, monitor.mode, t->engine.job.settings.use_cer,
                              dataset_fingerprint(&t->validation.sets[set].data),
                              held_out_limited_size(&t->validation, set, t->world.ranks->count)};
    return hash_bytes(hash, facts, sizeof facts);
}

uint64_t validation_fingerprint(const Training *t) {
    const Settings *s = &t->engine.job.settings;
    if (!t->validation.named.count) return 1;
    uint64_t hash = hash_monitor(0, t, s->exp_manager.checkpoints.monitor);
    if (s->exp_manager.early_stopping.enabled) hash = hash_monitor(hash, t, s->exp_manager.early_stopping.monitor);
    const DecodingConfig *d = &s->model.decoding;
    const int decoding[] = {d->search, d->head, d->max_symbols, d->search == SEARCH_BEAM ? d->beam_size : 0};
    if (d->strip_lang_tags) hash = hash_text(hash, "strip_lang_tags");
    if (s->model.num_prompts) hash = hash_text(hash, s->prompts.target_lang);
    return hash_bytes(scorers_hash(hash, s), decoding, sizeof decoding) | 1;
}
