/* What the user gave goes through the YAML emitter, and never into a comment, so it stays text. */
#include "app/init/starter.h"

#include <math.h>
#include <string.h>

#include "app/hub/hub.h"
#include "app/init/time_budget.h"

enum { LONGEST_WARMUP = 5000 };

/* One text is written as a scalar, and several as a list. */
static void write_texts(Buffer *yaml, int indent, const char *key, const char *const *texts, size_t count) {
    Pool pool = {0};
    Yaml *map = yaml_new(&pool, YAML_MAP), *list = yaml_new(&pool, YAML_LIST);
    for (size_t i = 0; i < count; i++) yaml_append(&pool, list, yaml_new_text(&pool, texts[i]));
    yaml_set(&pool, map, key, count == 1 ? yaml_new_text(&pool, texts[0]) : list);
    Buffer lines = {0};
    yaml_emit(map, &lines);
    for (char *rest, *line = strtok_r(lines.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        buffer_printf(yaml, "%*s%s\n", indent, "", line);
    free(lines.data);
    pool_free(&pool);
}

static void write_vocabulary(const Starter *s, Buffer *yaml) {
    const VocabularyStep *step = &s->step;
    if (step->lowercase)
        buffer_printf(yaml,
                      "  text_rules: {lowercase: true%s} # the transcripts are in capitals, and the model is not\n",
                      step->turkic ? ", map: {I: ı, İ: i}" : "");
    if (step->fate == VOCABULARY_STAYS) {
        buffer_printf(yaml, "  # The checkpoint's %d tokens spell every transcript, so they stay.\n", s->old_tokens);
        return;
    }
    int size = vocabulary_size(step->vocabulary);
    const char *unit = step->in_jamo ? "jamo and other characters" : "characters";
    buffer_printf(yaml, "  # The checkpoint's tokens cannot spell %.3g%% of the transcripts' characters.\n",
                  100 * step->share_lacking);
    bool is_subwords = vocabulary_has_subwords(step->vocabulary);
    if (step->fate == VOCABULARY_IS_REPLACED)
        buffer_printf(yaml, "  # This vocabulary of %d %s replaces them. `asrtrain tokenizer` makes other kinds.\n",
                      size, is_subwords ? "subwords" : unit);
    else
        buffer_printf(yaml, "  # This vocabulary adds %d %s to them. text_rules can map or delete those instead.\n",
                      size - s->old_tokens, unit);
    buffer_printf(yaml, "  tokenizer:\n    update_tokenizer: true\n");
    write_texts(yaml, 4, "dir", &s->tokenizer_dir, 1);
    buffer_printf(yaml, "  vocabulary_change: %s\n",
                  step->fate == VOCABULARY_IS_REPLACED ? "renew # a fresh predictor and joint learn a new script faster"
                                                       : "keep # the old tokens keep their weights");
    if (step->in_jamo) buffer_printf(yaml, "  use_cer: true\n");
}

/* A script learnt from little speech is short of voices more than of anything else. */
static bool augments(const Recipe *r) { return r->small_head && (!r->cached_layers || r->variants > 1); }

static void write_small_head(const Starter *s, Buffer *yaml) {
    buffer_printf(yaml,
                  "\n  # This little speech teaches a small plain transducer best, and one that reads an inner layer.\n"
                  "  encoder: {n_layers: %d} # of %d\n"
                  "  standardize_encoder_output: true\n"
                  "  decoder: {prednet: {pred_hidden: %d, pred_rnn_layers: 1, dropout: 0.2}}\n"
                  "  joint: {jointnet: {joint_hidden: %d, dropout: 0.1}}\n"
                  "  loss: {loss_name: default}\n"
                  "  aux_ctc: null\n",
                  s->recipe.layers, s->old_layers, SMALL_PREDICTOR, SMALL_JOINT);
}

static void write_what_trains(const Recipe *r, Buffer *yaml) {
    buffer_printf(yaml, "\n");
    if (r->cached_layers || r->head_warmup_steps) buffer_printf(yaml, "  frame_cache:\n");
    if (r->cached_layers)
        buffer_printf(yaml,
                      "    layers: %d # these are frozen, and run only once\n"
                      "    variants: %d # of each clip; any after the first are augmented\n",
                      r->cached_layers, r->variants);
    if (r->head_warmup_steps)
        buffer_printf(yaml, "    head_warmup_steps: %lld # the fresh heads learn alone at first, which is quick\n",
                      (long long)r->head_warmup_steps);
    /* Either way, it is noise on what the heads read that keeps them from learning the clips by heart. */
    if (r->small_head && r->cached_layers == r->layers)
        buffer_printf(yaml, "    dropout: 0.3\n    channel_dropout: 0.2\n    time_dropout: 0.05\n");
    else if (r->small_head && (r->cached_layers || r->head_warmup_steps))
        buffer_printf(yaml, "    channel_dropout: 0.1\n    time_dropout: 0.03\n");
    if (r->small_head && r->cached_layers < r->layers) buffer_printf(yaml, "  encoder_output_dropout: 0.35\n");
    if (r->lora_rank)
        buffer_printf(
            yaml,
            "  lora: {rank: %d, alpha: %d, modules: [linear_q, linear_k, linear_v, linear_out, feed_forward, conv]}\n",
            r->lora_rank, 2 * r->lora_rank);
    buffer_printf(yaml, "  freeze_batch_norm: %s\n", r->freeze_batch_norm ? "true" : "false");
    if (r->cached_layers && r->variants == 1)
        buffer_printf(yaml, "  spec_augment: null\n");
    else if (r->lora_rank || r->small_head)
        buffer_printf(yaml, "  spec_augment: {freq_masks: 2, freq_width: 20, time_masks: 2, time_width: 0.05}\n");
}

static void write_data(const Starter *s, Buffer *yaml) {
    buffer_printf(yaml, "\n  train_ds: # %.3g hours\n", s->hours);
    write_texts(yaml, 4, "manifest_filepath", s->train.items, s->train.count);
    buffer_printf(yaml, "    batch_size: %d # on each device\n    shuffle: true\n", s->recipe.batch_size);
    if (augments(&s->recipe))
        buffer_printf(
            yaml,
            "    augmentor:\n      speed: {prob: 1.0, min_speed_rate: 0.85, max_speed_rate: 1.15, num_rates: -1}\n");
    if (!s->dev.count) return;
    buffer_printf(yaml, "  validation_ds:\n");
    write_texts(yaml, 4, "manifest_filepath", s->dev.items, s->dev.count);
    buffer_printf(yaml, "    batch_size: %d\n", s->recipe.batch_size);
}

static void write_optimizer(const Recipe *r, Buffer *yaml) {
    buffer_printf(yaml,
                  "\n  optim:\n"
                  "    name: adamw\n"
                  "    lr: %.1e # the peak rate, for this model's width and this much speech\n"
                  "    betas: [0.9, 0.98]\n"
                  "    weight_decay: %.1e\n"
                  "    sched:\n"
                  "      name: CosineAnnealing\n"
                  "      warmup_ratio: %.2g # of the run, which is %lld updates on one device\n"
                  "      min_lr: %.1e\n",
                  r->rate, r->weight_decay, fmin(r->small_head ? 0.05 : 0.1, LONGEST_WARMUP / (double)r->updates),
                  (long long)r->updates, r->rate / 100);
    if (r->encoder_rate && r->encoder_rate != r->rate)
        buffer_printf(yaml, "  optim_param_groups: {encoder: {lr: %.1e}}\n", r->encoder_rate);
}

static void write_trainer(const Recipe *r, Buffer *yaml) {
    buffer_printf(yaml, "\ntrainer:\n  precision: bf16-mixed\n");
    long long seconds = (long long)ceil(r->most_seconds);
    if (seconds)
        buffer_printf(yaml,
                      "  max_steps: %lld # what fits the time budget on the machine that ran init\n"
                      "  max_time: '%02lld:%02lld:%02lld:%02lld' # should this one be slower\n"
                      "  check_val_every_n_epoch: null\n"
                      "  val_check_interval: %lld\n",
                      (long long)r->updates, seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60,
                      (long long)CEIL_DIV(r->updates, VALIDATIONS));
    else
        buffer_printf(yaml, "  max_epochs: %d\n  check_val_every_n_epoch: %d\n", r->epochs, MAX(1, r->epochs / 20));
    buffer_printf(yaml, "  gradient_clip_val: 5.0\n  log_every_n_steps: 10\n");
}

static void write_exp_manager(const Starter *s, Buffer *yaml) {
    buffer_printf(yaml, "\nexp_manager:\n");
    write_texts(yaml, 2, "version", &s->version, 1);
    buffer_printf(yaml, "  resume_if_exists: true # the same command goes on where it stopped\n");
    /* A model that is learning a script gets few whole words right, and some scripts have no spaces. */
    if (s->dev.count)
        buffer_printf(yaml, "  checkpoint_callback_params: {monitor: %s, save_best_model: true}\n",
                      s->recipe.novelty == KNOWN_SCRIPT ? "val_wer" : "val_cer");
}

void starter_write(const Starter *s, Buffer *yaml) {
    buffer_printf(
        yaml, "# From `asrtrain init`. What it leaves out of the network and its features comes from the checkpoint.\n"
              "# `asrtrain help --config-keys` lists the other keys.\n");
    write_texts(yaml, 0, "name", &s->name, 1);
    write_texts(yaml, 0, hub_is_name(s->model) ? "init_from_pretrained_model" : "init_from_nemo_model", &s->model, 1);
    buffer_printf(yaml, "\nmodel:\n");
    write_vocabulary(s, yaml);
    if (s->recipe.small_head) write_small_head(s, yaml);
    write_what_trains(&s->recipe, yaml);
    if (s->has_interctc && (s->recipe.cached_layers || s->recipe.small_head)) buffer_printf(yaml, "  interctc: null\n");
    write_data(s, yaml);
    write_optimizer(&s->recipe, yaml);
    write_trainer(&s->recipe, yaml);
    write_exp_manager(s, yaml);
}
