/* The tile is two squares by two: registers 0 to 3 hold its sums, 4 and 5 words of a, and 6 and 7 words of b. */
#include "kernels/cpu/gemm/amx.h"

#include "kernels/cpu/gemm/words.h"

#if HAS_BF16

enum { SIDE = LANES, SQUARES = 8 };

typedef Vec Square[SIDE];

void amx_begin(void) {
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1, .row_bytes = {[0 ... SQUARES - 1] = sizeof(Vec)}, .rows = {[0 ... SQUARES - 1] = SIDE}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

/* ---- Packing ---- */

/* From a source whose stored rows run along the sum. Rows past the last repeat it, and their sums are never stored. */
INLINE void squares_along(Vec *to, int words, const Matrix *source, int depth, int count, bool paired,
                          bool transposes) {
    for (int first = 0; first < count; first += SIDE, to += words) {
        Row rows[SIDE];
        for (int i = 0; i < SIDE; i++)
            rows[i] = (Row){operand_row(source, MIN(first + i, count - 1)).data, paired ? BF16 : F32};
        int w = 0;
        for (; w + SIDE <= (paired ? depth / 2 : depth); w += SIDE) {
            Square square;
            UNROLLED for (int i = 0; i < SIDE; i++) square[i] = load_f32((float *)rows[i].data + w, LANES);
            if (transposes) transpose(square);
            UNROLLED for (int i = 0; i < SIDE; i++) to[w + i] = square[i];
        }
        if (w == words) continue;
        for (int i = 0; i < SIDE; i++) to[w + i] = words_along(rows[i], w, depth, paired);
        if (transposes) transpose(to + w);
    }
}

/* From a bf16 source whose stored rows run across the sum. Two squares at once use a whole cache line of each row. */
INLINE void squares_across(Vec *to, int words, const Matrix *source, int depth, int count, bool transposes) {
    for (int w = 0; w < words; w += SIDE) {
        const uint16_t *rows[2 * SIDE];
        for (int i = 0; i < 2 * SIDE; i++) rows[i] = 2 * w + i < depth ? operand_row(source, 2 * w + i).data : zeros;
        for (int c = 0; c < count; c += 2 * SIDE) {
            Vec *left = to + (int64_t)c / SIDE * words + w, *right = left + words;
            bool has_right = c + SIDE < count;
            UNROLLED for (int i = 0; i < SIDE; i++) {
                left[i] = pair_up(rows[2 * i] + c, rows[2 * i + 1] + c, count - c);
                if (has_right) right[i] = pair_up(rows[2 * i] + c + SIDE, rows[2 * i + 1] + c + SIDE, count - c - SIDE);
            }
            if (transposes) transpose(left);
            if (transposes && has_right) transpose(right);
        }
    }
}

static void pack_a(Vec *squares, int words, const Matrix *a, int rows, int depth) {
    if (a->layout == TRANSPOSED)
        squares_across(squares, words, a, depth, rows, true);
    else
        squares_along(squares, words, a, depth, rows, a->type == BF16, false);
}

void amx_pack_b(Vec *squares, int words, const Matrix *b, int depth, int width) {
    if (b->layout == TRANSPOSED)
        squares_along(squares, words, b, depth, width, b->type == BF16, true);
    else
        squares_across(squares, words, b, depth, width, false);
}

/* ---- The tile ---- */

#define LOAD(instruction, r, from)                                                                                     \
    __asm__ volatile(instruction " (%0,%1), %%tmm" #r : : "r"(from), "r"(sizeof(Vec)), "m"(*(const Square *)(from)))
#define STORE(r, to) __asm__ volatile("tilestored %%tmm" #r ", (%1,%2)" : "=m"(to) : "r"(to), "r"(sizeof(Vec)))
#define MULTIPLY(sums, a, b)                                                                                           \
    do {                                                                                                               \
        if (form.kind == WORD_PAIR_AMX) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums);              \
        if (form.kind == WORD_QUAD_AMX) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums);                \
    } while (0)

/* Which tile this is. */
typedef struct {
    bool tall, wide; /* two squares that way */
    WordKind kind;
} Form;

typedef struct {
    const Vec *a, *b;
    int64_t b_words; /* from one square's columns to the next's */
    int ahead_each;  /* prefetches for each square of the sum */
} Operands;

/* b passes once, so it is loaded with the hint that leaves a in the first-level cache. */
INLINE void add_squares(Square sums[2][2], Tile *t, Operands o, Form form) {
    const uintptr_t *ahead = t->ahead;
    __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    for (int w = 0, words = t->words; w < words; w += SIDE) {
        LOAD("tileloadd", 4, o.a + w);
        LOAD("tileloaddt1", 6, o.b + w);
        MULTIPLY(0, 4, 6);
        if (form.wide) LOAD("tileloaddt1", 7, o.b + o.b_words + w);
        if (form.wide) MULTIPLY(1, 4, 7);
        if (form.tall) LOAD("tileloadd", 5, o.a + words + w);
        if (form.tall) MULTIPLY(2, 5, 6);
        if (form.tall && form.wide) MULTIPLY(3, 5, 7);
        for (int i = 0; i < o.ahead_each && *ahead; i++) prefetch(*ahead++);
    }
    t->ahead = ahead;
    STORE(0, sums[0][0]);
    if (form.wide) STORE(1, sums[0][1]);
    if (form.tall) STORE(2, sums[1][0]);
    if (form.tall && form.wide) STORE(3, sums[1][1]);
}

INLINE void store_rows(Square sums[2][2], const Tile *t, int col, int cols, WordKind kind, DType to_type) {
    bool has_from = t->from[0];
    DType from_type = t->from_type;
    for (int i = 0, rows = t->rows; i < rows; i++) {
        Row to = row_from((Row){t->to[i], to_type}, col);
        UNROLLED for (int v = 0; v < 2; v++) {
            if (v * LANES >= cols) continue;
            Vec sum = sums[i / SIDE][v][i % SIDE];
            if (has_integer_sums(kind)) sum = __builtin_convertvector((Ints)sum, Vec);
            if (has_from) sum += load(row_from((Row){t->from[i], from_type}, col), v * LANES, cols);
            store(to, v * LANES, cols, sum);
        }
    }
}

INLINE void stream_rows(Square sums[2][2], const Tile *t, int col) {
    for (int i = 0; i < t->rows; i++)
        UNROLLED for (int v = 0; v < 2; v++)
            stream_f32((float *)t->to[i] + col + v * LANES, sums[i / SIDE][v][i % SIDE]);
}

INLINE void tiles_multiply(Tile *t, Operands o, int width, WordKind kind) {
    bool tall = t->rows > SIDE;
    for (int col = 0; col < width; col += AMX_TILE, o.b += 2 * o.b_words) {
        Square sums[2][2];
        int cols = width - col;
        if (tall && cols > SIDE)
            add_squares(sums, t, o, (Form){true, true, kind});
        else
            add_squares(sums, t, o, (Form){tall, cols > SIDE, kind});
        if (cols < AMX_TILE)
            store_rows(sums, t, col, cols, kind, t->to_type);
        else if (t->streams)
            stream_rows(sums, t, col);
        else if (t->to_type == F32)
            store_rows(sums, t, col, AMX_TILE, kind, F32);
        else
            store_rows(sums, t, col, AMX_TILE, kind, BF16);
    }
}

void amx_tile_row(Tile *tile, const Matrix *a, int depth, float *room, const Matrix *b, int width, int lines) {
    pack_a((Vec *)room, tile->words, a, tile->rows, depth);
    Operands o = {(Vec *)room, b->data, b->stride, CEIL_DIV(lines, CEIL_DIV(width, AMX_TILE) * tile->words / SIDE)};
    if (tile->kind == WORD_PAIR_AMX)
        tiles_multiply(tile, o, width, WORD_PAIR_AMX);
    else
        tiles_multiply(tile, o, width, WORD_QUAD_AMX);
}

#endif
