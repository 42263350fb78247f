/* The tile broadcasts single words of a against vectors of b. */
#include "kernels/cpu/gemm/tile.h"

/* Which tile this is. All are constants once inlined. */
typedef struct {
    int rows, vectors;
    WordKind kind;
} Form;

#define EACH_SUM UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int v = 0; v < form.vectors; v++)

enum { B_AHEAD = 12 * PANEL_VECTORS };

typedef Vec Sums[TILE_ROWS][PANEL_VECTORS];

INLINE void add_word(Sums sums, const char *const *a, int64_t at, const Vec *b, Form form) {
    /* b streams through the first-level cache. With narrower vectors there is no load to spare for asking ahead. */
    if (LANES == 16) UNROLLED for (int v = 0; v < form.vectors; v++) __builtin_prefetch(b + B_AHEAD + v);
    UNROLLED for (int i = 0; i < form.rows; i++) {
        uint32_t word;
        memcpy(&word, a[i] + at, sizeof word);
        Vec words = (Vec)(word + (Bits){0});
        if (is_int16(form.kind))
            int16_multiply_add(sums[i], words, b, form.vectors);
        else
            UNROLLED for (int v = 0; v < form.vectors; v++) sums[i][v] =
                words_multiply_add(sums[i][v], words, b + v, form.kind);
    }
}

INLINE void add_words(Sums sums, Tile *t, const Vec *b, Form form) {
    const char *a[TILE_ROWS];
    UNROLLED for (int i = 0; i < form.rows; i++) a[i] = t->a[i];
    const uintptr_t *ahead = t->ahead;
    int64_t at = 0, step = t->step;
    for (unsigned turns = (unsigned)t->words / TURN_WORDS; turns; turns--, b += TURN_WORDS * PANEL_VECTORS) {
        UNROLLED for (int w = 0; w < TURN_WORDS; w++) {
            add_word(sums, a, at, b + w * PANEL_VECTORS, form);
            at += step;
            __asm__("" : "+r"(at)); /* or the compiler keeps an offset for each w, and runs out of registers */
        }
        if (*ahead) prefetch(*ahead++);
    }
    t->ahead = ahead;
    for (unsigned left = (unsigned)t->words % TURN_WORDS; left; left--, at += step, b += PANEL_VECTORS)
        add_word(sums, a, at, b, form);
}

/* Each row and column has its scale after its words. */
INLINE void scale_sums(Sums sums, const Tile *t, const Vec *b, Form form) {
    EACH_SUM sums[i][v] *= *(const float *)(t->a[i] + t->words * t->step) * b[t->words * PANEL_VECTORS + v];
}

INLINE void store_sums(Sums sums, const Tile *t, int col, int cols, Form form) {
    /* Only the last vector can be short. */
    int left[] = {LANES, LANES, LANES};
    left[form.vectors - 1] = cols - (form.vectors - 1) * LANES;
    if (t->from[0] && t->from_type == F32)
        EACH_SUM sums[i][v] += load_f32((float *)t->from[i] + col + v * LANES, left[v]);
    if (t->from[0] && t->from_type == BF16)
        EACH_SUM sums[i][v] += load_bf16((uint16_t *)t->from[i] + col + v * LANES, left[v]);
    if (t->to_type == F32)
        EACH_SUM store_f32((float *)t->to[i] + col + v * LANES, left[v], sums[i][v]);
    else
        EACH_SUM store_bf16((uint16_t *)t->to[i] + col + v * LANES, left[v], sums[i][v]);
}

INLINE void tile_multiply(Tile *t, const Vec *b, int col, int cols, Form form) {
    Sums sums;
    EACH_SUM sums[i][v] = (Vec){0};
    add_words(sums, t, b, form);
    if (has_integer_sums(form.kind)) EACH_SUM sums[i][v] = __builtin_convertvector((Ints)sums[i][v], Vec);
    if (is_int16(form.kind)) scale_sums(sums, t, b, form);
    store_sums(sums, t, col, cols, form);
}

INLINE void tiles_multiply(Tile *t, const Vec *panels, int64_t panel_depth, int width, int rows, WordKind kind) {
    for (int col = 0; col < width; col += PANEL, panels += panel_depth * PANEL_VECTORS) {
        int cols = width - col;
        if (PANEL_VECTORS > 2 && cols > 2 * LANES)
            tile_multiply(t, panels, col, cols, (Form){rows, 3, kind});
        else if (cols > LANES)
            tile_multiply(t, panels, col, cols, (Form){rows, 2, kind});
        else
            tile_multiply(t, panels, col, cols, (Form){rows, 1, kind});
    }
}

INLINE void tile_row_of(Tile *t, const Matrix *b, int width, WordKind kind) {
    if (t->rows > TILE_ROWS / 2)
        tiles_multiply(t, b->data, b->stride, width, TILE_ROWS, kind);
    else
        tiles_multiply(t, b->data, b->stride, width, TILE_ROWS / 2, kind);
}

void tile_row(Tile *tile, const Matrix *b, int width) {
    if (HAS_BF16 && tile->kind == WORD_PAIR)
        tile_row_of(tile, b, width, WORD_PAIR);
    else if (is_int16(tile->kind))
        tile_row_of(tile, b, width, WORD_PAIR_INT16);
    else if (LANES == 16 && tile->kind == WORD_QUAD_VNNI)
        tile_row_of(tile, b, width, WORD_QUAD_VNNI);
    else if (tile->kind == WORD_QUAD)
        tile_row_of(tile, b, width, WORD_QUAD);
    else
        tile_row_of(tile, b, width, WORD_FLOAT);
}
