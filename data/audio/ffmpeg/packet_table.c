#include "data/audio/ffmpeg/packet_table.h"

#include <string.h>

/* The table's fields: the settings first, then each packet's size. Its byte goes before that, unless it follows on. */
enum { SETTINGS = 1, PACKET_BYTE, PACKET_SIZE };

void packet_table_begin(AudioIndex *index, AudioPart *part, const Demuxer *demuxer) {
    const AVCodecParameters *codec = demuxer->track->codecpar;
    if (!demuxer_lists_all_packets(demuxer) || codec->codec_id != AV_CODEC_ID_AAC || codec->extradata_size <= 0) return;
    part->table_start = index->tables.size;
    proto_put_bytes(&index->tables, SETTINGS, (Bytes){(const char *)codec->extradata, codec->extradata_size});
    part->table_bytes = index->tables.size - part->table_start;
}

size_t packet_table_add(AudioIndex *index, AudioPart *part, const AVPacket *packet, int64_t end) {
    if (ffmpeg.av_packet_get_side_data(packet, AV_PKT_DATA_NEW_EXTRADATA, NULL)) part->table_bytes = 0;
    if (!part->table_bytes) return 0;
    if (packet->pos != end) proto_put_integer(&index->tables, PACKET_BYTE, packet->pos);
    size_t entry = index->tables.size - part->table_start;
    proto_put_integer(&index->tables, PACKET_SIZE, packet->size);
    part->table_bytes = index->tables.size - part->table_start;
    return entry;
}

TableReader table_reader(AudioFile *file, const AudioIndex *index, const AudioPart *part) {
    Bytes table = {index->tables.data + part->table_start, part->table_bytes};
    return (TableReader){.packets = {.file = file, .first = part->first, .bytes = part->bytes}, table, table};
}

void table_reader_configure(const TableReader *r, AVCodecContext *codec) {
    Bytes table = r->table;
    ProtoField settings;
    proto_next(&table, &settings);
    codec->extradata = memory_required(ffmpeg.av_mallocz(settings.contents.size + AV_INPUT_BUFFER_PADDING_SIZE));
    codec->extradata_size = (int)settings.contents.size;
    memcpy(codec->extradata, settings.contents.data, settings.contents.size);
}

void table_reader_seek(TableReader *r, const SeekPoint *point) {
    r->rest = (Bytes){r->table.data + point->entry, r->table.size - point->entry};
    r->packets.position = point->byte;
}

int table_reader_next(TableReader *r, AVPacket *packet) {
    for (ProtoField field; proto_next(&r->rest, &field);) {
        if (field.number == PACKET_BYTE) r->packets.position = (int64_t)field.integer;
        if (field.number != PACKET_SIZE) continue;
        ffmpeg.av_packet_unref(packet);
        if (ffmpeg.av_new_packet(packet, (int)field.integer) < 0) memory_exhausted(field.integer);
        return byte_stream_read(&r->packets, packet->data, packet->size) == packet->size ? 0 : AVERROR_INVALIDDATA;
    }
    return AVERROR_EOF;
}
