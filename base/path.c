#include "base/path.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/buffer.h"

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool path_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool path_may_be_file(const char *path) {
    struct stat info;
    if (stat(path, &info) == 0) return S_ISREG(info.st_mode);
    return errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG;
}

bool path_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_can_be_written(const char *path) {
    char *parent = path_parent(path);
    bool can =
        path_exists(parent) || !strcmp(parent, path) ? access(parent, W_OK | X_OK) == 0 : path_can_be_written(parent);
    if (path_exists(parent) && !path_is_folder(parent)) can = false, errno = ENOTDIR;
    free(parent);
    return can;
}

int64_t path_free_bytes(const char *path) {
    struct statvfs disk;
    if (statvfs(path, &disk) == 0) return (int64_t)(disk.f_bavail * disk.f_frsize);
    char *parent = path_parent(path);
    int64_t bytes = strcmp(parent, path) ? path_free_bytes(parent) : 0;
    free(parent);
    return bytes;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_join(const char *folder, const char *name) {
    if (name[0] == '/' || !folder[0]) return string_copy(name);
    return string_format("%s%s%s", folder, string_ends_with(folder, "/") ? "" : "/", name);
}

char *path_parent(const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return string_copy(".");
    return memory_copy(path, slash == path ? 1 : slash - path);
}

char *path_beside(const char *file, const char *name) {
    char *folder = path_parent(file), *path = path_join(folder, name);
    free(folder);
    return path;
}

char *path_absolute(const char *path) {
    while (string_starts_with(path, "./")) path += 1 + strspn(path + 1, "/");
    char *here = getcwd(NULL, 0), *whole = path_join(here ? here : "", path);
    free(here);
    return whole;
}

char *path_in_real_folder(const char *path) {
    char *parent = path_parent(path), *folder = realpath(parent, NULL);
    char *absolute = folder ? path_join(folder, path_name(path)) : string_copy(path);
    free(folder);
    free(parent);
    return absolute;
}

Status folder_make_for(const char *file, Report *report) {
    char *parent = path_parent(file);
    Status status = strcmp(parent, file) ? folder_make(parent, report) : ST_OK;
    free(parent);
    return status;
}

Status folder_make(const char *path, Report *report) {
    if (path_is_folder(path)) return ST_OK;
    TRY(folder_make_for(path, report));
    if (mkdir(path, 0777) == 0) return ST_OK;
    int cause = errno;
    if (path_is_folder(path)) return ST_OK; /* another process made it first */
    return report_error(report, ST_RESOURCE, IN_FILE(path), "cannot make this folder: %s", strerror(cause));
}
