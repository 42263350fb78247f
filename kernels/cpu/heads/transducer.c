/* The joint network and the transducer loss. A thread takes a tile of cells from their hidden values to whatever is
 * wanted of their logits while they are in its cache, with weights that were packed once. */
#include "kernels/cpu/heads/joint.h"
#include "kernels/cpu/heads/lattice.h"

enum {
    TILE = 128,                 /* cells */
    GRADIENT_COPIES = 64 << 20, /* the most floats for the parts' own sums of the weights' gradient */
};

typedef struct {
    int frame, label; /* rows of f and g */
    int column;       /* the label row's place in its utterance */
    int64_t number;   /* in the lattices laid end to end */
} Cell;

typedef struct {
    const Joint *joint;
    int width, outputs;
    Matrix weight;         /* packed [width, outputs] */
    Matrix hidden, logits; /* [tiles * TILE, width] and [tiles * TILE, outputs] F32 */
} Network;

static Network network_carve(const Joint *j, int tiles, Carver *scratch) {
    Network n = {j, j->weight.cols, (int)j->weight.rows};
    n.weight = matrix_carve_packed(scratch, j->weight.type, n.width, n.outputs);
    n.hidden = matrix_carve(scratch, HAS_PAIRS ? n.weight.type : F32, (int64_t)tiles * TILE, n.width);
    n.logits = matrix_carve(scratch, F32, (int64_t)tiles * TILE, n.outputs);
    return n;
}

static void network_pack(const Cpu *cpu, const Network *n) {
    matrix_pack(cpu, n->weight, transposed(data_matrix(&n->joint->weight)), n->width, n->outputs);
}

static Matrix tile_of(Matrix tiles, Part part) { return matrix_from(tiles, (int64_t)part.thread * TILE, 0); }

/* Fills the thread's hidden values and logits, and returns the logits. */
static Matrix network_run(const Network *n, Part part, const Cell *cells, int count) {
    const Joint *j = n->joint;
    Matrix hidden = tile_of(n->hidden, part), logits = tile_of(n->logits, part);
    for (int i = 0; i < count; i++)
        joint_hidden(j, cells[i].frame, cells[i].label, cells[i].column, matrix_row(hidden, i));
    gemm(part.workspace, &(Gemm){count, n->outputs, n->width, hidden, n->weight, logits, bias_matrix(&j->bias)});
    return logits;
}

/* The columns of a frame that the backward pass keeps. */
typedef struct {
    int first, end;
} Run;

typedef struct {
    const Transducer *loss;
    bool has_backward;
    Network network;
    Arcs *arcs;   /* saved, [cells]: log-probabilities, and then posteriors */
    float *spans; /* saved, [cells, durations]: log-probabilities, and then slopes */
    Run *runs;    /* saved, [frame rows] */

    double *beta, *alpha; /* [cells]; without durations alpha is only [label rows] */

    int parts;
    int *first_frame;        /* [parts + 1] */
    Matrix weight;           /* packed [outputs, width] */
    Matrix dlogits, dhidden; /* a tile for each thread */
    Matrix df;               /* [frame rows, width] F32 */
    Matrix dg;               /* F32: each part's own sums for its utterances' label rows, moved down to make room */
    Partials dweight, dbias;
} Plan;

static Plan plan(const Cpu *cpu, const Call *call, bool backward, Carver *saved, Carver *scratch) {
    const Transducer *t = &call->transducer;
    const Tensor *weight = &t->joint.weight;
    Plan p = {t, call->has_backward, .parts = (int)MIN(cpu->threads, CEIL_DIV(t->cells, TILE))};
    p.arcs = carve(saved, t->cells, sizeof(Arcs));
    p.spans = carve(saved, t->cells * t->joint.durations.count, sizeof(float));
    p.runs = carve(saved, t->frames.rows, sizeof(Run));
    if (backward) p.parts = (int)MIN(p.parts, CEIL_DIV(GRADIENT_COPIES, tensor_count(weight)));
    p.network = network_carve(&t->joint, p.parts, scratch);
    if (!backward) {
        p.beta = carve(scratch, t->cells, sizeof(double));
        p.alpha = carve(scratch, t->joint.durations.count ? t->cells : t->labels.rows, sizeof(double));
        return p;
    }
    int width = p.network.width, outputs = p.network.outputs;
    p.first_frame = carve(scratch, p.parts + 1, sizeof(int));
    p.weight = matrix_carve_packed(scratch, weight->type, outputs, width);
    bool narrow = p.network.hidden.type == BF16;
    p.dlogits = narrow ? matrix_carve(scratch, BF16, p.parts * TILE, outputs) : p.network.logits;
    p.dhidden = matrix_carve(scratch, F32, p.parts * TILE, width);
    p.df = matrix_carve(scratch, F32, t->frames.rows, width);
    p.dg = matrix_carve(scratch, F32, t->labels.rows + (int64_t)(p.parts - 1) * t->labels.longest, width);
    p.dweight = partials_carve(scratch, p.parts, tensor_count(weight));
    p.dbias = partials_carve(scratch, p.parts, outputs);
    return p;
}

static Needs transducer_needs(const Device *device, const Call *call) {
    Carver saved = {0}, forward = {0}, backward = {0};
    plan(cpu_of(device), call, false, &saved, &forward);
    plan(cpu_of(device), call, true, &(Carver){0}, &backward);
    return (Needs){saved.used, forward.used, backward.used};
}

static Cell cell_at(const Transducer *t, int frame, int column) {
    int utterance = t->frames.owner[frame];
    int64_t row = (int64_t)(frame - t->frames.start[utterance]) * packing_length(&t->labels, utterance);
    return (Cell){frame, t->labels.start[utterance] + column, column, t->cell_start[utterance] + row + column};
}

static float *spans_at(const Plan *p, int64_t cell) { return p->spans + cell * p->loss->joint.durations.count; }

static void score_tile(const void *job, Part part) {
    const Plan *p = job;
    const Transducer *t = p->loss;
    int count = (int)(part.end - part.first), last = joint_blank(&t->joint);
    Cell cells[TILE] = {0};
    for (int i = 0, utterance = 0; i < count; i++) {
        while (t->cell_start[utterance + 1] <= part.first + i) utterance++;
        int64_t within = part.first + i - t->cell_start[utterance], columns = packing_length(&t->labels, utterance);
        cells[i] = cell_at(t, t->frames.start[utterance] + (int)(within / columns), (int)(within % columns));
    }
    Matrix logits = network_run(&p->network, part, cells, count);
    for (int i = 0; i < count; i++) {
        float *z = matrix_row(logits, i).data, blank = z[last], label = z[t->targets[cells[i].label]];
        LogSumExp n = log_sum_exp_of(z, last + 1);
        p->arcs[cells[i].number] = (Arcs){log_probability(n, blank), log_probability(n, label)};
        if (uses_durations(t)) score_durations(&t->joint, z, spans_at(p, cells[i].number));
    }
}

/* Posteriors that are not finite are kept, so that the gradient is not finite either and the update is skipped. */
static Run run_kept(const Arcs *arcs, int columns, float threshold) {
    Run run = {0, columns};
    while (run.end > 0 && arcs[run.end - 1].blank + arcs[run.end - 1].label <= threshold) run.end--;
    while (run.first < run.end && arcs[run.first].blank + arcs[run.first].label <= threshold) run.first++;
    return run;
}

/* These return the loss, and leave the posteriors if a backward pass follows. */
static float solve_plain(const Plan *p, int utterance, int frames, int columns) {
    int64_t first = p->loss->cell_start[utterance];
    Lattice lattice = {frames, columns, p->arcs + first, p->beta + first};
    double likelihood = lattice_likelihood(&lattice);
    if (p->has_backward) lattice_posteriors(&lattice, p->alpha + p->loss->labels.start[utterance]);
    return (float)-likelihood;
}

static float solve_tdt(const Plan *p, int utterance, int frames, int columns) {
    const Transducer *t = p->loss;
    int64_t first = t->cell_start[utterance];
    TdtLattice lattice = {&t->joint.durations, t->sigma,           frames,           columns,
                          p->arcs + first,     spans_at(p, first), p->alpha + first, p->beta + first};
    lattice_tdt_beta(&lattice);
    if (p->has_backward) lattice_tdt_posteriors(&lattice);
    return tdt_loss(&lattice);
}

static void solve_utterance(const void *job, Part part) {
    const Plan *p = job;
    const Transducer *t = p->loss;
    int u = part.index, frames = packing_length(&t->frames, u), columns = packing_length(&t->labels, u);
    ((float *)t->loss.data)[u] = (uses_durations(t) ? solve_tdt : solve_plain)(p, u, frames, columns);
    if (!p->has_backward) return;
    int64_t kept = 0;
    for (int frame = t->frames.start[u]; frame < t->frames.start[u + 1]; frame++) {
        p->runs[frame] = run_kept(p->arcs + cell_at(t, frame, 0).number, columns, t->threshold);
        kept += p->runs[frame].end - p->runs[frame].first;
    }
    if (t->kept.data) ((float *)t->kept.data)[u] = (float)kept;
}

static void transducer_forward(Device *device, const Call *call) {
    const Cpu *cpu = cpu_of(device);
    const Transducer *t = &call->transducer;
    Plan p = plan(cpu, call, false, &(Carver){call->saved}, &(Carver){call->scratch});
    network_pack(cpu, &p.network);
    parallel(cpu, t->cells, (int)CEIL_DIV(t->cells, TILE), score_tile, &p);
    parallel(cpu, t->frames.count, t->frames.count, solve_utterance, &p);
}

/* Gives each part whole frames, with about as many kept cells as the others. */
static void share_frames(const Plan *p) {
    int frames = p->loss->frames.rows, frame = 0;
    int64_t total = 0, so_far = 0;
    for (int i = 0; i < frames; i++) total += p->runs[i].end - p->runs[i].first;
    for (int part = 0; part < p->parts; part++) {
        for (; so_far < total * part / p->parts; frame++) so_far += p->runs[frame].end - p->runs[frame].first;
        p->first_frame[part] = frame;
    }
    p->first_frame[p->parts] = frames;
}

/* Neighbouring parts share at most one utterance, so moving each down by the longest keeps them apart. */
static Row dg_row(const Plan *p, int part, int label) {
    return f32_row(matrix_row(p->dg, label + (int64_t)part * p->loss->labels.longest).data);
}

/* The label rows of the utterances that a part has frames of. */
static Run part_labels(const Plan *p, int part) {
    const Transducer *t = p->loss;
    int first = p->first_frame[part], end = p->first_frame[part + 1];
    if (first == end) return (Run){0};
    return (Run){t->labels.start[t->frames.owner[first]], t->labels.start[t->frames.owner[end - 1] + 1]};
}

static void logits_backward(const Plan *p, Cell cell, float *z, Row dz, float *dbias) {
    const Transducer *t = p->loss;
    int symbols = joint_blank(&t->joint) + 1, target = t->targets[cell.label]; /* the tokens and the blank */
    float blank = p->arcs[cell.number].blank, label = p->arcs[cell.number].label * (1 + t->fastemit), top;
    float share = (blank + label) / row_exponentiate(z, symbols, &top), limit = t->clamp > 0 ? t->clamp : INFINITY;
    float scale = ((float *)t->loss.grad)[t->frames.owner[cell.frame]];
    for (int c = 0; c < symbols; c += LANES) {
        Vec d = load(f32_row(z), c, symbols) * share;
        if (target >= c && target < c + LANES) d -= only_if(lane_numbers() == target - c, splat(label));
        if (symbols <= c + LANES) d -= only_if(lane_numbers() == symbols - 1 - c, splat(blank));
        d = vec_min(splat(limit), vec_max(splat(-limit), d)) * scale;
        store(dz, c, symbols, d);
        *(Vec *)(dbias + c) += d;
    }
    for (int c = 0, count = t->joint.durations.count; c < count; c += LANES) {
        Vec d = t->plain ? (Vec){0} : load(f32_row(spans_at(p, cell.number)), c, count) * scale;
        store(row_from(dz, symbols), c, count, d);
        store_sum(f32_row(dbias + symbols), c, count, d);
    }
}

static void tile_backward(const Plan *p, Part part, const Cell *cells, int count) {
    const Joint *j = &p->loss->joint;
    int width = p->network.width, outputs = p->network.outputs;
    Matrix logits = network_run(&p->network, part, cells, count), hidden = tile_of(p->network.hidden, part);
    Matrix dlogits = tile_of(p->dlogits, part), dhidden = tile_of(p->dhidden, part);
    Matrix dweight = {p->dweight.sums + part.index * p->dweight.stride, F32, width};
    float *dbias = p->dbias.sums + part.index * p->dbias.stride;
    for (int i = 0; i < count; i++)
        logits_backward(p, cells[i], matrix_row(logits, i).data, matrix_row(dlogits, i), dbias);
    if (j->weight.grad)
        gemm(part.workspace, &(Gemm){outputs, width, count, transposed(dlogits), hidden, dweight, dweight});
    gemm(part.workspace, &(Gemm){count, width, outputs, dlogits, p->weight, dhidden});

    /* A hidden value is zero just where ReLU or dropout stopped it. */
    float scale = j->dropout.threshold ? j->dropout.scale : 1;
    for (int i = 0; i < count; i++) {
        Row h = matrix_row(hidden, i), dh = f32_row(matrix_row(dhidden, i).data);
        Row df = f32_row(matrix_row(p->df, cells[i].frame).data), dg = dg_row(p, part.index, cells[i].label);
        for (int c = 0; c < width; c += LANES) {
            Vec d = only_if(load(h, c, width) != 0, load(dh, c, width) * scale);
            store_sum(df, c, width, d);
            store_sum(dg, c, width, d);
        }
    }
}

static void backward_frames(const void *job, Part part) {
    const Plan *p = job;
    int first = p->first_frame[part.index], end = p->first_frame[part.index + 1], count = 0;
    Run labels = part_labels(p, part.index);
    partials_begin(p->dweight, part.index);
    partials_begin(p->dbias, part.index);
    row_zero(matrix_row(p->df, first), (end - first) * p->df.stride);
    row_zero(dg_row(p, part.index, labels.first), (labels.end - labels.first) * p->dg.stride);
    Cell cells[TILE] = {0};
    for (int frame = first; frame < end; frame++)
        for (int column = p->runs[frame].first; column < p->runs[frame].end; column++) {
            cells[count++] = cell_at(p->loss, frame, column);
            if (count == TILE) tile_backward(p, part, cells, count), count = 0;
        }
    if (count) tile_backward(p, part, cells, count);
    for (int frame = first; frame < end; frame++)
        row_copy(grad_row(&p->loss->joint.f, frame), matrix_row(p->df, frame), p->network.width);
}

/* Adds up a label row's sums in the first part that has it. */
static void sum_labels(const void *job, Part part) {
    const Plan *p = job;
    for (int label = (int)part.first; label < part.end; label++) {
        Row total = dg_row(p, 0, label);
        for (int i = 0, found = 0; i < p->parts; i++) {
            Run labels = part_labels(p, i);
            if (label < labels.first || label >= labels.end) continue;
            if (found++)
                row_add(total, dg_row(p, i, label), p->network.width);
            else
                total = dg_row(p, i, label);
        }
        row_copy(grad_row(&p->loss->joint.g, label), total, p->network.width);
    }
}

static void transducer_backward(Device *device, const Call *call) {
    const Cpu *cpu = cpu_of(device);
    const Joint *j = &call->transducer.joint;
    Plan p = plan(cpu, call, true, &(Carver){call->saved}, &(Carver){call->scratch});
    network_pack(cpu, &p.network);
    matrix_pack(cpu, p.weight, data_matrix(&j->weight), p.network.outputs, p.network.width);
    share_frames(&p);
    parallel(cpu, p.parts, p.parts, backward_frames, &p);
    parallel_rows(cpu, j->g.rows, j->g.cols, sum_labels, &p);
    partials_finish(cpu, p.dweight, &j->weight);
    partials_finish(cpu, p.dbias, &j->bias);
}

const Kernel transducer_kernel = {transducer_needs, transducer_forward, transducer_backward};
