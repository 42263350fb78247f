/* An audio file is one or more parts, each decoded on its own: it has several if it was joined from files, as by cat,
 * or recorded from an Ogg stream. Their lengths and seek points are counted, since headers and timestamps often guess.
 */
#pragma once

#include "base/buffer.h"

/* A packet from which decoding can start. Its own samples are lost, and those of the next second may be wrong. */
typedef struct {
    int64_t sample;  /* how many the part's packets give, up to and with this one */
    int64_t number;  /* of packets before it */
    int64_t byte;    /* from the start of the part */
    int64_t time;    /* its timestamp */
    int64_t cluster; /* in Matroska, the byte at which its cluster starts */
    size_t entry;    /* its place in the part's packet table, if that has one */
} SeekPoint;

enum { SEEK_POINT_SECONDS = 2 };

typedef enum {
    PART_SNDFILE, /* format: 0, or libsndfile's format of the bare samples */
    PART_MPEG,    /* format: an MpegCursor's kind */
    PART_DEMUXED, /* format: see demuxer_recognise */
} PartKind;

typedef struct {
    PartKind kind;
    int format;
    int64_t first, bytes;
    int64_t delay;  /* samples that the encoder put in front, which are dropped */
    int64_t length; /* samples after those, without the encoder's padding */
    int rate, channels;
    int packet_samples; /* 0 unless it is the same for all */
    bool has_other_tracks;
    size_t first_point, point_count;
    size_t table_start, table_bytes; /* see packet_table.h; no bytes, no table */
} AudioPart;

/* {0} is empty. */
typedef struct {
    LIST(AudioPart) parts;
    LIST(SeekPoint) points;
    Buffer tables;
} AudioIndex;

/* Keeps the point if the part's last is far enough back. The part is the one that the index gets next. */
static inline void audio_index_offer(AudioIndex *index, AudioPart *part, SeekPoint point) {
    if (!part->point_count) part->first_point = index->points.count;
    int64_t last = index->points.count > part->first_point ? index->points.items[index->points.count - 1].sample : 0;
    if (point.sample - last < (int64_t)SEEK_POINT_SECONDS * part->rate) return;
    LIST_PUSH(&index->points, point);
    part->point_count++;
}

static inline void audio_index_free(AudioIndex *index) {
    free(index->parts.items);
    free(index->points.items);
    free(index->tables.data);
}

/* What to read of a part. */
typedef struct {
    int64_t first, length;
    int channel;    /* as in AudioSpan. Where there is one channel, it stands for all. */
    double seconds; /* of the file before the part, for messages */
    float *mono;    /* [length] */
} PartRequest;
