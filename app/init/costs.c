/* The model has the recipe's shape and random weights, and trains a few top layers. */
#include "app/init/costs.h"

#include "app/inference/frame_cache.h"
#include "app/train/timing.h"
#include "base/file.h"

enum { LAYERS_TIMED = 4, TEXTS_SAMPLED = 500 };

static void shape_like(Settings *s, const Recipe *r) {
    static const char *every_matrix[] = {"layers"};
    ModelConfig *m = &s->model;
    s->trainer.precision = PRECISION_BF16;
    m->encoder.n_layers = r->layers;
    m->lora = (LoraConfig){.rank = r->lora_rank, .alpha = 1, .modules = {every_matrix, 1}};
    m->lora.skipped_layers = s->frame_cache.layers = MAX(r->layers - LAYERS_TIMED, r->layers / 2);
    s->frame_cache.head_warmup_steps = !s->frame_cache.layers; /* so that the heads are timed alone */
    if (!r->small_head) return;
    m->predictor = (PredictorConfig){.pred_hidden = SMALL_PREDICTOR, .pred_rnn_layers = 1};
    m->joint = (JointConfig){.joint_hidden = SMALL_JOINT};
    m->ctc = (CtcConfig){0};
}

/* The data set was loaded without a vocabulary. */
static double tokens_a_second(const Dataset *train, const Vocabulary *vocabulary) {
    TokenIds ids = {0};
    double seconds = 0;
    for (int32_t i = 0; i < train->count; i += CEIL_DIV(train->count, TEXTS_SAMPLED)) {
        vocabulary_encode(vocabulary, train->utterances[i].text, 0, &ids, NULL);
        seconds += audio_span_seconds(&train->utterances[i].audio);
    }
    free(ids.items);
    return (double)ids.count / seconds;
}

static int most_variants(const Settings *s, const Dataset *train, const Dataset *dev) {
    const EncoderConfig *c = &s->model.encoder;
    if (c->att_context_size.count > 1) return 0; /* cached layers have one context */
    char *store = frame_cache_folder(&s->frame_cache);
    double room = fmin(1e9 * FRAME_CACHE_GB, 0.5 * (double)path_free_bytes(store));
    free(store);
    /* Allowing for slowed clips, and for files that end within a disk block. */
    double bytes_a_second = 1.25 * c->d_model * sizeof(uint16_t) / s->features.window_stride / c->subsampling_factor;
    double each = bytes_a_second * train->seconds + 4096.0 * train->count;
    return (int)fmax(0, fmin((room - bytes_a_second * dev->seconds - 4096.0 * dev->count) / each, 1000));
}

static Status time_model(Engine *e, TypicalBatch batch, Timings *timings, Report *report) {
    TRY(engine_open_device(e, 0, report));
    TRY(engine_declare(e, true, report));
    TRY(parameters_allocate(&e->model->parameters, report));
    /* Zeros draw less power than real weights, and so may run at a higher clock. */
    Report fresh = {0};
    model_load(e->model, &(LoadRequest){0}, &fresh);
    report_free(&fresh);
    return timings_measure(timings, e, batch, RECOMPUTE_FIRST_STAGE, true, report);
}

Status costs_measure(Costs *costs, const Job *job, const Vocabulary *vocabulary, const Recipe *recipe,
                     const Dataset *train, const Dataset *dev, Report *report) {
    Engine e = {.job = job_copy(job, vocabulary_copy(vocabulary))};
    const Settings *s = &e.job.settings;
    shape_like(&e.job.settings, recipe);
    double stride = s->features.window_stride;
    TypicalBatch batch = typical_batch(train, stride, MIN(recipe->batch_size, train->count));
    batch.tokens = (int32_t)(tokens_a_second(train, vocabulary) * batch.frames * stride);
    Timings t;
    Report trial = {0}; /* its notes are about settings that the user did not make */
    Status status = time_model(&e, batch, &t, &trial);
    if (status != ST_OK) report_merge(report, &trial);
    report_free(&trial);
    if (status == ST_OK) {
        int layers = recipe->layers, timed = layers - s->frame_cache.layers;
        *costs = (Costs){.heads_step = t.heads_pass,
                         .layer_step = fmax(t.pass + t.update - t.heads_pass, t.pass / 10) / timed,
                         .layer_fill = t.layer_frame * train->seconds / stride * layers / (layers + 1),
                         .dev_share = dev->seconds / train->seconds,
                         .most_variants = most_variants(s, train, dev)};
    }
    engine_close(&e);
    return status;
}
