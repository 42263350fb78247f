#include "app/inference/pieces.h"

/* In seconds. The first two stand in where a model does not record the clips that it was trained on. */
enum { USUAL_CLIP = 3, LONGEST_CLIP = 32, LEAST_ONE_PASS = 10, LEAST_PIECE_LIMIT = 5, MOST_PIECE_LIMIT = 30 };
enum { UNRECORDED_PIECE_LIMIT = 15 };
/* A window is this much longer than a piece can be. The cuts near its end are left to the next window. */
enum { WINDOW_TICKS = 90 * TICKS_PER_SECOND, EDGE_TICKS = 3 * TICKS_PER_SECOND };

struct PieceReader {
    const Featurizer *featurizer;
    const AudioSpan *span;
    Location at;
    PieceTicks lengths;
    int32_t left_context, right_context, end;
    AudioPiece rest; /* the start of what has not been cut yet */
    /* The window, at the file's own rate. Its pauses and pieces count from its first tick. */
    Samples samples;
    int32_t first;
    SpeechPauses pauses;
    AudioPieces pieces;
    size_t given;
    AudioReader reader;
};

static double longest_clip(const PieceConfig *c) { return c->longest_seconds ? c->longest_seconds : LONGEST_CLIP; }

double one_pass_seconds(const Settings *settings) {
    const PieceConfig *c = &settings->pieces;
    return c->chunk_secs ? c->chunk_secs : fmax(1.25 * longest_clip(c), LEAST_ONE_PASS);
}

static int32_t ticks_of(double seconds) { return (int32_t)(seconds * TICKS_PER_SECOND); }

/* A model's longest clips were rare, so it is given none of over three times its median. */
static PieceTicks piece_lengths(const PieceConfig *c) {
    if (c->chunk_secs) return (PieceTicks){.usual = ticks_of(c->chunk_secs / 2), .longest = ticks_of(c->chunk_secs)};
    double longest = fmin(longest_clip(c), c->median_seconds ? 3 * c->median_seconds : UNRECORDED_PIECE_LIMIT);
    return (PieceTicks){.usual = ticks_of(c->median_seconds ? c->median_seconds : USUAL_CLIP),
                        .longest = ticks_of(fmin(fmax(longest, LEAST_PIECE_LIMIT), MOST_PIECE_LIMIT))};
}

PieceReader *piece_reader_new(const Engine *e, const AudioSpan *span, Location at) {
    const PieceConfig *c = &e->job.settings.pieces;
    PieceReader *r = NEW(PieceReader, 1);
    *r = (PieceReader){.featurizer = e->featurizer,
                       .span = span,
                       .at = at,
                       .lengths = piece_lengths(c),
                       .left_context = ticks_of(c->left_context_secs),
                       .right_context = ticks_of(c->right_context_secs),
                       .end = (int32_t)CEIL_DIV(span->length * TICKS_PER_SECOND, span->rate)};
    r->lengths.is_normalised = e->job.settings.features.normalize != NORMALIZE_NONE;
    return r;
}

void piece_reader_free(PieceReader *r) {
    free(r->samples.items);
    free(r->pauses.items);
    free(r->pieces.items);
    audio_reader_free(&r->reader);
    free(r);
}

static int64_t sample_at(const PieceReader *r, int32_t tick) {
    return MIN(tick_sample(tick, r->span->rate), r->span->length);
}

/* Keeps what the window holds already of those ticks, and reads the rest. */
static Status move_window(PieceReader *r, int32_t first, int32_t end, Report *report) {
    size_t dropped = sample_at(r, first) - sample_at(r, r->first), count = sample_at(r, end) - sample_at(r, first);
    size_t kept = r->samples.count - dropped;
    LIST_RESERVE(&r->samples, count);
    memmove(r->samples.items, r->samples.items + dropped, kept * sizeof(float));
    r->samples.count = count;
    r->first = first;
    AudioSpan part = *r->span;
    part.first += sample_at(r, first) + (int64_t)kept;
    part.length = (int64_t)(count - kept);
    TRY(audio_read(&r->reader, &part, part.rate, r->at, report));
    memcpy(r->samples.items + kept, r->reader.samples.items, part.length * sizeof(float));
    return ST_OK;
}

static Status cut_next_window(PieceReader *r, Report *report) {
    int32_t first = MAX(r->rest.start - MAX(r->left_context, EDGE_TICKS), 0), edge = MAX(r->right_context, EDGE_TICKS);
    int32_t end = MIN(r->rest.start + r->lengths.longest + WINDOW_TICKS + edge, r->end);
    TRY(move_window(r, first, end, report));
    AudioPiece stretch = {.start = r->rest.start - first, .end = end - first, .starts_at_seam = r->rest.starts_at_seam};
    cut_at_pauses(r->samples.items, (int64_t)r->samples.count, r->span->rate, stretch, r->lengths, &r->pauses,
                  &r->pieces);
    r->given = 0;
    r->rest = (AudioPiece){.start = end == r->end ? end : end - edge};
    while (end < r->end && r->pieces.count && r->pieces.items[r->pieces.count - 1].end > stretch.end - edge) {
        const AudioPiece *put_off = &r->pieces.items[--r->pieces.count];
        if (first + put_off->start <= r->rest.start)
            r->rest = (AudioPiece){.start = first + put_off->start, .starts_at_seam = put_off->starts_at_seam};
    }
    return ST_OK;
}

static Status add_features(PieceReader *r, PieceInContext *piece, int32_t end, FloatList *features, Report *report) {
    const FeatureConfig *config = featurizer_config(r->featurizer);
    Samples *samples = &r->reader.samples;
    int64_t first = sample_at(r, piece->start);
    samples->count = sample_at(r, end) - first;
    LIST_RESERVE(samples, samples->count);
    memcpy(samples->items, r->samples.items + (first - sample_at(r, r->first)), samples->count * sizeof(float));
    TRY(audio_resample(&r->reader, r->span->rate, config->sample_rate, r->at, report));
    piece->frames = (int32_t)featurizer_frames(r->featurizer, (int64_t)samples->count);
    size_t start = features->count;
    features->count += (size_t)piece->frames * config->features;
    LIST_RESERVE(features, features->count);
    featurizer_compute(r->featurizer, samples->items, (int64_t)samples->count, features->items + start);
    return ST_OK;
}

Status piece_reader_next(PieceReader *r, PieceInContext *piece, FloatList *features, Report *report) {
    *piece = (PieceInContext){0};
    while (r->given == r->pieces.count && r->rest.start < r->end) TRY(cut_next_window(r, report));
    if (r->given == r->pieces.count) return ST_OK;
    AudioPiece *own = &piece->own;
    *own = r->pieces.items[r->given++];
    own->start += r->first;
    own->end += r->first;
    piece->start = own->starts_at_seam ? MAX(own->start - r->left_context, 0) : own->start;
    TRY(add_features(r, piece, own->end + (own->ends_at_seam ? r->right_context : 0), features, report));
    for (size_t i = 0; i < r->pauses.count; i++) {
        SpeechPause pause = r->pauses.items[i];
        pause.start += r->first;
        pause.end += r->first;
        if (pause.start > own->start && pause.end < own->end) LIST_PUSH(&piece->pauses, pause);
    }
    return ST_OK;
}
