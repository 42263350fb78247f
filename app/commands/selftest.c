/* asrtrain selftest: checks every kernel of this machine's back end against the reference. */
#include <stdio.h>

#include "app/commands/commands.h"
#include "app/console.h"
#include "kernels/back_ends.h"
#include "kernels/check/check.h"

static Status parse_accelerator(const char *text, Accelerator *accelerator, Report *report) {
    static const char *const names[] = {
        [ACCELERATOR_AUTO] = "auto", [ACCELERATOR_GPU] = "gpu", [ACCELERATOR_CPU] = "cpu"};
    for (*accelerator = 0; *accelerator < COUNT(names); ++*accelerator)
        if (strcmp(text, names[*accelerator]) == 0) return ST_OK;
    return report_error(report, ST_CONFIG, NOWHERE, "--accelerator must be auto, gpu or cpu, not '%s'", text);
}

/* Failures are printed at once, in case a later kernel takes the process down. */
static void print_verdict(const CheckResult *v, Report *report) {
    printf("%-28s %5d  %11.1e  %7.0e  %7.2f  ", v->name, v->cases, v->worst, v->tolerance, v->seconds);
    if (v->failures)
        printf("%d FAILED\n", v->failures);
    else
        puts("ok");
    console_flush();
    console_report(report);
}

static void print_name(const CheckResult *v, Report *report) { (void)report, puts(v->name); }

static Status command_selftest(const Invocation *call, Report *report) {
    const char *accelerator_name = "auto";
    CheckOptions check = {.seed = 1, .tell = print_verdict};
    const Option options[] = {
        {"accelerator", "KIND", "auto (the default), gpu or cpu", .string = &accelerator_name},
        {"only", "TEXT", "run only the cases with this text in their kernel/precision/case", .string = &check.only},
        {"seed", "N", "of the random tensors (default 1)", .count = &check.seed},
        {"once", NULL, "do not run cases again to compare their bits, which is slow under a sanitizer",
         .flag = &check.once},
        {"list", NULL, "print each kernel/precision for --only, and run nothing", .flag = &check.only_list},
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;
    Accelerator accelerator;
    Device *device;
    TRY(parse_accelerator(accelerator_name, &accelerator, report));
    TRY(device_open(accelerator, 0, &device, report));
    console_report(report);

    check.large = !strcasestr(device->name, "emulat");
    if (check.only_list)
        check.tell = print_name;
    else
        printf("%s\n\n%-28s cases  worst error  allowed  seconds\n", device->name, "kernel");
    Status status = check_kernels(device, check, report);
    device_close(device);
    if (status == ST_OK && !check.only_list) puts("\nEvery kernel tested agrees with the reference.");
    if (status == ST_INTERNAL)
        console_info("To run one case again: asrtrain selftest --only CASE --seed %d", check.seed);
    return status;
}

const Command selftest_command = {
    "selftest",
    command_selftest,
    "check every kernel on this machine against a plain reference",
    {"asrtrain selftest --accelerator gpu", "asrtrain selftest --accelerator cpu --only attention"},
};
