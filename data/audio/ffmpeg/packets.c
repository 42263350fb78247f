#include "data/audio/ffmpeg/packets.h"

#include <string.h>

#include "data/audio/ffmpeg/demuxer.h"
#include "data/audio/ffmpeg/packet_table.h"
#include "data/audio/mpeg.h"

/* After a seek: enough for MP3's bit reservoir to fill, and for the filters of the speech codecs to settle. */
enum { PREROLL_SECONDS = 1 };

typedef struct {
    AudioPart part;
    MpegCursor cursor; /* PART_MPEG */
    Demuxer demuxer;   /* PART_DEMUXED */
    TableReader table; /* in its place, to read a part that has a table */
    AVCodecContext *codec;
    AVPacket *packet;
    AVFrame *frame;
    int64_t position;    /* samples so far, the encoder's delay among them */
    AudioClock *clock;   /* to set while counting, or NULL */
    double first_second; /* the timestamp at which that clock starts */
} PacketDecoder;

static bool reads_table(const PacketDecoder *d) { return d->table.table.size; }

static Status open_codec(PacketDecoder *d, AudioFile *file) {
    static const enum AVCodecID layers[] = {AV_CODEC_ID_MP1, AV_CODEC_ID_MP2, AV_CODEC_ID_MP3};
    const AVCodecParameters *stated = d->demuxer.track ? d->demuxer.track->codecpar : NULL;
    enum AVCodecID id = stated           ? stated->codec_id
                        : reads_table(d) ? AV_CODEC_ID_AAC
                                         : layers[mpeg_layer(d->part.format) - 1];
    /* FFmpeg's own Opus decoder holds samples back, so its output does not follow from the packet. */
    const AVCodec *codec =
        id == AV_CODEC_ID_OPUS ? ffmpeg.avcodec_find_decoder_by_name("libopus") : ffmpeg.avcodec_find_decoder(id);
    if (!codec)
        return audio_file_unreadable(file, "there is no decoder for its codec (%s)", ffmpeg.avcodec_get_name(id));
    d->codec = memory_required(ffmpeg.avcodec_alloc_context3(codec));
    if (stated && ffmpeg.avcodec_parameters_to_context(d->codec, stated) < 0) memory_exhausted(0);
    if (reads_table(d)) {
        table_reader_configure(&d->table, d->codec);
        d->codec->sample_rate = d->part.rate; /* the low-delay profiles take it from the container */
    }
    d->codec->flags2 |= AV_CODEC_FLAG2_SKIP_MANUAL;
    d->codec->request_sample_fmt = id == AV_CODEC_ID_OPUS ? AV_SAMPLE_FMT_FLT : AV_SAMPLE_FMT_NONE;
    if (ffmpeg.avcodec_open2(d->codec, codec, NULL) == 0) return ST_OK;
    return audio_file_unreadable(file, "the decoder for %s refuses its settings", ffmpeg.avcodec_get_name(id));
}

/* Call close_decoder whatever the status. Without the index, it opens the container. */
static Status open_decoder(PacketDecoder *d, AudioFile *file, const AudioPart *part, const AudioIndex *index) {
    *d = (PacketDecoder){
        .part = *part,
        .cursor = {.file = file, .at = part->first, .end = part->first + part->bytes, .kind = part->format}};
    TRY(ffmpeg_load(file));
    d->packet = memory_required(ffmpeg.av_packet_alloc());
    d->frame = memory_required(ffmpeg.av_frame_alloc());
    if (index && part->table_bytes)
        d->table = table_reader(file, index, part);
    else if (part->kind == PART_DEMUXED)
        TRY(demuxer_open(&d->demuxer, file, part));
    return open_codec(d, file);
}

static void close_decoder(PacketDecoder *d) {
    if (!d->packet) return;
    ffmpeg.avcodec_free_context(&d->codec);
    ffmpeg.av_frame_free(&d->frame);
    ffmpeg.av_packet_free(&d->packet);
    demuxer_close(&d->demuxer);
}

/* As demuxer_next. */
static int next_packet(PacketDecoder *d) {
    if (reads_table(d)) return table_reader_next(&d->table, d->packet);
    if (d->part.kind == PART_DEMUXED) return demuxer_next(&d->demuxer, d->packet);
    MpegFrame frame;
    if (!mpeg_next_frame(&d->cursor, &frame)) return AVERROR_EOF;
    ffmpeg.av_packet_unref(d->packet);
    if (ffmpeg.av_new_packet(d->packet, frame.bytes) < 0) memory_exhausted(frame.bytes);
    memcpy(d->packet->data, audio_file_peek(d->cursor.file, frame.first), frame.bytes);
    return 0;
}

/* At 48 kHz, by section 3.1 of RFC 6716. */
static int opus_samples(const AVPacket *packet) {
    static const int silk[] = {480, 960, 1920, 2880};
    int config = packet->data[0] >> 3, code = packet->data[0] & 3;
    int samples = config < 12 ? silk[config & 3] : config < 16 ? 480 << (config & 1) : 120 << (config & 3);
    return samples * (code == 0 ? 1 : code < 3 ? 2 : packet->size > 1 ? packet->data[1] & 63 : 0);
}

/* How many samples the packet holds, or 0 if only decoding can tell. */
static int stated_samples(const PacketDecoder *d) {
    return d->codec->codec_id == AV_CODEC_ID_OPUS ? opus_samples(d->packet) : d->part.packet_samples;
}

/* For a pause, a telephone sends a packet of a few bytes that FFmpeg's decoders refuse. Returns its samples, or 0. */
static int pause_samples(const PacketDecoder *d) {
    enum { MOST_PAUSE_BYTES = 7 };
    if (d->packet->size > MOST_PAUSE_BYTES) return 0;
    return d->codec->codec_id == AV_CODEC_ID_AMR_NB ? 160 : d->codec->codec_id == AV_CODEC_ID_AMR_WB ? 320 : 0;
}

/* Adds one channel of the frame, from its sample `first` on, to sum [count]. */
static void add_channel(const AVFrame *frame, int channel, int64_t first, float *sum, int64_t count) {
    bool is_planar = ffmpeg.av_sample_fmt_is_planar(frame->format);
    const void *data = frame->extended_data[is_planar ? channel : 0];
    int64_t stride = is_planar ? 1 : frame->ch_layout.nb_channels, start = first * stride + (is_planar ? 0 : channel);
#define ADD(FORMAT, Type, zero, scale)                                                                                 \
    case AV_SAMPLE_FMT_##FORMAT:                                                                                       \
    case AV_SAMPLE_FMT_##FORMAT##P:                                                                                    \
        for (int64_t i = 0; i < count; i++)                                                                            \
            sum[i] += ((float)((const Type *)data)[start + i * stride] - (zero)) * (scale);                            \
        break
    switch (frame->format) {
        ADD(U8, uint8_t, 128, 0x1p-7f);
        ADD(S16, int16_t, 0, 0x1p-15f);
        ADD(S32, int32_t, 0, 0x1p-31f);
        ADD(S64, int64_t, 0, 0x1p-63f);
        ADD(FLT, float, 0, 1);
        ADD(DBL, double, 0, 1);
    default: break;
    }
}

/* Takes what the request wants of the frame, which starts at the decoder's position. */
static bool take_frame(const PacketDecoder *d, const PartRequest *request) {
    int channels = d->frame->ch_layout.nb_channels;
    int64_t start = d->position - d->part.delay - request->first;
    int64_t first = MAX(start, 0), count = MIN(start + d->frame->nb_samples, request->length) - first;
    if (!request->mono || count <= 0) return true;
    if (request->channel > channels && channels > 1) return false;
    float *mono = request->mono + first;
    if (request->channel || channels == 1) {
        add_channel(d->frame, channels == 1 ? 0 : request->channel - 1, first - start, mono, count);
    } else {
        for (int c = 0; c < channels; c++) add_channel(d->frame, c, first - start, mono, count);
        for (int64_t i = 0; i < count; i++) mono[i] /= (float)channels;
    }
    return true;
}

/* Moves the position past the packet, and returns whether it was sound. The first frame sets the part's rate. */
static bool decode_packet(PacketDecoder *d, const PartRequest *request) {
    int64_t start = d->position;
    int stated = stated_samples(d), result = ffmpeg.avcodec_send_packet(d->codec, d->packet);
    bool is_sound = true;
    while (result >= 0 && (result = ffmpeg.avcodec_receive_frame(d->codec, d->frame)) >= 0) {
        if (!d->part.rate) d->part.rate = d->frame->sample_rate;
        d->part.channels = MAX(d->part.channels, d->frame->ch_layout.nb_channels);
        is_sound &= d->frame->sample_rate == d->part.rate && take_frame(d, request);
        d->position += d->frame->nb_samples;
    }
    if (result != AVERROR(EAGAIN) && pause_samples(d)) {
        d->position = start + pause_samples(d);
        return true;
    }
    is_sound &= result == AVERROR(EAGAIN) && (!stated || d->position == start + stated);
    if (stated) d->position = start + stated;
    return is_sound;
}

/* ---- Indexing ---- */

/* Samples that the container wants dropped from the start (field 0) or the end (field 1) of the packet. */
static int64_t samples_to_skip(const AVPacket *packet, int field) {
    size_t bytes = 0;
    const uint8_t *data = ffmpeg.av_packet_get_side_data(packet, AV_PKT_DATA_SKIP_SAMPLES, &bytes);
    return data && bytes >= 8 ? (int64_t)little_endian(data + (field ? 4 : 0), 4) : 0;
}

static int64_t time_in_samples(const PacketDecoder *d, int64_t time) {
    return ffmpeg.av_rescale_q(time, d->demuxer.track->time_base, (AVRational){1, MAX(d->part.rate, 1)});
}

/* From the first packet, once it is decoded. */
static int64_t encoder_delay(const PacketDecoder *d) {
    int64_t time = d->packet->pts, skipped = samples_to_skip(d->packet, 0);
    if (demuxer_has_exact_times(&d->demuxer) && time < 0 && time > INT32_MIN) return time_in_samples(d, -time);
    return skipped ? skipped : MAX(d->demuxer.track->codecpar->initial_padding, 0);
}

/* Of the packet's samples, those that are padding if it is the last. */
static int64_t encoder_padding(const PacketDecoder *d, int64_t samples) {
    int64_t padding = samples_to_skip(d->packet, 1), duration = d->packet->duration;
    if (!padding && demuxer_has_exact_times(&d->demuxer) && duration > 0 && duration < INT32_MAX)
        padding = samples - time_in_samples(d, duration);
    return MIN(MAX(padding, 0), samples);
}

/* The profile, rate and channels that a packet of bare AAC states, or 0. */
static int adts_settings(const AVPacket *packet) {
    bool is_adts = packet->size >= 4 && (big_endian(packet->data, 2) & 0xFFF6) == 0xFFF0;
    return is_adts ? (int)big_endian(packet->data + 2, 2) & 0xFDC0 : 0;
}

/* Of the packet last read, whose samples start at that position. */
static void mark_clock(const PacketDecoder *d, int64_t start) {
    if (d->packet->pts == AV_NOPTS_VALUE || !d->part.rate) return;
    double seconds = (double)d->packet->pts * av_q2d(d->demuxer.track->time_base);
    audio_clock_offer(d->clock, (ClockMark){.player = seconds - d->first_second,
                                            .offset = (double)(start - d->part.delay) / d->part.rate});
}

static Status count_packets(PacketDecoder *d, AudioFile *file, AudioIndex *index) {
    AudioPart *part = &d->part;
    int64_t end = 0, last_byte = -1, next_byte = 0;
    int result, settings = 0;
    packet_table_begin(index, part, &d->demuxer);
    for (int64_t number = 0; (result = next_packet(d)) == 0; number++) {
        int64_t start = d->position;
        /* Decoding is what costs, and the usual codecs need it only where their settings may have changed. */
        bool is_aac = d->codec->codec_id == AV_CODEC_ID_AAC, is_new = is_aac && adts_settings(d->packet) != settings;
        if (number && stated_samples(d) && !is_new)
            d->position += stated_samples(d);
        else if (!decode_packet(d, &(PartRequest){0}))
            break;
        settings = adts_settings(d->packet);
        if (number == 0) part->delay = encoder_delay(d);
        if (number == 0 && is_aac) part->packet_samples = (int)d->position;
        if (!(d->packet->flags & AV_PKT_FLAG_DISCARD)) end = d->position - encoder_padding(d, d->position - start);
        if (d->clock) mark_clock(d, start);
        size_t entry = packet_table_add(index, part, d->packet, next_byte);
        next_byte = d->packet->pos + d->packet->size;
        /* Packets that share a block have one place, which leads to the first of them. */
        if (d->packet->pos > last_byte && part->rate) {
            SeekPoint point = {.sample = d->position, .number = number, .entry = entry};
            demuxer_locate(&d->demuxer, d->packet, &point);
            audio_index_offer(index, part, point);
            last_byte = point.byte;
        }
    }
    double seconds = part->rate ? (double)end / part->rate : 0;
    if (result == 0 && part->rate && d->codec->sample_rate != part->rate)
        return audio_file_unreadable(file, "its sample rate changes from %d to %d Hz after %.2f s", part->rate,
                                     d->codec->sample_rate, seconds);
    if (result != AVERROR_EOF) return audio_file_damaged(file, seconds);
    part->length = part->rate ? end - part->delay : 0;
    part->has_other_tracks = d->demuxer.has_other_tracks;
    if (part->length > 0) LIST_PUSH(&index->parts, *part);
    return ST_OK;
}

Status packets_index(AudioFile *file, AudioPart part, AudioIndex *index) {
    PacketDecoder d;
    Status status = open_decoder(&d, file, &part, NULL);
    if (status == ST_OK) status = count_packets(&d, file, index);
    close_decoder(&d);
    return status;
}

Status packets_clock(AudioFile *file, const AudioPart *part, AudioClock *clock) {
    if (part->kind != PART_DEMUXED || !demuxer_has_clock(part)) return ST_OK;
    PacketDecoder d;
    Status status = open_decoder(&d, file, part, NULL);
    double first_second = status == ST_OK ? demuxer_first_second(&d.demuxer, d.packet) : 0;
    close_decoder(&d);
    TRY(status);

    AudioIndex unused = {0};
    status = open_decoder(&d, file, &(AudioPart){part->kind, part->format, part->first, part->bytes}, NULL);
    d.clock = clock;
    d.first_second = first_second;
    if (status == ST_OK) status = count_packets(&d, file, &unused);
    close_decoder(&d);
    audio_index_free(&unused);
    return status;
}

/* ---- Reading ---- */

/* To the last seek point that leaves room to settle before that sample, if there is one. */
static bool seek_before(PacketDecoder *d, const AudioIndex *index, int64_t sample) {
    const SeekPoint *point = NULL;
    for (size_t i = d->part.first_point; i < d->part.first_point + d->part.point_count; i++) {
        if (index->points.items[i].sample > sample - (int64_t)PREROLL_SECONDS * d->part.rate) break;
        point = &index->points.items[i];
    }
    if (!point) return true;
    d->cursor.at = d->part.first + point->byte;
    if (reads_table(d)) table_reader_seek(&d->table, point);
    if (d->demuxer.track ? !demuxer_seek(&d->demuxer, point, d->packet) : next_packet(d) != 0) return false;
    decode_packet(d, &(PartRequest){0});
    d->position = point->sample;
    return true;
}

static Status decode_request(PacketDecoder *d, AudioFile *file, const AudioIndex *index, const PartRequest *request) {
    int64_t first = d->part.delay + request->first, reached = first;
    memset(request->mono, 0, request->length * sizeof(float));
    bool is_sound = seek_before(d, index, first);
    while (is_sound && d->position < first + request->length) {
        reached = MAX(d->position, first);
        /* A packet before the stretch may fail, as long as its length is known. */
        is_sound = next_packet(d) == 0 && (decode_packet(d, request) || (stated_samples(d) && d->position <= first));
    }
    if (is_sound) return ST_OK;
    return audio_file_damaged(file, request->seconds + (double)(reached - d->part.delay) / d->part.rate);
}

Status packets_read(AudioFile *file, const AudioIndex *index, const AudioPart *part, const PartRequest *request) {
    PacketDecoder d;
    Status status = open_decoder(&d, file, part, index);
    if (status == ST_OK) status = decode_request(&d, file, index, request);
    close_decoder(&d);
    return status;
}
