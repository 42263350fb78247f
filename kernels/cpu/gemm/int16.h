/* bf16 operands in block floating point, for AVX2, which multiplies int16 faster than fp32.
 *
 * Within a block of the sum, a row of a or a column of b becomes integers and a scale, which is stored as one more word
 * after them. The scale is the power of two that puts the integers' Euclidean norm just under 2^15, so by
 * Cauchy-Schwarz no dot product can overflow 32 bits. Values over a 128th of the norm stay exact, and the rest move by
 * at most 2^-15 of it. That holds for norms from 2^-58 to 2^64; larger ones give NaN. */
#pragma once

#include "kernels/cpu/simd.h"

INLINE Vec pair_first(Vec pairs) { return (Vec)((Bits)pairs << 16); }
INLINE Vec pair_second(Vec pairs) { return (Vec)((Bits)pairs & 0xFFFF0000); }

/* For each lane of `count` vectors that lie `stride` apart. */
INLINE Vec pairs_sum_squares(const Vec *pairs, int count, int stride) {
    Vec older = {0}, newer = {0}; /* two sums take turns, so that no addition waits for the last */
    for (int i = 0; i < count; i++, pairs += stride) {
        Vec first = pair_first(*pairs), second = pair_second(*pairs), sum = older + (first * first + second * second);
        older = newer, newer = sum;
    }
    return older + newer;
}

/* Turns those vectors into int16, in place, and stores their scales after them. A norm that is not finite gives an
 * infinite scale, and so results of NaN. */
INLINE void pairs_quantize(Vec *pairs, int count, int stride, Vec squares) {
    Vec norm = vec_sqrt(squares + 0x1p-116f); /* more than all the squares that may have been flushed to zero */
    Vec scale = (Vec)((Bits)norm & 0x7F800000) * 0x1p-14f, factor = 1 / scale;
    float shift = 0x1.8p23f; /* adding it leaves the nearest integer in the lowest bits */
    for (int i = 0; i < count; i++, pairs += stride) {
        Bits first = (Bits)(pair_first(*pairs) * factor + shift), second = (Bits)(pair_second(*pairs) * factor + shift);
        *pairs = (Vec)((first & 0xFFFF) | second << 16);
    }
    *pairs = scale;
}

/* Where each lane has a sum of its own. */
INLINE void int16_from_lanes(Vec *pairs, int words, int stride) {
    pairs_quantize(pairs, words, stride, pairs_sum_squares(pairs, words, stride));
}

/* Where the vectors run along the sum, and end in zeros. It overwrites the vector after them. */
INLINE void int16_from_row(Vec *pairs, int words) {
    int count = CEIL_DIV(words, LANES);
    pairs_quantize(pairs, count, 1, splat(lanes_sum(pairs_sum_squares(pairs, count, 1))));
    ((float *)pairs)[words] = pairs[count][0];
}
