#include "app/inference/batch_inference.h"

#include "model/decoding/confidence.h"
#include "model/network/streaming.h"

static void clear_results(BatchInference *b) {
    for (size_t i = 0; i < b->results.count; i++) free(b->results.items[i].transcript.items);
    b->results.count = 0;
    kept_frames_free(&b->streamed);
}

void batch_inference_free(BatchInference *b) {
    clear_results(b);
    free(b->results.items);
    decoder_free(b->decoder);
    if (b->confidence) networks_free(b->confidence);
}

/* Makes room for the recorded pass. A CPU would grant more than it has, and the system then kill the program. */
static Status reserve_memory(const BatchInference *b, const ModelBatch *batch, Report *report) {
    const Engine *e = b->engine;
    if (e->model->parameters.training) return ST_OK; /* it has a plan */
    double budget = 1e9 * e->job.settings.trainer.memory_budget_gb, room = (double)e->device->free_bytes;
    double needed = (double)(parameters_bytes(&e->model->parameters) + tape_bytes(e->tape));
    if (budget) room = fmin(room, budget);
    Report failure = {0};
    bool fits = needed <= room && tape_reserve(e->tape, tape_bytes(e->tape), &failure) == ST_OK;
    report_free(&failure);
    if (fits) return ST_OK;
    double seconds = 0;
    for (int i = 0; i < batch->count; i++) seconds += batch->frames[i] * e->job.settings.features.window_stride;
    bool is_over_budget = budget && needed > budget;
    report_error(report, ST_RESOURCE, dataset_location(b->dataset, batch->ids[0]),
                 "%.0f s of audio, starting with %s, need %.2f GB, which is more than %s", seconds,
                 b->dataset->utterances[batch->ids[0]].audio.path, 1e-9 * needed,
                 is_over_budget ? "trainer.memory_budget_gb allows" : "the device has free");
    return report_fix(report, "%s%s",
                      e->job.settings.pieces.chunk_secs ? "lower chunk_secs, which cuts the audio into pieces, or "
                                                        : "",
                      is_over_budget ? "raise the budget" : "add trainer.precision=bf16");
}

static Status run_whole(BatchInference *b, const ModelBatch *batch, bool with_loss, Report *report) {
    Engine *e = b->engine;
    tape_begin(e->tape, (Pass){.type = e->model->parameters.type});
    Encoded encoded = model_encode(e->tape, e->model, batch);
    Value *input = decoder_input(b->decoder, encoded);
    tape_keep(e->tape, input);
    Value *loss = with_loss ? model_loss(e->tape, e->model, encoded, batch) : NULL;
    TRY(reserve_memory(b, batch, report));
    TRY(tape_run(e->tape, report));
    decoder_start(b->decoder, batch->count);
    TRY(decoder_feed(b->decoder, encoded, report));

    float *losses = NEW(float, batch->count);
    Status status =
        loss ? device_read(e->device, losses, loss->tensor.data, batch->count * sizeof *losses, report) : ST_OK;
    const Packing *rows = &encoded.frames->packing;
    for (int i = 0; i < batch->count; i++)
        LIST_PUSH(&b->results, (Decoded){.transcript = decoder_transcript(b->decoder, i),
                                         .loss = losses[i],
                                         .encoded = &input->tensor,
                                         .first_row = rows->host_start[i],
                                         .rows = packing_length(rows, i)});
    free(losses);
    return status;
}

static Status stream_clip(BatchInference *b, StreamingEncoder *encoder, Report *report) {
    int32_t first_row = b->streamed.rows;
    decoder_start(b->decoder, 1);
    while (!streaming_done(encoder)) {
        Encoded chunk;
        TRY(streaming_next(encoder, &chunk, report));
        TRY(decoder_feed(b->decoder, chunk, report));
        TRY(kept_frames_add(&b->streamed, b->engine->device, &decoder_input(b->decoder, chunk)->tensor, 0,
                            chunk.frames->packing.rows, report));
    }
    LIST_PUSH(&b->results, (Decoded){.transcript = decoder_transcript(b->decoder, 0),
                                     .encoded = &b->streamed.loaded,
                                     .first_row = first_row,
                                     .rows = b->streamed.rows - first_row});
    return ST_OK;
}

static Status run_in_chunks(BatchInference *b, const ModelBatch *batch, Report *report) {
    Model *model = b->engine->model;
    const float *features = batch->features;
    for (int i = 0; i < batch->count; features += (size_t)batch->frames[i++] * model->config.encoder.feat_in) {
        StreamingEncoder *encoder =
            streaming_new(model, features, batch->frames[i], batch->prompts ? batch->prompts[i] : 0);
        Status status = stream_clip(b, encoder, report);
        streaming_free(encoder);
        TRY(status);
    }
    return kept_frames_load(&b->streamed, 0, b->streamed.rows, report);
}

static Status measure_confidence(BatchInference *b, Report *report) {
    int count = (int)b->results.count;
    Transcript *transcripts = NEW(Transcript, count);
    int32_t *starts = NEW(int32_t, count + 1);
    for (int i = 0; i < count; i++) {
        transcripts[i] = b->results.items[i].transcript;
        starts[i + 1] = starts[i] + b->results.items[i].rows;
    }
    Status status = confidence_measure(b->engine->model, b->confidence, b->results.items->encoded,
                                       &(Packing){.count = count, .host_start = starts}, transcripts, report);
    free(transcripts);
    free(starts);
    return status;
}

Status batch_inference_run(BatchInference *b, const ModelBatch *batch, bool with_loss, Report *report) {
    clear_results(b);
    TRY(b->streaming ? run_in_chunks(b, batch, report) : run_whole(b, batch, with_loss, report));
    return b->confidence ? measure_confidence(b, report) : ST_OK;
}
