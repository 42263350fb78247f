#include "model/checkpoint/load.h"

#include "model/checkpoint/provenance.h"
#include "model/checkpoint/sizes.h"

static bool holds_any(const char *name, Strings parts) {
    for (size_t i = 0; i < parts.count; i++)
        if (strstr(name, parts.items[i])) return true;
    return false;
}

/* The tokens that a source's tensors have rows for, without the blank. */
static int64_t source_tokens(const Vocabulary *vocabulary, const WeightSource *source) {
    if (source->vocabulary) return vocabulary_size(source->vocabulary);
    const StoredTensor *rows = weight_source_find(source, "decoder.prediction.embed.weight").tensor;
    if (!rows) rows = weight_source_find(source, "ctc_decoder.decoder_layers.0.bias").tensor;
    return rows && rows->shape[0] > 0 ? rows->shape[0] - 1 : vocabulary_size(vocabulary);
}

/* A file that cannot name its tokens is taken at its word if it has the right number of them. */
static bool changes_vocabulary(const Vocabulary *vocabulary, const WeightSource *source) {
    if (source->vocabulary) return !vocabulary_equal(source->vocabulary, vocabulary);
    return source_tokens(vocabulary, source) != vocabulary_size(vocabulary);
}

static bool is_wanted(const Vocabulary *vocabulary, const LoadRequest *request, const WeightSource *source,
                      const char *name) {
    if ((source->include.count && !holds_any(name, source->include)) || holds_any(name, source->exclude)) return false;
    bool beyond_encoder = string_starts_with(name, "decoder.") || string_starts_with(name, "joint.") ||
                          string_starts_with(name, "ctc_decoder.");
    return !(beyond_encoder && request->vocabulary_change == VOCABULARY_RENEW &&
             changes_vocabulary(vocabulary, source));
}

const WeightSource *load_source_of(const LoadRequest *request, const Vocabulary *vocabulary, const char *name) {
    for (size_t i = request->source_count; i-- > 0;) {
        const WeightSource *source = &request->sources[i];
        if (weight_source_find(source, name).tensor && is_wanted(vocabulary, request, source, name)) return source;
    }
    return NULL;
}

VocabularyChange load_choose_vocabulary_change(const LoadRequest *request, const Vocabulary *vocabulary,
                                               Report *report) {
    static const char *const heads[] = {"decoder.prediction.embed.weight", "joint.enc.weight",
                                        "ctc_decoder.decoder_layers.0.weight", "decoder.decoder_layers.0.weight"};
    const WeightSource *source = NULL;
    for (size_t i = 0; i < COUNT(heads) && !source; i++) source = load_source_of(request, vocabulary, heads[i]);
    if (!source || !changes_vocabulary(vocabulary, source)) return VOCABULARY_KEEP;
    int known;
    bool keeps = transplant_is_worthwhile(source->vocabulary, vocabulary, &known);
    report_note(report, NOWHERE, "the checkpoint has or can spell %d of the %d tokens, so its heads %s", known,
                vocabulary_size(vocabulary), keeps ? "are kept" : "start fresh, which learns a new script faster");
    report_fix(report, "to %s, set model.vocabulary_change=%s", keeps ? "start them fresh" : "keep them",
               keeps ? "renew" : "keep");
    return keeps ? VOCABULARY_KEEP : VOCABULARY_RENEW;
}

static char *shape_text(const StoredTensor *tensor) {
    Buffer text = {0};
    buffer_printf(&text, "[");
    for (int i = 0; i < tensor->rank; i++) buffer_printf(&text, "%s%lld", i ? ", " : "", (long long)tensor->shape[i]);
    buffer_printf(&text, "]");
    return text.data;
}

/* The rows after the blank's that a source's tensor must have. Training may turn a TDT into a plain transducer, or the
 * reverse, and then only the tokens and the blank keep their rows. */
static int source_extra_rows(const Model *m, const LoadRequest *request, const WeightSource *source, const Entry *entry,
                             const StoredTensor *found) {
    if (request->whole || !entry->per_token || entry->place.module != MODULE_JOINT) return entry->extra_rows;
    int64_t extra = found->shape[0] - source_tokens(m->vocabulary, source) - 1;
    return extra == 0 || (extra > 0 && extra <= DURATIONS_LIMIT && !entry->extra_rows) ? (int)extra : entry->extra_rows;
}

static Status check_shape(const Model *m, const WeightSource *source, const Entry *entry, const StoredTensor *found,
                          int extra_rows, Report *report) {
    StoredTensor wanted = entry->stored;
    if (entry->per_token) wanted.shape[0] = source_tokens(m->vocabulary, source) + 1 + extra_rows;
    if (found->rank == wanted.rank && !memcmp(found->shape, wanted.shape, wanted.rank * sizeof *wanted.shape))
        return ST_OK;
    char *has = shape_text(found), *needs = shape_text(&wanted);
    report_error(report, ST_INPUT, IN_FILE(checkpoint_path(source->checkpoint)),
                 "%s has the shape %s, but the config needs %s", found->name, has, needs);
    report_fix(report, "give the config the checkpoint's sizes, or leave the tensor out with `exclude`");
    free(has);
    free(needs);
    return ST_INPUT;
}

/* values holds fresh rows, over which go those that the source can give. */
static Status carry_rows(const Model *m, const Entry *entry, Origin origin, Provenance *from, float *values,
                         Report *report) {
    float *old = memory_resize(NULL, stored_tensor_elements(origin.tensor), sizeof *old);
    Status status = weight_source_read(from->source, entry->stored.name, &origin, old, report);
    int old_tokens = (int)source_tokens(m->vocabulary, from->source);
    const Vocabulary *tokens =
        changes_vocabulary(m->vocabulary, from->source) ? from->source->vocabulary : m->vocabulary;
    Entry shared = *entry;
    if (from->changes_durations) shared.extra_rows = 0;
    if (status == ST_OK) from->rows = transplant_rows(&shared, tokens, old_tokens, old, m->vocabulary, values);
    free(old);
    return status;
}

/* A run copies even its frozen weights, since over hours their file may change. */
static Status load_by_mapping(Parameters *p, Entry *entry, const WeightSource *source, Origin origin, bool *done,
                              Report *report) {
    Mapping values = {0};
    if (!p->training && !entry->host && entry->parameter->role == ROLE_MATRIX)
        TRY(checkpoint_map_floats(origin.checkpoint, origin.tensor, &values, report));
    *done = values.data;
    Status status = *done ? weight_source_finish(source, entry->stored.name, &origin, values.data, report) : ST_OK;
    if (*done) entry_load_mapped(p, entry, values, origin);
    return status;
}

static Status load_entry(Model *m, const LoadRequest *request, Entry *entry, Provenance *from, float *values,
                         Report *report) {
    const WeightSource *source = from->source = load_source_of(request, m->vocabulary, entry->stored.name);
    if (!source && entry->host) return ST_OK; /* it keeps the value that was computed */
    Origin origin = source ? weight_source_find(source, entry->stored.name) : (Origin){.seed = request->seed};
    int extra_rows = source ? source_extra_rows(m, request, source, entry, origin.tensor) : entry->extra_rows;
    from->changes_durations = extra_rows != entry->extra_rows;
    if (source) TRY(check_shape(m, source, entry, origin.tensor, extra_rows, report));
    if (source && entry->stored.type == STORED_I64)
        return checkpoint_read_integers(origin.checkpoint, origin.tensor, entry->host, report);

    bool by_token =
        source && entry->per_token && (changes_vocabulary(m->vocabulary, source) || from->changes_durations);
    if (!source || by_token) entry_initialize(entry, request->seed, values);
    if (by_token) {
        TRY(carry_rows(m, entry, origin, from, values, report));
        origin = (Origin){.loaded = true};
    } else if (source) {
        bool is_mapped;
        TRY(load_by_mapping(&m->parameters, entry, source, origin, &is_mapped, report));
        if (is_mapped) return ST_OK;
        TRY(weight_source_read(source, entry->stored.name, &origin, values, report));
        if (m->parameters.training && !origin.tensor && entry->parameter->tensor.type == I8) {
            report_error(report, ST_CONFIG, source->at,
                         "%s has an adapter, so it could be delivered only as rounded to int8", entry->stored.name);
            return report_fix(report, "start from that run's .nemo, which has the adapters merged");
        }
    }
    origin.in_base &= source == request->sources;
    entry_load(&m->parameters, entry, values, origin);
    return ST_OK;
}

/* A run's checkpoints depend on a base only where that saves a part of the model worth speaking of. */
static void choose_base(Parameters *p, const LoadRequest *request) {
    p->base = p->training && request->source_count ? string_copy_to(&p->pool, request->sources->base_name) : NULL;
    int64_t all = 0, in_base = 0;
    EACH_ENTRY(e, p) {
        all += stored_tensor_elements(&e->stored);
        if (entry_is_in_base(p, e)) in_base += stored_tensor_elements(&e->stored);
    }
    if (20 * in_base < all) p->base = NULL;
}

static void report_dropped_layers(const Model *m, Location file, long layers, Report *report) {
    int kept = m->config.encoder.n_layers;
    if (!model_heads_are_loaded(m)) {
        report_note(report, file, "the model keeps the first %d of these %ld layers", kept, layers);
        return;
    }
    report_warning(report, file,
                   "the model keeps the first %d of these %ld layers, but its heads were trained on the last", kept,
                   layers);
    report_fix(report, "expect poor scores until they have learnt the new layer, or set model.encoder.n_layers=%ld",
               layers);
}

/* Whether the source gave any tensor of the encoder layer, or else of the module, that the name belongs to. */
static bool gave_part_of(const Model *m, const WeightSource *source, const Provenance *origins, const char *name) {
    size_t module = strcspn(name, ".");
    /* NeMo calls a CTC head `decoder` too, and that is no part of a predictor. */
    if (string_starts_with(name, "decoder.")) module += 1 + strcspn(name + module + 1, ".");
    for (size_t i = 0; i < m->parameters.entries.count; i++) {
        const Entry *entry = &m->parameters.entries.items[i];
        const char *given = entry->stored.name;
        if (origins[i].source == source && !entry->host && !strncmp(given, name, module + 1) &&
            layer_named(given) == layer_named(name))
            return true;
    }
    return false;
}

/* Weights that lose some of those they were trained with, or gain fresh ones among them, compute something else. */
static void report_odd_tensors(const Model *m, const LoadRequest *request, const WeightSource *source,
                               const Provenance *origins, Strings names, const char *what, Report *report) {
    if (!names.count) return;
    bool breaks = false;
    for (size_t i = 0; i < names.count && !breaks; i++) breaks = gave_part_of(m, source, origins, names.items[i]);
    Location file = IN_FILE(checkpoint_path(source->checkpoint));
    char *list = tensor_names_text(names);
    if (breaks && request->strict) {
        report_error(report, ST_CONFIG, file, "is another network than the config's: %s: %s", what, list);
        report_fix(report, "give the config the checkpoint's use_bias, conv_norm_type, subsampling and "
                           "pred_rnn_layers; or, to retrain the weights around the change, add init_strict=false");
    } else {
        report_warning(report, file, "%s: %s", what, list);
    }
    free(list);
}

/* Reports what a source was asked for but lacks, and what it offers that the model has no place for. */
static void report_mismatches(const Model *m, const LoadRequest *request, const WeightSource *source,
                              const Provenance *origins, Report *report) {
    const Checkpoint *checkpoint = source->checkpoint;
    Strings lacking = {0}, spare = {0};
    size_t count = m->parameters.entries.count;
    const StoredTensor **found = NEW(const StoredTensor *, count);
    bool gave_any = false;
    for (size_t i = 0; i < count; i++) {
        const Entry *entry = &m->parameters.entries.items[i];
        const char *name = entry->stored.name;
        found[i] = weight_source_find(source, name).tensor;
        gave_any |= origins[i].source == source;
        bool may_lack = entry->host || entry->of_adapter;
        if (!found[i] && !origins[i].source && !may_lack && is_wanted(m->vocabulary, request, source, name))
            LIST_PUSH(&lacking, name);
    }
    long top_layer = 0;
    for (size_t i = 0; i < checkpoint_tensor_count(checkpoint) && !source->raw; i++) {
        const StoredTensor *tensor = checkpoint_tensor(checkpoint, i);
        if (!is_wanted(m->vocabulary, request, source, tensor->name) ||
            string_starts_with(tensor->name, OPTIMIZER_PREFIX))
            continue;
        top_layer = MAX(top_layer, layer_named(tensor->name));
        if (!request->whole && layer_named(tensor->name) >= m->config.encoder.n_layers) continue;
        size_t place = 0;
        while (place < count && found[place] != tensor) place++;
        if (place == count) LIST_PUSH(&spare, tensor->name);
    }

    Location file = IN_FILE(checkpoint_path(checkpoint));
    char *lacks = tensor_names_text(lacking), *spares = tensor_names_text(spare);
    if (request->whole) {
        if (lacking.count) report_error(report, ST_INPUT, file, "lacks tensors that its config needs: %s", lacks);
        if (spare.count)
            report_error(report, ST_INPUT, file, "has tensors that its config has no place for: %s", spares);
    } else if (!gave_any) {
        report_error(report, ST_CONFIG, source->at, "no tensor would be taken from %s", file.file);
        report_fix(report, "`include` and `exclude` hold parts of names such as encoder, decoder and joint; "
                           "`asrtrain inspect --json` lists the names");
    } else {
        report_odd_tensors(m, request, source, origins, lacking, "it lacks these tensors, which start fresh", report);
        report_odd_tensors(m, request, source, origins, spare, "the model has no place for these tensors", report);
        if (top_layer >= m->config.encoder.n_layers) report_dropped_layers(m, file, top_layer + 1, report);
    }
    free(lacks), free(spares), free(lacking.items), free(spare.items), free(found);
}

Status model_load(Model *m, const LoadRequest *request, Report *report) {
    for (size_t i = 0; i < request->source_count; i++) TRY(sizes_check(m, request, &request->sources[i], report));
    Entry *entries = m->parameters.entries.items;
    size_t count = m->parameters.entries.count;
    int64_t largest = 0;
    for (size_t i = 0; i < count; i++) largest = MAX(largest, stored_tensor_elements(&entries[i].stored));
    float *values = NEW(float, largest);
    Provenance *origins = NEW(Provenance, count);
    Report own = {0};
    for (size_t i = 0; i < count; i++) load_entry(m, request, &entries[i], &origins[i], values, &own);
    for (size_t i = 0; i < request->source_count; i++)
        report_mismatches(m, request, &request->sources[i], origins, &own);
    choose_base(&m->parameters, request);
    if (own.status == ST_OK)
        provenance_report(m, request->sources, request->whole ? 0 : request->source_count, origins, &own);
    free(values);
    free(origins);
    Status status = own.status;
    report_merge(report, &own);
    return status;
}

bool model_needs_sources(const Model *m) {
    EACH_ENTRY(e, &m->parameters)
        if (!e->host && is_rounded(e->parameter) && e->origin.tensor) return true;
    return false;
}
