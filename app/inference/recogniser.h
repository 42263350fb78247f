/* The recogniser: from a data set's audio to hypotheses, with their times and scores. Whatever runs a model for its
 * text goes through here. A clip that is too long for the model is heard in pieces, in constant memory. */
#pragma once

#include "app/inference/batch_inference.h"
#include "app/inference/frame_cache.h"
#include "app/inference/pieces.h"

/* A stretch of a clip, in seconds, that could be a clip of its own. It has the tokens up to the next one's first. */
typedef struct {
    double start, end;
    size_t first_token;
} Passage;

typedef LIST(Passage) Passages;

/* What has been made of an utterance's first frames, or of all of them. It lasts for the call that it is passed to. */
typedef struct {
    int32_t utterance, frames; /* the encoder's */
    Transcript transcript;
    Passages passages; /* one, unless it was heard in pieces */
    /* In seconds from the clip's start: where frame 0 lies, the step to the next, and the clip's end. */
    double first_second, frame_seconds, last_second;
    bool is_final;
    /* These are set only once it is. */
    const char *text;
    double loss; /* of the utterance's own tokens, if asked for; NaN where it has none */
    bool has_loss;
    bool unaligned; /* it has none because the model cannot write so many tokens on its frames */
} Recognition;

/* Where a frame starts in the clip. A last frame, or a last duration, may reach past the audio. */
static inline double recognition_seconds(const Recognition *r, int32_t frame) {
    return fmin(r->first_second + frame * r->frame_seconds, r->last_second);
}

/* From one of the encoder's frames to the next. */
double encoder_frame_seconds(const Settings *settings);

/* A loss takes one pass over the whole clip, so a longer one has none. */
enum { LOSS_SECONDS_LIMIT = 120 };

typedef enum { CUT_LONG_CLIPS, CUT_NO_CLIP, CUT_EVERY_CLIP } Cutting;

typedef struct {
    const Dataset *dataset;
    int32_t first, stride, end; /* of the utterances */
    int64_t batch_frames;       /* feature frames in one pass; 0 for what suits the device */
    int num_workers;
    Cutting cutting;   /* a model in training has a memory plan for whole clips, and cuts none */
    FrameCache *cache; /* of this data set, or NULL; not with backwards or streaming */
    bool backwards;    /* each utterance's features are reversed in time */
    bool streaming;    /* each utterance goes through the encoder chunk by chunk, and has no loss */
    bool with_loss, with_confidence;
    /* Called for each utterance in turn and, for one in pieces, also after each batch of them. An error ends all. */
    Status (*on_result)(void *context, const Recognition *result, Report *report);
    /* If not NULL, called before that for each piece, or with a NULL piece for a whole clip. */
    Status (*on_frames)(void *context, int32_t utterance, const PieceInContext *piece, const Decoded *decoded,
                        Report *report);
    /* If not NULL, audio that cannot be read ends nothing. This is called in place of the utterance's result. */
    void (*on_bad_audio)(void *context, int32_t utterance, Report *why);
    void *context;
} RecognitionRequest;

/* An utterance's result does not depend on how it was batched. */
Status recognise(Engine *e, const RecognitionRequest *request, Report *report);
