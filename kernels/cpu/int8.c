/* The linear layer with I8 weights.
 *
 * Each row of the weights and of the input has a scale of its own, which its largest value sets. A few channels of a
 * trained model are far larger than the rest, and would leave those only a few codes. So both rows are first turned by
 * the same orthogonal Hadamard transform, which keeps their dot product and spreads each value over 64 places. */
#include "kernels/int8.h"

#include "kernels/cpu/kernels.h"

enum { RADIX = 8, INPUT_ZERO = 128 /* the input's codes are unsigned */ };

_Static_assert((int)INT8_WIDEST <= WORKER_A_FLOATS, "a row fits the workspace");

/* The arrays that lie end to end at an I8 tensor's data. */
typedef struct {
    int8_t *codes; /* [rows, cols] */
    float *scales; /* [rows] */
    float *sums;   /* [rows] of the codes */
} Int8Matrix;

static Int8Matrix int8_matrix(const Tensor *t) {
    float *scales = (float *)t->data + tensor_count(t) / INT8_QUAD;
    return (Int8Matrix){.codes = t->data, .scales = scales, .sums = scales + t->rows};
}

/* Mixes eight vectors. Two change sign first, or a row's mean would gather in one of the results. */
INLINE void hadamard(Vec *first, int stride) {
    Vec v[RADIX];
    UNROLLED for (int i = 0; i < RADIX; i++) v[i] = first[i * stride] * (i == 3 || i == 7 ? -0.35355339f : 0.35355339f);
    UNROLLED for (int span = 1; span < RADIX; span *= 2) UNROLLED for (int i = 0; i < RADIX; i++) {
        if (i & span) continue;
        Vec sum = v[i] + v[i + span];
        v[i + span] = v[i] - v[i + span], v[i] = sum;
    }
    UNROLLED for (int i = 0; i < RADIX; i++) first[i * stride] = v[i];
}

typedef struct {
    float scale; /* NaN if any value is not finite */
    float sum;   /* of the codes, less their zero */
} Encoding;

/* Writes a byte within zero +- limit for each value of the turned row. */
INLINE Encoding row_encode(void *codes, Row row, int width, float limit, float zero, Workspace *workspace) {
    Vec *turned = (Vec *)workspace->a, largest = {0}, faults = {0}, sum = {0};
    int whole = width / LANES, vectors = CEIL_DIV(width, LANES);
    for (int v = 0; v < vectors; v++) turned[v] = load(row, v * LANES, width);
    for (int v = 0; v + RADIX <= whole; v += RADIX) hadamard(turned + v, 1);
    for (int v = 0; v + RADIX * RADIX <= whole; v += RADIX * RADIX)
        for (int i = 0; i < RADIX; i++) hadamard(turned + v + i, RADIX);
    for (int v = 0; v < vectors; v++)
        largest = vec_max(largest, vec_max(turned[v], -turned[v])), faults += turned[v] * 0;

    float scale = lanes_max(largest) / limit + lanes_sum(faults), factor = scale > 0x1p-100f ? 1 / scale : 0;
    float shift = 0x1.8p23f + zero; /* adding it leaves the nearest integer in the lowest bits */
    for (int v = 0; v < vectors; v++) {
        Vec code = turned[v] * factor + shift;
        store_bytes((char *)codes + v * LANES, width - v * LANES, (Ints)code);
        sum += code - shift;
    }
    return (Encoding){.scale = scale, .sum = lanes_sum(sum)};
}

static WordKind quad_kind(const Cpu *cpu) {
    return cpu->has_amx ? WORD_QUAD_AMX : cpu->has_vnni ? WORD_QUAD_VNNI : WORD_QUAD;
}

typedef struct {
    Int8Matrix matrix;
    int64_t first_row;
    int cols;
    float limit; /* of a code's magnitude */
    const float *values;
} Quantizer;

static void encode_weights(const void *job, Part part) {
    const Quantizer *q = job;
    for (int64_t i = part.first, r = q->first_row + i; i < part.end; i++, r++) {
        Encoding e = row_encode(q->matrix.codes + r * q->cols, f32_row(q->values + i * q->cols), q->cols, q->limit, 0,
                                part.workspace);
        q->matrix.scales[r] = e.scale, q->matrix.sums[r] = e.sum;
    }
}

void int8_quantize(Device *device, const Tensor *matrix, int64_t first_row, int64_t rows, const float *values) {
    const Cpu *cpu = cpu_of(device);
    Quantizer q = {.matrix = int8_matrix(matrix),
                   .first_row = first_row,
                   .cols = matrix->cols,
                   .limit = quad_kind(cpu) == WORD_QUAD ? 63 : 127,
                   .values = values};
    parallel_rows(cpu, rows, matrix->cols, encode_weights, &q);
}

typedef struct {
    const Linear *linear;
    Matrix codes;    /* of x, as words */
    float *scales;   /* of its rows */
    Matrix products; /* F32 */
} Plan;

static Plan plan(const Linear *l, Carver *scratch) {
    Plan p = {.linear = l};
    p.codes = matrix_carve(scratch, F32, l->x.rows, l->x.cols / INT8_QUAD);
    p.scales = carve(scratch, l->x.rows, sizeof *p.scales);
    p.products = l->y.type == F32 ? data_matrix(&l->y) : matrix_carve(scratch, F32, l->y.rows, l->y.cols);
    return p;
}

size_t int8_linear_scratch(const Linear *l) {
    Carver scratch = {0};
    plan(l, &scratch);
    return scratch.used;
}

static void encode_inputs(const void *job, Part part) {
    const Plan *p = job;
    const Tensor *x = &p->linear->x;
    for (int64_t r = part.first; r < part.end; r++)
        p->scales[r] =
            row_encode(matrix_row(p->codes, r).data, data_row(x, r), x->cols, 127, INPUT_ZERO, part.workspace).scale;
}

/* z, which only a backward pass reads, is not written. */
static void decode_products(const void *context, Patch patch) {
    const Plan *p = context;
    const Linear *l = p->linear;
    Int8Matrix weight = int8_matrix(&l->weight);
    Row scales = f32_row(weight.scales), sums = f32_row(weight.sums), bias = f32_row(l->bias.data);
    int end = patch.col + patch.cols;
    for (int64_t r = patch.row; r < patch.row + patch.rows; r++) {
        Row products = f32_row(matrix_row(p->products, r).data), y = data_row(&l->y, r);
        float scale = p->scales[r];
        Mask mask = mask_of(&l->dropout, r, 0);
        for (int c = patch.col; c < end; c += LANES) {
            Vec z = (load(products, c, end) - (float)INPUT_ZERO * load(sums, c, end)) * load(scales, c, end) * scale;
            if (bias.data) z += load(bias, c, end);
            store(y, c, end, l->activation == ACT_SWISH ? dropped(mask, c, swish(z)) : z);
        }
    }
}

void int8_linear(const Cpu *cpu, const Call *call) {
    const Linear *l = &call->linear;
    Plan p = plan(l, &(Carver){call->scratch});
    int words = l->x.cols / INT8_QUAD;
    parallel_rows(cpu, l->x.rows, l->x.cols, encode_inputs, &p);
    gemm_parallel(cpu, &(Gemm){.m = l->y.rows,
                               .n = l->y.cols,
                               .k = words,
                               .a = p.codes,
                               .b = transposed((Matrix){l->weight.data, F32, words}),
                               .to = p.products,
                               .finish = decode_products,
                               .context = &p,
                               .quads = quad_kind(cpu)});
}
