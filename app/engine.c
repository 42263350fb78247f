#include "app/engine.h"

#include <omp.h>

#include "app/console.h"
#include "app/inference/languages.h"
#include "app/scorers/scorers.h"
#include "base/clock.h"
#include "kernels/back_ends.h"
#include "kernels/check/check.h"
#include "model/weights/lora.h"

/* What int8 leaves unquantized runs in the faster of the other two. */
static DType activation_type(const Engine *e) {
    Precision precision = e->job.settings.trainer.precision;
    return precision == PRECISION_BF16 || (precision == PRECISION_INT8 && e->device->has_fast_bf16) ? BF16 : F32;
}

static void quantize_layers(Engine *e, int layers, const void *setting, Report *report) {
    if (!e->device->quantize)
        report_note(report, job_locate(&e->job, setting), "int8 is for CPUs, so %s computes in %s", e->device->name,
                    activation_type(e) == BF16 ? "bf16" : "fp32");
    else if (!layers)
        report_note(report, job_locate(&e->job, setting), "int8 has no effect without model.frame_cache.layers");
    else
        parameters_quantize_layers(&e->model->parameters, layers);
}

Status engine_open_device(Engine *e, int card, Report *report) {
    const TrainerConfig *trainer = &e->job.settings.trainer;
    TRY(device_open(trainer->accelerator, trainer->first_device + card, &e->device, report));
    /* The back end takes a lone card for any number, as a launcher may show each rank only its own. */
    if (trainer->first_device && e->device->cards == 1) {
        report_error(report, ST_RESOURCE, job_locate(&e->job, &trainer->devices),
                     "there is no card number %d: CUDA sees 1", trainer->first_device);
        return report_fix(report,
                          "cards are numbered from 0 among those in CUDA_VISIBLE_DEVICES; set trainer.devices=1");
    }
    if (activation_type(e) == BF16 && !e->device->has_fast_bf16)
        report_note(report, job_locate(&e->job, &e->job.settings.trainer.precision),
                    "this CPU has no fast bf16 instructions, so bf16 saves memory but no time");
    const EncoderConfig *c = &e->job.settings.model.encoder;
    StageShape stage = {subsampled_length(c->feat_in, c->causal_downsampling ? 2 : 1), c->subsampling_conv_channels,
                        c->causal_downsampling};
    bool has_stage = c->subsampling == SUBSAMPLING_STRIDING && c->subsampling_factor > 2;
    return check_fast_paths(e->device, activation_type(e), has_stage ? stage : (StageShape){0}, report);
}

Status engine_declare(Engine *e, bool training, Report *report) {
    const Settings *settings = &e->job.settings;
    e->featurizer = featurizer_new(&settings->features, report);
    if (!e->featurizer) return report->status;
    FeatureTables tables = featurizer_tables(e->featurizer);
    e->model = model_new((ModelOptions){&settings->model, e->job.vocabulary, e->device, activation_type(e), training,
                                        tables.window_length, tables.bins});
    memcpy(e->model->front_end.window, tables.window, tables.window_length * sizeof(float));
    memcpy(e->model->front_end.filterbank, tables.filterbank, (size_t)tables.mels * tables.bins * sizeof(float));
    e->tape = tape_new(e->device);
    Parameters *parameters = &e->model->parameters;
    Report own = {0};
    if (!e->scorers.count) scorers_open(&e->scorers, &e->job, &own);
    if (training) {
        parameters->averaged = settings->optim.ema.enable;
        lora_attach(parameters, &settings->model.lora, &own);
        const FrameCacheConfig *cache = &settings->frame_cache;
        if (cache->layers) parameters_freeze_layers(parameters, cache->layers, FROZEN_FOR_GOOD);
        if (cache->int8) quantize_layers(e, cache->layers, &cache->int8, &own);
        parameters_freeze_layers(parameters, settings->model.encoder.n_layers, cache->head_warmup_steps);
        parameters_apply_rules(parameters, settings->optim.rules, &own);
    } else if (settings->trainer.precision == PRECISION_INT8) {
        quantize_layers(e, settings->model.encoder.n_layers, &settings->trainer.precision, &own);
    }
    parameters_place(parameters);
    Status status = own.status;
    report_merge(report, &own);
    return status;
}

LoadRequest engine_sources(const Engine *e, bool whole) {
    LoadRequest request = job_load_request(&e->job);
    request.whole = whole;
    return request;
}

/* Beyond the rounding of a checkpoint stored in 16 bits. */
static bool differ(const float *computed, const float *stored, size_t count) {
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) error += pow(computed[i] - stored[i], 2), size += pow(computed[i], 2);
    return error > 1e-4 * size;
}

Status engine_load(Engine *e, const LoadRequest *request, Report *report) {
    TRY(model_load(e->model, request, report));
    FeatureTables tables = featurizer_tables(e->featurizer);
    e->has_other_tables = differ(tables.window, e->model->front_end.window, tables.window_length) ||
                          differ(tables.filterbank, e->model->front_end.filterbank, (size_t)tables.mels * tables.bins);
    if (e->has_other_tables) {
        report_warning(report, e->job.settings.features.at,
                       "the checkpoint's window and filterbank are used, as in NeMo, and they are not those that "
                       "window, lowfreq, highfreq and sample_rate describe here");
        report_fix(report, "to train with the config's, add exclude: [preprocessor] to the checkpoint's entry");
    }
    featurizer_set_tables(e->featurizer, e->model->front_end.window, e->model->front_end.filterbank);
    return ST_OK;
}

Status engine_open_model(Engine *e, Report *report) {
    if (!e->device) TRY(engine_open_device(e, 0, report));
    TRY(engine_declare(e, false, report));
    TRY(parameters_allocate(&e->model->parameters, report));
    LoadRequest request = engine_sources(e, true);
    return engine_load(e, &request, report);
}

/* A thread prepares about 2,300 audio-seconds of FLAC a second. That feeds many cores that compute, but a GPU needs
 * several, and leaves the cores idle but for the one that queues its work. */
int engine_loader_threads(const Engine *e, int num_workers) {
    if (num_workers >= 0) return num_workers;
    int cores = omp_get_max_threads(); /* this rank's share */
    return MAX(e->device->is_gpu ? MIN(cores - 1, 16) : cores / 16, 2);
}

Encoded engine_record_layers(Engine *e, const ModelBatch *batch, int layers) {
    tape_begin(e->tape, (Pass){.type = e->model->parameters.type});
    Encoded encoded = encoder_first_layers(e->tape, &e->model->encoder, batch, layers);
    tape_keep(e->tape, encoded.values);
    return encoded;
}

Status engine_run_for(Engine *e, const Value *value, FloatList *values, Report *report) {
    TRY(tape_run(e->tape, report));
    LIST_RESERVE(values, tensor_count(&value->tensor));
    values->count = tensor_count(&value->tensor);
    return device_read(e->device, values->items, value->tensor.data, values->count * sizeof(float), report);
}

void engine_close(Engine *e) {
    scorers_free(&e->scorers);
    tape_free(e->tape);
    model_free(e->model);
    if (e->featurizer) featurizer_free(e->featurizer);
    device_close(e->device);
    job_free(&e->job);
}

/* Most scans are over before anyone could read a progress line. */
static void show_scan(void *started, const char *manifest, double share) {
    if (clock_seconds() - *(double *)started > 1) console_progress("checking %s  %.0f%%", manifest, 100 * share);
}

Status engine_load_dataset(const Engine *e, Dataset *dataset, const DatasetConfig *config, DatasetOptions options,
                           Report *report) {
    double started = clock_seconds();
    options.vocabulary = e->job.vocabulary;
    options.featurizer = e->featurizer;
    options.progress = show_scan;
    options.context = &started;
    Status status = dataset_load(dataset, config, &options, report);
    console_progress_end();
    return status == ST_OK ? languages_check(&e->job, dataset, report) : status;
}
