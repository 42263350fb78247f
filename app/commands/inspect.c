/* asrtrain inspect: what a model file holds. Both forms of output are printed from one JSON description. */
#include <stdio.h>
#include <string.h>

#include <jansson.h>

#include "app/commands/commands.h"
#include "app/hub/hub.h"
#include "app/json.h"

/* The config keys that say most about an architecture, in groups that make a line each. */
static const struct {
    const char *name, *keys[4];
} architecture[] = {
    {"features", {"preprocessor.sample_rate", "preprocessor.features", "preprocessor.normalize"}},
    {"subsampling", {"encoder.subsampling", "encoder.subsampling_factor", "encoder.subsampling_conv_channels"}},
    {"encoder", {"encoder.n_layers", "encoder.d_model", "encoder.conv_kernel_size", "encoder.conv_norm_type"}},
    {"attention", {"encoder.self_attention_model", "encoder.n_heads", "encoder.att_context_size"}},
    {"predictor", {"decoder.prednet.pred_rnn_layers", "decoder.prednet.pred_hidden"}},
    {"joint", {"joint.jointnet.joint_hidden", "joint.num_extra_outputs", "loss.loss_name"}},
};

static const char *last_part(const char *dotted) {
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

static json_t *setting_as_json(const Yaml *node) {
    if (node->kind == YAML_INT) return json_integer(node->integer);
    if (node->kind != YAML_LIST) return node->text ? json_string(node->text) : json_null();
    json_t *list = json_array();
    for (size_t i = 0; i < node->count; i++) json_array_append_new(list, setting_as_json(node->items[i]));
    return list;
}

static json_t *describe_architecture(const Yaml *config) {
    if (!config) return json_null();
    json_t *groups = json_object();
    for (size_t i = 0; i < COUNT(architecture); i++) {
        json_t *group = json_object();
        for (size_t k = 0; k < COUNT(architecture[i].keys) && architecture[i].keys[k]; k++) {
            const Yaml *node = yaml_given(config, architecture[i].keys[k]);
            if (node) json_object_set_new(group, last_part(architecture[i].keys[k]), setting_as_json(node));
        }
        json_object_set_new(groups, architecture[i].name, group);
    }
    return groups;
}

static json_t *describe_vocabulary(const Vocabulary *vocabulary) {
    if (!vocabulary) return json_null();
    return json_pack("{s:s, s:i, s:i}", "kind",
                     vocabulary_kind(vocabulary) == VOCABULARY_CHARACTERS ? "characters" : "sentencepiece", "size",
                     vocabulary_size(vocabulary), "blank_id", vocabulary_blank(vocabulary));
}

/* The rest are buffers: the window, the filterbank and BatchNorm's statistics; or an optimizer's. */
static bool is_parameter(const StoredTensor *tensor) {
    return !stored_type_is_integer(tensor->type) && !string_starts_with(tensor->name, "preprocessor.") &&
           !string_starts_with(tensor->name, OPTIMIZER_PREFIX) &&
           !string_starts_with(last_part(tensor->name), "running_");
}

static json_t *describe_tensor(const StoredTensor *tensor) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++) json_array_append_new(shape, json_integer(tensor->shape[axis]));
    return json_pack("{s:s, s:s, s:o}", "name", tensor->name, "type", stored_type_name(tensor->type), "shape", shape);
}

/* The tensors decide, as published configs describe heads that their model lacks. */
static json_t *describe_heads(const Checkpoint *checkpoint) {
    const Yaml *config = checkpoint_config(checkpoint);
    const char *loss = yaml_get_text(config, "loss.loss_name");
    bool ctc = checkpoint_find(checkpoint, "ctc_decoder.decoder_layers.0.bias") ||
               checkpoint_find(checkpoint, "decoder.decoder_layers.0.bias");
    Buffer text = {0};
    if (checkpoint_find(checkpoint, "joint.enc.bias"))
        buffer_printf(&text, loss && !strcmp(loss, "tdt") ? "TDT" : "RNNT");
    if (ctc) buffer_printf(&text, text.size ? " and CTC" : "CTC");
    if (text.size && checkpoint_find(checkpoint, "prompt_kernel.0.bias"))
        buffer_printf(&text, ", with a language prompt");
    json_t *heads = text.size ? json_string(text.data) : json_null();
    free(text.data);
    return heads;
}

static json_t *describe(const Checkpoint *checkpoint, const Vocabulary *vocabulary) {
    json_t *tensors = json_array(), *modules = json_object();
    json_int_t total = 0;
    for (size_t i = 0; i < checkpoint_tensor_count(checkpoint); i++) {
        const StoredTensor *tensor = checkpoint_tensor(checkpoint, i);
        json_array_append_new(tensors, describe_tensor(tensor));
        if (!is_parameter(tensor)) continue;
        char *module = memory_copy(tensor->name, strcspn(tensor->name, "."));
        json_int_t before = json_integer_value(json_object_get(modules, module));
        json_object_set_new(modules, module, json_integer(before + stored_tensor_elements(tensor)));
        total += stored_tensor_elements(tensor);
        free(module);
    }
    const Yaml *config = checkpoint_config(checkpoint);
    const char *target = yaml_get_text(config, "target");
    return json_pack("{s:s, s:o?, s:o, s:o, s:o, s:I, s:o, s:o}", "container", checkpoint_container(checkpoint),
                     "class", target ? json_string(last_part(target)) : NULL, "heads", describe_heads(checkpoint),
                     "architecture", describe_architecture(config), "vocabulary", describe_vocabulary(vocabulary),
                     "parameters", total, "modules", modules, "tensors", tensors);
}

/* As JSON without its outer quotes, so that a stranger's text cannot send control codes to the terminal. */
static void print_value(const json_t *value) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    int quotes = json_is_string(value);
    if (text) printf("%.*s", (int)strlen(text) - 2 * quotes, text + quotes);
    free(text);
}

static void print_line(const char *label, json_t *value) {
    printf("%-12s ", label);
    if (json_is_null(value))
        printf("not in this file");
    else if (!json_is_object(value))
        print_value(value);
    const char *key, *separator = "";
    json_t *item;
    json_object_foreach(value, key, item) {
        json_t *name = json_string(key);
        printf("%s", separator);
        print_value(name);
        putchar(' ');
        print_value(item);
        json_decref(name);
        separator = ", ";
    }
    putchar('\n');
}

static void print_summary(json_t *description) {
    const char *key, *group_name;
    json_t *value, *group;
    json_object_foreach(description, key, value) {
        if (json_is_array(value))
            printf("%-12s %zu\n", key, json_array_size(value));
        else if (strcmp(key, "architecture") != 0 || json_is_null(value))
            print_line(key, value);
        else
            json_object_foreach(value, group_name, group) {
                if (json_object_size(group)) print_line(group_name, group);
            }
    }
}

static Status command_inspect(const Invocation *call, Report *report) {
    const char *path = NULL;
    bool as_json = false;
    const Option options[] = {
        {NULL, "MODEL", "a model's file or folder, or its name on the hub", .string = &path, .required = true},
        {"json", NULL, "print one JSON object, which also lists every tensor", .flag = &as_json},
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;

    Checkpoint *checkpoint;
    Vocabulary *vocabulary;
    TRY(hub_open_checkpoint(path, NOWHERE, &checkpoint, report));
    Status status = checkpoint_vocabulary(checkpoint, &vocabulary, report);
    json_t *description = describe(checkpoint, vocabulary);
    if (as_json) {
        json_print(json_incref(description));
    } else {
        print_summary(description);
    }
    json_decref(description);
    vocabulary_free(vocabulary);
    checkpoint_close(checkpoint);
    return status;
}

const Command inspect_command = {
    "inspect",
    command_inspect,
    "describe a model file",
    {"asrtrain inspect model.nemo", "asrtrain inspect nvidia/stt_en_conformer_transducer_small --json"},
    "inspect reads no tensor data, so it does not find damage there. Its counts leave out the window, the filterbank "
    "and BatchNorm's statistics. In the JSON, what the file cannot tell is null.",
};
