#include "base/file.h"

#include <errno.h>
#include <string.h>

Status file_failure(int cause, Status of_a_bad_file) {
    return cause == ENOMEM || cause == EMFILE || cause == ENFILE ? ST_RESOURCE : of_a_bad_file;
}

Status file_read(const char *path, size_t limit, Status on_failure, Buffer *contents, Report *report) {
    FILE *stream = input_fopen(path);
    if (!stream)
        return report_error(report, file_failure(errno, on_failure), IN_FILE(path), "cannot open: %s", strerror(errno));
    char block[1 << 16];
    size_t total = 0, got;
    do {
        got = fread(block, 1, sizeof block, stream);
        buffer_append(contents, block, got);
        total += got;
    } while (got == sizeof block && total <= limit);
    int cause = ferror(stream) ? errno : 0;
    fclose(stream);
    if (cause)
        return report_error(report, file_failure(cause, on_failure), IN_FILE(path), "cannot read: %s", strerror(cause));
    if (total > limit) return report_error(report, on_failure, IN_FILE(path), "over the limit of %zu bytes", limit);
    return ST_OK;
}

Status file_read_own(const char *path, size_t limit, Status on_failure, Buffer *contents, Report *report) {
    inputs_pause();
    Status status = file_read(path, limit, on_failure, contents, report);
    inputs_resume();
    return status;
}

Status file_read_head(const char *path, size_t bytes, Buffer *contents, Report *report) {
    FILE *stream = fopen(path, "rbe");
    if (!stream) return report_error(report, ST_RESOURCE, IN_FILE(path), "cannot open: %s", strerror(errno));
    char *head = NEW(char, bytes + 1);
    size_t got = fread(head, 1, bytes, stream);
    int cause = ferror(stream) ? errno : 0;
    buffer_append(contents, head, got);
    free(head);
    fclose(stream);
    return cause ? report_error(report, ST_RESOURCE, IN_FILE(path), "cannot read: %s", strerror(cause)) : ST_OK;
}

Status output_check_own(const char *path, const char *signature, Report *report) {
    TRY(output_check(path, report));
    if (!path_may_be_file(path)) return ST_OK;
    Buffer head = {0};
    Status status = file_read_head(path, strlen(signature), &head, report);
    if (status == ST_OK && head.size && !string_starts_with(head.data, signature)) {
        status = report_error(report, ST_CONFIG, IN_FILE(path),
                              "this command did not write this file, so will not replace it");
        report_fix(report, "choose another output, or move the file away");
    }
    free(head.data);
    return status;
}
