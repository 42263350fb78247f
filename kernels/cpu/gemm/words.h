/* How the packers read an operand as words. */
#pragma once

#include "kernels/cpu/gemm/pack.h"

/* As long as any row of a block. */
static const uint16_t zeros[2 * BLOCK_COLUMNS];

INLINE Row operand_row(const Matrix *m, int r) {
    return m->index && m->index[r] < 0 ? (Row){(void *)zeros, m->type} : matrix_row(*m, r);
}

/* The words from w on of a row that runs along the sum. */
INLINE Vec words_along(Row row, int w, int depth, bool paired) {
    if (!paired) return load(row, w, depth);
    const uint16_t *pairs = (uint16_t *)row.data + 2 * w;
    int left = depth - 2 * w;
    Vec words = load_f32(pairs, left / 2);
    if (left < 2 * LANES && left % 2)
        words = choose(lane_numbers() == left / 2, (Vec)((Bits){0} + pairs[left - 1]), words);
    return words;
}

/* The words of two rows that run across the sum. n is the number of elements left in them. */
INLINE Vec pair_up(const uint16_t *first, const uint16_t *second, int n) {
    return (Vec)((Bits)load_bf16(first, n) >> 16 | (Bits)load_bf16(second, n));
}
