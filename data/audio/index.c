#include "data/audio/index.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <string.h>

#include "data/audio/ffmpeg/demuxer.h"
#include "data/audio/ffmpeg/packets.h"
#include "data/audio/flac.h"
#include "data/audio/mpeg.h"
#include "data/audio/sndfile.h"

/* For what the extent shows and a count of samples has not. */
static Status check_extent(AudioFile *file, const Extent *extent) {
    if (extent->end > file->bytes) {
        report_error(&file->report, ST_INPUT, file->at,
                     "%s is truncated: it is %s, and lacks %" PRId64 " bytes or more", file->path, extent->name,
                     extent->end - file->bytes);
        return report_fix(&file->report, AUDIO_FIX_DAMAGE);
    }
    if (extent->is_damaged) {
        report_error(&file->report, ST_INPUT, file->at, "%s is damaged after byte %" PRId64, file->path, extent->end);
        return report_fix(&file->report, AUDIO_FIX_DAMAGE);
    }
    if (!extent->runs_on) return ST_OK;
    report_error(&file->report, ST_INPUT, file->at, "%s holds %" PRId64 " bytes more than its header states",
                 file->path, extent->next - extent->end);
    return report_fix(&file->report, "convert it: ffmpeg -ignore_length 1 -i FILE -ar 16000 FILE.flac");
}

/* Adds the parts of the one file, of those that may have been joined, that starts there. */
static Status add_parts(AudioFile *file, int64_t first, Extent *extent, AudioIndex *index) {
    AudioPart part = {.first = first, .bytes = extent->next - first};
    if (extent->data && (extent->wav_codec == WAV_CODEC_MP3 || extent->wav_codec == WAV_CODEC_MP2)) {
        int64_t end = extent->runs_on ? extent->next : extent->end;
        extent->runs_on = false;
        TRY(check_extent(file, extent));
        return mpeg_index(file, extent->data, end, index);
    }
    if (mpeg_starts_at(file, first)) return mpeg_index(file, first, extent->next, index);

    const char *start = (const char *)audio_file_peek(file, first);
    int blanks = 0;
    while (blanks < 256 && start[blanks] && strchr(" \t\r\n", start[blanks])) blanks++;
    if (!extent->name && start[blanks] == '<' && !memchr(start, 0xFF, AUDIO_PEEK_BYTES))
        return audio_file_unreadable(file, "it looks like a web page");

    /* libsndfile cannot seek in GSM, in which whole calls are kept. */
    bool is_gsm = extent->wav_codec == WAV_CODEC_GSM && start[0] == 'R';
    if (!is_gsm && !mpeg_has_sync((const uint8_t *)start)) {
        bool is_flac = memcmp(start, "fLaC", 4) == 0;
        AudioInfo info;
        if (is_flac && flac_is_whole(file->descriptor, file->offset + first, part.bytes, &info)) {
            part.length = info.length, part.rate = info.rate, part.channels = info.channels;
        } else {
            TRY(sndfile_measure(file, extent, &part));
        }
    }
    if (part.packet_samples != 1) TRY(check_extent(file, extent));
    if (part.length) LIST_PUSH(&index->parts, part);
    if (part.rate) return ST_OK;
    TRY(demuxer_recognise(file, extent->name, &part));
    return part.kind == PART_MPEG ? mpeg_index(file, first, extent->next, index) : packets_index(file, part, index);
}

static Status build(AudioFile *file, AudioIndex *index) {
    for (int64_t at = 0; (at = extent_skip_tags(file, at)) < file->bytes;) {
        Extent extent = extent_at(file, at);
        TRY(add_parts(file, at, &extent, index));
        at = extent.next;
    }
    if (!index->parts.count)
        return report_error(&file->report, ST_INPUT, file->at, "%s has a header but no samples", file->path);
    for (const AudioPart *part = index->parts.items + 1; part < index->parts.items + index->parts.count; part++) {
        if (part->rate == part[-1].rate) continue;
        report_error(&file->report, ST_INPUT, file->at, "%s joins audio of different sample rates, %d and %d Hz",
                     file->path, part[-1].rate, part->rate);
        return report_fix(&file->report, "convert the files that it was made of to one rate, and join them again");
    }
    return ST_OK;
}

/* ---- Remembering ---- */

/* An hour takes 90 kB, or up to 1,200 with a packet table. A smaller file is indexed again at little cost. */
enum { LEAST_FILE_BYTES = 128 << 10, MOST_REMEMBERED_BYTES = 1 << 30, BUILD_LOCKS = 64 };

typedef struct {
    uint64_t stamp;
    AudioIndex index;
} RememberedIndex;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *remembered; /* a tree for tsearch */
static size_t remembered_bytes;

static int compare_stamps(const void *left, const void *right) {
    const RememberedIndex *a = left, *b = right;
    return (a->stamp > b->stamp) - (a->stamp < b->stamp);
}

static void forget(void *entry) {
    audio_index_free(&((RememberedIndex *)entry)->index);
    free(entry);
}

static AudioIndex copy_index(const AudioIndex *index) {
    size_t parts = index->parts.count, points = index->points.count;
    AudioIndex copy = {
        .parts = {memory_copy(index->parts.items, parts * sizeof(AudioPart)), parts, parts},
        .points = {points ? memory_copy(index->points.items, points * sizeof(SeekPoint)) : NULL, points, points}};
    if (index->tables.size) buffer_append(&copy.tables, index->tables.data, index->tables.size);
    return copy;
}

static bool recall(uint64_t stamp, AudioIndex *index) {
    pthread_mutex_lock(&lock);
    RememberedIndex **found = tfind(&(RememberedIndex){.stamp = stamp}, &remembered, compare_stamps);
    if (found) *index = copy_index(&(*found)->index);
    pthread_mutex_unlock(&lock);
    return found;
}

static void remember(uint64_t stamp, const AudioIndex *index) {
    RememberedIndex *entry = NEW(RememberedIndex, 1);
    *entry = (RememberedIndex){.stamp = stamp, .index = copy_index(index)};
    pthread_mutex_lock(&lock);
    if (remembered_bytes > MOST_REMEMBERED_BYTES) {
        tdestroy(remembered, forget);
        remembered = NULL;
        remembered_bytes = 0;
    }
    remembered_bytes += sizeof *entry + index->parts.count * sizeof(AudioPart) +
                        index->points.count * sizeof(SeekPoint) + index->tables.size;
    memory_required(tsearch(entry, &remembered, compare_stamps));
    pthread_mutex_unlock(&lock);
}

Status audio_index(AudioFile *file, AudioIndex *index) {
    if (file->bytes < LEAST_FILE_BYTES) return build(file, index);
    if (recall(file->stamp, index)) return ST_OK;
    /* Threads that come for clips of one file wait for the first of them. */
    static pthread_mutex_t building[BUILD_LOCKS] = {[0 ... BUILD_LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER};
    Status status = ST_OK;
    pthread_mutex_lock(&building[file->stamp % BUILD_LOCKS]);
    if (!recall(file->stamp, index) && (status = build(file, index)) == ST_OK && !file->read_errno)
        remember(file->stamp, index);
    pthread_mutex_unlock(&building[file->stamp % BUILD_LOCKS]);
    return status;
}
