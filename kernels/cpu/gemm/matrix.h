/* Views of matrices, and a GEMM's arguments. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/simd.h"

/* The columns of a register tile, and so of a panel of the second operand. */
enum { PANEL_VECTORS = LANES == 16 ? 3 : 2, PANEL = PANEL_VECTORS * LANES };

typedef enum {
    ROW_MAJOR,
    TRANSPOSED,
    PACKED, /* by matrix_pack; only for the second operand */
} Layout;

/* A view of a matrix. */
typedef struct {
    void *data;
    DType type;
    int64_t stride; /* elements between stored rows; 0 repeats one row, which makes a bias a matrix */
    Layout layout;
    const int32_t *index; /* optional: where each stored row really is. An operand's may be -1, for a row of zeros. */
} Matrix;

INLINE Matrix data_matrix(const Tensor *t) { return (Matrix){t->data, t->type, t->cols}; }
INLINE Matrix grad_matrix(const Tensor *t) { return (Matrix){t->grad, t->grad_type, t->cols}; }
INLINE Matrix bias_matrix(const Tensor *t) { return (Matrix){t->data, F32, 0}; }
/* What a GEMM into the gradient starts from. */
INLINE Matrix grad_so_far(const Tensor *t) { return t->add ? grad_matrix(t) : (Matrix){0}; }

/* Room for a matrix whose rows are padded to whole vectors. */
INLINE Matrix matrix_carve(Carver *carver, DType type, int64_t rows, int cols) {
    int stride = ROUND_UP(cols, LANES);
    return (Matrix){carve(carver, rows * stride, dtype_size(type)), type, stride};
}

INLINE Matrix transposed(Matrix m) {
    m.layout = TRANSPOSED;
    return m;
}

INLINE Matrix gathered(Matrix m, const int32_t *index) {
    m.index = index;
    return m;
}

INLINE Row matrix_row(Matrix m, int64_t r) {
    return row_from((Row){m.data, m.type}, (m.index ? m.index[r] : r) * m.stride);
}

/* The view that starts at that element. A packed matrix can only be cut between panels. */
INLINE Matrix matrix_from(Matrix m, int64_t row, int64_t col) {
    if (m.layout == PACKED) {
        m.data = (float *)m.data + col * m.stride;
        return m;
    }
    int64_t down = m.layout == TRANSPOSED ? col : row, across = m.layout == TRANSPOSED ? row : col;
    m.data = row_from((Row){m.data, m.type}, across + (m.index ? 0 : down * m.stride)).data;
    if (m.index) m.index += down;
    return m;
}

/* The type in which a kernel best keeps the operands that it makes for a short or thin GEMM, which would not repay
 * a turn into int16. */
INLINE DType operand_type(DType activations) { return HAS_BF16 ? activations : F32; }

/* Some rows and columns of a result. */
typedef struct {
    int64_t row;
    int rows, col, cols;
} Patch;

/* to = from + a b */
typedef struct {
    int64_t m;
    int n;
    int64_t k;
    Matrix a, b;     /* [m, k] and [k, n] */
    Matrix to, from; /* [m, n], row-major. from is optional, and may be to itself. */
    /* Optional: called once for each patch of the result, as soon as it is stored and while it is in the cache. */
    void (*finish)(const void *context, Patch patch);
    const void *context;
    /* Optional: a and b, though given as F32, hold quads of this kind, which k counts. Their stored
     * rows must run along the sum. */
    WordKind quads;
    bool unread; /* nothing reads the result soon, so it may go past the caches */
} Gemm;
