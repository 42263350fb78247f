/* Runs a test on the CPU at each instruction set. One that this CPU lacks gives the best that it has. */
#pragma once

#include "kernels/ops.h"
#include "tests/support/support.h"

static inline void at_each_level(void (*test)(Device *device)) {
    static const char *const levels[] = {"portable", "avx2", "avx512f", "avx512", "amx"};
    for (size_t i = 0; i < COUNT(levels); i++) {
        setenv("ASRTRAIN_CPU", levels[i], 1);
        Device *device;
        Report report = {0};
        Status status = cpu_device_open(&device, &report);
        report_free(&report);
        if (status == ST_CONFIG && i) continue; /* not a level of this architecture */
        assert_int_equal(status, ST_OK);
        test(device);
        device_close(device);
    }
}
