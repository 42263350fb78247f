/* A back end: memory, a queue and a table of kernels. This is the only place where back ends meet the model.
 * Work is queued in order and may finish later. A fault is remembered, and reported by the next wait. */
#pragma once

#include "base/report.h"
#include "kernels/calls.h"

BEGIN_C

typedef struct Device Device;

typedef struct {
    /* Looks at shapes, types and host_start only, since the call has no memory yet. NULL means no needs. */
    Needs (*needs)(const Device *device, const Call *call);
    void (*forward)(Device *device, const Call *call);
    void (*backward)(Device *device, const Call *call);
} Kernel;

/* A point in the queue. */
typedef int64_t Ticket;

/* Orders for a second queue, whose work runs beside that of the main one. */
typedef enum {
    ASIDE_ALLOW, /* its next work need only wait for what has been queued so far */
    ASIDE_BEGIN, /* work goes there from now on */
    ASIDE_END,   /* and to the main queue again */
    ASIDE_AWAIT, /* which waits for it here */
} AsideOrder;

/* A back end's own struct starts with this one. */
struct Device {
    char name[128];      /* for people: the card or CPU, and the instruction set in use */
    bool is_gpu;         /* or emulates one */
    int cards;           /* that this process can see; 0 for a CPU */
    bool has_fast_bf16;  /* it is faster than fp32; it works on every device */
    size_t free_bytes;   /* what allocate could give when the device was opened */
    size_t own_bytes;    /* the back end's fixed workspaces */
    int64_t launches;    /* so far: kernels and library calls queued on a GPU */
    int64_t host_stalls; /* so far: times that the host waited for a GPU */
    bool joins_ops;      /* it takes the pairs of layers that calls.h allows, and keeps what lies between them small */
    bool allows_tf32;    /* set by its user: a GPU may round fp32 inputs to TF32 where PyTorch would */

    Kernel kernels[KERNEL_COUNT];
    /* Where a kernel above has a fast path that could be wrong on a card we have not seen: the same without it. */
    Kernel simple[KERNEL_COUNT];
    void (*adam)(Device *device, const AdamUpdate *update);
    /* Fills some rows of an I8 matrix from values [rows, cols] in host memory. NULL if the back end has no int8. */
    void (*quantize)(Device *device, const Tensor *matrix, int64_t first_row, int64_t rows, const float *values);

    /* Aligned to 256 bytes and not zeroed; NULL if there is no room. Release waits for queued work. */
    void *(*allocate)(Device *device, size_t bytes);
    void (*release)(Device *device, void *block);
    void (*zero)(Device *device, void *target, size_t bytes);
    /* Within device memory. The two must not overlap. */
    void (*copy)(Device *device, void *target, const void *source, size_t bytes);
    /* The source can be reused as soon as this returns. */
    void (*upload)(Device *device, void *target, const void *source, size_t bytes);
    /* The target is filled by the time a wait for this ticket, or a later one, returns. Zero bytes give a ticket. */
    Ticket (*download)(Device *device, void *target, const void *source, size_t bytes);
    /* Also gives any notes on slow paths that kernels have had to take. */
    Status (*wait)(Device *device, Ticket ticket, Report *report);
    /* Names the work that follows, for profilers and fault reports; a string literal. May be NULL. */
    void (*mark)(Device *device, const char *name);
    void (*aside)(Device *device, AsideOrder order); /* NULL if there is one queue */
    void (*close)(Device *device);

    const struct Links *links; /* to the GPUs of other ranks, or NULL: see collectives.h */
};

typedef enum { ACCELERATOR_AUTO, ACCELERATOR_GPU, ACCELERATOR_CPU } Accelerator;

void device_close(Device *device);

/* `what` names the contents, for the error when there is no room. */
Status device_allocate(Device *device, size_t bytes, const char *what, void **block, Report *report);
Status device_allocate_zeros(Device *device, size_t bytes, const char *what, void **block, Report *report);
/* Downloads, and waits for it. */
Status device_read(Device *device, void *target, const void *source, size_t bytes, Report *report);
/* Waits for all queued work. */
Status device_finish(Device *device, Report *report);

/* The back ends. The reference is plain loops that read like calls.h: slow, and what the others are tested against. */
Device *reference_device_open(void);
Status cpu_device_open(Device **device, Report *report);
/* CUDA lives in a module loaded at run time, which exports this function. With no driver or no card at all it gives
 * ST_OK and a NULL device; a card that cannot be used is an error. */
typedef Status CudaDeviceOpen(int card, Device **device, Report *report);
CudaDeviceOpen asrtrain_cuda_open;
/* It also exports its own value of this, so that a module left over from another build is refused. */
#define DEVICE_LAYOUT (sizeof(Device) << 32 | sizeof(Call) << 16 | sizeof(AdamUpdate))
extern const uint64_t asrtrain_cuda_layout;

/* The splice kernel, which needs only a back end's copy. */
void splice_by_copying(Device *device, const Call *call);
/* Sets the memory and queue functions of a back end that computes in host memory, at once. */
void device_use_host_memory(Device *device);

END_C
