#include "data/audio/ffmpeg/demuxer.h"

#include <math.h>
#include <string.h>

enum { INPUT_BYTES = 1 << 15 };

typedef enum { SEEK_BY_BYTE, SEEK_BY_TIME, SEEK_BY_CLUSTER, SEEK_BY_READING } SeekMethod;

static const struct {
    const char *demuxer, *name;
    SeekMethod seek;
    bool needs_parser; /* to cut its bytes into packets */
} formats[] = {
    {"mov", "MP4 or M4A", SEEK_BY_TIME},
    {"matroska", "WebM or Matroska", SEEK_BY_CLUSTER},
    {"aac", "AAC", SEEK_BY_BYTE},
    {"amr", "AMR", SEEK_BY_BYTE, .needs_parser = true},
    {"wav", "WAV", SEEK_BY_BYTE, .needs_parser = true},
    {"ogg", "Ogg", SEEK_BY_READING}, /* with video, or in a codec that libsndfile lacks */
};

static int read_input(void *stream, uint8_t *bytes, int count) {
    int got = (int)byte_stream_read(stream, bytes, count);
    return got ? got : AVERROR_EOF;
}

static int64_t seek_input(void *stream, int64_t distance, int whence) {
    if (whence & AVSEEK_SIZE) return ((ByteStream *)stream)->bytes;
    return byte_stream_seek(stream, distance, whence & ~AVSEEK_FORCE);
}

static int open_nothing(AVFormatContext *context, AVIOContext **input, const char *url, int flags,
                        AVDictionary **options) {
    (void)context, (void)input, (void)url, (void)flags, (void)options;
    return AVERROR(EPERM);
}

static void open_input(Demuxer *d, AudioFile *file, const AudioPart *part) {
    *d = (Demuxer){.bytes = {.file = file, .first = part->first, .bytes = part->bytes}, .format = part->format};
    d->input = memory_required(ffmpeg.avio_alloc_context(memory_required(ffmpeg.av_malloc(INPUT_BYTES)), INPUT_BYTES, 0,
                                                         &d->bytes, read_input, NULL, seek_input));
}

void demuxer_close(Demuxer *d) {
    if (!d->input) return;
    ffmpeg.avformat_close_input(&d->context);
    ffmpeg.av_free(d->input->buffer);
    ffmpeg.avio_context_free(&d->input);
}

Status demuxer_recognise(AudioFile *file, const char *name, AudioPart *part) {
    TRY(ffmpeg_load(file));
    Demuxer d;
    const AVInputFormat *found = NULL;
    open_input(&d, file, part);
    int score = ffmpeg.av_probe_input_buffer2(d.input, &found, "", NULL, 0, 0);
    demuxer_close(&d);
    part->kind = found == ffmpeg.av_find_input_format("mp3") ? PART_MPEG : PART_DEMUXED;
    if (part->kind == PART_MPEG) return ST_OK;
    for (part->format = 0; part->format < (int)COUNT(formats); part->format++)
        if (found == ffmpeg.av_find_input_format(formats[part->format].demuxer)) return ST_OK;
    if (name) return audio_file_unreadable(file, "it is %s, with a bad header or in a codec that is not read", name);
    if (!found || score <= AVPROBE_SCORE_RETRY)
        return audio_file_unreadable(file, "its format is unknown or its header is damaged");
    return audio_file_unreadable(file, "its format is %s", found->long_name ? found->long_name : found->name);
}

static bool is_audio(const AVStream *track) { return track->codecpar->codec_type == AVMEDIA_TYPE_AUDIO; }

/* A commentary or a description counts for least, and a default track for most. */
static int rank_of(const AVStream *track) {
    if (track->disposition & (AV_DISPOSITION_COMMENT | AV_DISPOSITION_VISUAL_IMPAIRED | AV_DISPOSITION_DESCRIPTIONS))
        return 0;
    return track->disposition & AV_DISPOSITION_DEFAULT ? 2 : 1;
}

/* The first audio track of the highest rank. */
static void choose_track(Demuxer *d) {
    for (unsigned i = 0; i < d->context->nb_streams; i++) {
        AVStream *track = d->context->streams[i];
        track->discard = AVDISCARD_ALL;
        if (!is_audio(track)) continue;
        d->has_other_tracks = d->track;
        if (!d->track || rank_of(track) > rank_of(d->track)) d->track = track;
    }
    if (d->track) d->track->discard = AVDISCARD_NONE;
}

static const char *language_of(const AVStream *track) {
    const AVDictionaryEntry *entry = ffmpeg.av_dict_get(track->metadata, "language", NULL, 0);
    return entry && strcmp(entry->value, "und") != 0 ? entry->value : NULL;
}

/* Whether the file shows that a listener wants the chosen track and not the other, which might hold a second speaker.
 * Muxers mark the first track as the default unasked, so that mark alone shows nothing. */
static bool is_alternative(const AVStream *other, const AVStream *chosen, bool chosen_is_first) {
    enum { SURROUND_CHANNELS = 6 };
    bool ranks_lower = rank_of(other) < rank_of(chosen);
    if (ranks_lower && (rank_of(other) == 0 || !chosen_is_first)) return true;
    if (language_of(other) && language_of(chosen) && strcmp(language_of(other), language_of(chosen)) != 0)
        return ranks_lower;
    const AVCodecParameters *a = other->codecpar, *b = chosen->codecpar;
    return a->codec_id != b->codec_id ||
           (a->ch_layout.nb_channels >= SURROUND_CHANNELS) != (b->ch_layout.nb_channels >= SURROUND_CHANNELS);
}

static Status check_other_tracks(const Demuxer *d, AudioFile *file) {
    int count = 0;
    bool is_first = false, is_clear = true;
    for (unsigned i = 0; i < d->context->nb_streams; i++) {
        const AVStream *track = d->context->streams[i];
        if (!is_audio(track)) continue;
        if (count++ == 0) is_first = track == d->track;
        is_clear &= track == d->track || is_alternative(track, d->track, is_first);
    }
    if (is_clear) return ST_OK;
    report_error(&file->report, ST_INPUT, file->at, "%s has %d audio tracks, and does not say which has the speech",
                 file->path, count);
    return report_fix(&file->report, "extract each that has, counted from 0: ffmpeg -i FILE -map 0:a:0 TRACK0.flac");
}

static bool open_context(Demuxer *d) {
    d->context = memory_required(ffmpeg.avformat_alloc_context());
    d->context->pb = d->input;
    d->context->io_open = open_nothing;
    if (!formats[d->format].needs_parser) d->context->flags |= AVFMT_FLAG_NOPARSE | AVFMT_FLAG_NOFILLIN;
    if (ffmpeg.avformat_open_input(&d->context, "", ffmpeg.av_find_input_format(formats[d->format].demuxer), NULL) < 0)
        return false;
    choose_track(d);
    return true;
}

Status demuxer_open(Demuxer *d, AudioFile *file, const AudioPart *part) {
    open_input(d, file, part);
    const char *name = formats[d->format].name;
    if (!open_context(d)) return audio_file_unreadable(file, "it is %s, and its header is missing or damaged", name);
    if (d->track) return check_other_tracks(d, file);
    return report_error(&file->report, ST_INPUT, file->at, "%s is %s with no audio track", file->path, name);
}

int demuxer_next(Demuxer *d, AVPacket *packet) {
    for (;;) {
        ffmpeg.av_packet_unref(packet);
        ffmpeg_demuxer_complained();
        int result = ffmpeg.av_read_frame(d->context, packet);
        if (ffmpeg_demuxer_complained()) return AVERROR_INVALIDDATA;
        /* A recording of a stream may stop inside a packet, or end with a tag. */
        if (result < 0) return d->input->eof_reached ? AVERROR_EOF : result;
        bool is_partial = packet->flags & AV_PKT_FLAG_CORRUPT && d->track->codecpar->block_align == 0;
        if (packet->stream_index == d->track->index && packet->size && !is_partial) return 0;
    }
}

bool demuxer_has_exact_times(const Demuxer *d) { return formats[d->format].seek == SEEK_BY_TIME; }

bool demuxer_lists_all_packets(const Demuxer *d) { return formats[d->format].seek == SEEK_BY_TIME; }

double demuxer_first_second(Demuxer *d, AVPacket *packet) {
    enum { FIRST_PACKETS = 64 }; /* tracks are interleaved, and pictures are stored out of order */
    for (unsigned i = 0; i < d->context->nb_streams; i++) d->context->streams[i]->discard = AVDISCARD_NONE;
    double first = INFINITY;
    for (int i = 0; i < FIRST_PACKETS && ffmpeg.av_read_frame(d->context, packet) == 0; i++) {
        if (packet->pts != AV_NOPTS_VALUE)
            first = fmin(first, (double)packet->pts * av_q2d(d->context->streams[packet->stream_index]->time_base));
        ffmpeg.av_packet_unref(packet);
    }
    return isfinite(first) ? fmax(first, 0) : 0;
}

bool demuxer_has_clock(const AudioPart *part) {
    SeekMethod method = formats[part->format].seek;
    return method == SEEK_BY_TIME || method == SEEK_BY_CLUSTER;
}

void demuxer_locate(const Demuxer *d, const AVPacket *packet, SeekPoint *point) {
    point->byte = packet->pos;
    point->time = packet->pts;
    if (formats[d->format].seek != SEEK_BY_CLUSTER) return;
    const AVIndexEntry *entry =
        ffmpeg.avformat_index_get_entry_from_timestamp(d->track, packet->pts, AVSEEK_FLAG_BACKWARD);
    point->cluster = entry ? entry->pos : 0;
}

static bool jump(Demuxer *d, const SeekPoint *point, AVPacket *packet) {
    SeekMethod method = formats[d->format].seek;
    /* A streamed file has no cues, and a film has them only for its pictures. */
    if (point->cluster) ffmpeg.av_add_index_entry(d->track, point->cluster, point->time, 0, 0, AVINDEX_KEYFRAME);
    int result = method == SEEK_BY_BYTE
                     ? ffmpeg.av_seek_frame(d->context, d->track->index, point->byte, AVSEEK_FLAG_BYTE)
                     : ffmpeg.av_seek_frame(d->context, d->track->index, point->time, AVSEEK_FLAG_BACKWARD);
    while (result >= 0 && (result = demuxer_next(d, packet)) == 0)
        if (packet->pos >= point->byte) return packet->pos == point->byte;
    return false;
}

bool demuxer_seek(Demuxer *d, const SeekPoint *point, AVPacket *packet) {
    if (formats[d->format].seek != SEEK_BY_READING) {
        if (jump(d, point, packet)) return true;
        /* Timestamps that repeat or run backwards have misled it. */
        const AudioPart part = {.format = d->format, .first = d->bytes.first, .bytes = d->bytes.bytes};
        demuxer_close(d);
        open_input(d, d->bytes.file, &part);
        if (!open_context(d) || !d->track) return false;
    }
    for (int64_t i = 0; i <= point->number; i++)
        if (demuxer_next(d, packet) != 0) return false;
    return true;
}
