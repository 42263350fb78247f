/* Where the packets of an MP4's AAC track lie, in about 3 bytes each. libavformat takes 50 for each, and works all of
 * them out whenever it opens the file. With this table, a clip of a long recording is read without it. */
#pragma once

#include "data/audio/ffmpeg/demuxer.h"
#include "data/audio/part.h"
#include "tokenizer/pieces/proto.h"

/* Starts the table of the part that the index gets next. It holds the decoder's settings too. */
void packet_table_begin(AudioIndex *index, AudioPart *part, const Demuxer *demuxer);
/* `end` is the byte after the packet before. Returns the packet's entry, for a SeekPoint. A packet that changes the
 * settings leaves the part without a table. */
size_t packet_table_add(AudioIndex *index, AudioPart *part, const AVPacket *packet, int64_t end);

typedef struct {
    ByteStream packets;
    Bytes table, rest;
} TableReader;

TableReader table_reader(AudioFile *file, const AudioIndex *index, const AudioPart *part);
/* Gives a decoder that is not open yet its settings. */
void table_reader_configure(const TableReader *reader, AVCodecContext *codec);
/* The point's packet is read next. */
void table_reader_seek(TableReader *reader, const SeekPoint *point);
/* As demuxer_next. */
int table_reader_next(TableReader *reader, AVPacket *packet);
