#include "app/inference/transcribe/destination.h"

#include <string.h>

#include "app/console.h"

Status destination_open(Destination *d, const char *path, Report *report) {
    *d = (Destination){.path = path};
    TRY(output_check(path, report));
    if (path) TRY(atomic_file_open(&d->file, path, report));
    d->folder = output_folder(path ? path : "/dev/stdout");
    return ST_OK;
}

static int compare_files(const void *a, const void *b) { return strcmp(**(char **const *)a, **(char **const *)b); }

/* Marks the files that have another's path. */
static bool *find_alike(Strings files) {
    const char ***sorted = NEW(const char **, files.count);
    for (size_t i = 0; i < files.count; i++) sorted[i] = &files.items[i];
    qsort(sorted, files.count, sizeof *sorted, compare_files);
    bool *alike = NEW(bool, files.count);
    for (size_t i = 1; i < files.count; i++)
        if (compare_files(&sorted[i - 1], &sorted[i]) == 0)
            alike[sorted[i - 1] - files.items] = alike[sorted[i] - files.items] = true;
    free(sorted);
    return alike;
}

static const char *file_for(Destination *d, const char *name, bool keeps_suffix, const char *suffix) {
    const char *dot = strrchr(path_name(name), '.');
    char *own = string_format("%.*s.%s", (int)(dot && !keeps_suffix ? dot - name : (long)strlen(name)), name, suffix);
    const char *file = string_move_to(&d->pool, path_join(d->path, own));
    free(own);
    return file;
}

Status destination_open_folder(Destination *d, const char *path, Strings names, const char *suffix, Report *report) {
    *d = (Destination){.path = path};
    if (path_exists(path) && !path_is_folder(path)) {
        report_error(report, ST_CONFIG, IN_FILE(path),
                     "each input gets a file of its own, so --output must be a folder");
        return report_fix(report, "name a folder, or add --json for one file that holds all");
    }
    for (size_t i = 0; i < names.count; i++) LIST_PUSH(&d->files, file_for(d, names.items[i], false, suffix));
    bool *alike = find_alike(d->files);
    for (size_t i = 0; i < names.count; i++)
        if (alike[i]) d->files.items[i] = file_for(d, names.items[i], true, suffix);
    free(alike);
    alike = find_alike(d->files);
    for (size_t i = 0; i < names.count && report->status == ST_OK; i++) {
        if (!alike[i]) {
            output_check(d->files.items[i], report);
            continue;
        }
        report_error(report, ST_CONFIG, IN_FILE(d->files.items[i]), "two inputs named %s would both be written here",
                     names.items[i]);
        report_fix(report, "name the folder that holds them both, or give each its own --output");
    }
    free(alike);
    return report->status;
}

Status destination_close(Destination *d, Status status, Report *report) {
    if (d->file.stream && status == ST_OK)
        status = atomic_file_commit(&d->file, report);
    else if (d->file.stream)
        atomic_file_abandon(&d->file);
    free(d->files.items);
    free(d->folder);
    pool_free(&d->pool);
    return status;
}

Status destination_begin(Destination *d, int32_t transcript, FILE **stream, Report *report) {
    if (d->files.count) TRY(atomic_file_open(&d->file, d->files.items[transcript], report));
    *stream = d->path ? d->file.stream : stdout;
    return ST_OK;
}

static bool have_same_bytes(const char *first, const char *second) {
    FILE *a = fopen(first, "rbe"), *b = fopen(second, "rbe");
    bool same = a && b;
    for (int byte = 0; same && byte != EOF;) same = (byte = getc(a)) == getc(b);
    if (a) fclose(a);
    if (b) fclose(b);
    return same;
}

/* The user chose the folder and not the names, and may have subtitles of their own beside the recordings. */
Status destination_end(Destination *d, int32_t transcript, Report *report) {
    if (!d->path) console_flush();
    if (!d->files.count) return ST_OK;
    if (d->file.partial_path && fflush(d->file.stream) == 0 && path_may_be_file(d->files.items[transcript]) &&
        !have_same_bytes(d->file.target, d->file.partial_path))
        TRY(file_set_aside(d->file.target, report));
    Status status = atomic_file_commit(&d->file, report);
    d->file = (AtomicFile){0};
    return status;
}
