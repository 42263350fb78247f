/* Clips are batched with their neighbours, and read ahead by the loader. A recording has batches of its own, of its
 * pieces. */
#include "app/inference/recogniser.h"

#include "app/inference/batch_source.h"
#include "app/inference/languages.h"
#include "model/decoding/seams.h"

enum { BATCHES_AHEAD = 3 };
/* Pieces that meet at a seam are one passage, up to this length. */
enum { PASSAGE_SECONDS = 20 };
static const double SEAM_TOLERANCE_SECONDS = 0.25;

typedef struct {
    Engine *engine;
    const RecognitionRequest *request;
    BatchSource *batches;
    BatchInference inference;
    int64_t batch_frames;
    int32_t next;         /* utterance to submit */
    int64_t frames_ahead; /* submitted, and not yet received */
} Recogniser;

double encoder_frame_seconds(const Settings *settings) {
    const FeatureConfig *f = &settings->features;
    return trunc(f->window_stride * f->sample_rate) / f->sample_rate * settings->model.encoder.subsampling_factor;
}

static const Utterance *utterance_of(const Recogniser *s, int32_t index) {
    return &s->request->dataset->utterances[index];
}

static bool is_cut(const Recogniser *s, int32_t utterance) {
    if (s->engine->model->parameters.training || s->request->cutting == CUT_NO_CLIP) return false;
    return s->request->cutting == CUT_EVERY_CLIP ||
           audio_span_seconds(&utterance_of(s, utterance)->audio) > one_pass_seconds(&s->engine->job.settings);
}

static bool wants_loss(const Recogniser *s, int32_t utterance) {
    return s->request->with_loss && utterance_of(s, utterance)->has_loss;
}

/* Before any frame. */
static Recognition begin_result(const Recogniser *s, int32_t utterance) {
    return (Recognition){.utterance = utterance,
                         .frame_seconds = encoder_frame_seconds(&s->engine->job.settings),
                         .last_second = audio_span_seconds(&utterance_of(s, utterance)->audio),
                         .loss = NAN};
}

static Status give_final(const Recogniser *s, Recognition result, Report *report) {
    char *text = transcript_text(s->engine->model, result.transcript.items, result.transcript.count);
    result.text = text;
    result.is_final = true;
    Status status = s->request->on_result(s->request->context, &result, report);
    free(text);
    return status;
}

/* Passes on what a read has reported, and returns ST_OK if the other utterances may go on. */
static Status after_failed_read(const Recogniser *s, int32_t utterance, Report *why, Report *report) {
    Status status = why->status;
    if (status != ST_INPUT || !s->request->on_bad_audio) {
        report_merge(report, why);
        return status;
    }
    s->request->on_bad_audio(s->request->context, utterance, why);
    report_free(why);
    return ST_OK;
}

/* ---- Whole clips ---- */

static void prefetch(Recogniser *s) {
    const RecognitionRequest *r = s->request;
    /* One very long clip is enough to have waiting. */
    while (s->next < r->end && !is_cut(s, s->next) && batch_source_pending(s->batches) < BATCHES_AHEAD &&
           s->frames_ahead < BATCHES_AHEAD * s->batch_frames) {
        LIST(int32_t) batch = {0};
        for (int64_t frames = 0; s->next < r->end && !is_cut(s, s->next); s->next += r->stride) {
            frames += utterance_of(s, s->next)->frames;
            if (batch.count && frames > s->batch_frames) break;
            LIST_PUSH(&batch, s->next);
            s->frames_ahead += utterance_of(s, s->next)->frames;
        }
        batch_source_submit(s->batches,
                            (BatchRequest){.utterances = batch.items, .count = (int)batch.count, .cache = r->cache});
        free(batch.items);
    }
}

/* The caller frees the result. */
static float *reverse_features(const ModelBatch *batch, size_t mels) {
    LIST(float) reversed = {0};
    const float *start = batch->features;
    for (int i = 0; i < batch->count; start += batch->frames[i++] * mels)
        for (int frame = batch->frames[i]; frame-- > 0;)
            for (size_t mel = 0; mel < mels; mel++) LIST_PUSH(&reversed, start[frame * mels + mel]);
    return reversed.items;
}

static Status decode_clips(Recogniser *s, ModelBatch batch, Report *report) {
    bool any_loss = false;
    for (int i = 0; i < batch.count; i++) any_loss |= wants_loss(s, batch.ids[i]);
    float *reversed = NULL;
    if (s->request->backwards)
        batch.features = reversed = reverse_features(&batch, s->engine->model->config.encoder.feat_in);
    Status status = batch_inference_run(&s->inference, &batch, any_loss, report);
    free(reversed);
    return status;
}

static void set_loss(const Recogniser *s, const int32_t *tokens, const Decoded *decoded, Recognition *result) {
    int count = utterance_of(s, result->utterance)->label_count;
    result->unaligned = !model_can_align(&s->engine->model->config, tokens, count, decoded->rows);
    result->has_loss = !result->unaligned;
    if (result->has_loss) result->loss = decoded->loss;
}

static Status run_clips(Recogniser *s, const ModelBatch *batch, Report *report) {
    const RecognitionRequest *r = s->request;
    TRY(decode_clips(s, *batch, report));
    for (int i = 0, first_token = 0; i < batch->count; first_token += batch->token_counts[i++]) {
        const Decoded *decoded = &s->inference.results.items[i];
        Recognition result = begin_result(s, batch->ids[i]);
        result.first_second = batch_source_trimmed(s->batches, i);
        result.frames = decoded->rows;
        result.transcript = decoded->transcript;
        result.passages = (Passages){.items = &(Passage){.end = result.last_second}, .count = 1};
        if (wants_loss(s, result.utterance)) set_loss(s, batch->tokens + first_token, decoded, &result);
        if (r->on_frames) TRY(r->on_frames(r->context, result.utterance, NULL, decoded, report));
        TRY(give_final(s, result, report));
    }
    return ST_OK;
}

/* No other batch may be pending. */
static Status read_alone(Recogniser *s, int32_t utterance, ModelBatch *batch, Report *report) {
    batch_source_submit(s->batches, (BatchRequest){.utterances = &utterance, .count = 1});
    return batch_source_receive(s->batches, batch, report);
}

/* For a batch with a clip that cannot be read. Those after it are asked for again. */
static Status run_one_by_one(Recogniser *s, int32_t first, int count, Report *report) {
    ModelBatch batch;
    Report why = {0};
    while (batch_source_pending(s->batches)) batch_source_receive(s->batches, &batch, &why);
    report_free(&why);
    s->frames_ahead = 0;
    for (s->next = first; count--; s->next += s->request->stride)
        TRY(read_alone(s, s->next, &batch, &why) == ST_OK ? run_clips(s, &batch, report)
                                                          : after_failed_read(s, s->next, &why, report));
    return ST_OK;
}

static Status run_next_batch(Recogniser *s, Report *report) {
    ModelBatch batch;
    Report why = {0};
    Status status = batch_source_receive(s->batches, &batch, &why);
    if (status == ST_INPUT && s->request->on_bad_audio) {
        report_free(&why);
        return run_one_by_one(s, batch.ids[0], batch.count, report);
    }
    report_merge(report, &why);
    TRY(status);
    for (int i = 0; i < batch.count; i++) s->frames_ahead -= utterance_of(s, batch.ids[i])->frames;
    prefetch(s);
    return run_clips(s, &batch, report);
}

/* ---- Recordings ---- */

typedef struct {
    Recognition result;
    PieceReader *reader;
    bool is_read;
    size_t last_piece; /* the first token that the last piece gave */
    /* The next batch. */
    LIST(PieceInContext) pieces;
    FloatList features;
} Recording;

static Status read_pieces(const Recogniser *s, Recording *c, Report *report) {
    for (int64_t frames = 0; frames < s->batch_frames && !c->is_read;) {
        PieceInContext piece;
        TRY(piece_reader_next(c->reader, &piece, &c->features, report));
        c->is_read = !piece.frames;
        frames += piece.frames;
        if (piece.frames) LIST_PUSH(&c->pieces, piece);
    }
    return ST_OK;
}

static void clear_pieces(Recording *c) {
    for (size_t i = 0; i < c->pieces.count; i++) free(c->pieces.items[i].pauses.items);
    c->pieces.count = c->features.count = 0;
}

static Status decode_pieces(Recogniser *s, const Recording *c, Report *report) {
    const Settings *settings = &s->engine->job.settings;
    int count = (int)c->pieces.count;
    int32_t *ids = NEW(int32_t, 4 * (size_t)count), *frames = ids + count, *prompts = frames + count;
    for (int i = 0; i < count; i++) {
        ids[i] = c->result.utterance;
        frames[i] = c->pieces.items[i].frames;
        if (settings->model.num_prompts) prompts[i] = language_prompt(settings, utterance_of(s, ids[i]), 1);
    }
    ModelBatch batch = {.count = count,
                        .ids = ids,
                        .frames = frames,
                        .token_counts = prompts + count,
                        .features = c->features.items,
                        .prompts = prompts};
    Status status = batch_inference_run(&s->inference, &batch, false, report);
    free(ids);
    return status;
}

static void join_piece(const Model *model, Recording *c, const PieceInContext *piece, const Decoded *decoded) {
    Recognition *r = &c->result;
    double start = tick_seconds(piece->own.start), end = fmin(tick_seconds(piece->own.end), r->last_second);
    Join join = {.first_frame = (int32_t)lround(tick_seconds(piece->start) / r->frame_seconds),
                 .overlaps = piece->own.starts_at_seam,
                 .seam = (int32_t)lround(start / r->frame_seconds),
                 .tolerance = (int32_t)ceil(SEAM_TOLERANCE_SECONDS / r->frame_seconds)};
    size_t settled = c->last_piece;
    c->last_piece = transcript_join(model, &r->transcript, settled, decoded->transcript, join);
    r->frames = join.first_frame + decoded->rows;
    Passage *last = join.overlaps && r->passages.count ? &r->passages.items[r->passages.count - 1] : NULL;
    if (last && end - last->start <= PASSAGE_SECONDS) {
        last->end = end;
        return;
    }
    size_t first = last ? transcript_word_from(model, r->transcript, settled, join.seam) : c->last_piece;
    c->last_piece = MAX(c->last_piece, first);
    LIST_PUSH(&r->passages, (Passage){.start = start, .end = end, .first_token = first});
}

/* What a read reports goes to `why`. */
static Status decode_recording(Recogniser *s, Recording *c, Report *why, Report *report) {
    const RecognitionRequest *r = s->request;
    int32_t utterance = c->result.utterance;
    if (wants_loss(s, utterance) && c->result.last_second <= LOSS_SECONDS_LIMIT) {
        ModelBatch whole;
        TRY(read_alone(s, utterance, &whole, why));
        TRY(decode_clips(s, whole, report));
        set_loss(s, whole.tokens, s->inference.results.items, &c->result);
    }
    for (; !c->is_read; clear_pieces(c)) {
        TRY(read_pieces(s, c, why));
        if (!c->pieces.count) break;
        TRY(decode_pieces(s, c, report));
        for (size_t i = 0; i < c->pieces.count; i++) {
            const Decoded *decoded = &s->inference.results.items[i];
            if (r->on_frames) TRY(r->on_frames(r->context, utterance, &c->pieces.items[i], decoded, report));
            join_piece(s->engine->model, c, &c->pieces.items[i], decoded);
        }
        TRY(r->on_result(r->context, &c->result, report));
    }
    return ST_OK;
}

static Status run_next_recording(Recogniser *s, Report *report) {
    int32_t utterance = s->next;
    s->next += s->request->stride;
    Recording c = {.result = begin_result(s, utterance),
                   .reader = piece_reader_new(s->engine, &utterance_of(s, utterance)->audio,
                                              dataset_location(s->request->dataset, utterance))};
    LIST_RESERVE(&c.result.transcript, 1);
    Report why = {0};
    Status status = decode_recording(s, &c, &why, report);
    clear_pieces(&c);
    free(c.pieces.items);
    free(c.features.items);
    piece_reader_free(c.reader);
    if (why.status != ST_OK)
        status = after_failed_read(s, utterance, &why, report);
    else if (status == ST_OK)
        status = give_final(s, c.result, report);
    report_merge(report, &why);
    free(c.result.transcript.items);
    free(c.result.passages.items);
    return status;
}

Status recognise(Engine *e, const RecognitionRequest *request, Report *report) {
    Recogniser s = {.engine = e,
                    .request = request,
                    .batches = batch_source_new(e, request->dataset, request->num_workers, report),
                    .batch_frames = engine_batch_frames(e),
                    .next = request->first};
    if (!s.batches) return report->status;
    if (request->batch_frames) s.batch_frames = MIN(s.batch_frames, request->batch_frames);
    s.inference = (BatchInference){.engine = e,
                                   .dataset = request->dataset,
                                   .decoder = decoder_new(e->model, e->scorers),
                                   .confidence = request->with_confidence ? networks_new(e->model, 1, true) : NULL,
                                   .streaming = request->streaming};
    Status status = ST_OK;
    while (status == ST_OK && (s.next < request->end || batch_source_pending(s.batches))) {
        prefetch(&s);
        status = batch_source_pending(s.batches) ? run_next_batch(&s, report) : run_next_recording(&s, report);
    }
    batch_inference_free(&s.inference);
    batch_source_free(s.batches);
    return status;
}
