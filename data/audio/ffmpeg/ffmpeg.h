/* FFmpeg's libraries. They bring in over a hundred others and take some 40 ms to load, so they are loaded when a file
 * first needs them. */
#pragma once

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>

#include "data/audio/file.h"

/* clang-format off */
#define FFMPEG_FUNCTIONS(F) \
    F(av_add_index_entry) F(av_dict_get) F(av_find_input_format) F(av_frame_alloc) F(av_frame_free) F(av_free) \
    F(av_log_set_callback) F(av_mallocz) \
    F(av_malloc) F(av_new_packet) F(av_packet_alloc) F(av_packet_free) F(av_packet_get_side_data) F(av_packet_unref) \
    F(av_probe_input_buffer2) F(av_read_frame) F(av_rescale_q) F(av_sample_fmt_is_planar) F(av_seek_frame) \
    F(avcodec_alloc_context3) F(avcodec_find_decoder) F(avcodec_find_decoder_by_name) F(avcodec_free_context) \
    F(avcodec_get_name) F(avcodec_open2) F(avcodec_parameters_to_context) F(avcodec_receive_frame) \
    F(avcodec_send_packet) F(avformat_alloc_context) F(avformat_close_input) \
    F(avformat_index_get_entry_from_timestamp) F(avformat_open_input) F(avio_alloc_context) F(avio_context_free)
/* clang-format on */

typedef struct {
#define FFMPEG_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FFMPEG_FUNCTIONS(FFMPEG_POINTER)
#undef FFMPEG_POINTER
} Ffmpeg;

/* Filled once ffmpeg_load has succeeded. */
extern Ffmpeg ffmpeg;

/* A failure is reported as the reason that this file cannot be read. */
Status ffmpeg_load(AudioFile *file);
/* The libraries print nothing. A demuxer passes over damage and only logs it, so this tells whether one has logged an
 * error on this thread since the last call. */
bool ffmpeg_demuxer_complained(void);
