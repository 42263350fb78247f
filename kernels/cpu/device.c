/* Opens the CPU: picks the instruction set, and starts the threads. */
#include <dnnl.h>
#include <omp.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

/* table.c, as compiled for each level. */
typedef void FillTable(Device *device);
FillTable fill_table_portable, fill_table_avx2, fill_table_avx512f, fill_table_avx512;

typedef struct {
    const char *name, *description;
    FillTable *fill_table;
    dnnl_cpu_isa_t library_limit;
} Level;

/* Each needs all that those before it need. */
enum { PORTABLE, AVX2, AVX512F, AVX512, AMX };

static const Level levels[] = {
    {"portable", "portable", fill_table_portable, dnnl_cpu_isa_sse41},
#ifdef __x86_64__
    {"avx2", "AVX2", fill_table_avx2, dnnl_cpu_isa_avx2},
    {"avx512f", "AVX-512", fill_table_avx512f, dnnl_cpu_isa_avx512_core},
    {"avx512", "AVX-512 with bf16", fill_table_avx512, dnnl_cpu_isa_avx512_core_bf16},
    {"amx", "AMX", fill_table_avx512, dnnl_cpu_isa_avx512_core_amx},
#endif
};

static size_t best_level(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return PORTABLE;
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl"))
        return AVX2;
    if (!__builtin_cpu_supports("avx512bf16")) return AVX512F;
    /* A process must ask Linux for AMX's registers, and is refused where there are none. */
    enum { REQUEST_STATE = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0 ? AMX : AVX512;
#else
    return PORTABLE;
#endif
}

#ifdef __x86_64__
static bool is_intel(void) { return __builtin_cpu_is("intel"); }
static bool has_vnni(void) { return __builtin_cpu_supports("avx512vnni"); }
#else
static bool is_intel(void) { return false; }
static bool has_vnni(void) { return false; }
#endif

/* The level that ASRTRAIN_CPU names, as far as the CPU has it, or else the fastest. Intel's bf16 dot product is no
 * faster than widening to fp32, and on most of its CPUs half as fast. The vendor decides rather than a timing, so that
 * a rerun gives the same bits. */
static Status choose_level(size_t *level, Report *report) {
    const char *name = getenv("ASRTRAIN_CPU");
    size_t best = best_level();
    *level = best == AVX512 && is_intel() ? AVX512F : best;
    if (!name || !*name) return ST_OK;
    for (size_t i = 0; i < COUNT(levels); i++) {
        if (strcmp(name, levels[i].name) != 0) continue;
        *level = MIN(best, i);
        dnnl_set_max_cpu_isa(levels[i].library_limit);
        return ST_OK;
    }
    report_error(report, ST_CONFIG, NOWHERE, "ASRTRAIN_CPU=%s names no instruction set of this build", name);
    return report_fix(report, "unset it, or use portable or, on x86-64, avx2, avx512f, avx512 or amx");
}

/* docs/contributing/cpu.md has the timings behind this. ASRTRAIN_GEMM gives all to one side, to compare them. */
static Status share_gemms(size_t level, LibraryShare *share, Report *report) {
    const char *name = getenv("ASRTRAIN_GEMM");
    if (!name || !*name) {
        *share = (LibraryShare){.forward = level == PORTABLE,
                                .backward = level == PORTABLE || (level >= AVX512F && !is_intel())};
        return ST_OK;
    }
    bool all = !strcmp(name, "onednn");
    *share = (LibraryShare){.forward = all, .backward = all};
    if (all || !strcmp(name, "own")) return ST_OK;
    report_error(report, ST_CONFIG, NOWHERE, "ASRTRAIN_GEMM=%s is neither own nor onednn", name);
    return report_fix(report, "unset it");
}

static void cpu_close(Device *device) {
    thread_pool_stop(cpu_of(device)->pool);
    device->release(device, cpu_of(device)->pool);
    free(device);
}

Status cpu_device_open(Device **device, Report *report) {
    size_t level;
    TRY(choose_level(&level, report));
    LibraryShare library;
    TRY(share_gemms(level, &library, report));

    Cpu *cpu = NEW(Cpu, 1);
    Device *d = &cpu->device;
    int threads = cpu->threads = omp_get_max_threads();
    cpu->has_vnni = level >= AVX512F && has_vnni();
    cpu->has_amx = level == AMX;
    cpu->library = library;
    device_use_host_memory(d);
    levels[level].fill_table(d);
    d->close = cpu_close;
    snprintf(d->name, sizeof d->name, "CPU (%s, %d thread%s)", levels[level].description, threads,
             threads == 1 ? "" : "s");
    d->own_bytes = thread_pool_bytes(threads);
    cpu->pool = d->allocate(d, d->own_bytes);
    if (!cpu->pool || !thread_pool_start(cpu->pool, threads, cpu->has_amx)) {
        d->release(d, cpu->pool);
        free(cpu);
        report_error(report, ST_RESOURCE, NOWHERE, "cannot start %d threads", threads);
        return report_fix(report, "set OMP_NUM_THREADS to a smaller number");
    }
    *device = d;
    return ST_OK;
}
