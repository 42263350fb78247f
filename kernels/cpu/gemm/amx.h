/* The tile and the packing for Intel's matrix unit, AMX.
 *
 * Its registers hold squares of 16 x 16 words, and it multiplies them many times faster than the second-level cache can
 * fill them. So both operands are always packed, into squares that lie end to end along the sum, with zeros past its
 * end: a as [rows / 16, words / 16, row, word], and b as [columns / 16, words, column]. */
#pragma once

#include "kernels/cpu/gemm/tile.h"

/* Before a thread's first tile. */
void amx_begin(void) PER_LEVEL(amx_begin);

/* `words` is the length of the sum that the packed matrix has room for. */
void amx_pack_b(Vec *squares, int words, const Matrix *b, int depth, int width) PER_LEVEL(amx_pack_b);

/* Packs the tile's rows of a into `room`, and takes them across the first `width` columns of a packed b. On the way it
 * asks memory for the tile's addresses ahead, of which there are `lines`. */
void amx_tile_row(Tile *tile, const Matrix *a, int depth, float *room, const Matrix *b, int width, int lines)
    PER_LEVEL(amx_tile_row);
