/* What a warp's instructions compute, lane by lane, as the PTX manual lays them out. */
#include "kernels/cuda/runtime/simt.cuh"
#include "tests/emulation/emulation.h"

namespace emulation {
namespace {

template <typename T>
T &at(void *const *lanes, int lane) {
    return *static_cast<T *>(lanes[lane]);
}

uint32_t row_element(void *const *lanes, int row, int column) {
    return reinterpret_cast<const uint16_t *>(&at<Matrices>(lanes, row).row)[column];
}

float half_of(uint32_t pair, int half) { return __uint_as_float(half ? pair & 0xFFFF0000u : pair << 16); }

} // namespace

void combine_shuffle(void *const *lanes) {
    for (int i = 0; i < WARP; i++)
        at<Shuffle>(lanes, i).result = at<Shuffle>(lanes, at<Shuffle>(lanes, i).source).value;
}

void combine_ballot(void *const *lanes) {
    uint64_t votes = 0;
    for (int i = 0; i < WARP; i++) votes |= at<Shuffle>(lanes, i).value << i;
    for (int i = 0; i < WARP; i++) at<Shuffle>(lanes, i).result = votes;
}

void combine_matrices(void *const *lanes) {
    for (int i = 0; i < WARP; i++)
        for (int m = 0, r = i / 4, c = i % 4 * 2; m < 4; m++)
            at<Matrices>(lanes, i).result[m] = row_element(lanes, 8 * m + r, c) | row_element(lanes, 8 * m + r, c + 1)
                                                                                      << 16;
}

void combine_matrices_transposed(void *const *lanes) {
    for (int i = 0; i < WARP; i++)
        for (int m = 0, r = i / 4, c = i % 4 * 2; m < 4; m++)
            at<Matrices>(lanes, i).result[m] = row_element(lanes, 8 * m + c, r) | row_element(lanes, 8 * m + c + 1, r)
                                                                                      << 16;
}

void combine_mma(void *const *lanes) {
    float a[16][16], b[16][8];
    for (int i = 0; i < WARP; i++) {
        const Mma &lane = at<Mma>(lanes, i);
        for (int half = 0, r = i / 4, c = i % 4 * 2; half < 2; half++) {
            for (int j = 0; j < 4; j++) a[r + j % 2 * 8][c + j / 2 * 8 + half] = half_of(lane.a[j], half);
            for (int j = 0; j < 2; j++) b[c + j * 8 + half][r] = half_of(lane.b[j], half);
        }
    }
    for (int row = 0; row < 16; row++) {
        float products[8] = {};
        for (int k = 0; k < 16; k++)
            for (int column = 0; column < 8; column++) products[column] += a[row][k] * b[k][column];
        for (int column = 0; column < 8; column++)
            at<Mma>(lanes, row % 8 * 4 + column / 2).sum[row / 8 * 2 + column % 2] += products[column];
    }
}

} // namespace emulation
