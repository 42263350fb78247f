/* Two things mark a bad label. A wrong text costs much for each of its tokens. One that is cut short may cost little,
 * but forces the model to stay silent through speech. What is usual for either depends on the model and the data, so
 * both are measured against the other lines, and the worse of the two counts. */
#include "app/inference/align/ranking.h"

#include "app/console.h"
#include "app/inference/align/spelling.h"

/* In nats. A token that no path within the beam reaches has the last for its cost. */
enum { TOKEN_BONUS = 3, BEAM = 40, UNREACHED_COST = 8 };
/* One odd token says little about a short text, so each text counts as this much longer. */
enum { EXTRA_TOKENS = 2 };
/* For data that a model knows by heart. */
static const float LEAST_SPREAD = 0.4f;

enum { WRONG_TEXT, MISSING_TEXT, COST_KINDS };

typedef struct {
    const Engine *engine;
    const Dataset *dataset;
    Aligner *aligner;
    LineFits *fits;
    Report *unreadable;
    float *costs[COST_KINDS]; /* [utterances] */
} Ranker;

static Status measure_costs(Ranker *r, int32_t utterance, ForcedText text, const Decoded *decoded, Report *report) {
    aligner_start(r->aligner, (ForcedAudio){.encoded = decoded->encoded,
                                            .first_row = decoded->first_row,
                                            .phrase_ends = &decoded->rows,
                                            .phrases = 1,
                                            .token_bonus = TOKEN_BONUS,
                                            .beam = BEAM,
                                            .skip_cost = INFINITY});
    TRY(aligner_run(r->aligner, text, 0, report));
    int32_t reached = text.count;
    while (reached >= 0 && isinf(aligner_score(r->aligner, reached))) reached--;
    ForcedPath path = reached < 0 ? (ForcedPath){0} : aligner_path(r->aligner, reached);
    float cost = (float)(text.count - reached) * UNREACHED_COST;
    for (size_t i = 0; i < path.count; i++) cost += path.items[i].cost;
    r->costs[WRONG_TEXT][utterance] = cost / (float)(text.count + EXTRA_TOKENS);
    r->costs[MISSING_TEXT][utterance] = worst_silence(path.items, path.count);
    free(path.items);
    return ST_OK;
}

static Status judge_line(void *context, int32_t utterance, const PieceInContext *piece, const Decoded *decoded,
                         Report *report) {
    (void)piece;
    Ranker *r = context;
    const Model *model = r->engine->model;
    LIST_PUSH(r->fits,
              (LineFit){.utterance = utterance,
                        .heard = transcript_text(model, decoded->transcript.items, decoded->transcript.count)});
    SpeltText spelt = {.vocabulary = model->vocabulary};
    spelt_text_add(&spelt, r->dataset->utterances[utterance].text, 0, NULL);
    Status status = measure_costs(r, utterance, spelt_from(&spelt, 0), decoded, report);
    spelt_text_free(&spelt);
    return status;
}

static Status show_progress(void *context, const Recognition *result, Report *report) {
    (void)report;
    console_aside("ranking  %d/%d", result->utterance + 1, ((Ranker *)context)->dataset->count);
    return ST_OK;
}

static void leave_out(void *context, int32_t utterance, Report *why) {
    (void)utterance;
    report_merge(((Ranker *)context)->unreadable, why);
}

static int worst_first(const void *first, const void *second) {
    const LineFit *a = first, *b = second;
    return a->misfit != b->misfit ? (a->misfit < b->misfit ? 1 : -1) : a->utterance - b->utterance;
}

static void sort_by_misfit(const Ranker *r) {
    LineFits *fits = r->fits;
    float *sorted = NEW(float, fits->count);
    for (int kind = 0; kind < COST_KINDS; kind++) {
        for (size_t i = 0; i < fits->count; i++) sorted[i] = r->costs[kind][fits->items[i].utterance];
        Spread usual = costs_spread(sorted, fits->count);
        float median = usual.median, spread = fmaxf(usual.spread, LEAST_SPREAD);
        for (LineFit *fit = fits->items; fit < fits->items + fits->count; fit++)
            fit->misfit = fmax(kind ? fit->misfit : -INFINITY, (r->costs[kind][fit->utterance] - median) / spread);
    }
    free(sorted);
    qsort(fits->items, fits->count, sizeof(LineFit), worst_first);
}

Status rank_lines(Engine *e, const Dataset *dataset, LineFits *fits, Report *unreadable, Report *report) {
    Ranker r = {.engine = e,
                .dataset = dataset,
                .aligner = aligner_new(e->model),
                .fits = fits,
                .unreadable = unreadable,
                .costs = {NEW(float, dataset->count), NEW(float, dataset->count)}};
    RecognitionRequest request = {.dataset = dataset,
                                  .stride = 1,
                                  .end = dataset->count,
                                  .num_workers = e->job.settings.test_ds.num_workers,
                                  .cutting = CUT_NO_CLIP,
                                  .on_result = show_progress,
                                  .on_frames = judge_line,
                                  .on_bad_audio = leave_out,
                                  .context = &r};
    Status status = recognise(e, &request, report);
    console_aside_end();
    if (status == ST_OK && fits->count) sort_by_misfit(&r);
    for (int kind = 0; kind < COST_KINDS; kind++) free(r.costs[kind]);
    aligner_free(r.aligner);
    return status;
}

void line_fits_free(LineFits *fits) {
    for (size_t i = 0; i < fits->count; i++) free(fits->items[i].heard);
    free(fits->items);
}
