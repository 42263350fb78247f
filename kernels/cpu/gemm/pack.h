/* The operands of a GEMM, as the register tile reads them. They are made of 32-bit words (WordKind), so all
 * precisions share the code. bf16 is paired here, and quads of bytes are moved as if they were floats. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"

/* A tile's sums fill three quarters of the registers. Of sixteen, 4 x 3 would leave none spare, and GCC would spill. */
enum {
    TILE_ROWS = LANES == 16 ? 8 : 6,       /* by PANEL_VECTORS */
    AMX_TILE = 32,                         /* rows and columns */
    STRIP_ROWS = 8 * TILE_ROWS,            /* of a, prepared at once */
    BLOCK_DEPTH = LANES == 16 ? 512 : 256, /* the most words of a strip's row */
    BLOCK_COLUMNS = 1056,                  /* the most of b that are packed at once: whole panels at any level */
};

INLINE int words_in(int64_t depth, bool paired) { return (int)(paired ? (depth + 1) / 2 : depth); }

/* AMX takes them a square at a time. */
INLINE int packed_words(int64_t depth, WordKind kind) {
    return ROUND_UP(words_in(depth, is_pair(kind)), IS_AMX(kind) ? LANES : 1);
}

/* With the scale that follows them in int16. */
INLINE int panel_words(int64_t depth, WordKind kind) { return packed_words(depth, kind) + is_int16(kind); }

_Static_assert(!HAS_INT16 || BLOCK_DEPTH <= 256, "matrix_pack cuts int16 into blocks without knowing a's layout");

/* The elements in each block of a sum of k. A transposed a is dear to read, and a shallower block is wider, so that it
 * is read fewer times. AMX needs its rows of a to stay in the first-level cache. */
INLINE int block_depth(int64_t k, WordKind kind, Layout a) {
    int most_words = a == TRANSPOSED || IS_AMX(kind) ? MIN(BLOCK_DEPTH, 256) : BLOCK_DEPTH;
    return (int)even_block(k, is_pair(kind) ? 2 * most_words : most_words, 32);
}

/* For two operands of that type. */
INLINE WordKind word_kind(const Workspace *workspace, DType type) {
    if (!HAS_PAIRS || type != BF16) return WORD_FLOAT;
    return HAS_INT16 ? WORD_PAIR_INT16 : workspace->has_amx ? WORD_PAIR_AMX : WORD_PAIR;
}

INLINE int tile_height(WordKind kind) { return IS_AMX(kind) ? AMX_TILE : TILE_ROWS; }
INLINE int panel_width(WordKind kind) { return IS_AMX(kind) ? LANES : PANEL; }

/* Into panels of [panel_depth][panel_width] words. */
void pack_b(Vec *panels, int panel_depth, const Matrix *b, int depth, int width, WordKind kind) PER_LEVEL(pack_b);

/* Where the words of some rows of a are: those of row i at rows[i], `step` bytes apart. */
typedef struct {
    const char *rows[STRIP_ROWS];
    int64_t step;
} Strip;

/* Leaves a where it lies if it can, and otherwise copies it into `room`, of WORKER_A_FLOATS. */
void strip_prepare(Strip *strip, float *room, Matrix a, int rows, int depth, WordKind kind) PER_LEVEL(strip_prepare);

/* Room for a [k, n] second operand that many GEMMs will use. They must have that k, and first operands of that type. */
Matrix matrix_carve_packed(Carver *carver, DType type, int k, int n) PER_LEVEL(matrix_carve_packed);
void matrix_pack(const Cpu *cpu, Matrix packed, Matrix source, int k, int n) PER_LEVEL(matrix_pack);
