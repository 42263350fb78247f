/* Running: each scheduled step gets its addresses and goes to the device's kernel. */
#include <assert.h>

#include "base/clock.h"
#include "kernels/tape/graph.h"

static const struct {
    const char *forward, *backward;
} names[KERNEL_COUNT] = {
#define NAMES(ID, name, ...) {#name, #name " backward"},
    EACH_KERNEL(NAMES)
#undef NAMES
};

const char *kernel_name(KernelId kernel) { return names[kernel].forward; }

void tape_profile(Tape *t, Profile *profile) { t->profile = profile; }

size_t tape_reserved(const Tape *t) { return t->arena_bytes; }

Status tape_reserve(Tape *t, size_t bytes, Report *report) {
    if (bytes <= t->arena_bytes) return ST_OK;
    if (t->arena) t->device->release(t->device, t->arena);
    t->arena_bytes = 0;
    /* Zeroing touches every page now, so that no step waits for one. */
    TRY(device_allocate_zeros(t->device, bytes, "activations", (void **)&t->arena, report));
    t->arena_bytes = bytes;
    return ST_OK;
}

static void upload_inputs(Tape *t) {
    t->device->upload(t->device, t->arena, t->staged.data, t->staged.size);
    for (size_t i = 0; i < t->edges.count; i++) {
        Edge *e = t->edges.items[i];
        if (e->staged_data != NOT_STAGED) e->value.tensor.data = t->arena + e->staged_data;
        if (e->staged_grad != NOT_STAGED) e->value.tensor.grad = t->arena + e->staged_grad;
    }
}

/* Fills in the call's tensors with just what this pass may touch, and returns their size. */
static double bind_tensors(TapeStep step) {
    Node *n = step.node;
    bool backward = step.kind == STEP_BACKWARD;
    double bytes = 0;
    for (Link *l = n->links; l < n->links + n->link_count; l++) {
        Tensor *slot = l->slot, *variable = l->edge->variable;
        *slot = l->edge->value.tensor;
        if (backward && !(l->use & USE_SAVED)) slot->data = NULL;
        if (!backward || l->use & USE_NO_GRAD) slot->grad = NULL;
        slot->add = l->adds;
        if (slot->grad && variable && variable->grad) {
            slot->add = variable->add;
            variable->add = true;
        }
        if (slot->data) bytes += (double)tensor_bytes(slot, slot->type);
        if (slot->grad) bytes += (double)tensor_bytes(slot, slot->grad_type);
    }
    for (Pointer *p = n->pointers; p < n->pointers + n->pointer_count; p++)
        memcpy(p->slot, &p->edge->value.tensor.data, sizeof(void *));
    if (n->replay_flag) *n->replay_flag = step.kind == STEP_REPLAY;
    return bytes;
}

/* A backward pass has a GEMM for each factor's gradient, and a frozen layer's weight gets none. */
static double backward_flops(const Node *n) {
    const Linear *l = &n->call.linear;
    return n->flops * (n->kernel == KERNEL_LINEAR ? !!l->x.grad + !!l->weight.grad : 2);
}

static Status run_step(Tape *t, TapeStep step, Report *report) {
    Device *device = t->device;
    KernelId id = step.node->kernel;
    assert(device->kernels[id].forward);
    bool backward = step.kind == STEP_BACKWARD;
    double bytes = bind_tensors(step), started = t->profile ? clock_seconds() : 0;
    if (device->mark) device->mark(device, backward ? names[id].backward : names[id].forward);
    (backward ? device->kernels[id].backward : device->kernels[id].forward)(device, &step.node->call);
    if (!t->profile) return ST_OK;

    TRY(device_finish(device, report));
    KernelCost *cost = backward ? &t->profile->backward[id] : &t->profile->forward[id];
    cost->calls++;
    cost->seconds += clock_seconds() - started;
    cost->flops += backward ? backward_flops(step.node) : step.node->flops;
    cost->bytes += bytes;
    return ST_OK;
}

/* Does just what the other ranks, and the optimizer, expect of this step. */
static void run_idle_step(Tape *t, TapeStep step) {
    Node *n = step.node;
    Device *device = t->device;
    bind_tensors(step);
    const BatchNorm *norm = &n->call.batch_norm;
    if (n->kernel == KERNEL_BATCH_NORM && norm->ranks.sum && step.kind != STEP_REPLAY) {
        int count = 2 * norm->x.cols + 1;
        assert(count * sizeof(double) <= t->arena_bytes);
        device->zero(device, t->arena, count * sizeof(double));
        norm->ranks.sum(norm->ranks.context, (double *)t->arena, count);
    }
    for (Link *l = n->links; l < n->links + n->link_count; l++)
        if (l->edge->variable && l->slot->grad && !l->slot->add)
            device->zero(device, l->slot->grad, tensor_bytes(l->slot, l->slot->grad_type));
}

static void announce_gradients(const Tape *t, const Node *n) {
    for (const Link *l = n->links; l < n->links + n->link_count; l++)
        if (l->completes) t->pass.on_gradient(t->pass.context, l->edge->variable);
}

typedef enum { ON_MAIN, ASIDE_FORWARD, ASIDE_BACKWARD } Queue;

/* A gradient that is announced must be on the main queue, and a profile times one kernel at a time. */
static Queue queue_of(const Tape *t, TapeStep step) {
    if (!step.node->aside || t->profile || t->pass.idle) return ON_MAIN;
    return step.kind == STEP_FORWARD ? ASIDE_FORWARD : t->pass.on_gradient ? ON_MAIN : ASIDE_BACKWARD;
}

/* Forward steps may start with the pass, and the next step needs them. Backward steps need the step before them, and
 * only the optimizer needs their results. */
static void change_queue(Device *device, Queue from, Queue to) {
    if (from == to) return;
    if (from != ON_MAIN) device->aside(device, ASIDE_END);
    if (from == ASIDE_FORWARD) device->aside(device, ASIDE_AWAIT);
    if (to == ASIDE_BACKWARD) device->aside(device, ASIDE_ALLOW);
    if (to != ON_MAIN) device->aside(device, ASIDE_BEGIN);
}

Status tape_run(Tape *t, Report *report) {
    TRY(tape_reserve(t, tape_bytes(t), report));
    upload_inputs(t);
    if (t->profile) TRY(device_finish(t->device, report));
    char *blocks_start = t->arena + t->staged.size;
    size_t placed = 0;
    Queue queue = ON_MAIN;
    bool has_aside = false;
    for (size_t i = 0; i < t->nodes.count; i++) has_aside |= t->nodes.items[i]->aside;
    if (has_aside) t->device->aside(t->device, ASIDE_ALLOW);
    for (int step = 0; step < (int)t->steps.count; step++) {
        Queue next = queue_of(t, t->steps.items[step]);
        change_queue(t->device, queue, next);
        queue = next;
        for (; placed < t->blocks.count && t->blocks.items[placed].first_step == step; placed++)
            *t->blocks.items[placed].pointer = blocks_start + t->blocks.items[placed].offset;
        if (t->pass.idle)
            run_idle_step(t, t->steps.items[step]);
        else
            TRY(run_step(t, t->steps.items[step], report));
        if (t->steps.items[step].kind == STEP_BACKWARD) announce_gradients(t, t->steps.items[step].node);
    }
    change_queue(t->device, queue, ON_MAIN);
    if (has_aside) t->device->aside(t->device, ASIDE_AWAIT);
    return ST_OK;
}
