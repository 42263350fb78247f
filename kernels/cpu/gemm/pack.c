/* Packs the operands of GEMMs. Sources are often far out in memory, so the loops ask for the next rows. */
#include "kernels/cpu/gemm/pack.h"

#include "kernels/cpu/gemm/amx.h"
#include "kernels/cpu/gemm/int16.h"
#include "kernels/cpu/gemm/words.h"

enum { ROWS_AHEAD = 8 };

_Static_assert(STRIP_ROWS *(BLOCK_DEPTH + LANES) <= WORKER_A_FLOATS, "a strip fits the workspace");

/* Packs a source whose rows run across the sum, into panels `vectors` wide that lie `panel_depth` words apart. */
INLINE void pack_across(Vec *panels, int vectors, int panel_depth, const Matrix *source, int depth, int width,
                        bool paired, DType type) {
    for (int w = 0; w < words_in(depth, paired); w++) {
        Row row = {operand_row(source, paired ? 2 * w : w).data, type};
        const uint16_t *next = paired && 2 * w + 1 < depth ? operand_row(source, 2 * w + 1).data : zeros;
        Row soon = {operand_row(source, MIN((paired ? 2 * w : w) + ROWS_AHEAD, depth - 1)).data, type};
        Vec *to = panels + w * vectors;
        for (int c = 0; c < width; to += (int64_t)panel_depth * vectors)
            UNROLLED for (int v = 0; v < vectors && c < width; v++, c += LANES) {
                prefetch((uintptr_t)row_from(soon, c).data);
                to[v] = paired ? pair_up((uint16_t *)row.data + c, next + c, width - c) : load(row, c, width);
            }
    }
}

/* The same for a source whose rows run along the sum. Columns past the last repeat it, and are never stored. */
INLINE void pack_along(Vec *panels, int panel_depth, const Matrix *source, int depth, int width, bool paired,
                       DType type) {
    int words = words_in(depth, paired);
    size_t word_bytes = paired ? sizeof(float) : dtype_size(type), soon = LANES * source->stride * dtype_size(type);
    for (int c = 0; c < width; c += LANES) {
        void *rows[LANES];
        for (int i = 0; i < LANES; i++) rows[i] = operand_row(source, MIN(c + i, width - 1)).data;
        Vec *to = panels + (int64_t)(c / PANEL) * panel_depth * PANEL_VECTORS + c % PANEL / LANES;
        for (int w = 0; w < words; w += LANES) {
            Vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = words_along((Row){rows[i], type}, w, depth, paired);
            /* Rows 4 KiB apart share a set of the first-level cache, and on AVX2's CPUs more would evict these. */
            if (LANES != 8)
                UNROLLED for (int i = 0; i < LANES; i++) prefetch((uintptr_t)rows[i] + soon + w * word_bytes);
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) if (w + i < words) to[(w + i) * PANEL_VECTORS] = square[i];
        }
    }
}

/* Calls an inline function with its last two arguments, paired and type, as constants. */
#define SPECIALISED(paired, type, function, ...)                                                                       \
    (HAS_PAIRS && (paired) ? function(__VA_ARGS__, true, BF16)                                                         \
     : (type) == BF16      ? function(__VA_ARGS__, false, BF16)                                                        \
                           : function(__VA_ARGS__, false, F32))

void pack_b(Vec *panels, int panel_depth, const Matrix *b, int depth, int width, WordKind kind) {
    bool paired = is_pair(kind);
    if (IS_AMX(kind))
        amx_pack_b(panels, panel_depth, b, depth, width);
    else if (b->layout == TRANSPOSED)
        SPECIALISED(paired, b->type, pack_along, panels, panel_depth, b, depth, width);
    else
        SPECIALISED(paired, b->type, pack_across, panels, PANEL_VECTORS, panel_depth, b, depth, width);
    for (int v = 0; is_int16(kind) && v * LANES < width; v++)
        int16_from_lanes(panels + (int64_t)(v / PANEL_VECTORS) * panel_depth * PANEL_VECTORS + v % PANEL_VECTORS,
                         words_in(depth, true), PANEL_VECTORS);
}

void strip_prepare(Strip *strip, float *room, Matrix a, int rows, int depth, WordKind kind) {
    bool paired = is_pair(kind);
    int words = words_in(depth, paired), stored = panel_words(depth, kind);
    strip->step = sizeof(float);
    /* Going down a column in place is fine unless the stride maps it to just a few of the cache's sets. */
    if (a.layout == TRANSPOSED && a.type == F32 && !a.index && a.stride % 128) {
        for (int i = 0; i < rows; i++) strip->rows[i] = (char *)((float *)a.data + i);
        strip->step *= a.stride;
    } else if (a.layout == TRANSPOSED) {
        SPECIALISED(paired, a.type, pack_across, (Vec *)room, 1, stored, &a, depth, rows);
        for (int i = 0; is_int16(kind) && i < rows; i += LANES) int16_from_lanes((Vec *)(room + i * stored), words, 1);
        for (int i = 0; i < rows; i++) strip->rows[i] = (char *)(room + i / LANES * stored * LANES + i % LANES);
        strip->step = sizeof(Vec);
    } else if (paired ? !is_int16(kind) && depth % 2 == 0 : a.type == F32) {
        for (int i = 0; i < rows; i++) strip->rows[i] = operand_row(&a, i).data;
    } else {
        for (int i = 0; i < rows; i++, room += ROUND_UP(stored, LANES)) {
            Row row = operand_row(&a, i);
            for (int w = 0; w < words; w += LANES) *(Vec *)(room + w) = words_along(row, w, depth, paired);
            if (is_int16(kind)) int16_from_row((Vec *)room, words);
            strip->rows[i] = (char *)room;
        }
    }
    /* A tile that overhangs the matrix computes its last row again, and stores the same values in the same place. */
    for (int i = rows; i % TILE_ROWS; i++) strip->rows[i] = strip->rows[rows - 1];
}

Matrix matrix_carve_packed(Carver *carver, DType type, int k, int n) {
    int words = !HAS_PAIRS || type != BF16 ? k
                : HAS_INT16
                    ? words_in(k, true) + CEIL_DIV(k, block_depth(k, WORD_PAIR_INT16, ROW_MAJOR)) /* and scales */
                    : packed_words(k, WORD_PAIR_AMX); /* enough for either tile */
    return (Matrix){carve(carver, (int64_t)words * ROUND_UP(n, PANEL), sizeof(float)), type, words, PACKED};
}

typedef struct {
    Matrix packed, source;
    int k, n;
} Packer;

static void pack_panels(const void *job, Part part) {
    const Packer *j = job;
    int col = (int)part.first * PANEL, end = MIN((int)part.end * PANEL, j->n);
    WordKind kind = word_kind(part.workspace, j->source.type);
    int depth = is_int16(kind) ? block_depth(j->k, kind, ROW_MAJOR) : j->k; /* each block has its own scales */
    for (; col < end; col += BLOCK_COLUMNS) {
        Vec *panels = matrix_from(j->packed, 0, col).data;
        for (int k = 0; k < j->k; k += depth, panels += panel_words(depth, kind) * PANEL_VECTORS) {
            Matrix source = matrix_from(j->source, k, col);
            pack_b(panels, (int)j->packed.stride, &source, MIN(depth, j->k - k), MIN(BLOCK_COLUMNS, end - col), kind);
        }
    }
}

void matrix_pack(const Cpu *cpu, Matrix packed, Matrix source, int k, int n) {
    parallel_rows(cpu, CEIL_DIV(n, PANEL), (int64_t)k * PANEL, pack_panels, &(Packer){packed, source, k, n});
}
