/* A search over the pieces, whose state is the number of words used up. A piece either takes the next words, as many as
 * forced alignment finds in it, or is passed over for nothing. Words are passed over at a fixed cost.
 *
 * The model gives P(words | audio), and the odds that the audio holds those words, and not any others, are that over
 * P(words). A bonus for each token stands for the divisor. It is a share of what a token of a wrong text costs, which
 * is measured on the recording itself, since it differs from model to model. */
#include "app/inference/align/matching.h"

#include "app/console.h"
#include "app/inference/align/anchors.h"

/* In nats. */
enum { BEAM = 25, START_BEAM = 10, WORD_SKIP_COST = 8, PHRASE_SKIP_COST = 3 };
/* What a match may have of each kind of fault. A weak model is allowed more, up to so many times that. */
static const float fault_limits[FAULT_KINDS] = {[FAULT_STRETCH] = 8, [FAULT_SILENCE] = 3};
enum { MOST_LENIENCE = 4 };
/* A piece in doubt may start so many words late, and more after each such piece. A weak model gives few anchors. */
enum { WORDS_LATE = 3, MOST_WORDS_LATE = 12 };
/* So few words that were not heard are more likely the model's oversight than the text's fault. */
enum { OVERLOOKED_WORDS = 2 };
/* A match has room for more words if it is so much slower than most, or if its speech runs on so long after its last.
 */
static const float SLOW_PACE = 1.3f, LONG_TAIL_SECONDS = 0.6f;
static const float BONUS_SHARE = 0.4f;
/* In nats. A text of one word, or of one word repeated, is right backwards too, and so measures no cost. */
static const float LEAST_BONUS = 1;
enum { MOST_STARTS = 3, WORDS_AROUND_ANCHOR = 3, PIECES_TO_CALIBRATE = 16, MOST_TOKENS_ON_A_FRAME = 4 };

/* A piece with some words, after other such steps. */
typedef struct {
    int32_t piece, first_word, end_word, previous;
    double score;
    ForcedPath path;
} MatchStep;

/* The best way found so far to use up some number of words. */
typedef struct {
    double score;
    int32_t step; /* its last, or -1 */
} Way;

typedef struct {
    FirstPass *first_pass;
    const SpeltText *text;
    Aligner *aligner;
    int32_t words;
    float bonus;
    Way *ways; /* [words + 1] */
    /* A tournament tree of the ways. Node i has the better of nodes 2i and 2i + 1, and node words + 1 + w has w. */
    int32_t *winners;
    LIST(MatchStep) steps;
    int32_t doubts; /* pieces in a row that were not settled */
    /* Of the piece in hand. */
    LIST(int32_t) phrase_ends;
    LIST(int32_t) tried; /* first words */
    double top;          /* the best score before it */
} Matcher;

/* The frame in the middle of a pause. */
static int32_t pause_frame(const FirstPass *pass, const KeptPiece *p, const SpeechPause *pause) {
    double second = p->origin + tick_seconds(pause->start + pause->end) / 2;
    return MIN(MAX((int32_t)lround((second - p->first_second) / first_pass_frame_seconds(pass)), 0), p->rows);
}

static Status start_piece(Matcher *m, const KeptPiece *p, float bonus, float beam, float skip_cost, Report *report) {
    TRY(kept_frames_load(&m->first_pass->frames, p->first_row, p->rows, report));
    m->phrase_ends.count = 0;
    for (size_t i = 0; i < p->pauses.count; i++)
        LIST_PUSH(&m->phrase_ends, pause_frame(m->first_pass, p, &p->pauses.items[i]));
    LIST_PUSH(&m->phrase_ends, p->rows);
    aligner_start(m->aligner, (ForcedAudio){.encoded = &m->first_pass->frames.loaded,
                                            .phrase_ends = m->phrase_ends.items,
                                            .phrases = (int)m->phrase_ends.count,
                                            .loose_start = p->loose_start,
                                            .loose_end = p->loose_end,
                                            .token_bonus = bonus,
                                            .beam = beam,
                                            .skip_cost = skip_cost});
    return ST_OK;
}

/* The text's words backwards, from some place on, to about so many tokens. */
static void add_wrong_text(const SpeltText *text, int32_t word, int32_t count, TokenIds *tokens) {
    for (; (int32_t)tokens->count < count; word = (word ? word : (int32_t)text->words.count) - 1)
        for (int32_t i = spelt_token(text, word); i < spelt_token(text, word + 1); i++)
            LIST_PUSH(tokens, text->tokens.items[i]);
}

static Status calibrate(Matcher *m, Report *report) {
    size_t pieces = m->first_pass->pieces.count, count = 0;
    float costs[PIECES_TO_CALIBRATE];
    for (size_t i = 0; i < PIECES_TO_CALIBRATE; i++) {
        const KeptPiece *p = &m->first_pass->pieces.items[i * pieces / PIECES_TO_CALIBRATE];
        TRY(start_piece(m, p, 0, INFINITY, INFINITY, report));
        TokenIds wrong = {0};
        size_t share = (7 * i + PIECES_TO_CALIBRATE / 2) % PIECES_TO_CALIBRATE;
        add_wrong_text(m->text, (int32_t)(share * m->words / PIECES_TO_CALIBRATE), MAX(p->tokens_heard, 1), &wrong);
        bool *between = NEW(bool, wrong.count + 1);
        ForcedText text = {.tokens = wrong.items, .between_words = between, .count = (int32_t)wrong.count};
        Status status = aligner_run(m->aligner, text, 0, report);
        float cost = -aligner_score(m->aligner, text.count) / (float)text.count;
        free(between);
        free(wrong.items);
        TRY(status);
        if (isfinite(cost)) costs[count++] = cost;
    }
    m->bonus = fmaxf(count ? costs_spread(costs, count).median * BONUS_SHARE : 0, LEAST_BONUS);
    return ST_OK;
}

/* Of two numbers of words, where -1 is none. The lower wins a tie. */
static int32_t better_way(const Matcher *m, int32_t a, int32_t b) {
    if (a < 0 || b < 0) return MAX(a, b);
    if (m->ways[a].score == m->ways[b].score) return MIN(a, b);
    return m->ways[a].score > m->ways[b].score ? a : b;
}

static void set_way(Matcher *m, int32_t word, Way way) {
    size_t node = (size_t)m->words + 1 + word;
    m->ways[word] = way;
    m->winners[node] = word;
    while (node /= 2) m->winners[node] = better_way(m, m->winners[2 * node], m->winners[2 * node + 1]);
}

/* The number of words, from first up to end, with the best score; or -1. */
static int32_t best_way(const Matcher *m, int32_t first, int32_t end) {
    int32_t best = -1;
    for (size_t low = (size_t)m->words + 1 + first, high = (size_t)m->words + 1 + end; low < high;
         low /= 2, high /= 2) {
        if (low % 2) best = better_way(m, best, m->winners[low++]);
        if (high % 2) best = better_way(m, best, m->winners[--high]);
    }
    return best;
}

/* By way of the words before it, which may be passed over. */
static Way way_to(const Matcher *m, int32_t word) {
    int32_t before = best_way(m, 0, word);
    if (before < 0 || m->ways[before].score - WORD_SKIP_COST <= m->ways[word].score) return m->ways[word];
    return (Way){.score = m->ways[before].score - WORD_SKIP_COST, .step = m->ways[before].step};
}

static bool was_tried(const Matcher *m, int32_t word) {
    for (size_t i = 0; i < m->tried.count; i++)
        if (m->tried.items[i] == word) return true;
    return false;
}

/* Adds a step for each word that the piece may end with, if it starts with this one. */
static Status try_start(Matcher *m, int32_t piece, int32_t word, Report *report) {
    if (word < 0 || word >= m->words || was_tried(m, word)) return ST_OK;
    LIST_PUSH(&m->tried, word);
    Way way = way_to(m, word);
    ForcedText text = spelt_from(m->text, word);
    int32_t first = (int32_t)m->text->tokens.count - text.count;
    text.count = MIN(text.count, MOST_TOKENS_ON_A_FRAME * m->first_pass->pieces.items[piece].rows);
    /* A start that lies far behind the best gets its chance too: the best may have gone astray. */
    float entry = (float)fmax(way.score - m->top, -WORD_SKIP_COST), best = entry;
    TRY(aligner_run(m->aligner, text, entry, report));
    for (int32_t tokens = 0; tokens <= text.count; tokens++)
        if (text.between_words[tokens]) best = fmaxf(best, aligner_score(m->aligner, tokens));
    for (int32_t end = word + 1; end <= m->words && spelt_token(m->text, end) - first <= text.count; end++) {
        int32_t tokens = spelt_token(m->text, end) - first;
        float score = aligner_score(m->aligner, tokens);
        if (score < best - START_BEAM || way.score + score - entry <= m->ways[end].score) continue;
        LIST_PUSH(&m->steps, (MatchStep){.piece = piece,
                                         .first_word = word,
                                         .end_word = end,
                                         .previous = way.step,
                                         .score = way.score + score - entry,
                                         .path = aligner_path(m->aligner, tokens)});
    }
    return ST_OK;
}

/* As best_way, of those not tried yet. */
static int32_t best_start(const Matcher *m, int32_t first, int32_t end) {
    int32_t best = best_way(m, first, end);
    if (best < 0 || !was_tried(m, best)) return best;
    return better_way(m, best_start(m, first, best), best_start(m, best + 1, end));
}

/* Whether the best of the piece's steps leaves no doubt, so that no other start need be tried. */
static bool is_settled(const Matcher *m, size_t first_step, Anchor anchor) {
    const MatchStep *best = NULL;
    for (size_t i = first_step; i < m->steps.count; i++)
        if (!best || m->steps.items[i].score > best->score) best = &m->steps.items[i];
    return best && (anchor.word < 0 || (anchor.word >= best->first_word && anchor.word < best->end_word)) &&
           best->score > m->top + PHRASE_SKIP_COST &&
           worst_stretch(best->path.items, best->path.count, m->bonus) < fault_limits[FAULT_STRETCH] / 2;
}

static Status match_piece(Matcher *m, int32_t piece, Anchor anchor, Report *report) {
    TRY(start_piece(m, &m->first_pass->pieces.items[piece], m->bonus, BEAM, PHRASE_SKIP_COST, report));
    size_t first_step = m->steps.count;
    m->tried.count = 0;
    int32_t next = best_way(m, 0, m->words + 1);
    m->top = m->ways[next].score;
    for (int32_t i = 0, word; i < MOST_STARTS && (word = best_start(m, 0, m->words + 1)) >= 0; i++)
        if (m->ways[word].score > m->top - START_BEAM) TRY(try_start(m, piece, word, report));
    m->doubts = is_settled(m, first_step, anchor) ? 0 : m->doubts + 1;
    for (int32_t late = 1; late <= MIN(WORDS_LATE * m->doubts, MOST_WORDS_LATE); late++)
        TRY(try_start(m, piece, next + late, report));
    if (m->doubts && anchor.word >= 0) {
        for (int32_t away = 0; away <= WORDS_AROUND_ANCHOR; away++) {
            TRY(try_start(m, piece, anchor.first_word - away, report));
            TRY(try_start(m, piece, MIN(anchor.first_word + away, anchor.word + 1), report));
        }
    }
    for (size_t i = first_step; i < m->steps.count; i++) {
        const MatchStep *step = &m->steps.items[i];
        if (step->score > m->ways[step->end_word].score)
            set_way(m, step->end_word, (Way){.score = step->score, .step = (int32_t)i});
    }
    return ST_OK;
}

/* ---- From the best steps to matches ---- */

/* Where the phrase that starts or ends on that frame does so. */
static double phrase_edge(const FirstPass *pass, const KeptPiece *p, int32_t frame, bool is_start) {
    int32_t tick = is_start ? p->ticks.start : p->ticks.end;
    for (size_t i = 0; i < p->pauses.count && frame > 0 && frame < p->rows; i++)
        if (pause_frame(pass, p, &p->pauses.items[i]) == frame)
            tick = is_start ? p->pauses.items[i].end : p->pauses.items[i].start;
    return p->origin + tick_seconds(tick);
}

static Match match_of(const FirstPass *pass, const KeptPiece *p, int32_t start, int32_t end, int32_t word) {
    return (Match){.piece = p,
                   .start = phrase_edge(pass, p, start, true),
                   .end = phrase_edge(pass, p, end, false),
                   .first_word = word,
                   .end_word = word,
                   .starts_at_seam = start == 0 && p->ticks.starts_at_seam,
                   .ends_at_seam = end == p->rows && p->ticks.ends_at_seam};
}

/* Gives the match the words that the arcs write, from that token on. A space before a word is no part of its time. */
static void take_words(const Matcher *m, const ForcedArc *arcs, size_t count, int32_t token, Match *match,
                       WordTime *times) {
    for (const ForcedArc *arc = arcs; arc < arcs + count; arc++) {
        match->cost += arc->cost;
        if (arc->kind == ARC_BLANK) continue;
        int32_t place = token + match->tokens;
        if (arc->kind == ARC_TOKEN && place >= spelt_token(m->text, match->end_word)) match->end_word++;
        match->tokens += arc->kind == ARC_TOKEN;
        WordTime *time = &times[match->end_word - 1];
        int32_t opening = (int32_t)m->text->tokens.count - spelt_from(m->text, match->end_word - 1).count;
        if (arc->kind == ARC_TOKEN && place == opening)
            time->start = match->piece->first_second + arc->start * first_pass_frame_seconds(m->first_pass);
        time->end =
            match->piece->first_second + MAX(arc->end, arc->start + 1) * first_pass_frame_seconds(m->first_pass);
    }
    match->fits = match->tokens && match->cost < m->bonus * (float)match->tokens;
    match->faults[FAULT_STRETCH] = worst_stretch(arcs, count, m->bonus);
    match->faults[FAULT_SILENCE] = worst_silence(arcs, count);
}

/* A step is one match, but for the phrases that it passes over. */
static void add_matches(const Matcher *m, const MatchStep *step, Matching *result) {
    const KeptPiece *p = &m->first_pass->pieces.items[step->piece];
    int32_t word = step->first_word, token = (int32_t)m->text->tokens.count - spelt_from(m->text, word).count;
    for (const ForcedArc *arc = step->path.items, *end = arc + step->path.count, *next; arc < end; arc = next) {
        for (next = arc; next < end && (next->kind == ARC_SKIP) == (arc->kind == ARC_SKIP);) next++;
        Match match = match_of(m->first_pass, p, arc->start, next[-1].end, word);
        if (arc->kind != ARC_SKIP) take_words(m, arc, next - arc, token, &match, result->times);
        match.fits &= next[-1].end > arc->start;
        word = match.end_word;
        token += match.tokens;
        LIST_PUSH(&result->matches, match);
    }
}

static void trace_back(const Matcher *m, Matching *result) {
    size_t pieces = m->first_pass->pieces.count;
    const MatchStep **chosen = NEW(const MatchStep *, pieces + 1);
    for (int32_t i = way_to(m, m->words).step; i >= 0; i = m->steps.items[i].previous)
        chosen[m->steps.items[i].piece] = &m->steps.items[i];
    int32_t word = 0;
    for (size_t i = 0; i < pieces; i++) {
        const KeptPiece *p = &m->first_pass->pieces.items[i];
        if (chosen[i]) {
            add_matches(m, chosen[i], result);
            word = chosen[i]->end_word;
        } else {
            LIST_PUSH(&result->matches, match_of(m->first_pass, p, 0, p->rows, word));
        }
    }
    free(chosen);
}

/* A fault counts if it is large, and also far beyond what most of the recording's matches have. */
static void judge_faults(Matching *result) {
    float *sizes = NEW(float, result->matches.count + 1);
    for (int kind = 0; kind < FAULT_KINDS; kind++) {
        size_t count = 0;
        for (size_t i = 0; i < result->matches.count; i++)
            if (result->matches.items[i].fits) sizes[count++] = result->matches.items[i].faults[kind];
        if (!count) break;
        Spread usual = costs_spread(sizes, count);
        float least = fault_limits[kind];
        float limit = fminf(fmaxf(usual.median + 3 * usual.spread, least), MOST_LENIENCE * least);
        for (size_t i = 0; i < result->matches.count; i++)
            result->matches.items[i].fits &= result->matches.items[i].faults[kind] < limit;
    }
    free(sizes);
}

/* Such words may be spoken in the match on either side of them. */
static void doubt_neighbours_of_gaps(Matching *result) {
    for (size_t i = 1; i < result->matches.count; i++) {
        Match *before = &result->matches.items[i - 1], *after = before + 1;
        int32_t gap = after->first_word - before->end_word;
        if (before->tokens && after->tokens && gap > 0 && gap <= OVERLOOKED_WORDS) before->fits = after->fits = false;
    }
}

static float pace_of(const Match *match) { return (float)(match->end - match->start) / (float)match->tokens; }

/* A weak model may pass over or misplace any number of spoken words, whose speech then stays in the match beside them.
 */
static void doubt_room_beside_gaps(Matching *result, int32_t words) {
    LIST(Match *) fitting = {0};
    for (size_t i = 0; i < result->matches.count; i++)
        if (result->matches.items[i].fits) LIST_PUSH(&fitting, &result->matches.items[i]);
    if (!fitting.count) return;
    float *paces = NEW(float, fitting.count);
    for (size_t i = 0; i < fitting.count; i++) paces[i] = pace_of(fitting.items[i]);
    float slow = SLOW_PACE * costs_spread(paces, fitting.count).median;
    for (size_t i = 0; i < fitting.count; i++) {
        Match *match = fitting.items[i];
        bool gap_before = match->first_word > (i ? fitting.items[i - 1]->end_word : 0);
        bool gap_after = match->end_word < (i + 1 < fitting.count ? fitting.items[i + 1]->first_word : words);
        if ((gap_before || gap_after) && pace_of(match) > slow) match->fits = false;
        if (gap_after && match->end - result->times[match->end_word - 1].end > LONG_TAIL_SECONDS) match->fits = false;
    }
    free(paces);
    free(fitting.items);
}

static Status search(Matcher *m, Report *report) {
    size_t pieces = m->first_pass->pieces.count;
    if (!pieces || !m->words) return ST_OK;
    TRY(calibrate(m, report));
    const char **heard = NEW(const char *, pieces);
    for (size_t i = 0; i < pieces; i++) heard[i] = m->first_pass->pieces.items[i].heard;
    Anchor *anchors = anchors_find(m->text, heard, pieces);
    Status status = ST_OK;
    for (size_t i = 0; i < pieces && status == ST_OK; i++) {
        status = match_piece(m, (int32_t)i, anchors[i], report);
        console_aside("matching the text  %zu%%", 100 * (i + 1) / pieces);
    }
    console_aside_end();
    free(anchors);
    free(heard);
    return status;
}

Status matching_find(Matching *result, FirstPass *pass, const SpeltText *text, Aligner *aligner, Report *report) {
    Matcher m = {.first_pass = pass, .text = text, .aligner = aligner, .words = (int32_t)text->words.count};
    m.ways = NEW(Way, m.words + 1);
    m.winners = NEW(int32_t, 2 * ((size_t)m.words + 1));
    for (int32_t i = 0; i <= m.words; i++) set_way(&m, i, (Way){.score = i ? -INFINITY : 0, .step = -1});
    *result = (Matching){.times = NEW(WordTime, m.words + 1)};
    Status status = search(&m, report);
    if (status == ST_OK) trace_back(&m, result);
    judge_faults(result);
    doubt_neighbours_of_gaps(result);
    doubt_room_beside_gaps(result, m.words);
    for (size_t i = 0; i < m.steps.count; i++) free(m.steps.items[i].path.items);
    free(m.steps.items);
    free(m.ways);
    free(m.winners);
    free(m.phrase_ends.items);
    free(m.tried.items);
    return status;
}

void matching_free(Matching *m) {
    free(m->matches.items);
    free(m->times);
}
