/* Shares a long text out among the pieces of a recording. Any piece, phrase or run of words may be left over. */
#pragma once

#include "app/inference/align/first_pass.h"
#include "app/inference/align/spelling.h"

/* See worst_stretch and worst_silence. */
enum { FAULT_STRETCH, FAULT_SILENCE, FAULT_KINDS };

/* A stretch of a piece, between pauses or seams, with the words from first up to end. */
typedef struct {
    const KeptPiece *piece;
    double start, end;
    int32_t first_word, end_word; /* alike for speech that has no text */
    bool starts_at_seam, ends_at_seam;
    bool fits; /* it has words, and nothing in it is much at odds with them */
    float faults[FAULT_KINDS];
    double cost;
    int32_t tokens;
} Match;

typedef struct {
    double start, end;
} WordTime;

typedef struct {
    LIST(Match) matches; /* in order; they cover all the speech */
    WordTime *times;     /* [words], for those in a match */
} Matching;

/* Call matching_free whatever it returns. */
Status matching_find(Matching *result, FirstPass *pass, const SpeltText *text, Aligner *aligner, Report *report);
void matching_free(Matching *m);
