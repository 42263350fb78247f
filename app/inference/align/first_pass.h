/* All that the model made of one recording, kept so that the encoder need not run again for its text. */
#pragma once

#include "app/inference/recogniser.h"

/* A piece, with its rows of the kept frames. Its times are in seconds from the start of the file. */
typedef struct {
    double origin; /* of its ticks */
    AudioPiece ticks;
    SpeechPauses pauses;
    double first_second; /* of its first row */
    int32_t first_row, rows;
    int32_t loose_start, loose_end; /* as in ForcedAudio */
    char *heard;
    int32_t tokens_heard;
} KeptPiece;

/* Where two pieces part, in ticks: their audio, and their frames. A model may write a word a little late or early. */
typedef struct {
    int32_t audio, frames;
} Seam;

/* Start from {.engine = ...}. */
typedef struct {
    Engine *engine;
    KeptFrames frames;
    LIST(KeptPiece) pieces;
    Seam seam; /* at the end of the last piece */
} FirstPass;

/* The piece's ticks count from `origin`, in seconds. */
Status first_pass_add(FirstPass *pass, double origin, const PieceInContext *piece, const Decoded *decoded,
                      Report *report);
/* It is then empty. */
void first_pass_clear(FirstPass *pass);

static inline double first_pass_frame_seconds(const FirstPass *pass) {
    return encoder_frame_seconds(&pass->engine->job.settings);
}
