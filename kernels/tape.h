/* The tape: a forward pass is recorded as kernel calls, sized without running, then run forward and backward.
 *
 *     tape_begin(t, pass);
 *     Value *y = linear(t, tape_input(t, ...), ...);      ops.h records calls
 *     tape_seed(t, y, dy);                                 only if a backward pass is wanted
 *     tape_keep(t, y);
 *     tape_run(t, report);                                 y->tensor.data now holds the result
 *
 * Activations, their gradients and kernels' scratch share one arena, and each lives only from its first use to its
 * last. Whatever the tape hands out lasts until the next tape_begin. */
#pragma once

#include "kernels/device.h"

typedef struct Tape Tape;

/* A tensor on the tape. Its shape is known when it is recorded, and its memory when it runs. */
typedef struct {
    Tensor tensor;
} Value;

/* A packing with the keys that make dropout follow utterance and position. */
typedef struct {
    Packing packing;
    Value *start, *owner, *row_keys;
} Sequences;

/* How much the backward pass computes again rather than keeps. No level changes a bit of the result. */
typedef enum {
    RECOMPUTE_NOTHING,
    RECOMPUTE_FIRST_STAGE, /* what is large and nearly free: the first subsampling image */
    RECOMPUTE_LAYERS,      /* also all that lies inside each encoder layer */
} Recompute;

typedef struct {
    DType type;             /* of activations */
    bool training;          /* dropout is on and BatchNorm uses the batch's statistics */
    uint64_t key;           /* of this step's dropout */
    RankSum ranks;          /* for BatchNorm */
    bool frozen_statistics; /* BatchNorm uses its running statistics even in training, and leaves them as they are */
    Recompute recompute;
    /* This rank has no data: the pass takes part in BatchNorm's sums and gives zero gradients, but computes nothing. */
    bool idle;
    /* If not NULL, called once for each variable, as soon as the last part of its gradient has been queued. */
    void (*on_gradient)(void *context, Tensor *variable);
    void *context;
} Pass;

/* What one kernel's passes in one direction have cost. */
typedef struct {
    int64_t calls;
    double seconds, flops, bytes;
} KernelCost;

typedef struct {
    KernelCost forward[KERNEL_COUNT], backward[KERNEL_COUNT];
} Profile;

const char *kernel_name(KernelId kernel);

Tape *tape_new(Device *device);
void tape_free(Tape *t);

void tape_begin(Tape *t, Pass pass);
const Pass *tape_pass(const Tape *t);
const Device *tape_device(const Tape *t);

/* A constant, copied from host memory now. A pass that is only sized may give NULL. */
Value *tape_input(Tape *t, const void *host, DType type, int64_t rows, int cols);
/* A tensor that lives in device memory outside the tape: a parameter, say. If it has a gradient, a backward pass writes
 * it and then sets its add. The struct must last until the run. */
Value *tape_variable(Tape *t, Tensor *tensor);
/* Sequences of the given lengths. ids name their utterances for dropout, and may be NULL when not training. */
const Sequences *tape_sequences(Tape *t, const int32_t *lengths, const int32_t *ids, int count);

/* Starts the backward pass at this value, with a gradient of the value's type, copied from host memory now. */
void tape_seed(Tape *t, Value *value, const void *host_gradient);
/* The value's data will still be there after the run. */
void tape_keep(Tape *t, Value *value);
/* From this level up, what is recorded next may be dropped and computed again; RECOMPUTE_NOTHING ends the stretch.
 * Returns the level that it replaces. */
Recompute tape_recompute_from(Tape *t, Recompute level);
/* While this is on, what is recorded reads no value that was made while it was off. A device with a second queue runs
 * it there, beside the calls recorded before it. */
void tape_aside(Tape *t, bool on);
/* The value is never dropped for recomputation, so recomputing what follows it starts here. */
void tape_checkpoint(Tape *t, Value *value);

/* The arena that the recorded pass needs. */
size_t tape_bytes(Tape *t);
/* Grows the arena to at least that size, so that no later run within it allocates. */
Status tape_reserve(Tape *t, size_t bytes, Report *report);
size_t tape_reserved(const Tape *t);
/* Queues the recorded pass. A fault in a kernel is reported by the device's next wait. */
Status tape_run(Tape *t, Report *report);
/* Later runs wait for each kernel and add its cost to the profile; NULL turns that off. */
void tape_profile(Tape *t, Profile *profile);
