/* Measures the bytes that a kernel moves. Code compiled for ThreadSanitizer reports each load and store to functions
 * of these names, so the kernels of the race check are linked with this file in that library's place. */
#include <bitset>
#include <unordered_map>

#include "tests/emulation/emulation.h"

namespace emulation {
namespace {

constexpr size_t PAGE_BYTES = 4096;

struct Page {
    std::bitset<PAGE_BYTES> fetched, written;
};
std::unordered_map<size_t, Page> pages;

} // namespace

void trace_access(const void *start, size_t bytes, bool writes) {
    size_t first = (uintptr_t)start - (uintptr_t)memory;
    if (first >= RESERVED_BYTES) return;
    for (size_t at = first; at < first + bytes;) {
        Page &page = pages[at / PAGE_BYTES];
        do {
            size_t i = at++ % PAGE_BYTES;
            if (writes || !page.written[i]) (writes ? page.written : page.fetched)[i] = true;
        } while (at < first + bytes && at % PAGE_BYTES);
    }
}

double traced_bytes() {
    size_t bytes = 0;
    for (const auto &[number, page] : pages) bytes += page.fetched.count() + page.written.count();
    pages.clear();
    return bytes;
}

} // namespace emulation

#define ACCESSES(size)                                                                                                 \
    void __tsan_read##size(void *start) { emulation::trace_access(start, size, false); }                               \
    void __tsan_write##size(void *start) { emulation::trace_access(start, size, true); }

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the names are the compiler's */
extern "C" {
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)
void __tsan_read_range(void *start, size_t bytes) { emulation::trace_access(start, bytes, false); }
void __tsan_write_range(void *start, size_t bytes) { emulation::trace_access(start, bytes, true); }
void __tsan_init() {}
}
/* NOLINTEND(clang-diagnostic-reserved-*) */
