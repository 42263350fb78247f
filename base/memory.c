#include "base/memory.h"

#include <jansson.h>
#include <stdalign.h>
#include <string.h>

/* Pages double from the first size to the last. Under AddressSanitizer each block has its own, so overruns show. */
#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(clang-diagnostic-reserved-*) */
#endif
#if defined __SANITIZE_ADDRESS__ || __has_feature(address_sanitizer)
static const size_t first_page_bytes = 0, last_page_bytes = 0;
#else
static const size_t first_page_bytes = 1 << 10, last_page_bytes = 64 << 10;
#endif

typedef struct PoolPage {
    struct PoolPage *previous;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
} PoolPage;

static void (*exhausted_handler)(size_t bytes);

static void *allocate(size_t bytes) { return memory_resize(NULL, bytes, 1); }

void memory_on_exhausted(void (*handler)(size_t bytes)) {
    exhausted_handler = handler;
    json_set_alloc_funcs(allocate, free);
}

void memory_exhausted(size_t bytes) {
    if (exhausted_handler) exhausted_handler(bytes);
    abort();
}

void *memory_required(void *made) {
    if (!made) memory_exhausted(0);
    return made;
}

/* At least 1, so that NULL from the allocator always means failure. */
static size_t checked_bytes(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) memory_exhausted(SIZE_MAX);
    return MAX(bytes, 1);
}

void *memory_new(size_t count, size_t size) {
    size_t bytes = checked_bytes(count, size);
    void *block = calloc(1, bytes);
    if (!block) memory_exhausted(bytes);
    return block;
}

void *memory_resize(void *block, size_t count, size_t size) {
    size_t bytes = checked_bytes(count, size);
    void *resized = realloc(block, bytes);
    if (!resized) memory_exhausted(bytes);
    return resized;
}

void *memory_copy(const void *source, size_t bytes) {
    char *copy = memory_resize(NULL, bytes + 1, 1);
    if (bytes) memcpy(copy, source, bytes);
    copy[bytes] = 0;
    return copy;
}

void *memory_reserve(void *block, size_t *capacity, size_t wanted, size_t size) {
    if (block && wanted <= *capacity) return block;
    *capacity = MAX(wanted, *capacity + *capacity / 2 + 8);
    return memory_resize(block, *capacity, size);
}

void *pool_new(Pool *pool, size_t count, size_t size) {
    PoolPage *page = pool->page;
    size_t bytes = checked_bytes(count, size), start = page ? ROUND_UP(page->used, alignof(max_align_t)) : 0;
    if (!page || start + bytes > page->capacity) {
        size_t usual = page ? MIN(2 * page->capacity, last_page_bytes) : first_page_bytes, capacity = MAX(bytes, usual);
        page = memory_new(1, sizeof *page + capacity);
        page->previous = pool->page;
        page->capacity = capacity;
        pool->page = page;
        start = 0;
    }
    page->used = start + bytes;
    return page->bytes + start;
}

void *pool_copy(Pool *pool, const void *source, size_t bytes) {
    char *copy = pool_new(pool, bytes + 1, 1);
    if (bytes) memcpy(copy, source, bytes);
    return copy;
}

void pool_free(Pool *pool) {
    while (pool->page) {
        PoolPage *previous = pool->page->previous;
        free(pool->page);
        pool->page = previous;
    }
}
