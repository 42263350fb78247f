/* A blocked GEMM around a register tile: the vectors' (tile.h) or AMX's (amx.h).
 *
 * A block of b is packed, and stays in the second-level cache while the rows of a pass by it. With a few hundred rows,
 * the wait for each block would show, so the tile asks memory for the next operands as it works. */
#include "kernels/cpu/gemm/gemm.h"

#include <assert.h>
#include <dnnl.h>

#include "kernels/cpu/gemm/amx.h"
#include "kernels/cpu/gemm/tile.h"

enum {
    BLOCK_WORDS = (8 << 10) * LANES, /* of b */
    INT16_BLOCK_WORDS = 128 << 10,   /* more, since a is quantized again for each block */
    PREFETCH_FROM = 16 << 10,        /* words of b: a smaller block would not repay its prefetches */
    PREFETCH_LINES = 1024,
    AMX_PREFETCH_LINES = 4096, /* its tile has four times the rows */
};

_Static_assert(MAX(BLOCK_WORDS, INT16_BLOCK_WORDS + BLOCK_COLUMNS) <= WORKER_B_FLOATS, "a block fits the workspace");

/* A patch of the result, and a stretch of its sum. */
typedef struct {
    Patch patch;
    int64_t k;
    int depth;
} Block;

/* How a region is cut into blocks. They go along the sum, then across, then down. */
typedef struct {
    const Gemm *gemm;
    Patch region;
    int rows, cols, depth;
    WordKind kind;
    bool prefetches, streams;
    int strip_rows;
} Cut;

static Cut cut_region(const Workspace *workspace, const Gemm *p, Patch region) {
    assert(!HAS_PAIRS || p->b.layout != PACKED || p->a.type == p->b.type);
    Cut c = {p, region, .kind = p->quads ? p->quads : word_kind(workspace, p->a.type == p->b.type ? p->a.type : F32)};
    c.depth = block_depth(p->k, c.kind, p->a.layout);
    int words = packed_words(c.depth, c.kind), unit = IS_AMX(c.kind) ? AMX_TILE : PANEL;
    int most_cols = MIN((is_int16(c.kind) ? INT16_BLOCK_WORDS : BLOCK_WORDS) / words / unit * unit, BLOCK_COLUMNS);
    c.cols = (int)even_block(region.cols, most_cols, unit);
    bool needs_sums = c.depth < p->k && p->to.type != F32;
    c.rows = needs_sums ? (int)even_block(region.rows, WORKER_SUM_FLOATS / most_cols, 1) : region.rows;
    c.prefetches = words * c.cols >= PREFETCH_FROM;
    c.streams = IS_AMX(c.kind) && p->unread && c.depth >= p->k && !p->from.data && p->to.type == F32 &&
                p->to.stride % LANES == 0 && (uintptr_t)p->to.data % sizeof(Vec) == 0;
    /* Nothing asks for the first strip ahead, so it should be short. A transposed one must span several cache lines. */
    c.strip_rows = IS_AMX(c.kind) || (c.prefetches && p->a.layout != TRANSPOSED) ? tile_height(c.kind) : STRIP_ROWS;
    return c;
}

/* Past the region's end, a block has no rows. */
INLINE Block block_at(const Cut *c, int64_t row, int col, int64_t k) {
    int rows = (int)MIN(c->rows, c->region.row + c->region.rows - row);
    int cols = MIN(c->cols, c->region.col + c->region.cols - col);
    return (Block){{row, rows, col, cols}, k, (int)MIN(c->depth, c->gemm->k - k)};
}

INLINE Block block_after(const Cut *c, Block block) {
    Patch p = block.patch;
    if (block.k + block.depth < c->gemm->k) return block_at(c, p.row, p.col, block.k + block.depth);
    if (p.col + p.cols < c->region.col + c->region.cols) return block_at(c, p.row, p.col + p.cols, 0);
    return block_at(c, p.row + p.rows, c->region.col, 0);
}

INLINE Matrix block_b(const Cut *c, const Block *block) {
    Matrix b = matrix_from(c->gemm->b, block->k, block->patch.col);
    if (b.layout == PACKED)
        b.data = (float *)b.data + block->k / c->depth * panel_words(c->depth, c->kind) * panel_width(c->kind);
    return b;
}

/* At most `count` of a block's rows from `first` on or, if it has none there, the first of the next block's. */
INLINE Block block_rows(const Block *block, const Block *next, int first, int count) {
    Block rows = first < block->patch.rows ? *block : *next;
    if (first < block->patch.rows) rows.patch.row += first, rows.patch.rows -= first;
    rows.patch.rows = MIN(rows.patch.rows, count);
    return rows;
}

/* The cache lines that one row of tiles asks for. */
typedef struct {
    int count, most;
    uintptr_t lines[AMX_PREFETCH_LINES + LANES];
} Prefetches;

/* Adds one of `shares` equal parts of the [rows, cols] that a matrix starts with. */
INLINE void prefetches_add(Prefetches *f, Matrix m, int rows, int cols, int share, int shares) {
    typedef uintptr_t Lines __attribute__((vector_size(sizeof(Vec)))); /* a wider one would go through memory */
    enum { AT_ONCE = sizeof(Lines) / sizeof(uintptr_t) };
    Lines offsets = {0};
    UNROLLED for (int i = 0; i < AT_ONCE; i++) offsets[i] = i * CACHE_LINE;
    int stored = m.layout == TRANSPOSED ? cols : rows, count = f->count;
    size_t bytes = (m.layout == TRANSPOSED ? rows : cols) * dtype_size(m.type);
    for (int r = (int64_t)stored * share / shares, end = (int64_t)stored * (share + 1) / shares; r < end; r++) {
        if (m.index && m.index[r] < 0) continue;
        uintptr_t start = (uintptr_t)matrix_row(m, r).data;
        int filled = MIN(count + (int)CEIL_DIV(start % CACHE_LINE + bytes, CACHE_LINE), f->most);
        for (Lines lines = start + offsets; count < filled; count += AT_ONCE, lines += AT_ONCE * CACHE_LINE)
            memcpy(f->lines + count, &lines, sizeof lines);
        count = filled;
    }
    f->count = count;
}

/* The same for a block's part of b. If that is packed, a share is a stretch of each panel. */
INLINE void prefetches_add_b(Prefetches *f, const Cut *c, const Block *block, int share, int shares) {
    Matrix b = block_b(c, block);
    if (b.layout != PACKED) {
        prefetches_add(f, b, block->depth, block->patch.cols, share, shares);
        return;
    }
    int words = panel_words(block->depth, c->kind), stretch = CEIL_DIV(words, shares), first = share * stretch;
    int panel = panel_width(c->kind);
    if (first < words)
        prefetches_add(f, (Matrix){(float *)b.data + first * panel, F32, b.stride * panel},
                       CEIL_DIV(block->patch.cols, panel), stretch * panel, 0, 1);
}

/* For the tiles at that row of a block: the next tiles' results, and a share of the next strip of a and of the next
 * block of b. The most urgent come first, since the tiles may not get through them all. */
static void prefetches_list(Prefetches *f, const Cut *c, const Block *block, const Block *next, int row) {
    const Gemm *p = c->gemm;
    int strip = row - row % c->strip_rows, rows = block->patch.rows, tile = tile_height(c->kind);
    Patch to = block_rows(block, next, row + tile, tile).patch;
    Block a = block_rows(block, next, strip + c->strip_rows, c->strip_rows);
    f->count = 0;
    f->most = IS_AMX(c->kind) ? AMX_PREFETCH_LINES : PREFETCH_LINES;
    if (to.rows && !c->streams) prefetches_add(f, matrix_from(p->to, to.row, to.col), to.rows, to.cols, 0, 1);
    if (a.patch.rows)
        prefetches_add(f, matrix_from(p->a, a.patch.row, a.k), a.patch.rows, a.depth, (row - strip) / tile,
                       CEIL_DIV(MIN(c->strip_rows, rows - strip), tile));
    if (next->patch.rows) prefetches_add_b(f, c, next, row / tile, CEIL_DIV(rows, tile));
    f->lines[f->count] = 0;
}

/* A block's part of b, packed now if it was not before. */
static Matrix block_panels(Workspace *workspace, const Cut *c, const Block *block) {
    Matrix b = block_b(c, block);
    if (b.layout == PACKED) return b;
    Matrix panels = {workspace->b, b.type, panel_words(block->depth, c->kind), PACKED};
    pack_b(panels.data, (int)panels.stride, &b, block->depth, block->patch.cols, c->kind);
    return panels;
}

/* What a patch's sums start from, if anything. */
static Matrix patch_start(const Gemm *p, Patch patch) {
    return p->from.data ? matrix_from(p->from, patch.row, patch.col) : p->from;
}

INLINE void tile_rows_find(void **rows, const Matrix *m, int first, int count) {
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) rows[i] = matrix_row(*m, first + MIN(i, count - 1)).data;
    for (int i = TILE_ROWS; HAS_BF16 && i < count; i++) rows[i] = matrix_row(*m, first + i).data;
}

static void block_multiply(Workspace *workspace, const Cut *c, const Block *block, const Block *next) {
    const Gemm *p = c->gemm;
    Patch patch = block->patch;
    bool last = block->k + block->depth == p->k;
    Matrix b = block_panels(workspace, c, block), result = matrix_from(p->to, patch.row, patch.col);
    Matrix partial = result.type == F32 ? result : (Matrix){workspace->sums, F32, ROUND_UP(patch.cols, LANES)};
    Matrix to = last ? result : partial, from = block->k ? partial : patch_start(p, patch);
    Tile tile = {.words = packed_words(block->depth, c->kind),
                 .kind = c->kind,
                 .to_type = to.type,
                 .from_type = from.type,
                 .streams = c->streams};
    Strip strip;
    Prefetches ahead;
    ahead.lines[0] = ahead.count = 0;
    for (int r = 0, strip_end = 0; r < patch.rows; r += tile_height(c->kind)) {
        Matrix a = matrix_from(p->a, patch.row + r, block->k);
        tile.rows = MIN(tile_height(c->kind), patch.rows - r);
        tile_rows_find(tile.to, &to, r, tile.rows);
        if (from.data) tile_rows_find(tile.from, &from, r, tile.rows);
        if (c->prefetches) prefetches_list(&ahead, c, block, next, r);
        tile.ahead = ahead.lines;
        if (IS_AMX(c->kind)) {
            amx_tile_row(&tile, &a, block->depth, workspace->a, &b, patch.cols, ahead.count);
        } else {
            if (r == strip_end) {
                strip_end = MIN(r + c->strip_rows, patch.rows);
                strip_prepare(&strip, workspace->a, a, strip_end - r, block->depth, c->kind);
                tile.a = strip.rows;
                tile.step = strip.step;
            }
            tile_row(&tile, &b, patch.cols);
            tile.a += TILE_ROWS;
        }
        if (last && p->finish) p->finish(p->context, (Patch){patch.row + r, tile.rows, patch.col, patch.cols});
    }
}

static void region_multiply(Workspace *workspace, const Gemm *p, Patch region) {
    Cut cut = cut_region(workspace, p, region);
    if (IS_AMX(cut.kind)) amx_begin();
    for (Block block = block_at(&cut, region.row, region.col, 0), next; block.patch.rows; block = next) {
        next = block_after(&cut, block);
        block_multiply(workspace, &cut, &block, &next);
    }
}

void gemm(Workspace *workspace, const Gemm *p) { region_multiply(workspace, p, (Patch){0, (int)p->m, 0, p->n}); }

static bool suits_library(const Cpu *cpu, const Gemm *p) {
    if (p->quads || p->a.type != F32 || p->b.type != F32 || p->to.type != F32) return false;
    return p->b.layout == ROW_MAJOR ? cpu->library.backward : cpu->library.forward;
}

/* sgemm serves every shape with the same code. Returns false if it finds no memory. */
static bool region_by_library(const Gemm *p, Patch r) {
    Matrix a = matrix_from(p->a, r.row, 0), b = matrix_from(p->b, 0, r.col);
    Matrix to = matrix_from(p->to, r.row, r.col), from = patch_start(p, r);
    for (int i = 0; from.data && from.data != to.data && i < r.rows; i++)
        row_copy(matrix_row(to, i), matrix_row(from, i), r.cols);
    if (dnnl_sgemm(a.layout == TRANSPOSED ? 'T' : 'N', b.layout == TRANSPOSED ? 'T' : 'N', r.rows, r.cols, p->k, 1,
                   a.data, a.stride, b.data, b.stride, from.data ? 1 : 0, to.data, to.stride) != dnnl_success)
        return false;
    if (p->finish) p->finish(p->context, r);
    return true;
}

/* The result, cut into regions for the threads. */
typedef struct {
    const Gemm *gemm;
    int down, across;
    bool by_library;
} Grid;

/* The grid whose largest region is done soonest. Fetching a column of b or a row of a costs about as much as this many
 * rows or columns of arithmetic. */
static Grid grid_choose(const Gemm *p, int threads) {
    enum { B_COST = 16, A_COST = 8, PACKED_A_COST = 24 };
    Grid best = {p, 1, 1};
    int64_t least = INT64_MAX, tiles = CEIL_DIV(p->m, LANES);
    for (int across = 1; across <= MIN(threads, CEIL_DIV(p->n, LANES)); across++) {
        int down = (int)MIN(threads / across, tiles);
        int64_t rows = CEIL_DIV(tiles, down) * LANES, cols = ROUND_UP(CEIL_DIV(p->n, across), LANES);
        int64_t cost = rows * cols + B_COST * cols + (p->a.layout == TRANSPOSED ? PACKED_A_COST : A_COST) * rows;
        if (cost < least) least = cost, best = (Grid){p, down, across};
    }
    return best;
}

static int64_t grid_line(int64_t size, int unit, int line, int lines) {
    return MIN(CEIL_DIV(size, unit) * line / lines * unit, size);
}

static void grid_work(const void *job, Part part) {
    const Grid *grid = job;
    const Gemm *p = grid->gemm;
    int y = part.index / grid->across, x = part.index % grid->across;
    Patch region = {.row = grid_line(p->m, TILE_ROWS, y, grid->down),
                    .col = (int)grid_line(p->n, LANES, x, grid->across)};
    region.rows = (int)(grid_line(p->m, TILE_ROWS, y + 1, grid->down) - region.row);
    region.cols = (int)grid_line(p->n, LANES, x + 1, grid->across) - region.col;
    if (!grid->by_library || !region_by_library(p, region)) region_multiply(part.workspace, p, region);
}

/* AMX is up to five times slower while its core's other hardware thread is busy. With two regions for each thread, the
 * quicker ones take more. */
static int regions_wanted(const Cpu *cpu, const Gemm *p) {
    bool on_amx = cpu->has_amx && (p->quads || p->a.type == BF16);
    if (on_amx && cpu->threads > 1 && p->m * p->n * p->k >= (int64_t)cpu->threads << 25) return 2 * cpu->threads;
    return parts_for(cpu, p->m * p->n, CEIL_DIV(p->k, 32));
}

void gemm_parallel(const Cpu *cpu, const Gemm *p) {
    Grid grid = grid_choose(p, regions_wanted(cpu, p));
    grid.by_library = suits_library(cpu, p);
    parallel(cpu, grid.down * grid.across, grid.down * grid.across, grid_work, &grid);
}
