/* Opens a card, or says why it cannot be used, and fills the kernel table. */
#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/subsample/convolution.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static void *allocate(Device *device, size_t bytes) {
    void *block = NULL;
    cudaError_t error = cudaMalloc(&block, MAX(bytes, 1));
    if (error != cudaErrorMemoryAllocation) cuda_check((CudaDevice *)device, error, "allocating memory");
    return error ? NULL : block;
}

static void release(Device *device, void *block) {
    CudaDevice *d = (CudaDevice *)device;
    if (!block) return;
    cuda_drain(d);
    cuda_check(d, cudaFree(block), "releasing memory");
}

static void zero(Device *device, void *target, size_t bytes) {
    CudaDevice *d = (CudaDevice *)device;
    if (bytes && !cuda_failed(d)) cuda_launched(d, "zero", cudaMemsetAsync(target, 0, bytes, d->stream));
}

static void mark(Device *device, const char *name) {
    CudaDevice *d = (CudaDevice *)device;
    if (d->mark) nvtxRangePop();
    if (name) nvtxRangePushA(name);
    d->mark = name;
}

static void aside(Device *device, AsideOrder order) { cuda_aside((CudaDevice *)device, ASIDE_STREAM, order); }

static void close_device(Device *device) {
    CudaDevice *d = (CudaDevice *)device;
    mark(device, NULL);
#ifdef HAVE_NCCL
    cuda_links_close(d);
#endif
    cudaDeviceSynchronize();
    cuda_convolutions_close(d);
    cudaFree(d->adam_scratch);
    cuda_gemms_close(d);
    cuda_transfers_close(d);
    cuda_streams_close(d);
    free(d);
}

static void fill_table(Device *device) {
#define SET_KERNEL(ID, name, ...) device->kernels[KERNEL_##ID] = cuda_##name;
    EACH_KERNEL(SET_KERNEL)
    device->simple[KERNEL_LINEAR] = cuda_linear_simple;
    device->simple[KERNEL_TRANSDUCER] = cuda_transducer_simple;
    device->simple[KERNEL_ATTENTION] = cuda_attention_simple;
    device->simple[KERNEL_SUBSAMPLE] = cuda_subsample_simple;
    device->adam = cuda_adam;
    device->allocate = allocate;
    device->release = release;
    device->zero = zero;
    device->mark = mark;
    device->aside = aside;
    device->close = close_device;
#ifdef HAVE_NCCL
    device->links = &cuda_links;
#endif
}

/* Whether ASRTRAIN_CUDA_SIMPLE is 1 or names that part. */
static bool is_simple(const char *part) {
    const char *parts = getenv("ASRTRAIN_CUDA_SIMPLE");
    return parts && (strcmp(parts, "1") == 0 || strstr(parts, part));
}

static void drop_fast_paths(CudaDevice *d) {
#define DROP(ID, name, ...)                                                                                            \
    if (d->base.simple[KERNEL_##ID].forward && is_simple(#name))                                                       \
        d->base.kernels[KERNEL_##ID] = d->base.simple[KERNEL_##ID];
    EACH_KERNEL(DROP)
    d->simple_gemms = is_simple("gemm");
    d->one_stream = is_simple("streams");
    if (d->one_stream) d->base.aside = NULL;
}

/* Zero cards is no error. */
static Status count_cards(int *count, Report *report) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    cudaError_t error = cudaGetDeviceCount(count);
    if (!error) return ST_OK;
    *count = 0;
    if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return ST_OK;
    if (error != cudaErrorInsufficientDriver) {
        report_error(report, ST_RESOURCE, NOWHERE, "CUDA cannot start: %s (CUDA error %d)", cudaGetErrorString(error),
                     error);
        report_fix(report, "check that nvidia-smi lists the card");
        return ST_RESOURCE;
    }
    if (driver == 0) return ST_OK;
    report_error(report, ST_RESOURCE, NOWHERE, "the NVIDIA driver supports CUDA %d.%d, and this build needs CUDA %d",
                 driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    report_fix(report, "update the driver to version %d or later, or build with a toolkit that it supports",
               CUDART_VERSION < 13000 ? 525 : 580);
    return ST_RESOURCE;
}

static Status choose_card(int card, int count, struct cudaDeviceProp *properties, Report *report) {
    if (card >= count) {
        report_error(report, ST_RESOURCE, NOWHERE, "there is no card number %d: CUDA sees %d", card, count);
        report_fix(report, "start one process for each card, and check CUDA_VISIBLE_DEVICES");
        return ST_RESOURCE;
    }
    cudaError_t error = cudaSetDevice(card);
    if (!error) error = cudaGetDeviceProperties(properties, card);
    if (error) {
        report_error(report, ST_RESOURCE, NOWHERE, "card %d cannot be opened: %s (CUDA error %d)", card,
                     cudaGetErrorString(error), error);
        report_fix(report, "see with nvidia-smi whether another process holds the card or its memory");
        return ST_RESOURCE;
    }
    if (properties->major >= 8) return ST_OK;
    report_error(report, ST_RESOURCE, NOWHERE, "%s is sm_%d%d, and the kernels need sm_80 or newer", properties->name,
                 properties->major, properties->minor);
    report_fix(report, "use an A100, an RTX 30 or a later card, or set trainer.accelerator=cpu");
    return ST_RESOURCE;
}

/* A failure is left in the device, which can still be closed. */
static CudaDevice *device_new(const struct cudaDeviceProp *properties) {
    CudaDevice *d = NEW(CudaDevice, 1);
    snprintf(d->base.name, sizeof d->base.name, "%.96s (sm_%d%d)", properties->name, properties->major,
             properties->minor);
    d->base.is_gpu = d->base.has_fast_bf16 = d->base.joins_ops = true;
    d->multiprocessors = properties->multiProcessorCount;
    fill_table(&d->base);
    drop_fast_paths(d);
    cuda_streams_open(d);
    cuda_transfers_open(d);
    cuda_gemms_open(d);
    cuda_check(d, cudaMalloc(&d->adam_scratch, ADAM_SCRATCH_BYTES), "allocating a workspace");
    d->wait_for_each = true;
    cuda_probe(d);
    size_t total;
    cuda_check(d, cudaMemGetInfo(&d->base.free_bytes, &total), "measuring memory");
    const char *sync = getenv("ASRTRAIN_CUDA_SYNC");
    d->wait_for_each = sync && *sync && strcmp(sync, "0") != 0;
    return d;
}

__attribute__((visibility("default"))) void asrtrain_cuda_load_libraries(void) {
    cuda_convolutions_load();
#ifdef HAVE_NCCL
    cuda_links_load();
#endif
}

__attribute__((visibility("default"))) const uint64_t asrtrain_cuda_layout = DEVICE_LAYOUT;

__attribute__((visibility("default"))) Status asrtrain_cuda_open(int card, Device **device, Report *report) {
    *device = NULL;
    int count;
    TRY(count_cards(&count, report));
    if (count == 0) return ST_OK;
    if (count == 1) card = 0; /* a launcher may show each rank only its own card */
    struct cudaDeviceProp properties;
    TRY(choose_card(card, count, &properties, report));
    CudaDevice *d = device_new(&properties);
    if (!cuda_failed(d)) {
        d->base.cards = count;
        size_t used = strlen(d->base.name);
        if (count > 1) snprintf(d->base.name + used, sizeof d->base.name - used, ", card %d", card);
        *device = &d->base;
        return ST_OK;
    }
    report_error(report, ST_RESOURCE, NOWHERE, "%s cannot be used: %s", d->base.name, d->fault);
    report_fix(report, "free the card's memory if it is full; otherwise build with -DCMAKE_CUDA_ARCHITECTURES=%d%d",
               properties.major, properties.minor);
    close_device(&d->base);
    return ST_RESOURCE;
}
