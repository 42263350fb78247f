#include "model/network/layers.h"

Parameter *vector_declare(Scope scope, const char *name, Role role, int size, Initializer init) {
    Parameter *vector = parameter_new(scope, role, 1, size);
    entry_add(scope, name, (Entry){{.shape = {size}}, vector, .init = init});
    return vector;
}

Dense dense_declare_stacked(Scope scope, const char *const *names, int count, int inputs, int outputs, DenseForm form) {
    Dense m = {parameter_new(scope, ROLE_MATRIX, (int64_t)count * outputs, inputs),
               form.no_bias ? NULL : parameter_new(scope, ROLE_VECTOR, 1, count * outputs), form.pointwise};
    Initializer init = init_by_fan_in(inputs);
    for (int64_t i = 0; i < count; i++) {
        Scope layer = scope_enter(scope, "%s", names[i]);
        Entry like = {.init = init, .per_token = form.per_token, .extra_rows = form.extra_rows};
        Entry weight = like, bias = like;
        weight.stored = (StoredTensor){.shape = {outputs, inputs, form.pointwise}};
        weight.parameter = m.weight;
        weight.offset = i * outputs * inputs;
        memcpy(weight.swap, form.swap, sizeof weight.swap);
        entry_add(layer, "weight", weight);
        bias.stored = (StoredTensor){.shape = {outputs}};
        bias.parameter = m.bias;
        bias.offset = i * outputs;
        if (m.bias) entry_add(layer, "bias", bias);
    }
    return m;
}

Dense dense_declare(Scope scope, const char *name, int inputs, int outputs, DenseForm form) {
    return dense_declare_stacked(scope, &name, 1, inputs, outputs, form);
}

Affine affine_declare(Scope scope, const char *name, int width) {
    Scope norm = scope_enter(scope, "%s", name);
    Affine m;
    m.gain = vector_declare(norm, "weight", ROLE_VECTOR, width, (Initializer){.value = 1});
    m.shift = vector_declare(norm, "bias", ROLE_VECTOR, width, (Initializer){0});
    return m;
}

Status affine_standardize(Parameters *p, const Affine *m, const double *mean, const double *deviation, Report *report) {
    int width = m->gain->tensor.cols;
    float *values = NEW(float, width);
    Status status = ST_OK;
    EACH_ENTRY(e, p) {
        if (status != ST_OK || (e->parameter != m->gain && e->parameter != m->shift)) continue;
        status = entry_read(p, e, p->weights, values, report);
        for (int i = 0; i < width; i++)
            values[i] = (float)((values[i] - (e->parameter == m->shift ? mean[i] : 0)) / deviation[i]);
        entry_load(p, e, values, (Origin){.loaded = true});
    }
    free(values);
    return status;
}

static Value *dense_activated(Tape *t, const Dense *m, Value *x, Activation activation, Drop drop) {
    LinearLayer layer = {use(t, m->weight), use(t, m->bias), .is_convolution = m->pointwise};
    const Adapter *a = &m->weight->adapter;
    if (a->down) {
        Value *thin = linear(t, x, use(t, a->down), NULL);
        layer.thin = blend(t, (Term){thin, a->scale}, (Term){thin, 0}, thin->tensor.type);
        layer.up = use(t, a->up);
    }
    return linear_layer(t, x, layer, activation, drop);
}

Value *dense(Tape *t, const Dense *m, Value *x) { return dense_activated(t, m, x, ACT_NONE, NO_DROP); }

Branch dense_branch(Tape *t, const Dense *m, Value *x, float scale, Drop drop) {
    return (Branch){dense(t, &(Dense){.weight = m->weight, .pointwise = m->pointwise}, x), use(t, m->bias), scale,
                    drop};
}

Branch dense_pair(Tape *t, const Dense *inner, Drop between, const Dense *outer, Value *x, float scale, Drop drop) {
    if (inner->weight->adapter.down || outer->weight->adapter.down)
        return dense_branch(t, outer, dense_activated(t, inner, x, ACT_SWISH, between), scale, drop);
    Value *y = linear_swish_linear(t, x, use(t, inner->weight), use(t, inner->bias), between, use(t, outer->weight));
    return (Branch){y, use(t, outer->bias), scale, drop};
}
