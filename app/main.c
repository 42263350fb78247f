/* Finds the command, runs it, prints its report and exits with its status. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "app/commands/commands.h"
#include "app/console.h"
#include "app/help/help.h"
#include "base/inputs.h"

static Status run(int argc, char **argv, Report *report) {
    if (argc < 2) {
        help_print_overview(stderr);
        return ST_CONFIG;
    }
    const char *first = argv[1];
    if (strcmp(first, "--version") == 0) {
        help_print_version();
        return ST_OK;
    }
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0) first = "help";
    bool is_unnamed = first[0] == '-' || strchr(first, '=');
    const Command *command = is_unnamed ? &train_command : command_named(first, report);
    if (!command) return report->status;
    return command->run(
        &(Invocation){
            .command = command, .argc = argc - !is_unnamed, .argv = argv + !is_unnamed, .describe = help_print_command},
        report);
}

/* Any thread may get here while others run, so it allocates nothing and skips the exit handlers. */
static void out_of_memory(size_t bytes) {
    fprintf(stderr, bytes ? "\nerror: out of memory: a request for %zu bytes failed\n" : "\nerror: out of memory\n",
            bytes);
    fputs("  fix: use smaller batches or shorter utterances, or a machine with more memory\n", stderr);
    _exit(ST_RESOURCE);
}

/* Results that did not reach their file must not look like success. */
static void check_stdout(Report *report) {
    int error = console_flush();
    if (error) report_error(report, ST_RESOURCE, NOWHERE, "cannot write to standard output: %s", strerror(error));
}

int main(int argc, char **argv) {
    memory_on_exhausted(out_of_memory);
    inputs_protect();
    Report report = {0};
    Status status = run(argc, argv, &report);
    check_stdout(&report);
    console_progress_end();
    Status reported = console_report(&report);
    return (int)(status != ST_OK ? status : reported);
}
