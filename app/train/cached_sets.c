#include "app/train/cached_sets.h"

#include <errno.h>

#include "app/console.h"
#include "base/clock.h"
#include "base/file.h"
#include "data/batching/frame_store.h"

static FrameCache *add_cache(CachedSets *s, Engine *e, const Dataset *dataset, int layers, int variants) {
    if (!layers) return NULL;
    FrameCache *cache = frame_cache_new(e, dataset, layers, variants);
    LIST_PUSH(&s->all, cache);
    size_t arena = frame_cache_arena(cache);
    FramesLacking lacking = frame_cache_lacking(cache);
    s->arena = MAX(s->arena, arena);
    s->bytes += frame_cache_bytes(cache);
    s->lacking_bytes += lacking.bytes;
    s->work += (double)lacking.feature_frames * layers;
    return cache;
}

void cached_sets_open(CachedSets *s, Engine *e, const Dataset *train, HeldOut *validation, int64_t steps_taken) {
    const FrameCacheConfig *config = &e->job.settings.frame_cache;
    if (steps_taken < config->head_warmup_steps) {
        s->warmup = add_cache(s, e, train, e->model->config.encoder.n_layers, 1);
        s->warmup_steps = config->head_warmup_steps;
    }
    s->train = add_cache(s, e, train, config->layers, config->variants);
    for (int i = 0; i < validation->named.count; i++)
        validation->sets[i].cache = add_cache(s, e, &validation->sets[i].data, config->layers, 1);
}

void cached_sets_close(CachedSets *s) {
    for (size_t i = 0; i < s->all.count; i++) frame_cache_free(s->all.items[i]);
    free(s->all.items);
}

Status cached_sets_check(const CachedSets *s, const FrameCacheConfig *config, Report *report) {
    if (!s->all.count) return ST_OK;
    double gb = 1e-9 * (double)s->bytes;
    const char *fewer = config->variants > 1 ? ", or lower model.frame_cache.variants" : "";
    if (gb > config->max_gb) {
        report_error(report, ST_CONFIG, config->at, "the frame cache needs %.3g GB, and model.frame_cache.max_gb is %g",
                     gb, config->max_gb);
        return report_fix(report, "set model.frame_cache.max_gb=%.0f%s", ceil(gb), fewer);
    }
    char *store = frame_cache_folder(config), *file = path_join(store, "file");
    if (s->lacking_bytes && !path_can_be_written(file)) {
        report_error(report, ST_RESOURCE, IN_FILE(store), "cannot write to this folder: %s", strerror(errno));
        report_fix(report, "set model.frame_cache.dir to a folder that you can write to");
    } else if (s->lacking_bytes > path_free_bytes(store)) {
        report_error(report, ST_RESOURCE, IN_FILE(store),
                     "the frame cache needs %.3g GB more, and this disk has %.3g GB free",
                     1e-9 * (double)s->lacking_bytes, 1e-9 * (double)path_free_bytes(store));
        report_fix(report, "set model.frame_cache.dir to a folder on a larger disk%s", fewer);
    }
    free(file);
    free(store);
    return report->status;
}

/* Opening the caches has touched the run's own files, so they are the last to go. */
static void make_room(const FrameCacheConfig *config, int64_t bytes) {
    char *store = frame_cache_folder(config);
    int64_t removed = frame_store_trim(store, (int64_t)(1e9 * config->max_gb) - bytes);
    if (removed)
        console_info("removed %.3g GB of other runs' frames from %s, to stay within model.frame_cache.max_gb",
                     1e-9 * (double)removed, store);
    free(store);
}

typedef struct {
    double started, work, done;
    int layers; /* of the cache being filled */
} FillProgress;

static void show_progress(void *context, int64_t feature_frames) {
    FillProgress *p = context;
    p->done += (double)feature_frames * p->layers;
    double share = MIN(p->done / p->work, 1), elapsed = clock_seconds() - p->started;
    if (elapsed > 1)
        console_progress("caching frames  %.0f%%  eta %s", 100 * share, duration_text(elapsed * (1 / share - 1)).text);
}

/* The ranks meet after each round, so that none waits long enough to take another for lost. */
static Status fill_in_rounds(FrameCache *cache, World *world, FillProgress *progress, Report *report) {
    enum { GROUPS_IN_A_ROUND = 32 }; /* for each rank */
    const Ranks *ranks = world->ranks;
    int64_t round = (int64_t)GROUPS_IN_A_ROUND * ranks->count;
    if (progress) progress->layers = frame_cache_layers(cache);
    for (int64_t start = 0; start < frame_cache_groups(cache); start += round) {
        FillShare own = {start + ranks->rank, start + round, ranks->count, progress ? show_progress : NULL, progress};
        TRY(world_agree(world, frame_cache_fill(cache, own, report), report));
        if (ranks->count == ranks->local_count) continue;
        /* Where the machines do not share the folder, each still lacks the others' groups. */
        FillShare rest = {.first = start + ranks->local_rank, .end = start + round, .stride = ranks->local_count};
        TRY(world_agree(world, frame_cache_fill(cache, rest, report), report));
    }
    return ST_OK;
}

Status cached_sets_fill(CachedSets *s, const Settings *settings, World *world, Report *report) {
    if (!s->all.count) return ST_OK;
    const Ranks *ranks = world->ranks;
    if (ranks->local_rank == 0) make_room(&settings->frame_cache, s->lacking_bytes);
    TRY(world_agree(world, ST_OK, report));

    FillProgress progress = {.started = clock_seconds(), .work = MAX(s->work / ranks->count, 1)};
    bool shows = world_is_root(world) && settings->trainer.enable_progress_bar;
    if (shows && s->lacking_bytes)
        console_info("filling the frame cache, which is %.0f%% full; a stopped run keeps what it has cached",
                     floor(100 - 100.0 * (double)s->lacking_bytes / (double)s->bytes));
    Status status = ST_OK;
    for (size_t i = 0; i < s->all.count && status == ST_OK; i++)
        status = fill_in_rounds(s->all.items[i], world, shows ? &progress : NULL, report);
    console_progress_end();
    return status;
}
