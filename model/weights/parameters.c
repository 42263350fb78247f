#include "model/weights/parameters.h"

#include <assert.h>
#include <float.h>
#include <libdeflate.h>
#include <math.h>

#include "base/hash.h"
#include "kernels/int8.h"

static const char *full_name(Scope scope, const char *name) {
    char *joined = scope.prefix ? string_format("%s.%s", scope.prefix, name) : string_copy(name);
    return string_move_to(&scope.store->pool, joined);
}

Scope scope_enter(Scope outer, const char *format, ...) {
    Buffer name = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&name, format, arguments);
    va_end(arguments);
    Scope inner = outer;
    inner.prefix = full_name(outer, name.data);
    free(name.data);
    return inner;
}

Scope scope_of_module(Parameters *store, Module module, const char *prefix) {
    return (Scope){.store = store, .prefix = prefix, .place = {.module = module}};
}

Parameter *parameter_new(Scope scope, Role role, int64_t rows, int cols) {
    Parameters *p = scope.store;
    Parameter *parameter = pool_new(&p->pool, 1, sizeof *parameter);
    parameter->role = role;
    parameter->place = scope.place;
    parameter->tensor = (Tensor){.type = role == ROLE_MATRIX ? p->type : F32, .rows = rows, .cols = cols};
    parameter->lr = parameter->weight_decay = -1;
    parameter->index = (int)p->parameters.count;
    LIST_PUSH(&p->parameters, parameter);
    return parameter;
}

void entry_add(Scope scope, const char *name, Entry entry) {
    entry.stored.name = full_name(scope, name);
    entry.place = scope.place;
    if (entry.parameter && !entry.parameter->site) entry.parameter->site = hash_text(0, entry.stored.name);
    while (entry.stored.shape[entry.stored.rank]) entry.stored.rank++;
    assert(entry.host ||
           entry.offset + stored_tensor_elements(&entry.stored) <= tensor_count(&entry.parameter->tensor));
    LIST_PUSH(&scope.store->entries, entry);
}

void parameters_freeze_layers(Parameters *p, int layers, int64_t updates) {
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        if (place_is_within(parameter->place, layers))
            parameter->frozen_updates = MAX(parameter->frozen_updates, updates);
    }
}

void parameters_quantize_layers(Parameters *p, int layers) {
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        bool is_in_layers = parameter->place.layer && place_is_within(parameter->place, layers);
        if (is_in_layers && parameter->role == ROLE_MATRIX && int8_suits(&parameter->tensor))
            parameter->tensor.type = I8;
    }
}

static bool is_in_module(const char *name, const char *module) {
    return string_starts_with(name, module) && (name[strlen(module)] == '.' || !name[strlen(module)]);
}

static void apply_rule(Parameters *p, const ModuleRule *rule, Report *report) {
    const Entry *first = p->entries.items, *end = first + p->entries.count;
    bool *named = NEW(bool, p->parameters.count), found = false;
    for (const Entry *e = first; e < end; e++) {
        if (e->host || !is_in_module(e->stored.name, rule->module)) continue;
        found = named[e->parameter->index] = true;
        e->parameter->frozen_updates = MAX(e->parameter->frozen_updates, rule->frozen_updates);
        if (rule->lr >= 0) e->parameter->lr = rule->lr;
        if (rule->weight_decay >= 0) e->parameter->weight_decay = rule->weight_decay;
    }
    for (const Entry *e = first; e < end; e++) {
        if (e->host || !named[e->parameter->index] || is_in_module(e->stored.name, rule->module)) continue;
        report_error(report, ST_CONFIG, rule->at, "%s is trained as one with %s", rule->module, e->stored.name);
        report_fix(report, "name the module that holds both");
        break;
    }
    free(named);
    if (found) return;
    report_error(report, ST_CONFIG, rule->at, "the model has no module %s", rule->module);
    report_fix(report,
               "name encoder, decoder, joint or a part such as encoder.layers.0; `asrtrain inspect --json` lists them");
}

Status parameters_apply_rules(Parameters *p, ModuleRules rules, Report *report) {
    for (size_t i = 0; i < rules.count; i++) apply_rule(p, &rules.items[i], report);
    for (size_t i = 0; i < p->parameters.count; i++)
        if (p->parameters.items[i]->role != ROLE_BUFFER && !p->parameters.items[i]->frozen_updates)
            return report->status;
    return report_error(report, ST_CONFIG, rules.count ? rules.items[0].at : NOWHERE,
                        "every weight is frozen, so nothing would be trained");
}

static bool is_frozen_f32(const Parameter *p) { return p->role != ROLE_BUFFER && !is_trainable(p) && !is_rounded(p); }
static bool is_frozen_vector(const Parameter *p) { return is_frozen_f32(p) && p->role == ROLE_VECTOR; }
static bool is_frozen_matrix(const Parameter *p) { return is_frozen_f32(p) && p->role == ROLE_MATRIX; }
static bool is_frozen_bf16(const Parameter *p) { return !is_trainable(p) && p->tensor.type == BF16; }
static bool is_int8(const Parameter *p) { return p->tensor.type == I8; }
static bool is_buffer(const Parameter *p) { return p->role == ROLE_BUFFER; }

/* Lays the chosen parameters end to end from the offset, and returns their end. */
static int64_t place_from(Parameters *p, int64_t offset, bool (*is_chosen)(const Parameter *)) {
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        if (!is_chosen(parameter)) continue;
        parameter->offset = offset;
        offset += is_int8(parameter) ? (int64_t)ROUND_UP(int8_matrix_bytes(&parameter->tensor), 256)
                                     : parameter_extent(parameter);
    }
    return offset;
}

void parameters_place(Parameters *p) {
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        if (!p->training) parameter->frozen_updates = FROZEN_FOR_GOOD;
        /* The tape goes by whether a gradient is NULL, so until there is memory any other address stands in. */
        if (is_trainable(parameter)) parameter->tensor.grad = parameter;
    }
    p->trainable = place_from(p, 0, is_trainable);
    /* The matrices lie together, so that no page of those that are mapped is ever touched. */
    p->frozen = place_from(p, place_from(p, p->trainable, is_frozen_vector), is_frozen_matrix);
    p->total = place_from(p, p->frozen, is_buffer);
    if (p->type == BF16) p->total_bf16 = place_from(p, p->trainable, is_frozen_bf16);
    p->total_int8 = place_from(p, 0, is_int8);
}

void parameters_freeze(Parameters *p, int64_t update) {
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        if (is_trainable(parameter))
            parameter->tensor.grad = update < parameter->frozen_updates ? NULL : p->grad + parameter->offset;
    }
}

void parameters_forget_gradients(Parameters *p) {
    p->device->zero(p->device, p->grad, p->trainable * sizeof *p->grad);
    for (size_t i = 0; i < p->parameters.count; i++) p->parameters.items[i]->tensor.add = false;
}

size_t parameters_bytes(const Parameters *p) {
    return (p->total + (p->training + p->averaged) * p->trainable) * sizeof(float) + p->total_bf16 * sizeof *p->bf16 +
           p->total_int8;
}

Status parameters_allocate(Parameters *p, Report *report) {
    TRY(device_allocate(p->device, parameters_bytes(p), "weights", (void **)&p->weights, report));
    if (p->training) p->device->zero(p->device, p->weights, parameters_bytes(p));
    float *next = p->weights + p->total;
    if (p->training) p->grad = next, next += p->trainable;
    if (p->averaged) p->average = next, next += p->trainable;
    if (p->type == BF16) p->bf16 = (uint16_t *)next;
    int8_t *int8 = (int8_t *)((uint16_t *)next + p->total_bf16);
    for (size_t i = 0; i < p->parameters.count; i++) {
        Parameter *parameter = p->parameters.items[i];
        Tensor *tensor = &parameter->tensor;
        tensor->data = tensor->type == BF16 ? (void *)(p->bf16 + parameter->offset)
                       : tensor->type == I8 ? (void *)(int8 + parameter->offset)
                                            : p->weights + parameter->offset;
        if (tensor->grad) tensor->grad = p->grad + parameter->offset;
    }
    return ST_OK;
}

void parameters_free(Parameters *p) {
    if (p->weights) p->device->release(p->device, p->weights);
    for (size_t i = 0; i < p->parameters.count; i++) mapping_close(p->parameters.items[i]->mapping);
    free(p->parameters.items);
    free(p->entries.items);
    pool_free(&p->pool);
}

FloatSpan parameters_buffers(const Parameters *p) { return (FloatSpan){p->weights + p->frozen, p->total - p->frozen}; }

uint64_t parameters_fingerprint(const Parameters *p, int layers) {
    uint64_t hash = 0;
    EACH_ENTRY(e, p) {
        /* An adapter starts without effect, and the one integer only counts batches. */
        if (!place_is_within(e->place, layers) || e->of_adapter || e->stored.type == STORED_I64) continue;
        uint32_t crc = e->host ? floats_crc(e->host, stored_tensor_elements(&e->stored)) : e->origin.crc;
        hash = random_key(hash_text(hash, e->stored.name), crc);
        if (!e->host && is_int8(e->parameter)) hash = random_key(hash, I8);
    }
    return hash;
}

/* [any, rows, cols] -> [any, cols, rows]. The caller frees the result. */
static float *swap_axes(const float *from, int64_t count, int rows, int cols) {
    float *to = memory_resize(NULL, count, sizeof *to);
    for (int64_t base = 0; base < count; base += rows * cols)
        for (int r = 0; r < rows; r++)
            for (int c = 0; c < cols; c++) to[base + c * rows + r] = from[base + r * cols + c];
    return to;
}

static size_t entry_bytes(const Entry *entry) {
    return stored_tensor_elements(&entry->stored) *
           (entry->stored.type == STORED_I64 ? sizeof(int64_t) : sizeof(float));
}

static void write_bf16(Parameters *p, int64_t offset, const float *values, int64_t count) {
    uint16_t *rounded = memory_resize(NULL, count, sizeof *rounded);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) rounded[i] = bf16_from_float(values[i]);
    p->device->upload(p->device, p->bf16 + offset, rounded, count * sizeof *rounded);
    free(rounded);
}

/* Where the entry's F32 values are. */
static float *floats_in(const Parameters *p, const Entry *entry, const float *flat) {
    const Parameter *parameter = entry->parameter;
    bool is_mapped = flat == p->weights && parameter->mapping.data;
    return (is_mapped ? (float *)parameter->mapping.data : (float *)flat + parameter->offset) + entry->offset;
}

void entry_write(Parameters *p, const Entry *entry, float *flat, const void *values) {
    if (entry->host) {
        memcpy(entry->host, values, entry_bytes(entry));
        return;
    }
    int64_t count = stored_tensor_elements(&entry->stored), offset = entry->parameter->offset + entry->offset;
    float *swapped = entry->swap[0] ? swap_axes(values, count, entry->swap[0], entry->swap[1]) : NULL;
    if (swapped) values = swapped;
    const Tensor *tensor = &entry->parameter->tensor;
    if (!is_rounded(entry->parameter))
        p->device->upload(p->device, floats_in(p, entry, flat), values, entry_bytes(entry));
    if (flat == p->weights && tensor->type == BF16) write_bf16(p, offset, values, count);
    if (flat == p->weights && tensor->type == I8)
        p->device->quantize(p->device, tensor, entry->offset / tensor->cols, count / tensor->cols, values);
    free(swapped);
}

void entry_load(Parameters *p, Entry *entry, const float *values, Origin origin) {
    entry_write(p, entry, p->weights, values);
    entry->origin = origin;
    if (p->training) entry->origin.crc = floats_crc(values, stored_tensor_elements(&entry->stored));
}

void entry_load_mapped(Parameters *p, Entry *entry, Mapping values, Origin origin) {
    assert(values.data);
    Parameter *parameter = entry->parameter;
    bool is_used_as_stored = !p->device->is_gpu && is_frozen_matrix(parameter) && !entry->swap[0];
    size_t bytes = tensor_count(&parameter->tensor) * sizeof(float);
    /* A whole matrix keeps its file's mapping. The parts of a stacked one are moved side by side. */
    if (is_used_as_stored && !entry->offset && !parameter->mapping.data)
        parameter->mapping = values.bytes == bytes ? values : mapping_reserve(bytes, values);
    if (parameter->mapping.data) {
        parameter->tensor.data = parameter->mapping.data;
        entry->origin = origin;
        if (values.data != parameter->mapping.data) mapping_move(values, floats_in(p, entry, p->weights));
    } else {
        entry_load(p, entry, values.data, origin);
        mapping_close(values);
    }
}

static Status read_bf16(const Parameters *p, int64_t offset, float *values, int64_t count, Report *report) {
    uint16_t *rounded = memory_resize(NULL, count, sizeof *rounded);
    Status status = device_read(p->device, rounded, p->bf16 + offset, count * sizeof *rounded, report);
    for (int64_t i = 0; status == ST_OK && i < count; i++) values[i] = bf16_to_float(rounded[i]);
    free(rounded);
    return status;
}

Status entry_read(const Parameters *p, const Entry *entry, const float *flat, void *values, Report *report) {
    if (entry->host) {
        memcpy(values, entry->host, entry_bytes(entry));
        return ST_OK;
    }
    int64_t count = stored_tensor_elements(&entry->stored), offset = entry->parameter->offset + entry->offset;
    assert(!is_int8(entry->parameter));
    if (is_rounded(entry->parameter))
        TRY(read_bf16(p, offset, values, count, report));
    else
        TRY(device_read(p->device, values, floats_in(p, entry, flat), entry_bytes(entry), report));
    if (entry->swap[0]) {
        float *swapped = swap_axes(values, count, entry->swap[1], entry->swap[0]);
        memcpy(values, swapped, entry_bytes(entry));
        free(swapped);
    }
    return ST_OK;
}

uint32_t floats_crc(const float *values, int64_t count) { return libdeflate_crc32(0, values, count * sizeof *values); }

/* A model is read once through this. One core gets half as much again from memory by reading in several places. */
bool all_finite(const float *values, int64_t count) {
    enum { STREAMS = 8, SHARED_FROM = 1 << 20 /* values that repay waking the other threads */ };
    int64_t each = count / STREAMS;
    int faults = 0;
#pragma omp parallel for simd reduction(| : faults) if (parallel : count >= SHARED_FROM)
    for (int64_t i = 0; i < each; i++) {
#pragma GCC unroll 8
        for (int s = 0; s < STREAMS; s++) faults |= !(fabsf(values[s * each + i]) <= FLT_MAX);
    }
    for (int64_t i = STREAMS * each; i < count; i++) faults |= !isfinite(values[i]);
    return !faults;
}

void entry_initialize(const Entry *entry, uint64_t seed, float *values) {
    Random random = {random_key(seed, RANDOM_WEIGHTS)};
    for (const char *c = entry->stored.name; *c; c++) random.key = random_key(random.key, (unsigned char)*c);
    int64_t count = stored_tensor_elements(&entry->stored);
    Initializer init = entry->init;
    switch (init.kind) {
    case INIT_CONSTANT:
        for (int64_t i = 0; i < count; i++) values[i] = init.value;
        break;
    case INIT_EMBEDDING: /* the last row is the blank's, which NeMo needs to be zero */
        for (int64_t i = 0; i < count; i++) values[i] = i < count - entry->stored.shape[1] ? random_normal(&random) : 0;
        break;
    case INIT_UNIFORM:
    case INIT_LSTM_BIAS:
        for (int64_t i = 0; i < count; i++) values[i] = init.bound * (2 * random_uniform(&random) - 1);
        if (init.kind == INIT_LSTM_BIAS)
            for (int64_t i = count / 4; i < count / 2; i++) values[i] = init.value;
        break;
    }
}
