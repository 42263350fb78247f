#include "model/checkpoint/sizes.h"

#include <limits.h>

/* A config key, and the axis of a tensor that shows its value. */
typedef struct {
    const char *key, *tensor;
    int axis;
    bool over_inputs; /* the value is that length over the length of axis 1 */
} Size;

static const Size sizes[] = {
    {"preprocessor.features", "preprocessor.featurizer.fb", 1},
    {"encoder.feat_in", "preprocessor.featurizer.fb", 1},
    {"encoder.subsampling_conv_channels", "encoder.pre_encode.conv.0.weight", 0},
    {"encoder.d_model", "encoder.layers.0.norm_out.weight", 0},
    {"encoder.n_heads", "encoder.layers.0.self_attn.pos_bias_u", 0},
    {"encoder.ff_expansion_factor", "encoder.layers.0.feed_forward1.linear1.weight", 0, .over_inputs = true},
    {"encoder.conv_kernel_size", "encoder.layers.0.conv.depthwise_conv.weight", 2},
    {"decoder.prednet.pred_hidden", "decoder.prediction.embed.weight", 1},
    {"joint.jointnet.joint_hidden", "joint.enc.weight", 0},
};

long layer_named(const char *name) {
    static const char prefix[] = "encoder.layers.";
    return string_starts_with(name, prefix) ? strtol(name + strlen(prefix), NULL, 10) : -1;
}

static long long size_in(const Size *size, const StoredTensor *tensor) {
    return tensor->shape[size->axis] / (size->over_inputs ? MAX(tensor->shape[1], 1) : 1);
}

static long layers_in(const Checkpoint *checkpoint) {
    long top = -1;
    for (size_t i = 0; i < checkpoint_tensor_count(checkpoint); i++)
        top = MAX(top, layer_named(checkpoint_tensor(checkpoint, i)->name));
    return MIN(top, INT_MAX) + 1;
}

Status sizes_check(const Model *m, const LoadRequest *request, const WeightSource *source, Report *report) {
    Buffer overrides = {0};
    bool of_layers = false;
    for (const Size *size = sizes; size < sizes + COUNT(sizes); size++) {
        if (load_source_of(request, m->vocabulary, size->tensor) != source) continue;
        const StoredTensor *found = weight_source_find(source, size->tensor).tensor;
        EACH_ENTRY(e, &m->parameters) {
            if (strcmp(e->stored.name, size->tensor) != 0 || found->rank != e->stored.rank) continue;
            if (size_in(size, found) == size_in(size, &e->stored)) continue;
            buffer_printf(&overrides, " model.%s=%lld", size->key, size_in(size, found));
            of_layers |= layer_named(size->tensor) == 0;
        }
    }
    if (!overrides.size) return ST_OK;
    /* Alone, another number of layers may be meant. */
    long layers = layers_in(source->checkpoint);
    if (of_layers && layers > 0 && layers != m->config.encoder.n_layers)
        buffer_printf(&overrides, " model.encoder.n_layers=%ld", layers);
    report_error(report, ST_INPUT, IN_FILE(checkpoint_path(source->checkpoint)),
                 "this checkpoint and the config give the network different sizes");
    report_fix(report, "add%s", overrides.data);
    free(overrides.data);
    return ST_INPUT;
}
