/* Configs in both of NeMo's forms, from the file to the job. */
#include <string.h>

#include "app/config/job.h"
#include "base/file.h"
#include "tests/support/support.h"

static Job job;
static Report report;
static const Settings *const settings = &job.settings;

#define NETWORK                                                                                                        \
    "  preprocessor: {features: 80}\n"                                                                                 \
    "  encoder: {feat_in: 80, n_layers: 2, d_model: 32}\n"                                                             \
    "  decoder: {prednet: {pred_hidden: 8, pred_rnn_layers: 1}}\n"                                                     \
    "  joint: {jointnet: {joint_hidden: 12}}\n"
#define DATA "  train_ds: {manifest_filepath: 'a.json, b.json', batch_size: 4}\n"
#define ONE_STEP "trainer: {max_steps: 1}\n"

static const char whole_model[] =
    "model:\n" NETWORK DATA "  labels: [' ', a, b]\n  optim: {name: adamw, lr: 1e-3}\n" ONE_STEP;
static const char changes_only[] = "model:\n" DATA ONE_STEP;

static int clean_up(void **state) {
    (void)state;
    job_free(&job);
    report_free(&report);
    return 0;
}

/* Splits at spaces. */
static Strings split(const char *text) {
    static char copy[4096];
    static const char *items[32];
    Strings words = {items};
    snprintf(copy, sizeof copy, "%s", text);
    for (char *word = strtok(copy, " "); word; word = strtok(NULL, " ")) items[words.count++] = word;
    return words;
}

static Status load_file(const char *path, const char *format, ...) PRINTF_LIKE(2);
static Status load_file(const char *path, const char *format, ...) {
    char overrides[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(overrides, sizeof overrides, format, arguments);
    va_end(arguments);
    clean_up(NULL);
    return job_load(&job, path, split(overrides), &report);
}

#define load(text, ...) load_file(scratch_file("a.yaml", text), " " __VA_ARGS__)

static Status load_model(const char *path, const char *config, const char *tokenizer, const char *overrides) {
    clean_up(NULL);
    return job_from_model(&job, path, config, tokenizer, split(overrides), &report);
}

static void assert_silent(Status status) {
    assert_ok(status, &report);
    if (report.messages.count) fail_msg("unexpected: %s", report.messages.items[0].what);
}

static Status fill_zero(void *context, size_t index, void *values, Report *unused) {
    (void)context, (void)index, (void)unused;
    *(float *)values = 0;
    return ST_OK;
}

/* A .nemo with the labels x and y, and training keys that asrtrain would refuse. */
static const char *checkpoint(void) {
    const char *path = scratch_path("old.nemo");
    if (path_exists(path)) return path;
    static const char text[] = NETWORK "  train_ds: {is_tarred: true, unk_index: 1, manifest_filepath: old.json}\n"
                                       "  home_made: 1\n"
                                       "  optim: {name: adamw, lr: 2.0, betas: [0.8, 0.9],\n"
                                       "          sched: {name: NoamAnnealing, warmup_steps: 9, min_lr: 1e-6}}\n";
    Pool pool = {0};
    Yaml *config;
    assert_ok(yaml_parse(&pool, text, strlen(text), "old", ST_INPUT, &config, &report), &report);
    Vocabulary *vocabulary = vocabulary_from_labels((const char *[]){"x", "y"}, 2, NOWHERE, &report);
    CheckpointContents contents = {config, vocabulary, &(StoredTensor){"w", STORED_F32, 1, {1}}, 1, fill_zero};
    assert_ok(checkpoint_write(path, &contents, &report), &report);
    vocabulary_free(vocabulary);
    pool_free(&pool);
    return path;
}

static const char *tokenizer_folder(void) {
    Vocabulary *vocabulary = vocabulary_from_labels((const char *[]){"<unk>", " ", "p", "q"}, 4, NOWHERE, &report);
    assert_ok(vocabulary_write_folder(vocabulary, scratch_path("tokenizer"), &report), &report);
    vocabulary_free(vocabulary);
    return scratch_path("tokenizer");
}

static void test_defaults_are_nemos(void **state) {
    (void)state;
    assert_silent(load(whole_model));
    const EncoderConfig *encoder = &settings->model.encoder;
    assert_true(encoder->n_heads == 4 && encoder->subsampling_conv_channels == 32 && encoder->conv_context_left == 15);
    assert_true(encoder->xscaling && encoder->use_bias && encoder->att_context_size.sizes[0][1] == -1);
    assert_true(encoder->dropout_emb == 0.1 && encoder->dropout_att == 0 && encoder->feat_in == 80);
    assert_true(settings->features.window_size == 0.02 && settings->features.log_zero_guard_value == 0x1p-24);
    assert_true(settings->model.loss.occupancy_threshold == 0x1p-30 && settings->model.decoding.max_symbols == 0);
    assert_true(settings->optim.weight_decay == 0.01 && settings->optim.betas[1] == 0.999);
    assert_true(settings->optim.sched.kind == SCHEDULE_CONSTANT && settings->optim.sched.warmup_ratio == -1);
    assert_true(settings->train_ds.manifest_count == 2 && !settings->train_ds.has_unk_index);
    assert_string_equal(settings->train_ds.manifest_filepath[1], "b.json");
    assert_string_equal(settings->exp_manager.name, "default");
    assert_int_equal(settings->validation_ds.manifest_count, 0);
    assert_int_equal(vocabulary_size(job.vocabulary), 3);
}

static void test_how_a_value_is_written(void **state) {
    (void)state;
    assert_ok(load(whole_model, "trainer.val_check_interval=1 trainer.limit_val_batches=1.0 trainer.precision=16 "
                                "model.spec_augment.time_width=0.05 model.preprocessor.preemph=null name=run "
                                "model.encoder.conv_context_size=causal model.encoder.att_context_size=[[6,2]] "
                                "model.encoder.att_context_style=chunked_limited trainer.devices=[2,3] "
                                "trainer.max_steps=1e4 trainer.profiler=simple model.decoding.greedy.max_symbols=7"),
              &report);
    const TrainerConfig *trainer = &settings->trainer;
    assert_true(!trainer->val_check_interval.is_fraction && trainer->limit_val_batches.is_fraction);
    assert_true(trainer->devices == 2 && trainer->first_device == 2 && trainer->max_steps == 10000);
    assert_true(trainer->precision == PRECISION_BF16 && trainer->profiler && settings->model.decoding.max_symbols == 7);
    assert_reported(&report, SEVERITY_NOTE, "precision 16 runs as bf16");
    assert_true(settings->spec_augment.time_width_is_fraction && settings->features.preemph == 0);
    assert_true(settings->model.encoder.conv_context_left == 30 &&
                settings->model.encoder.att_context_size.sizes[0][0] == 6);
    assert_string_equal(settings->exp_manager.name, "run");
}

#define LOCAL "model.encoder.self_attention_model=rel_pos_local_attn "

static void test_each_mistake_gets_one_error(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"model.encoder.n_heads=7", "n_heads (7) does not divide d_model (32)"},
        {"model.encoder.n_heads=many", "must be a whole number from 1 to 256, not 'many'"},
        {"model.encoder.n_head=2", "did you mean model.encoder.n_heads?"},
        {"model.encoder.dropout=1", "model.encoder.dropout must be"},
        {"model.encoder.d_model=${nowhere}", "refers to a key"},
        {"model.encoder.feat_in=64", "feat_in is 64, but model.preprocessor.features is 80"},
        {"model.encoder.subsampling=stacking", "subsampling is stacking, which asrtrain does not support"},
        {LOCAL, "needs one window of positive size"},
        {LOCAL "model.encoder.att_context_size=[8,4]", "NeMo's own result is faulty"},
        {LOCAL "model.encoder.att_context_size=[8,8] model.encoder.global_tokens=2", "depends on its batch"},
        {LOCAL
         "model.encoder.att_context_size=[8,8] model.encoder.global_tokens=1 model.encoder.global_attn_separate=true",
         "global_attn_separate is true"},
        {"model.encoder.att_context_size=[[4,1],[4,2]] model.encoder.att_context_style=chunked_limited",
         "chunks of 3 frames"},
        {"model.encoder.stochastic_depth_start_layer=9", "past the last"},
        {"model.encoder.subsampling_factor=6", "power of two"},
        {"model.encoder.att_context_size=[[4,1],[2,1]] model.encoder.att_context_probs=[0.5,0.4]", "add up to 1"},
        {"model.encoder.att_context_style=chunked_limited", "limited right context"},
        {"model.encoder.conv_context_size=[3,3]", "a sum of 30"},
        {"model.encoder=5", "must be a section"},
        {"model.loss.loss_name=graph_rnnt", "loss_name is graph_rnnt"},
        {"model.loss.loss_name=tdt", "durations must list"},
        {"model.loss={loss_name:tdt,tdt_kwargs:{durations:[0,2,1]}}", "rising numbers"},
        {"model.loss={loss_name:tdt,tdt_kwargs:{durations:[0,1]}} model.joint.num_extra_outputs=5",
         "the loss has 2 durations"},
        {"model.joint.num_extra_outputs=5", "the loss has 0 durations"},
        {"model.lora.alpha=8", "model.lora.rank is missing"},
        {"model.target=a.EncDecMultiTaskModel", "does not support"},
        {"model.target=a.EncDecCTCModelBPE", "names a CTC-only model"},
        {"model.variational_noise.std=0.1", "variational_noise.std is 0.1"},
        {"model.train_ds.augmentor={time_stretch:{prob:1}}", "augmentor.time_stretch is not an augmentation"},
        {"model.train_ds.sample_rate=8000", "but model.preprocessor.sample_rate is 16000"},
        {"model.train_ds.labels=[a,b,c,d]", "lists 4 labels and the model's vocabulary has 3"},
        {"model.train_ds.unk_index=3", "3 is the blank"},
        {"model.train_ds.blank_index=1", "blank_index can only be -1 or 3"},
        {"model.train_ds.manifest_filepath=null", "names no manifest"},
        {"~model.train_ds.batch_size", "how large a batch is"},
        {"~model.optim", "model.optim is missing"},
        {"+optim.lr=1", "move it to model.optim"},
        {"model.optim.sched={name:CosineAnnealing,warmup_steps:1,warmup_ratio:0.1}", "set the other to null"},
        {"~model.labels", "names no vocabulary"},
        {"model.tokenizer.model_path=nemo:a_tokenizer.model", "names no vocabulary"},
        {"model.tokenizer.update_tokenizer=true", "model.tokenizer.dir is not set"},
        {"trainer.val_check_interval=2.0", "a share from 0.0 to 1.0"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(load(whole_model, "%s", cases[i][0]), ST_CONFIG);
        assert_reported(&report, SEVERITY_ERROR, cases[i][1]);
        if (report.messages.count > 1) fail_msg("%s also gave: %s", cases[i][0], report.messages.items[1].what);
    }
}

static void test_mistakes_come_together_with_their_lines(void **state) {
    (void)state;
    assert_int_equal(load("model:\n" NETWORK "  labels: ???\n  use_cre: true\ntrainer: {precision: 64}"), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "a.yaml:1: model.train_ds is missing");
    assert_reported(&report, SEVERITY_ERROR, "a.yaml:6: model.labels is ???");
    assert_reported(&report, SEVERITY_WARNING, "a.yaml:7: model.use_cre is not a key");
    assert_reported(&report, SEVERITY_WARNING, "did you mean model.use_cer?");
    assert_reported(&report, SEVERITY_ERROR, "a.yaml:8: trainer.precision is 64");
}

static void test_first_form_takes_weights_only(void **state) {
    (void)state;
    const char *old = checkpoint();
    assert_silent(
        load(whole_model, "init_from_nemo_model={a:{path:%s,include:[enc]},b:{path:%s,exclude:x}}", old, old));
    assert_true(settings->optim.sched.kind == SCHEDULE_CONSTANT && job.sources.count == 2);
    assert_true(vocabulary_size(job.vocabulary) == 3 && vocabulary_size(job.sources.items[0].vocabulary) == 2);
    assert_string_equal(job.sources.items[0].include.items[0], "enc");
    assert_string_equal(job.sources.items[1].exclude.items[0], "x");

    assert_int_equal(load(whole_model, "init_from_nemo_model=%s init_from_ptl_ckpt=%s", old, old), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "exclude each other");
    assert_int_equal(load(changes_only, "init_from_nemo_model=absent.nemo"), ST_INPUT);
    assert_int_equal(report.messages.count, 1);
}

static void test_second_form_inherits(void **state) {
    (void)state;
    const char *old = checkpoint();
    assert_ok(load(changes_only,
                   "init_from_nemo_model=%s model.encoder.n_layers=1 seed=${model.encoder.d_model} "
                   "model.optim.sched.warmup_ratio=0.5",
                   old),
              &report);
    assert_true(settings->model.encoder.n_layers == 1 && settings->seed == 32 && settings->optim.betas[0] == 0.8);
    assert_true(settings->optim.sched.kind == SCHEDULE_NOAM && settings->optim.sched.warmup_steps == -1);
    assert_false(settings->train_ds.has_unk_index);
    assert_string_equal(vocabulary_token(job.vocabulary, 1), "y");

    assert_silent(load(changes_only, "init_from_nemo_model=%s model.optim.sched.name=CosineAnnealing", old));
    assert_true(settings->optim.sched.warmup_steps == -1 && settings->optim.sched.min_lr == 0);
    assert_silent(load(changes_only, "init_from_nemo_model=%s ~model.optim.sched", old));
    assert_int_equal(settings->optim.sched.kind, SCHEDULE_CONSTANT);
    assert_silent(load(changes_only, "init_from_nemo_model=%s model.optim.sched=null ~model.optim.sched", old));
    assert_int_equal(settings->optim.sched.kind, SCHEDULE_CONSTANT);
}

static void test_second_form_changes_vocabulary_on_request(void **state) {
    (void)state;
    const char *old = checkpoint(), *folder = tokenizer_folder();
    assert_int_equal(load(changes_only, "init_from_nemo_model=%s model.tokenizer.dir=%s", old, folder), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "does not say which to use");
    assert_ok(
        load(changes_only, "init_from_nemo_model=%s model.tokenizer={dir:%s,update_tokenizer:false}", old, folder),
        &report);
    assert_int_equal(vocabulary_size(job.vocabulary), 2);
    assert_reported(&report, SEVERITY_WARNING, "set model.tokenizer.update_tokenizer=true");
    assert_reported(&report, SEVERITY_NOTE, "follows the checkpoint's schedule, NoamAnnealing");

    assert_ok(load(changes_only, "init_from_nemo_model=%s model.tokenizer={dir:%s,type:bpe,update_tokenizer:true}", old,
                   folder),
              &report);
    assert_true(vocabulary_size(job.vocabulary) == 4 && vocabulary_kind(job.vocabulary) == VOCABULARY_CHARACTERS);

    Buffer saved = {0};
    yaml_emit(job.tree, &saved);
    assert_ok(load(saved.data), &report);
    free(saved.data);
    assert_true(vocabulary_size(job.vocabulary) == 4 && settings->model.joint.joint_hidden == 12);
}

static void test_job_from_model(void **state) {
    (void)state;
    assert_silent(load_model(checkpoint(), NULL, NULL, ""));
    assert_true(settings->trainer.precision == PRECISION_32 && settings->model.encoder.d_model == 32);
    assert_silent(load_model(checkpoint(), NULL, NULL, "trainer.precision=bf16 model.validation_ds.batch_size=3"));
    assert_true(settings->trainer.precision == PRECISION_BF16 && settings->test_ds.batch_size == 3);

    const char *config = scratch_file("b.yaml", "model: {optim: {name: novograd, lr: '${no}'}, train_ds: {trim: true},"
                                                " encoder: {n_heads: '${heads}'}}\nheads: 2\ntrainer: {precision: 16}");
    assert_silent(load_model(checkpoint(), config, tokenizer_folder(), ""));
    assert_true(settings->trainer.precision == PRECISION_32 && settings->model.encoder.n_heads == 2);
    assert_true(vocabulary_size(job.vocabulary) == 4 && vocabulary_size(job.sources.items[0].vocabulary) == 2);

    assert_int_equal(load_model(checkpoint(), scratch_file("b.yaml", "encoder: {n_heads: '${no}'}"), NULL, ""),
                     ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "b.yaml:1: the interpolation in model.encoder.n_heads");
}

#define MANIFESTS "model.train_ds.manifest_filepath=a.json model.validation_ds.manifest_filepath=b.json "

static void test_shipped_configs(void **state) {
    (void)state;
    assert_int_equal(load_file(source_path("configs/conformer_kr.yaml"), " "), ST_CONFIG);
    assert_int_equal(report.messages.count, 3);
    assert_silent(
        load_file(source_path("configs/conformer_kr.yaml"), MANIFESTS "init_from_nemo_model=%s", checkpoint()));
    assert_true(vocabulary_size(job.vocabulary) == 69 && settings->optim.sched.kind == SCHEDULE_COSINE);
    assert_int_equal(vocabulary_find(job.vocabulary, "\u11C2"), 67);

    const char *folder = tokenizer_folder();
    assert_silent(load_file(source_path("configs/conformer_small.yaml"), MANIFESTS "model.tokenizer.dir=%s", folder));
    assert_int_equal(settings->model.encoder.d_model, 176);
    assert_silent(load_file(source_path("configs/conformer_large.yaml"), MANIFESTS "model.tokenizer.dir=%s", folder));
    assert_int_equal(settings->model.predictor.pred_hidden, 640);
}

static void test_config_of_nemo_issue_4240(void **state) {
    (void)state;
    const char *path = test_data_path("inputs/nemo_issue_4240.yaml");
    assert_int_equal(load_file(path, " "), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, ":4: the path in init_from_nemo_model.model0.path is '?\?'");
    assert_reported(&report, SEVERITY_ERROR, "model.train_ds.manifest_filepath is ???");
    assert_reported(&report, SEVERITY_ERROR, "model.validation_ds.manifest_filepath is ???");
    assert_reported(&report, SEVERITY_ERROR, "model.tokenizer.dir is ???");

    assert_ok(load_file(path, MANIFESTS "init_from_nemo_model.model0.path=%s model.tokenizer.dir=%s", checkpoint(),
                        tokenizer_folder()),
              &report);
    assert_reported(&report, SEVERITY_NOTE, "model.change_vocab has no effect");
    assert_reported(&report, SEVERITY_NOTE, "model.train_ds.use_char has no effect");
    assert_reported(&report, SEVERITY_NOTE, "model.train_ds.unk_index is 0");
    for (size_t i = 0; i < report.messages.count; i++)
        assert_int_equal(report.messages.items[i].severity, SEVERITY_NOTE);
    assert_true(settings->train_ds.has_unk_index && settings->optim.weight_decay == 1e-3 && settings->use_cer);
}

static void test_nemos_checkpoints(void **state) {
    (void)state;
    const char *subwords = test_data_path("reference/conformer_bpe/model.nemo");
    assert_silent(load_model(subwords, NULL, NULL, ""));
    assert_silent(load_model(test_data_path("reference/archives/nemo1.9.nemo"), NULL, NULL, ""));
    assert_silent(load_model(test_data_path("pretrained/an4_conformer_transducer.nemo"), NULL, NULL, ""));
    assert_silent(load_model(test_data_path("reference/conformer_char_ko/model.nemo"), NULL, NULL, ""));
    assert_true(vocabulary_size(job.vocabulary) == 69 && !settings->test_ds.has_unk_index);
    assert_silent(load_file(source_path("configs/conformer_kr.yaml"), MANIFESTS "init_from_nemo_model=%s", subwords));

    assert_silent(load_model(test_data_path("reference/tdt/model.nemo"), NULL, NULL, ""));
    assert_true(settings->model.joint.durations.count == 5 && settings->model.loss.sigma == 0.05);
    assert_int_equal(load_model(test_data_path("reference/archives/lightning.ckpt"), NULL, NULL, ""), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "does not hold its vocabulary");
    assert_ok(load_model(test_data_path("reference/archives/lightning.ckpt"), NULL, tokenizer_folder(), ""), &report);
    assert_reported(&report, SEVERITY_NOTE, "has or can spell 4 of the 4 tokens"); /* by its config's list of pieces */

    const char *bare = test_data_path("reference/archives/fp16-state-dict.ckpt");
    assert_int_equal(load_model(bare, NULL, NULL, ""), ST_CONFIG);
    assert_reported(&report, SEVERITY_ERROR, "holds weights but no config");
    assert_silent(load_model(bare, scratch_file("b.yaml", whole_model), NULL, ""));
    assert_int_equal(vocabulary_size(job.sources.items[0].vocabulary), 3);
}

#define TEST(name) cmocka_unit_test_teardown(name, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_defaults_are_nemos),
        TEST(test_how_a_value_is_written),
        TEST(test_each_mistake_gets_one_error),
        TEST(test_mistakes_come_together_with_their_lines),
        TEST(test_first_form_takes_weights_only),
        TEST(test_second_form_inherits),
        TEST(test_second_form_changes_vocabulary_on_request),
        TEST(test_job_from_model),
        TEST(test_shipped_configs),
        TEST(test_config_of_nemo_issue_4240),
        TEST(test_nemos_checkpoints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
