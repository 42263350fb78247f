/* The checkpoints that a run starts from. Each init_from_* key is a path, a name on the hub, or a map of entries that
 * are applied in order, each with a path and lists to include and exclude. */
#include "app/config/sources.h"

#include <string.h>

#include "app/hub/hub.h"
#include "base/file.h"
#include "base/suggest.h"

/* How a run's checkpoints will name a model, so that they find it from any folder. A run prunes its checkpoints, so
 * none of those can be a base. */
static const char *lasting_name(Pool *pool, const char *path, const Checkpoint *checkpoint) {
    if (checkpoint_metadata(checkpoint, RUN_STATE_KEY)) return NULL;
    if (hub_is_name(path)) return string_copy_to(pool, path);
    const char *name = string_move_to(pool, path_absolute(path));
    return text_is_valid(name, strlen(name)) ? name : NULL;
}

/* A base that has moved is also found beside the checkpoint. */
Status source_open_base(WeightSource *source, Pool *pool, Report *report) {
    const char *path = checkpoint_path(source->checkpoint), *name = source->base_name;
    const char *beside = string_move_to(pool, path_beside(path, path_name(name)));
    if (!path_exists(name) && path_exists(beside))
        name = source->base_name = string_move_to(pool, path_absolute(beside));
    if (path_exists(name) || hub_is_name(name)) return hub_open_checkpoint(name, IN_FILE(path), &source->base, report);
    report_error(report, ST_INPUT, IN_FILE(path),
                 "holds only what its run changed, and the model that it started from is not at %s", name);
    report_fix(report, "put that model back, or copy or link it to %s", beside);
    return ST_INPUT;
}

static Status read_source(WeightSource *source, Pool *pool, const char *path, Report *report) {
    TRY(hub_open_checkpoint(path, source->at, &source->checkpoint, report));
    TRY(checkpoint_vocabulary(source->checkpoint, &source->vocabulary, report));
    TRY(weight_source_read_record(source, report));
    if (source->record) return source_open_base(source, pool, report);
    source->base_name = lasting_name(pool, path, source->checkpoint);
    return ST_OK;
}

WeightSource *source_open(WeightSources *sources, Pool *pool, const char *path, Location at, Report *report) {
    WeightSource source = {.at = at};
    if (read_source(&source, pool, path, report) != ST_OK) {
        weight_source_close(&source);
        return NULL;
    }
    LIST_PUSH(sources, source);
    return &sources->items[sources->count - 1];
}

static WeightSource *open_path(WeightSources *sources, Reader *r, const char *key, const Yaml *node) {
    if (node->faulty) return NULL;
    if (!node->text || !node->text[strspn(node->text, "?")]) {
        report_error(r->report, ST_CONFIG, node->at, "the path in %s is '%s', which names no file", key,
                     node->text ? node->text : "[...]");
        report_fix(r->report, "give the checkpoint to start from, as in %s=model.nemo", key);
        return NULL;
    }
    const char *path = config_expand_home(r->pool, node->text);
    if (path_exists(path) || hub_is_name(path)) return source_open(sources, r->pool, path, node->at, r->report);
    report_error(r->report, ST_INPUT, node->at, "the checkpoint '%s' in %s does not exist", path, key);
    report_fix(r->report, "a relative path starts from the working directory, and a name on the hub is OWNER/NAME");
    return NULL;
}

/* One text stands for a list of one. */
static Strings read_patterns(Reader *r, Yaml *node) {
    if (!node || !config_usable(node)) return (Strings){0};
    size_t count = node->kind == YAML_LIST ? node->count : 1;
    Strings patterns = {.items = pool_new(r->pool, count + 1, sizeof *patterns.items)};
    for (size_t i = 0; i < count; i++) {
        Yaml *item = node->kind == YAML_LIST ? node->items[i] : node;
        if (item->text && item->kind != YAML_NULL)
            patterns.items[patterns.count++] = item->text;
        else if (!item->faulty)
            FAULT(r, item, "%s must be a list of parts of tensor names", node->key);
    }
    return patterns;
}

static void check_entry_keys(Reader *r, const char *key, const Yaml *entry) {
    static const char *const known[] = {"path", "name", "include", "exclude"};
    for (size_t i = 0; i < entry->count; i++) {
        const Yaml *item = entry->items[i];
        Suggestion suggestion = {.typed = item->key};
        for (size_t k = 0; k < COUNT(known); k++) suggestion_offer(&suggestion, known[k]);
        if (suggestion.nearest && !strcmp(suggestion.nearest, item->key)) continue;
        report_warning(r->report, item->key_at, "%s.%s.%s is not a key that asrtrain knows, and has no effect", key,
                       entry->key, item->key);
        if (suggestion.nearest) report_fix(r->report, "did you mean %s?", suggestion.nearest);
    }
}

static void open_entry(WeightSources *sources, Reader *r, const char *key, Yaml *entry) {
    const Yaml *path = yaml_get(entry, "path") ? yaml_get(entry, "path") : yaml_get(entry, "name");
    if (!path) {
        FAULT(r, entry, "%s.%s is not an entry with a path", key, entry->key);
        report_fix(r->report, "write %s: {model0: {path: FILE, include: [encoder]}}", key);
        return;
    }
    check_entry_keys(r, key, entry);
    Yaml *included = yaml_get(entry, "include");
    if (included && included->kind == YAML_LIST && !included->count) {
        FAULT(r, included, "%s.%s.include is empty, so nothing would be loaded", key, entry->key);
        report_fix(r->report, "leave it out to load every tensor");
    }
    Strings include = read_patterns(r, included), exclude = read_patterns(r, yaml_get(entry, "exclude"));
    char *path_key = string_format("%s.%s.%s", key, entry->key, path->key);
    WeightSource *source = open_path(sources, r, path_key, path);
    free(path_key);
    if (!source) return;
    source->include = include;
    source->exclude = exclude;
}

bool sources_open(WeightSources *sources, Reader *r, const Yaml *resolved) {
    static const char *const keys[] = {"init_from_nemo_model", "init_from_ptl_ckpt", "init_from_pretrained_model"};
    const char *chosen = NULL;
    for (size_t i = 0; i < COUNT(keys); i++) {
        Yaml *node = yaml_get(resolved, keys[i]);
        if (!node || (node->kind == YAML_NULL && !node->faulty)) continue;
        if (chosen) {
            FAULT(r, node, "%s and %s exclude each other", chosen, keys[i]);
            report_fix(r->report, "set one of them to null");
            continue;
        }
        chosen = keys[i];
        if (node->kind != YAML_MAP && !yaml_is_missing(node)) open_path(sources, r, chosen, node);
        for (size_t k = 0; node->kind == YAML_MAP && k < node->count; k++)
            open_entry(sources, r, chosen, node->items[k]);
    }
    return chosen != NULL;
}
