/* asrtrain align: long recordings with their text, to clips for training. */
#include "app/commands/commands.h"
#include "app/inference/align/matching.h"
#include "app/inference/clip_line.h"
#include "base/file.h"

/* In seconds. Where several lines share a recording, their times say only about which part of it to listen to. */
enum { CUE_SLACK = 30, LONGEST_JOINED = 20 };
enum { CHARACTERS_LISTED = 200 };
/* Of the words. A model that knows the language keeps over nine in ten of those that are right. */
#define USUAL_SHARE_KEPT 0.8

/* The lines of one channel of one file, by their offsets. */
typedef struct {
    const Utterance **lines;
    size_t count;
} Recording;

typedef struct {
    const char *manifest, *output;
    bool as_json;
    Engine engine;
    Dataset dataset;
    Rewriter rules;
    Aligner *aligner;
    ClipLine line;
    bool lists_on_stdout;
    /* Of the recording in hand. */
    Dataset parts; /* borrows all but its utterances */
    FirstPass first_pass;
    SpeltText text;
    Matching matching;
    Status unreadable;
    /* Of all. */
    int64_t clips, words, words_kept;
    double seconds, seconds_kept;
} Cutter;

static double start_of(const Utterance *u) { return (double)u->audio.first / u->audio.rate; }

/* ---- What is left out ---- */

static void list_left_out(const Cutter *c, const char *cause, const Match *audio, int32_t first_word,
                          int32_t end_word) {
    const Utterance *u = c->parts.utterances;
    char *text = first_word < end_word ? spelt_words(&c->text, first_word, end_word) : NULL;
    /* Speech with no text belongs after the line of the word before it. */
    int line = c->text.words.items[text ? first_word : MAX(first_word - 1, 0)].line;
    if (c->as_json) {
        json_print(json_pack("{s:s, s:i, s:o, s:o*, s:o*, s:o*}", "cause", cause, "line", line, "audio_filepath",
                             json_text(u->audio.path), "offset", audio ? json_real(audio->start) : NULL, "duration",
                             audio ? json_real(audio->end - audio->start) : NULL, "text", json_text(text)));
    } else {
        Buffer entry = {0};
        buffer_printf(&entry, "%s:%d: %s", c->manifest, line, cause);
        if (audio) buffer_printf(&entry, ", %.2f to %.2f s of %s", audio->start, audio->end, path_name(u->audio.path));
        const char *rest = text;
        for (int i = 0; text && i < CHARACTERS_LISTED; i++) text_next(&rest);
        if (text) buffer_printf(&entry, ": %.*s%s", (int)(rest - text), text, *rest ? " ..." : "");
        (c->lists_on_stdout ? console_print : console_info)("%s", entry.data);
        free(entry.data);
    }
    free(text);
}

static const char *fault_of(const Cutter *c, const Match *clip) {
    for (int32_t i = clip->first_word; i < clip->end_word; i++)
        if (c->text.words.items[i].is_unspelt) return "text that the model cannot spell";
    if (clip->starts_at_seam || clip->ends_at_seam) return "no pause parts it from other speech";
    return clip->fits ? NULL : "text that does not fit its speech";
}

/* ---- Clips ---- */

static void write_clip(Cutter *c, const Match *clip) {
    const Utterance *last = &c->parts.utterances[c->parts.count - 1];
    double duration = fmin(clip->end, start_of(last) + audio_span_seconds(&last->audio)) - clip->start;
    char *text = spelt_words(&c->text, clip->first_word, clip->end_word);
    clip_line_begin(&c->line, last, clip->start, duration);
    clip_line_add(&c->line, "text", json_text(text));
    clip_line_add(&c->line, "score", json_real(round(1e4 * fmin(exp(-clip->cost / clip->tokens), 1)) / 1e4));
    clip_line_begin_words(&c->line);
    for (int32_t i = clip->first_word; i < clip->end_word; i++) {
        char *word = spelt_words(&c->text, i, i + 1);
        WordTime time = c->matching.times[i];
        time.start = fmin(fmax(round(1e3 * (time.start - clip->start)) / 1e3, 0), duration);
        time.end = fmin(fmax(round(1e3 * (time.end - clip->start)) / 1e3, time.start), duration);
        clip_line_add_word(&c->line,
                           json_pack("{s:o, s:f, s:f}", "word", json_text(word), "start", time.start, "end", time.end));
        free(word);
    }
    clip_line_end_words(&c->line);
    clip_line_end(&c->line);
    free(text);
    c->clips++;
    c->seconds_kept += duration;
    c->words_kept += clip->end_word - clip->first_word;
}

static bool has_words(const Match *m) { return m->first_word < m->end_word; }

/* Whether the two meet at a seam, with the text running on across it. */
static bool run_on(const Match *a, const Match *b) {
    return a->ends_at_seam && b->starts_at_seam && has_words(a) && has_words(b) && a->end_word == b->first_word;
}

/* The matches from that one on that make one entry: speech with no text, or a clip. Speech that runs on for too long
 * without a pause is cut at a seam, which lies between two words. Returns the one after them. */
static const Match *join_matches(const Matching *all, const Match *first, Match *joined) {
    const Match *next = first + 1, *end = all->matches.items + all->matches.count;
    *joined = *first;
    if (first > all->matches.items && run_on(first - 1, first)) joined->starts_at_seam = false;
    for (; next < end && (has_words(first) ? run_on(joined, next) : !has_words(next)); next++) {
        joined->ends_at_seam = false;
        if (has_words(first) && (next->fits != first->fits || next->end - first->start > LONGEST_JOINED)) break;
        joined->end = next->end;
        joined->end_word = next->end_word;
        joined->ends_at_seam = next->ends_at_seam;
        joined->cost += next->cost;
        joined->tokens += next->tokens;
    }
    return next;
}

static void write_clips(Cutter *c) {
    static const char unspoken[] = "text that was not heard";
    int32_t word = 0, words = (int32_t)c->text.words.count;
    const Matching *all = &c->matching;
    for (const Match *m = all->matches.items; m && m < all->matches.items + all->matches.count;) {
        Match clip;
        bool is_speech = has_words(m);
        const Match *next = join_matches(all, m, &clip);
        for (; m < next; m++) is_speech |= m->piece->tokens_heard > 0, c->seconds += m->end - m->start;
        if (!clip.tokens) {
            if (is_speech) list_left_out(c, "speech that has no text", &clip, word, word);
            continue;
        }
        if (word < clip.first_word) list_left_out(c, unspoken, NULL, word, clip.first_word);
        word = clip.end_word;
        const char *fault = fault_of(c, &clip);
        if (fault)
            list_left_out(c, fault, &clip, clip.first_word, clip.end_word);
        else
            write_clip(c, &clip);
    }
    if (word < words) list_left_out(c, unspoken, NULL, word, words);
    c->words += words;
}

/* ---- One recording ---- */

static Status keep_piece(void *context, int32_t part, const PieceInContext *piece, const Decoded *decoded,
                         Report *report) {
    Cutter *c = context;
    return first_pass_add(&c->first_pass, start_of(&c->parts.utterances[part]), piece, decoded, report);
}

static Status show_progress(void *context, const Recognition *result, Report *report) {
    (void)report;
    const Utterance *part = &((Cutter *)context)->parts.utterances[result->utterance];
    console_aside("listening  %s of %s  %s", duration_text(recognition_seconds(result, result->frames)).text,
                  duration_text(result->last_second).text, path_name(part->audio.path));
    return ST_OK;
}

static void give_up(void *context, int32_t part, Report *why) {
    (void)part;
    ((Cutter *)context)->unreadable = console_report(why);
}

/* The parts of the file that its lines may lie in. */
static Status find_parts(Cutter *c, Recording r, Report *report) {
    const AudioSpan *first = &r.lines[0]->audio;
    AudioInfo file;
    TRY(audio_probe_member(first->path, first->member, IN_FILE(c->manifest), &file, report));
    int64_t slack = r.count > 1 ? (int64_t)CUE_SLACK * file.rate : 0;
    AudioSpan *part = NULL;
    for (size_t i = 0; i < r.count; i++) {
        const AudioSpan *line = &r.lines[i]->audio;
        if (!i || line->first - slack > part->first + part->length) {
            c->parts.utterances[c->parts.count] = *r.lines[i];
            part = &c->parts.utterances[c->parts.count++].audio;
            part->first = MAX(line->first - slack, 0);
        }
        part->length = MAX(part->length, MIN(line->first + line->length + slack, file.length) - part->first);
    }
    return ST_OK;
}

static Status cut_recording(Cutter *c, Recording r, Report *report) {
    for (size_t i = 0; i < r.count; i++) spelt_text_add(&c->text, r.lines[i]->text, r.lines[i]->line, r.lines[i]->lang);
    TRY(find_parts(c, r, report));
    if (!c->text.words.count) {
        report_warning(report, (Location){.file = c->manifest, .line = r.lines[0]->line},
                       "%s is left out, since it has no text that the model can spell", r.lines[0]->audio.path);
        return ST_OK;
    }
    RecognitionRequest request = {.dataset = &c->parts,
                                  .stride = 1,
                                  .end = c->parts.count,
                                  .cutting = CUT_EVERY_CLIP,
                                  .on_result = show_progress,
                                  .on_frames = keep_piece,
                                  .on_bad_audio = give_up,
                                  .context = c};
    Status status = recognise(&c->engine, &request, report);
    console_aside_end();
    TRY(status);
    TRY(matching_find(&c->matching, &c->first_pass, &c->text, c->aligner, report));
    write_clips(c);
    return ST_OK;
}

static Status take_recording(Cutter *c, Recording r, Report *report) {
    c->parts = (Dataset){.utterances = NEW(Utterance, r.count), .manifests = c->dataset.manifests};
    c->first_pass = (FirstPass){.engine = &c->engine};
    c->text = (SpeltText){.vocabulary = c->engine.job.vocabulary, .rules = &c->rules};
    c->matching = (Matching){0};
    int64_t kept_before = c->words_kept;
    Status status = cut_recording(c, r, report);
    /* A recording that fares much worse than the others has the wrong text. */
    if (status == ST_OK && c->text.words.count && r.count < (size_t)c->dataset.count)
        console_info("%s: kept %lld of %zu words", path_name(r.lines[0]->audio.path),
                     (long long)(c->words_kept - kept_before), c->text.words.count);
    matching_free(&c->matching);
    spelt_text_free(&c->text);
    first_pass_clear(&c->first_pass);
    free(c->parts.utterances);
    return status;
}

/* ---- All recordings ---- */

static int compare_sources(const Utterance *a, const Utterance *b) {
    return a->file != b->file ? (a->file > b->file) - (a->file < b->file) : a->audio.channel - b->audio.channel;
}

static int compare_lines(const void *first, const void *second) {
    const Utterance *a = *(const Utterance *const *)first, *b = *(const Utterance *const *)second;
    if (compare_sources(a, b)) return compare_sources(a, b);
    return a->audio.first != b->audio.first ? (a->audio.first > b->audio.first ? 1 : -1) : a->line - b->line;
}

static int compare_recordings(const void *a, const void *b) {
    return ((const Recording *)a)->lines[0]->line - ((const Recording *)b)->lines[0]->line;
}

static Status take_recordings(Cutter *c, Report *report) {
    const Utterance **lines = NEW(const Utterance *, c->dataset.count);
    for (int32_t i = 0; i < c->dataset.count; i++) lines[i] = &c->dataset.utterances[i];
    qsort(lines, c->dataset.count, sizeof *lines, compare_lines);
    Recording *recordings = NEW(Recording, c->dataset.count);
    size_t count = 0;
    for (int32_t i = 0; i < c->dataset.count; i++) {
        if (!i || compare_sources(lines[i - 1], lines[i])) recordings[count++].lines = lines + i;
        recordings[count - 1].count++;
    }
    qsort(recordings, count, sizeof *recordings, compare_recordings);
    Status status = ST_OK;
    for (size_t i = 0; i < count && status == ST_OK; i++) status = take_recording(c, recordings[i], report);
    free(recordings);
    free(lines);
    return status;
}

/* The texts stay as they were written, and the model's rules apply only to what it is asked to hear. */
static Status load_lines(Cutter *c, Report *report) {
    DatasetConfig config = c->engine.job.settings.test_ds;
    config.manifest_filepath = &c->manifest;
    config.manifest_count = 1;
    rewriter_init(&c->rules, &config.text_rules, c->engine.job.vocabulary);
    config.text_rules = (TextRules){0};
    Engine without_vocabulary = c->engine;
    without_vocabulary.job.vocabulary = NULL;
    Status status = engine_load_dataset(&without_vocabulary, &c->dataset, &config,
                                        (DatasetOptions){.use = DATASET_FOR_ALIGNING}, report);
    if (status != ST_OK && (status != ST_INPUT || !c->dataset.count || !c->dataset.faults.count)) return status;
    c->unreadable = console_report(report);
    return ST_OK;
}

static Status align(Cutter *c, Report *report) {
    input_add(c->manifest);
    TRY(output_check(c->output, report));
    c->lists_on_stdout = !path_same_file(c->output, "/dev/stdout");
    if (c->as_json && !c->lists_on_stdout) {
        report_error(report, ST_CONFIG, NOWHERE, "the list of --json and the clips cannot share standard output");
        return report_fix(report, "give --output a file of its own, or leave out --json");
    }
    TRY(engine_open_model(&c->engine, report));
    TRY(load_lines(c, report));
    job_close_sources(&c->engine.job);
    AtomicFile file;
    TRY(atomic_file_open(&file, c->output, report));
    char *folder = output_folder(c->output);
    c->line = (ClipLine){.stream = file.stream, .folder = folder};
    c->aligner = aligner_new(c->engine.model);
    Status status = take_recordings(c, report);
    free(folder);
    if (status == ST_OK && !c->clips) {
        status = report_error(report, ST_INPUT, IN_FILE(c->manifest), "none of the text was found in the audio");
        report_fix(report, "check that the texts belong to these recordings, and that the model knows their language");
    }
    if (status != ST_OK) {
        atomic_file_abandon(&file);
        return status;
    }
    TRY(atomic_file_commit(&file, report));
    console_info("wrote %lld clips to %s: %s of %s of sound, and %lld of %lld words", (long long)c->clips, c->output,
                 duration_text(c->seconds_kept).text, duration_text(c->seconds).text, (long long)c->words_kept,
                 (long long)c->words);
    if (c->words_kept < USUAL_SHARE_KEPT * c->words) {
        report_warning(report, IN_FILE(c->manifest), "%.0f%% of the words were left out",
                       100 - 100.0 * c->words_kept / c->words);
        report_fix(report, "if the texts are right, train the model for longer on these clips, and align again");
    }
    return c->unreadable;
}

static Status command_align(const Invocation *call, Report *report) {
    Cutter c = {0};
    const char *model = NULL;
    Strings overrides = {0};
    const Option options[] = {
        {"model", "MODEL", "a checkpoint that knows the language", .string = &model, .required = true},
        {"manifest", "FILE", "recordings with all their text, or with a line for each subtitle", .string = &c.manifest,
         .required = true},
        {"output", "FILE", "the manifest of clips to write", .string = &c.output, .required = true},
        {"json", NULL, "list what is left out as JSON lines", .flag = &c.as_json},
        {NULL, "KEY=VALUE", "settings to change, such as trainer.precision=bf16", .strings = &overrides},
    };
    if (!arguments_parse(call, options, COUNT(options), report)) return report->status;

    Status status = job_from_model(&c.engine.job, model, NULL, NULL, overrides, report);
    if (status == ST_OK) status = align(&c, report);
    aligner_free(c.aligner);
    rewriter_free(&c.rules);
    dataset_free(&c.dataset);
    engine_close(&c.engine);
    free(overrides.items);
    return status;
}

const Command align_command = {
    "align",
    command_align,
    "cut long recordings with their text into clips for training",
    {"asrtrain align --model model.nemo --manifest recordings.json --output clips.json"},
    "A manifest line holds a whole recording with all its text, or several lines share a recording. Those are sought "
    "from 30 seconds before their offsets to 30 seconds after, so the times of subtitles may be off. The model can "
    "have any head, and can be a weak one. Case, punctuation and its preference for digits do not count against a "
    "text.\n"
    "Clips are cut at pauses, and chunk_secs makes them longer. Each has your text, its words' times from the start of "
    "the clip, and a score from 0 to 1, which is the geometric mean of its tokens' probabilities.\n"
    "Speech that has no text is left out and listed. So is text that was not heard, does not fit or cannot be spelt, "
    "and a sentence that no pause parts from such speech. A recording that cannot be read costs only its own clips, "
    "and the exit code is 3.",
};
