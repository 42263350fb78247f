/* The tile of vector registers, in which GEMMs do their arithmetic unless AMX does. */
#pragma once

#include "kernels/cpu/gemm/pack.h"

enum { TURN_WORDS = 4 }; /* of the sum, at each turn of the tile's loop */

/* Some rows of a GEMM. */
typedef struct {
    int rows;             /* if fewer than TILE_ROWS, the arrays repeat the last one */
    const char *const *a; /* with step, as in a Strip */
    int64_t step;
    int words;
    WordKind kind;
    void *to[AMX_TILE], *from[AMX_TILE]; /* from[0] is NULL if there is nothing to add */
    DType to_type, from_type;
    /* Addresses that will be needed soon, and then a zero. Each turn takes one and asks memory for it. Asking for many
     * at once would fill the queue that the tile's own loads go through. */
    const uintptr_t *ahead;
    bool streams; /* AMX only: the results are whole, aligned vectors of F32, and go past the caches */
} Tile;

/* Takes the tile across the first `width` columns of a packed b. */
void tile_row(Tile *tile, const Matrix *b, int width) PER_LEVEL(tile_row);
