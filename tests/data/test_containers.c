/* Files that the ffmpeg program or libsndfile writes, read whole, in stretches, joined and cut off, and compared with
 * the sound that they were made of. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/data/fixtures.h"

enum { RATE = 16000, SECONDS = 7, LENGTH = SECONDS * RATE + 123 };

/* Never repeats, stays within a telephone's band, and is unlike itself one sample later. */
static double warble(double t) { return 0.3 * sin(2 * M_PI * (1200 * t + 30 * t * t + 20 * sin(5 * t))); }

/* The warble, then with a second channel its opposite. */
static const char *write_warble(const char *name, int format, int rate, int channels) {
    const char *path = scratch_path(name);
    SNDFILE *file = sf_open(path, SFM_WRITE, &(SF_INFO){.samplerate = rate, .channels = channels, .format = format});
    assert_non_null(file);
    Samples values = {0};
    for (int i = 0; i < LENGTH * channels; i++) {
        int sample = i / channels;
        LIST_PUSH(&values, (float)warble((double)sample / rate) * (i % channels ? -1.f : 1.f));
    }
    assert_int_equal(sf_writef_float(file, values.items, LENGTH), LENGTH);
    sf_close(file);
    free(values.items);
    return path;
}

typedef struct {
    const char *name, *options;
    int rate;
    int delay;       /* that the container does not record */
    bool is_padded;  /* likewise at the end */
    const char *cut; /* why a cut-off copy is refused; NULL if nothing says how long it should be */
} Encoding;

static const Encoding encodings[] = {
    {"vbr.mp3", "-q:a 2", RATE, .cut = "truncated"},
    {"44.mp3", "-ar 44100 -b:a 96k", 44100, .cut = "truncated"},
    {"bare.mp3", "-q:a 2 -write_xing 0", RATE, .delay = 1105, .is_padded = true},
    {"mp3.wav", "-c:a libmp3lame -b:a 64k", RATE, .delay = 1105, .is_padded = true, .cut = "truncated"},
    {"a.mp2", "", RATE, .delay = 481, .is_padded = true},
    {"a.aac", "", RATE, .delay = 1024, .is_padded = true},
    {"a.m4a", "-ar 44100", 44100, .cut = "truncated"},
    {"first.m4a", "-movflags faststart", RATE, .cut = "truncated"},
    {"alac.m4a", "-c:a alac", RATE, .cut = "truncated"},
    {"fragments.mp4", "-frag_duration 1000000 -movflags empty_moov", RATE, 1024, true, "truncated"},
    {"film.mp4", "-map 0 -map 1 -c:v mpeg4", RATE, .cut = "truncated"},
    {"film.mkv", "-map 0 -map 1 -c:v mpeg4 -c:a flac -cluster_time_limit 700", RATE, .cut = "truncated"},
    {"vorbis.mkv", "-c:a libvorbis", RATE, .is_padded = true, .cut = "truncated"},
    {"a.webm", "-ar 48000", 48000, .cut = "truncated"},
    {"live.webm", "-ar 48000 -live 1 -cluster_time_limit 700", 48000},
    {"a.ogg", "-c:a libvorbis", RATE, .cut = "truncated"},
    {"a.opus", "", RATE, .cut = "truncated"},
    {"flac.oga", "-c:a flac", RATE, .cut = "truncated"},
    {"gsm.wav", "-ar 8000 -c:a gsm_ms", 8000, .is_padded = true, .cut = "truncated"},
};

/* A mono track, and then a stereo one. */
typedef struct {
    const char *name, *options;
    int channels; /* of the track to read; 0 if there is no telling */
} Tracks;

#define LANGUAGES "-metadata:s:a:0 language=eng -metadata:s:a:1 language=kor"

static const Tracks tracks[] = {
    {"call.mkv", ""},
    {"call.mp4", ""},
    {"undecided.mkv", LANGUAGES " -disposition:a default"},
    {"dubbed.mkv", LANGUAGES, 1},
    {"dubbed.mp4", LANGUAGES, 1},
    {"chosen.mkv", "-disposition:a:0 0 -disposition:a:1 default", 2},
    {"commentary.mkv", "-disposition:a:0 comment+default", 2},
    {"recoded.mkv", "-c:a:1 flac", 1},
};

static const char *const late_films[] = {"late.mkv", "late.mp4", "-output_ts_offset 100 later.mkv"};

/* One run of ffmpeg makes them all, as it is slow to start. */
static int encode_all(void **state) {
    (void)state;
    write_warble("mono.wav", WAV_16, RATE, 1);
    write_warble("stereo.wav", WAV_16, RATE, 2);
    Buffer command = {0};
    buffer_printf(&command, "cd ");
    buffer_shell_word(&command, scratch_path(""));
    buffer_printf(&command, " && ffmpeg -v fatal -nostdin -i mono.wav -f lavfi -i color=s=16x16:r=2:d=8 -i stereo.wav");
    for (const Encoding *e = encodings; e < encodings + COUNT(encodings); e++)
        buffer_printf(&command, " -aac_coder fast -aac_pns 0 -aac_tns 0 %s %s %s",
                      strstr(e->options, "-map") ? "" : "-map 0", e->options, e->name);
    buffer_printf(&command, " -map 2 stereo.m4a -map 2 -b:a 128k stereo.mp3 -map 0 a.wma"
                            " -map 1 -c:v mpeg4 mute.mp4 -map 0 -ar 8000 -b:a 8k thin.mp3");
    for (const Tracks *t = tracks; t < tracks + COUNT(tracks); t++)
        buffer_printf(&command, " -map 0 -map 2 -t 1 -c:a alac %s %s", t->options, t->name);
    /* The sound starts 1 s after the picture, and after 3 s of it the recorder loses 1.5 s. */
    for (size_t i = 0; i < COUNT(late_films); i++)
        buffer_printf(&command, " -map 0 -map 1 -c:v mpeg4 -c:a alac -af 'asetpts=PTS+(1+1.5*gte(T\\,3))/TB' %s",
                      late_films[i]);
    int status = system(command.data); /* NOLINT(cert-env33-c) */
    free(command.data);
    return status;
}

static Buffer contents_of(const char *name) {
    Buffer bytes = {0};
    Report report = {0};
    assert_ok(file_read(scratch_path(name), 1 << 26, ST_INPUT, &bytes, &report), &report);
    return bytes;
}

/* Frees the bytes. */
static const char *save(const char *name, Buffer bytes) {
    FILE *file = fopen(scratch_path(name), "wb");
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, file), bytes.size);
    fclose(file);
    free(bytes.data);
    return scratch_path(name);
}

static const char *join(const char *first, const char *second, int times) {
    Buffer bytes = contents_of(first), more = contents_of(second);
    while (times--) buffer_append(&bytes, more.data, more.size);
    free(more.data);
    return save("joined", bytes);
}

static const char *cut_off(const char *name) {
    Buffer bytes = contents_of(name);
    bytes.size = bytes.size / 2 + 1;
    return save("cut", bytes);
}

static AudioInfo probe(const char *path) {
    Report report = {0};
    AudioInfo info;
    assert_ok(audio_probe(path, NOWHERE, &info, &report), &report);
    return info;
}

static Samples read_span(AudioSpan span) {
    AudioReader reader = {0};
    Report report = {0};
    assert_ok(audio_read(&reader, &span, span.rate, NOWHERE, &report), &report);
    return reader.samples;
}

static void expect_refusal(const char *path, const char *cause) {
    Report report = {0};
    AudioInfo info;
    AudioReader reader = {0};
    if (audio_probe(path, NOWHERE, &info, &report) == ST_OK)
        audio_read(&reader, &(AudioSpan){path, 0, (int32_t)info.length, info.rate}, info.rate, NOWHERE, &report);
    assert_int_equal(report.status, ST_INPUT);
    assert_reported(&report, SEVERITY_ERROR, cause);
    audio_reader_free(&reader);
    report_free(&report);
}

/* Of all shifts by a few samples, none must fit as well as no shift, and that one must
 * fit to a tenth of the warble's power, which GSM just does. */
static void expect_warble(const char *name, AudioSpan span, int64_t first, double gain) {
    Samples samples = read_span(span);
    double errors[5] = {0};
    for (int shift = -2; shift <= 2; shift++)
        for (int i = 0; i < span.length; i++)
            errors[shift + 2] += pow(samples.items[i] - gain * warble((double)(first + i + shift) / span.rate), 2);
    free(samples.items);
    for (int i = 0; i < 5; i++)
        if (errors[i] < errors[2] || errors[2] > 0.1 * 0.045 * span.length)
            fail_msg("%s at %lld: error %g, and %g shifted by %d", name, (long long)span.first, errors[2], errors[i],
                     i - 2);
}

static void stretches_are_right_to_the_sample(void **state) {
    (void)state;
    for (const Encoding *e = encodings; e < encodings + COUNT(encodings); e++) {
        const char *path = scratch_path(e->name);
        AudioInfo info = probe(path);
        assert_int_equal(info.rate, e->rate);
        /* An MP4's edit list is in milliseconds, and resampling rounds. */
        double surplus = (double)(info.length - e->delay) - (double)LENGTH * e->rate / RATE;
        double rounding = strstr(e->name, ".m4a") || strstr(e->name, ".mp4") ? e->rate / 1000.0 : 1;
        if (surplus < (e->is_padded ? -e->delay : -rounding) || surplus > (e->is_padded ? 1200 : rounding))
            fail_msg("%s has %g samples too many", e->name, surplus);
        Samples whole = read_span((AudioSpan){path, 0, (int32_t)info.length, e->rate});
        for (int first = e->rate / 10; first < (SECONDS - 1) * e->rate + e->rate / 2; first += e->rate / 2 + 7) {
            AudioSpan span = {path, first + e->delay, e->rate / 10, e->rate};
            expect_warble(e->name, span, first, 1);
            Samples part = read_span(span);
            double difference = largest_difference(part.items, whole.items + span.first, span.length);
            if (difference > 1e-3)
                fail_msg("%s at %d differs by %g from a straight decode", e->name, first, difference);
            free(part.items);
        }
        free(whole.items);
    }
}

static void an_mp3_seek_gives_what_libsndfile_decodes_from_the_start(void **state) {
    (void)state;
    const char *names[] = {"vbr.mp3", "44.mp3", "thin.mp3"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *path = scratch_path(names[i]);
        SF_INFO format = {0};
        SNDFILE *file = sf_open(path, SFM_READ, &format);
        float *straight = NEW(float, format.frames);
        assert_int_equal(sf_readf_float(file, straight, format.frames), probe(path).length);
        for (int64_t first = 0; first + 500 <= format.frames; first += format.frames / 40) {
            Samples samples = read_span((AudioSpan){path, first, 500, format.samplerate});
            assert_near(largest_difference(samples.items, straight + first, 500), 0, 1e-4);
            free(samples.items);
        }
        sf_close(file);
        free(straight);
    }
}

/* The second file must sound as it does alone, and a stretch may cross the join. */
static void expect_joined(const char *first, const char *second) {
    AudioInfo a = probe(scratch_path(first)), b = probe(scratch_path(second));
    const char *path = join(first, second, 1);
    if (probe(path).length != a.length + b.length)
        fail_msg("%s and %s give %lld", first, second, (long long)probe(path).length);
    Samples both = read_span((AudioSpan){path, a.length - 100, 8100, a.rate});
    Samples alone = read_span((AudioSpan){scratch_path(second), 0, 8000, b.rate});
    if (largest_difference(both.items + 2100, alone.items + 2000, 6000) > 0.02) fail_msg("%s after %s", second, first);
    free(both.items);
    free(alone.items);
}

static void joined_files_are_read_to_the_end(void **state) {
    (void)state;
    for (const Encoding *e = encodings; e < encodings + COUNT(encodings); e++) expect_joined(e->name, e->name);
    write_chirp("short.flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16, RATE, 1, 9001);
    write_chirp("odd.wav", SF_FORMAT_WAV | SF_FORMAT_PCM_U8, RATE, 1, 9001);
    write_warble("a.flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16, RATE, 1);
    write_warble("a.sph", SF_FORMAT_NIST | SF_FORMAT_PCM_16, RATE, 1);
    const char *pairs[][2] = {{"vbr.mp3", "bare.mp3"}, {"bare.mp3", "vbr.mp3"},  {"stereo.mp3", "vbr.mp3"},
                              {"a.ogg", "a.opus"},     {"a.flac", "short.flac"}, {"short.flac", "a.flac"},
                              {"odd.wav", "mono.wav"}, {"mono.wav", "mono.wav"}, {"a.sph", "a.sph"}};
    for (size_t i = 0; i < COUNT(pairs); i++) expect_joined(pairs[i][0], pairs[i][1]);
    expect_refusal(join("vbr.mp3", "44.mp3", 1), "16000 and 44100 Hz");
    expect_refusal(join("a.flac", "a.flac", 1), "joins FLAC");
}

static const int containers[] = {SF_FORMAT_WAV,  SF_FORMAT_WAV | SF_ENDIAN_BIG,
                                 SF_FORMAT_RF64, SF_FORMAT_W64,
                                 SF_FORMAT_AIFF, SF_FORMAT_CAF,
                                 SF_FORMAT_AU,   SF_FORMAT_NIST};

static void cut_off_files_are_refused(void **state) {
    (void)state;
    for (const Encoding *e = encodings; e < encodings + COUNT(encodings); e++) {
        if (e->cut)
            expect_refusal(cut_off(e->name), e->cut);
        else
            free(
                read_span((AudioSpan){scratch_path("cut"), 0, (int32_t)probe(cut_off(e->name)).length, e->rate}).items);
    }
    for (size_t i = 0; i < COUNT(containers); i++) {
        assert_int_equal(probe(write_warble("whole", containers[i] | SF_FORMAT_PCM_16, RATE, 2)).length, LENGTH);
        expect_refusal(cut_off("whole"), "truncated");
    }
    write_warble("whole", SF_FORMAT_WAV | SF_FORMAT_IMA_ADPCM, RATE, 1);
    expect_refusal(cut_off("whole"), "truncated");
}

static void samples_past_a_stale_header_are_read_and_tags_are_not(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(containers); i++) {
        write_chirp("head", containers[i] | SF_FORMAT_PCM_16, RATE, 1, 1000);
        Buffer head = contents_of("head");
        write_warble("whole", containers[i] | SF_FORMAT_PCM_16, RATE, 1);
        Buffer bytes = contents_of("whole");
        memcpy(bytes.data, head.data, head.size - 2000);
        free(head.data);
        const char *path = save("stale", bytes);
        assert_int_equal(probe(path).length, LENGTH);
        expect_warble("stale", (AudioSpan){path, LENGTH - 900, 900, RATE}, LENGTH - 900, 1);
    }
    const char *heads[] = {"LIST\x50\x20\0\0INFO", "ID3\3\0\0\0\0\x40\x4E", "\0\0\0\0\0\0\0\0\0\0"};
    for (size_t i = 0; i < COUNT(heads); i++) {
        Buffer bytes = contents_of("mono.wav");
        buffer_append(&bytes, heads[i], 10);
        memset(buffer_extend(&bytes, 0x204E), *heads[i], 0x204E);
        assert_int_equal(probe(save("tagged", bytes)).length, LENGTH);
    }
}

static void a_hole_in_the_middle_is_damage(void **state) {
    (void)state;
    const char *names[] = {"bare.mp3", "44.mp3", "a.m4a",  "a.webm", "live.webm",
                           "film.mkv", "a.ogg",  "a.opus", "a.aac"};
    for (size_t i = 0; i < COUNT(names); i++) {
        Buffer bytes = contents_of(names[i]);
        memset(bytes.data + bytes.size / 3, 0, bytes.size / 4);
        expect_refusal(save("holed", bytes), "damaged after");
    }
}

static void channels_are_chosen_or_averaged(void **state) {
    (void)state;
    const char *names[] = {"stereo.m4a", "stereo.mp3"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *path = scratch_path(names[i]);
        assert_int_equal(probe(path).channels, 2);
        for (int channel = 0; channel <= 2; channel++)
            expect_warble(names[i], (AudioSpan){path, 80001, 900, RATE, .channel = channel}, 80001,
                          channel == 2 ? -1 : channel);
    }
}

static void a_track_is_read_only_if_the_others_are_alternatives(void **state) {
    (void)state;
    assert_false(probe(scratch_path("film.mkv")).has_other_tracks);
    for (const Tracks *t = tracks; t < tracks + COUNT(tracks); t++) {
        if (t->channels) {
            AudioInfo info = probe(scratch_path(t->name));
            assert_true(info.has_other_tracks && info.channels == t->channels);
        } else {
            expect_refusal(scratch_path(t->name), "has 2 audio tracks, and does not say which");
        }
    }
}

static AudioClock clock_of(const char *name) {
    Report report = {0};
    AudioClock clock = {0};
    assert_ok(audio_read_clock(scratch_path(name), NOWHERE, &clock, &report), &report);
    return clock;
}

static void a_players_clock_leads_to_the_offset(void **state) {
    (void)state;
    for (const Encoding *e = encodings; e < encodings + COUNT(encodings); e++)
        if (clock_of(e->name).count) fail_msg("%s has a clock of its own", e->name);
    for (size_t i = 0; i < COUNT(late_films); i++) {
        AudioClock clock = clock_of(strstr(late_films[i], "late"));
        const ClockMark marks[] = {{0.5, 0}, {1.5, 0.5}, {3.9, 2.9}, {6, 3.5}, {9, 6.5}};
        for (size_t k = 0; k < COUNT(marks); k++)
            assert_near(audio_clock_offset(&clock, marks[k].player), marks[k].offset, 0.002);
        for (size_t k = 1; k < COUNT(marks); k++) /* nothing plays at the first */
            assert_near(audio_clock_player(&clock, marks[k].offset), marks[k].player, 0.002);
        free(clock.items);
    }
}

static void codecs_that_cannot_seek_are_read_from_any_offset(void **state) {
    (void)state;
    const int formats[] = {SF_FORMAT_AIFF | SF_FORMAT_GSM610, SF_FORMAT_AU | SF_FORMAT_G721_32};
    for (size_t i = 0; i < COUNT(formats); i++)
        expect_warble("phone", (AudioSpan){write_warble("phone", formats[i], 8000, 1), 30001, 900, 8000}, 30001, 1);
}

/* Debian's FFmpeg has no encoder for it, but any bits are a frame of speech. */
static void amr_keeps_its_pauses(void **state) {
    (void)state;
    Buffer bytes = {0};
    Random random = {1};
    buffer_printf(&bytes, "#!AMR\n");
    for (int frame = 0; frame < 400; frame++) {
        buffer_append(&bytes, frame % 100 < 80 ? "\x3C" : "\x7C", 1);
        for (int i = 0; i < 31 && frame % 100 < 80; i++) *buffer_extend(&bytes, 1) = (char)random_below(&random, 256);
    }
    const char *path = save("a.amr", bytes);
    assert_int_equal(probe(path).length, 400 * 160);
    Samples samples = read_span((AudioSpan){path, 379 * 160L, 320, 8000});
    assert_true(samples_energy(samples.items, 160) > 0 && samples_energy(samples.items + 160, 160) == 0);
    free(samples.items);
}

/* ffmpeg cannot encode it, so the profile of a plain file is rewritten. A packet of zeros is 512 silent samples. */
static void low_delay_aac_is_read(void **state) {
    (void)state;
    enum { PACKETS = CEIL_DIV(LENGTH, 1024) + 1 };
    Buffer bytes = contents_of("fragments.mp4");
    char *end = bytes.data + bytes.size, *settings = memmem(bytes.data, bytes.size, "\x14\x08\x56\xE5", 4);
    assert_non_null(settings);
    settings[0] = (char)0xB9, settings[1] = (char)0x89, settings[2] = settings[3] = 0;
    for (char *box = bytes.data; (box = memmem(box, end - box, "mdat", 4)); box += 4)
        memset(box + 4, 0, ((uint8_t)box[-2] << 8 | (uint8_t)box[-1]) - 8);
    Samples samples = read_span((AudioSpan){save("low-delay.mp4", bytes), 0, 512 * PACKETS, 48000});
    assert_int_equal(samples.count, 512 * PACKETS);
    for (size_t i = 0; i < samples.count; i++) assert_true(samples.items[i] == 0);
    free(samples.items);
}

static void a_member_of_an_archive_is_read_in_place(void **state) {
    (void)state;
    Buffer before = contents_of("a.webm"), bytes = contents_of("first.m4a");
    TarMember member = {join("a.webm", "first.m4a", 2), (int64_t)before.size, (int64_t)bytes.size};
    expect_warble("member", (AudioSpan){"member", 90001, 900, RATE, &member}, 90001, 1);
    free(before.data);
    free(bytes.data);
}

static long long bytes_read_so_far(void) {
    char line[64];
    FILE *counts = fopen("/proc/self/io", "r");
    if (!counts) skip();
    assert_non_null(fgets(line, sizeof line, counts));
    fclose(counts);
    return strtoll(line + strlen("rchar:"), NULL, 10);
}

static void a_late_clip_reads_little_of_a_long_file(void **state) {
    (void)state;
    const char *names[] = {"long.aac", "long.m4a", "long.mkv", "long.mp3"};
    join("a.aac", "a.aac", 60);
    char *command =
        string_format("cd '%s' && cp joined long.aac && ffmpeg -v error -nostdin -i long.aac -c copy long.m4a "
                      "&& ffmpeg -v error -nostdin -i long.m4a -c copy -live 1 long.mkv",
                      scratch_path(""));
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
    free(command);
    assert_int_equal(rename(join("bare.mp3", "bare.mp3", 120), scratch_path("long.mp3")), 0);
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *path = scratch_path(names[i]);
        struct stat file;
        assert_int_equal(stat(path, &file), 0);
        int64_t first = probe(path).length - RATE;
        long long before = bytes_read_so_far();
        free(read_span((AudioSpan){path, first, RATE, RATE}).items);
        /* An MP4's own table of packets, which is over a hundredth of it, is not read again. */
        assert_in_range(bytes_read_so_far() - before, 1, file.st_size / (strstr(path, ".m4a") ? 50 : 5));
    }
}

static void other_formats_are_refused_by_name(void **state) {
    (void)state;
    expect_refusal(scratch_path("a.wma"), "its format is ASF");
    expect_refusal(scratch_path("mute.mp4"), "no audio track");
    /* Each names a sound file beside it, which must not be read. */
    expect_refusal(scratch_file("list.mp4", "ffconcat version 1.0\nfile mono.wav\n"), "concatenation");
    expect_refusal(scratch_file("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:7,\na.aac\n#EXT-X-ENDLIST\n"),
                   "not audio that can be read");
}

/* libsndfile 1.2.0 does not release a Vorbis stream whose headers it fails to read. */
// NOLINTBEGIN(clang-diagnostic-reserved-*): LeakSanitizer looks for this name
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:vorbis_info_init"; }
// NOLINTEND(clang-diagnostic-reserved-*)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stretches_are_right_to_the_sample),
        cmocka_unit_test(an_mp3_seek_gives_what_libsndfile_decodes_from_the_start),
        cmocka_unit_test(joined_files_are_read_to_the_end),
        cmocka_unit_test(cut_off_files_are_refused),
        cmocka_unit_test(samples_past_a_stale_header_are_read_and_tags_are_not),
        cmocka_unit_test(a_hole_in_the_middle_is_damage),
        cmocka_unit_test(channels_are_chosen_or_averaged),
        cmocka_unit_test(a_track_is_read_only_if_the_others_are_alternatives),
        cmocka_unit_test(a_players_clock_leads_to_the_offset),
        cmocka_unit_test(codecs_that_cannot_seek_are_read_from_any_offset),
        cmocka_unit_test(amr_keeps_its_pauses),
        cmocka_unit_test(low_delay_aac_is_read),
        cmocka_unit_test(a_member_of_an_archive_is_read_in_place),
        cmocka_unit_test(a_late_clip_reads_little_of_a_long_file),
        cmocka_unit_test(other_formats_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, encode_all, NULL);
}
