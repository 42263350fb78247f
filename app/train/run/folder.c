#include "app/train/run/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "app/report/html.h"
#include "base/file.h"
#include "base/hash.h"

/* A name is one part of a path, whatever it holds. */
static char *file_name(const char *name) {
    char *safe = string_copy(name);
    for (char *c = safe; *c; c++)
        if (*c == '/') *c = '_';
    return safe;
}

static char *new_version(const ExpManagerConfig *config, const char *experiment) {
    char stamp[32] = "version";
    time_t now = time(NULL);
    if (config->use_datetime_version) strftime(stamp, sizeof stamp, "%Y-%m-%d_%H-%M-%S", localtime(&now));
    for (int n = 0;; n++) {
        char *path = n == 0 && config->use_datetime_version ? path_join(experiment, stamp)
                                                            : string_format("%s/%s_%d", experiment, stamp, n);
        if (!path_exists(path)) return path;
        free(path);
    }
}

static char *choose_path(const ExpManagerConfig *config) {
    if (config->explicit_log_dir) return string_copy(config->explicit_log_dir);
    char *experiment = path_join(config->exp_dir, config->name);
    /* A run that may be resumed needs the same folder each time, so it gets no version of its own. */
    if (!config->version && config->resume_if_exists) return experiment;
    char *path = config->version ? path_join(experiment, config->version) : new_version(config, experiment);
    free(experiment);
    return path;
}

void run_folder_choose(RunFolder *folder, const ExpManagerConfig *config, const World *world) {
    char *chosen = choose_path(config), *name = file_name(config->name);
    Buffer path = {0};
    buffer_printf(&path, "%s", chosen);
    ranks_broadcast(world->ranks, &path);
    *folder = (RunFolder){path.data, path_join(path.data, "checkpoints")};
    folder->model = string_format("%s/%s.nemo", folder->checkpoints, name);
    folder->best_model = string_format("%s/%s-best.nemo", folder->checkpoints, name);
    folder->ending = path_join(folder->checkpoints, "ending.json");
    free(chosen);
    free(name);
}

static Status cannot_write(const RunFolder *folder, int cause, Report *report) {
    report_error(report, ST_RESOURCE, IN_FILE(folder->path), "cannot write to this folder: %s", strerror(cause));
    return report_fix(report, "set exp_manager.explicit_log_dir to a folder that you can write to");
}

/* Returns the lock file's descriptor, or -1 if it cannot be opened. */
static int take_lock(const RunFolder *folder, int open_flags, int kind, Report *report) {
    char *path = path_join(folder->path, ".lock");
    int lock = open(path, open_flags | O_CLOEXEC, 0666);
    free(path);
    if (lock < 0 || flock(lock, kind | LOCK_NB) == 0) return lock;
    if (errno == EWOULDBLOCK) {
        report_error(report, ST_CONFIG, IN_FILE(folder->path), "another job is running in this folder");
        report_fix(report, "wait for it to end, or give this one its own exp_manager.explicit_log_dir");
    } else {
        report_warning(report, IN_FILE(folder->path), "this file system has no locks, so start only one job here");
    }
    return lock;
}

Status run_folder_claim(RunFolder *folder, Report *report) {
    if (!path_can_be_written(folder->ending)) return cannot_write(folder, errno, report);
    TRY(folder_make(folder->checkpoints, report));
    int lock = take_lock(folder, O_RDWR | O_CREAT, LOCK_EX, report);
    if (lock < 0) return cannot_write(folder, errno, report);
    folder->lock = lock;
    return report->status;
}

Status run_folder_probe(const RunFolder *folder, Report *report) {
    if (!path_can_be_written(folder->ending)) return cannot_write(folder, errno, report);
    int lock = take_lock(folder, O_RDONLY, LOCK_SH, report);
    if (lock >= 0) close(lock);
    return report->status;
}

/* The Lightning checkpoint that NeMo would resume from, or else any, or NULL. The caller frees the path. */
static char *find_lightning_checkpoint(const char *checkpoints) {
    DIR *listing = opendir(checkpoints);
    char *found = NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!string_ends_with(entry->d_name, found ? "last.ckpt" : ".ckpt")) continue;
        free(found);
        found = path_join(checkpoints, entry->d_name);
    }
    if (listing) closedir(listing);
    return found;
}

Status run_folder_refuse_foreign(const RunFolder *folder, Report *report) {
    if (path_exists(folder->ending)) return ST_OK; /* a run writes it before its model */
    char *lightning = find_lightning_checkpoint(folder->checkpoints);
    bool has_model = path_exists(folder->model);
    if (!lightning && !has_model) return ST_OK;
    if (lightning)
        report_error(report, ST_CONFIG, IN_FILE(folder->path),
                     "this folder holds a run of NeMo's, which asrtrain can neither resume nor share: %s", lightning);
    else
        report_error(report, ST_CONFIG, IN_FILE(folder->model),
                     "the run would replace this model, which no run in this folder wrote");
    report_fix(report,
               "choose another exp_manager.explicit_log_dir; to go on from these weights, let the config's only "
               "init_from key be %s: %s",
               has_model ? "init_from_nemo_model" : "init_from_ptl_ckpt", has_model ? folder->model : lightning);
    free(lightning);
    return ST_CONFIG;
}

/* A name that the run writes to, other than its config's and its numbered checkpoints'. */
typedef struct {
    const char *name;
    const char *ours; /* a pattern for the start of such a file, or for where such a link leads */
    bool is_link;
} RunFile;

static const RunFile run_files[] = {
    {"metrics.jsonl", "{\"step\": *\"*@(grad_norm|_blank_rate)\": *"},
    {"report.html", HTML_OPENING "*"},
    {"checkpoints/ending.json", "{\"version\":*,\"data\":*"},
    {"checkpoints/last.safetensors", "step-+([0-9]).safetensors", .is_link = true},
    {"checkpoints/best.safetensors", "step-+([0-9]).safetensors", .is_link = true},
};

static bool is_users(const RunFile *file, const char *path, Report *report) {
    enum { HEAD_BYTES = 512 };
    Buffer head = {0};
    char target[HEAD_BYTES] = "";
    bool found;
    if (file->is_link)
        found = readlink(path, target, sizeof target - 1) > 0 ? fnmatch(file->ours, target, FNM_EXTMATCH) != 0
                                                              : path_may_be_file(path);
    else
        found = path_may_be_file(path) && file_read_head(path, HEAD_BYTES, &head, report) == ST_OK && head.size &&
                fnmatch(file->ours, head.data, FNM_EXTMATCH) != 0;
    free(head.data);
    return found;
}

Status run_folder_spare_inputs(const RunFolder *folder, Report *report) {
    output_spare_inputs(folder->model, report);
    output_spare_inputs(folder->best_model, report);
    for (const RunFile *file = run_files; file < run_files + COUNT(run_files); file++) {
        char *path = path_join(folder->path, file->name);
        /* Moving a link of ours does nothing to the checkpoint that it leads to. */
        if (!file->is_link || is_users(file, path, report)) output_spare_inputs(path, report);
        free(path);
    }
    return report->status;
}

/* Only under the names that atomic_file_open and the checkpoints' links use: the user may keep files here too. */
static void remove_partial_files(const char *path, const char *pattern) {
    DIR *listing = opendir(path);
    if (!listing) return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

Status run_folder_make_room(const RunFolder *folder, Report *report) {
    remove_partial_files(folder->checkpoints,
                         "@(*.@(safetensors|nemo|json|nemo.0.partial).+([0-9])|@(last|best).safetensors).partial");
    remove_partial_files(folder->path, "@(report.html|config?(.resolved).yaml).+([0-9]).partial");
    for (const RunFile *file = run_files; file < run_files + COUNT(run_files); file++) {
        char *path = path_join(folder->path, file->name);
        if (is_users(file, path, report)) file_set_aside(path, report);
        free(path);
    }
    return report->status;
}

#define CONFIG_HEADER "# Resolved by asrtrain "

/* How the first line ends. It tells a config that asrtrain wrote from one that has been edited since. */
static char *checksum_text(const char *body) {
    return string_format("; checksum %016" PRIx64 "\n", hash_text(0, body));
}

static Status keep_users_config(const char *path, Report *report) {
    if (!path_may_be_file(path)) return ST_OK;
    Buffer old = {0};
    Status status = file_read_own(path, 4 * (size_t)YAML_MAX_BYTES, ST_RESOURCE, &old, report);
    if (status == ST_OK) {
        const char *end = strchr(old.data, '\n');
        char *checksum = checksum_text(end ? end + 1 : "");
        bool is_ours = string_starts_with(old.data, CONFIG_HEADER) &&
                       string_starts_with(old.data + strcspn(old.data, ";"), checksum);
        if (!is_ours) status = file_set_aside(path, report);
        free(checksum);
    }
    free(old.data);
    return status;
}

Status run_folder_write_config(const RunFolder *folder, const Job *job, Report *report) {
    Buffer body = {0};
    yaml_emit(job->tree, &body);
    char *checksum = checksum_text(body.data), *path = path_join(folder->path, "config.yaml");
    char *text = string_format(CONFIG_HEADER ASRTRAIN_VERSION "%s%s", checksum, body.data);
    if (path_is_input(path)) {
        report_note(report, IN_FILE(path), "the run reads this file, so the resolved config is config.resolved.yaml");
        free(path);
        path = path_join(folder->path, "config.resolved.yaml");
    }
    Status status = keep_users_config(path, report);
    if (status == ST_OK) status = file_write(path, text, strlen(text), report);
    free(path);
    free(text);
    free(checksum);
    free(body.data);
    return status;
}

void run_folder_close(RunFolder *folder) {
    if (folder->lock) close(folder->lock);
    free(folder->path);
    free(folder->checkpoints);
    free(folder->model);
    free(folder->best_model);
    free(folder->ending);
}
