#include "app/inference/align/first_pass.h"

/* A seam moves by up to so much, and pieces then share so many frames on each side of it. */
enum { SEAM_MOVE_TICKS = 50, LOOSE_FRAMES = 1 };
static const float PHRASE_PAUSE = 0.2f; /* its strength */

static double frame_ticks(const FirstPass *pass) { return first_pass_frame_seconds(pass) * TICKS_PER_SECOND; }

/* The quietest moment may lie inside a word, and a clip cannot end there. This is the nearest gap between two. */
static Seam seam_between_words(const FirstPass *pass, const PieceInContext *piece, Transcript heard) {
    const Model *model = pass->engine->model;
    Pool pool = {0};
    TimedWords words = transcript_words(model, heard, &pool);
    Seam seam = {.audio = piece->own.end, .frames = piece->own.end};
    int32_t least = MIN(SEAM_MOVE_TICKS, (piece->own.end - piece->own.start) / 3);
    for (size_t i = 1; i < words.count; i++) {
        const Emission *last = &heard.items[words.items[i - 1].end_token - 1];
        const Emission *next = &heard.items[words.items[i].first_token];
        double from = piece->start + frame_ticks(pass) * (emission_frame(model, last) + 1);
        double to_space = piece->start + frame_ticks(pass) * emission_frame(model, last + 1);
        double to_word = piece->start + frame_ticks(pass) * emission_frame(model, next);
        int32_t audio = (int32_t)fmin(fmax(piece->own.end, from), to_word), away = abs(audio - piece->own.end);
        if (to_word < from || away >= least) continue;
        least = away;
        seam = (Seam){.audio = audio, .frames = (int32_t)fmax((from + to_space) / 2, fmin(audio, to_space))};
    }
    free(words.items);
    pool_free(&pool);
    return seam;
}

static int32_t seam_frame(const FirstPass *pass, const PieceInContext *piece) {
    return (int32_t)lround((pass->seam.frames - piece->start) / frame_ticks(pass));
}

Status first_pass_add(FirstPass *pass, double origin, const PieceInContext *piece, const Decoded *decoded,
                      Report *report) {
    Transcript heard = decoded->transcript;
    KeptPiece kept = {.origin = origin,
                      .ticks = piece->own,
                      .first_row = pass->frames.rows,
                      .heard = transcript_text(pass->engine->model, heard.items, heard.count),
                      .tokens_heard = (int32_t)heard.count};
    int32_t first = 0, end = decoded->rows;
    if (piece->own.starts_at_seam && pass->pieces.count &&
        pass->pieces.items[pass->pieces.count - 1].ticks.ends_at_seam) {
        first = MIN(MAX(seam_frame(pass, piece) - LOOSE_FRAMES, 0), end - 1);
        kept.ticks.start = MIN(pass->seam.audio, kept.ticks.end - 1);
        kept.loose_start = 2 * LOOSE_FRAMES;
    }
    if (piece->own.ends_at_seam) {
        pass->seam = seam_between_words(pass, piece, heard);
        end = MAX(MIN(seam_frame(pass, piece) + LOOSE_FRAMES, end), first + 1);
        kept.ticks.end = MAX(pass->seam.audio, kept.ticks.start + 1);
        kept.loose_end = 2 * LOOSE_FRAMES;
    }
    kept.first_second = origin + tick_seconds(piece->start) + first * first_pass_frame_seconds(pass);
    kept.rows = end - first;
    for (size_t i = 0; i < piece->pauses.count; i++) {
        SpeechPause pause = piece->pauses.items[i];
        if (pause.strength >= PHRASE_PAUSE && pause.start > kept.ticks.start && pause.end < kept.ticks.end)
            LIST_PUSH(&kept.pauses, pause);
    }
    LIST_PUSH(&pass->pieces, kept);
    return kept_frames_add(&pass->frames, pass->engine->device, decoded->encoded, decoded->first_row + first, kept.rows,
                           report);
}

void first_pass_clear(FirstPass *pass) {
    for (size_t i = 0; i < pass->pieces.count; i++) {
        free(pass->pieces.items[i].pauses.items);
        free(pass->pieces.items[i].heard);
    }
    free(pass->pieces.items);
    kept_frames_free(&pass->frames);
    *pass = (FirstPass){.engine = pass->engine};
}
