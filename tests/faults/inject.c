/* Lets test_faults.py fail any call that our own code makes for memory, a thread or a file. The linker sends those
 * calls here, so the program itself has no hooks.
 *
 * Before each call, a line with its name, the bytes of heap in use and its site goes to the descriptor
 * ASRTRAIN_FAULT_CHANNEL, and one byte comes back: 0 to go on, or 1 to fail. A failed calloc or realloc ends the
 * program, so that fails in a forked copy, whose status follows as a line of its own. One run can thus try them all. */
#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include "base/macros.h"

/* NOLINTBEGIN(clang-diagnostic-reserved-*, bugprone-macro-parentheses): the linker sets these names */
extern const char __executable_start[], __etext[];

enum { OWN_FRAMES = 2, SITE_FRAMES = 3, DESCRIPTORS_COUNTED = 256 };

static int channel = -1;
static bool fails_allocations;

/* A site is the return addresses of the nearest callers, as addr2line takes them. */
static __attribute__((noinline)) bool is_to_fail(const char *name, int cause) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    bool is_allocation = cause == 0;
    if (channel < 0 || is_allocation != fails_allocations) return false;
    void *frames[16];
    char line[256], answer = 0;
    int before = errno, count = backtrace(frames, COUNT(frames));
    struct mallinfo2 heap = mallinfo2();
    int length = sprintf(line, "%s %zu", name, heap.uordblks + heap.hblkhd);
    for (int i = 0, ours = 0; i < count && ours < OWN_FRAMES + SITE_FRAMES; i++) {
        const char *address = frames[i];
        if (address >= __executable_start && address < __etext && ours++ >= OWN_FRAMES)
            length += sprintf(line + length, " %#tx", address - __executable_start);
    }
    pthread_mutex_lock(&turn);
    if (dprintf(channel, "%s\n", line) < 0 || read(channel, &answer, 1) != 1) abort();
    if (answer && is_allocation) {
        int status;
        pid_t copy = fork();
        if (copy == 0) return channel = -1, true;
        if (copy < 0 || waitpid(copy, &status, 0) != copy) abort();
        dprintf(channel, "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
        answer = 0;
    }
    pthread_mutex_unlock(&turn);
    errno = answer ? cause : before;
    return answer;
}

static int open_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS_COUNTED; descriptor++)
        count += isatty(descriptor) || errno != EBADF;
    return count;
}

static int open_at_start;

static __attribute__((constructor)) void start(void) {
    const char *descriptor = getenv("ASRTRAIN_FAULT_CHANNEL");
    channel = descriptor ? (int)strtol(descriptor, NULL, 10) : -1;
    fails_allocations = getenv("ASRTRAIN_FAULT_ALLOCATIONS");
    open_at_start = open_descriptors();
}

/* LeakSanitizer watches memory, but not descriptors. */
static __attribute__((destructor)) void end(void) {
    if (open_descriptors() > open_at_start) fputs("leaked a descriptor\n", stderr);
}

static int spoil(FILE *stream, int result) {
    stream->_flags |= _IO_ERR_SEEN;
    return result;
}

/* The real call is made with `arguments`. A failed one sets errno to `cause` and gives `failure`. */
#define WRAP(name, Result, parameters, arguments, cause, failure)                                                      \
    Result __real_##name parameters;                                                                                   \
    Result __wrap_##name parameters;                                                                                   \
    Result __wrap_##name parameters { return is_to_fail(#name, cause) ? (failure) : __real_##name arguments; }

/* clang-format off */
WRAP(calloc, void *, (size_t count, size_t size), (count, size), 0, NULL)
WRAP(realloc, void *, (void *block, size_t size), (block, size), 0, NULL)
WRAP(posix_memalign, int, (void **block, size_t alignment, size_t size), (block, alignment, size), ENOMEM, ENOMEM)
WRAP(pthread_create, int, (void *thread, void *options, void *run, void *on), (thread, options, run, on), EAGAIN, EAGAIN)
WRAP(memfd_create, int, (const char *name, unsigned flags), (name, flags), EMFILE, -1)
WRAP(open, int, (const char *path, int flags, mode_t mode), (path, flags, mode), EMFILE, -1)
WRAP(fopen, FILE *, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
WRAP(gzopen, gzFile, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
WRAP(opendir, DIR *, (const char *path), (path), EMFILE, NULL)
WRAP(tmpfile, FILE *, (void), (), EMFILE, NULL)
WRAP(access, int, (const char *path, int mode), (path, mode), EIO, -1)
WRAP(stat, int, (const char *path, struct stat *info), (path, info), EIO, -1)
WRAP(fstat, int, (int file, struct stat *info), (file, info), EIO, -1)
WRAP(pread, ssize_t, (int file, void *data, size_t size, off_t at), (file, data, size, at), EIO, -1)
WRAP(fread, size_t, (void *data, size_t size, size_t count, FILE *in), (data, size, count, in), EIO, (size_t)spoil(in, 0))
WRAP(__uflow, int, (FILE *in), (in), EIO, spoil(in, EOF))
WRAP(pwrite, ssize_t, (int file, void *data, size_t size, off_t at), (file, data, size, at), ENOSPC, -1)
WRAP(fwrite, size_t, (void *data, size_t size, size_t count, FILE *out), (data, size, count, out), ENOSPC, out == stderr ? __real_fwrite(data, size, count, out) : (size_t)spoil(out, 0))
WRAP(fflush, int, (FILE *out), (out), ENOSPC, spoil(out, EOF))
WRAP(fseek, int, (FILE *out, long offset, int whence), (out, offset, whence), ENOSPC, -1)
WRAP(fclose, int, (FILE *stream), (stream), ENOSPC, (__real_fclose(stream), errno = ENOSPC, EOF))
WRAP(fsync, int, (int file), (file), ENOSPC, -1)
WRAP(ftruncate, int, (int file, off_t size), (file, size), EROFS, -1)
WRAP(flock, int, (int file, int kind), (file, kind), ENOLCK, -1)
WRAP(mkdir, int, (const char *path, mode_t mode), (path, mode), ENOSPC, -1)
WRAP(rename, int, (const char *from, const char *to), (from, to), ENOSPC, -1)
WRAP(symlink, int, (const char *target, const char *path), (target, path), ENOSPC, -1)
WRAP(unlink, int, (const char *path), (path), EROFS, -1)
/* clang-format on */
/* NOLINTEND(clang-diagnostic-reserved-*, bugprone-macro-parentheses) */
