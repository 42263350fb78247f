/* The packets of a container's audio track, through libavformat. It is given a part's bytes and can open nothing, and
 * only the demuxers listed in demuxer.c run: no playlist, concat script or reference leads to another file or a host.
 */
#pragma once

#include "data/audio/ffmpeg/ffmpeg.h"
#include "data/audio/part.h"

typedef struct {
    ByteStream bytes;
    int format;
    AVIOContext *input;
    AVFormatContext *context;
    AVStream *track;
    bool has_other_tracks;
} Demuxer;

/* Sets the kind and format of a part from its bytes, or says what they are instead. name is its Extent's. */
Status demuxer_recognise(AudioFile *file, const char *name, AudioPart *part);

/* Call demuxer_close whatever the status. The demuxer must not move. */
Status demuxer_open(Demuxer *demuxer, AudioFile *file, const AudioPart *part);
void demuxer_close(Demuxer *demuxer);
/* Returns 0, AVERROR_EOF, or another error if the container is damaged. */
int demuxer_next(Demuxer *demuxer, AVPacket *packet);
/* Whether its timestamps count every sample, so that they say where the sound starts and ends. */
bool demuxer_has_exact_times(const Demuxer *demuxer);
/* Whether opening the container takes time and memory for each packet in it. */
bool demuxer_lists_all_packets(const Demuxer *demuxer);

/* Whether the container times its packets, rather than play one after the other. */
bool demuxer_has_clock(const AudioPart *part);
/* The timestamp at which a player starts: the earliest of any track. The demuxer must have read no packet, and is of no
 * further use. */
double demuxer_first_second(Demuxer *demuxer, AVPacket *packet);

/* Fills in where the packet last read lies. */
void demuxer_locate(const Demuxer *demuxer, const AVPacket *packet, SeekPoint *point);
/* Reads the point's packet, in a demuxer that has read none. Returns whether it was there. */
bool demuxer_seek(Demuxer *demuxer, const SeekPoint *point, AVPacket *packet);
