/* One pass of the model over a batch of features: the encoder, the search, and what else is asked for. */
#pragma once

#include "app/engine.h"
#include "model/decoding/decoder.h"
#include "model/decoding/kept_frames.h"
#include "model/decoding/networks.h"

/* What a pass made of one clip or piece. */
typedef struct {
    Transcript transcript;
    float loss;
    Tensor *encoded; /* on the device: what the decoder read, of which these rows are its own */
    int32_t first_row, rows;
} Decoded;

typedef struct {
    Engine *engine;
    const Dataset *dataset; /* that the batches' ids belong to */
    Decoder *decoder;
    Networks *confidence; /* NULL: it is not measured */
    bool streaming;
    LIST(Decoded) results; /* of the last pass; they last until the next */
    KeptFrames streamed;
} BatchInference;

/* The caller sets the members up to `streaming`, and these free them. */
void batch_inference_free(BatchInference *b);
/* Fills b->results. A streaming pass gives no loss. */
Status batch_inference_run(BatchInference *b, const ModelBatch *batch, bool with_loss, Report *report);
