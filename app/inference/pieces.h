/* Reads a recording of any length once, a minute or two at a time, and gives the features of its pieces in turn. */
#pragma once

#include "app/engine.h"
#include "data/features/pauses.h"

/* The seconds of the longest clip that the model hears in one pass. */
double one_pass_seconds(const Settings *settings);

/* In ticks from the start of the clip. */
typedef struct {
    AudioPiece own;
    int32_t start;       /* of what the model hears, which at a seam is more than its own */
    int32_t frames;      /* of features */
    SpeechPauses pauses; /* inside it; the caller frees the items */
} PieceInContext;

typedef struct PieceReader PieceReader;

/* The engine and the span must outlive it. Errors are placed at `at`. */
PieceReader *piece_reader_new(const Engine *e, const AudioSpan *span, Location at);
void piece_reader_free(PieceReader *r);
/* Appends the next piece's features. After the last, it gives one with no frames. */
Status piece_reader_next(PieceReader *r, PieceInContext *piece, FloatList *features, Report *report);
