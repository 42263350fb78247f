/* Splits a manifest into lines, parses each with Jansson, and names the usual ways in which one goes wrong. */
#include "data/manifest/manifest.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "tokenizer/text.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct Manifest {
    FILE *stream;
    int64_t bytes; /* 0 for a pipe */
    Location at;
    LIST(char) text; /* the current line, then a zero byte */
    json_t *object;
    bool ended, has_zero_byte, encoding_reported, reports_every_line;
};

Manifest *manifest_open(const char *path, Report *report) {
    FILE *stream = input_fopen(path);
    if (!stream) {
        report_error(report, file_failure(errno, ST_INPUT), IN_FILE(path), "cannot open this manifest: %s",
                     strerror(errno));
        return NULL;
    }
    Manifest *manifest = NEW(Manifest, 1);
    struct stat info;
    manifest->stream = stream;
    manifest->bytes = fstat(fileno(stream), &info) == 0 ? info.st_size : 0;
    manifest->at = IN_FILE(path);
    return manifest;
}

void manifest_close(Manifest *manifest) {
    fclose(manifest->stream);
    json_decref(manifest->object);
    free(manifest->text.items);
    free(manifest);
}

double manifest_progress(const Manifest *manifest) {
    if (manifest->ended) return 1;
    return manifest->bytes ? (double)ftello(manifest->stream) / (double)manifest->bytes : 0;
}

/* A line ends with LF, CRLF or CR, as it does for NeMo. Stops one byte past the limit. */
static void read_line(Manifest *manifest) {
    manifest->at.line++;
    manifest->text.count = 0;
    int c;
    while ((c = getc_unlocked(manifest->stream)) != EOF && c != '\n' && c != '\r') {
        if (manifest->text.count + 1 >= manifest->text.capacity)
            LIST_RESERVE(&manifest->text, manifest->text.count + 2);
        manifest->text.items[manifest->text.count++] = (char)c;
        manifest->has_zero_byte |= c == 0;
        if (manifest->text.count > MANIFEST_LINE_LIMIT) break;
    }
    if (c == '\r' && (c = getc_unlocked(manifest->stream)) != '\n') ungetc(c, manifest->stream);
    manifest->ended = c == EOF;
    LIST_RESERVE(&manifest->text, manifest->text.count + 1);
    manifest->text.items[manifest->text.count] = 0;
}

/* Reports a fault of the file as a whole, after which the lines that follow mean nothing. */
static bool file_is_unreadable(const Manifest *manifest, const char *text, Report *report) {
    Location at = manifest->at;
    if (ferror(manifest->stream)) {
        report_error(report, file_failure(errno, ST_INPUT), IN_FILE(at.file), "cannot read this manifest: %s",
                     strerror(errno));
    } else if (string_starts_with(text, "\xFF\xFE") || string_starts_with(text, "\xFE\xFF")) {
        report_error(report, ST_INPUT, at, "this file is UTF-16, not UTF-8");
        report_fix(report, "convert it: iconv -f UTF-16 -t UTF-8");
    } else if (at.line == 1 && string_starts_with(text, "PAR1")) {
        report_error(report, ST_INPUT, IN_FILE(at.file), "this is a Parquet table, not a manifest");
        report_fix(report, "make one of it: asrtrain prepare parquet FILE --output train.json");
    } else if (manifest->has_zero_byte) {
        report_error(report, ST_INPUT, at, "this is not UTF-8 text: it holds zero bytes");
        report_fix(report, "unpack it if it is compressed, or convert it: iconv -f UTF-16LE -t UTF-8");
    } else if (text[0] == '[' || strcmp(text, "{") == 0) {
        report_error(report, ST_INPUT, at, "this is %s, but a manifest needs one object per line",
                     text[0] == '[' ? "a JSON array" : "indented JSON");
        report_fix(report, "convert it: jq -c '%s'", text[0] == '[' ? ".[]" : ".");
    } else if (manifest->text.count > MANIFEST_LINE_LIMIT) {
        report_error(report, ST_INPUT, at, "this line is over the limit of %d MiB", MANIFEST_LINE_LIMIT >> 20);
        report_fix(report, "write one object per line");
    } else {
        return false;
    }
    return true;
}

static void report_syntax(Manifest *manifest, const char *text, const json_error_t *error, Report *report) {
    Location at = manifest->at;
    enum json_error_code code = json_error_code(error);
    if (code == json_error_invalid_utf8) {
        if (manifest->encoding_reported && !manifest->reports_every_line) return;
        manifest->encoding_reported = true;
        report_error(report, ST_INPUT, at, "this line is not UTF-8");
        report_fix(report, "convert the file: iconv -f ENCODING -t UTF-8 (Korean Windows saves CP949)");
    } else if (code == json_error_premature_end_of_input) {
        report_error(report, ST_INPUT, at, "this line is incomplete: it ends before its object does");
        report_fix(report, "complete or remove the line; the file may have been cut off");
    } else if (code == json_error_end_of_input_expected) {
        report_error(report, ST_INPUT, at, "there is text after the object");
        report_fix(report, "write one object per line, with no comma after it");
    } else if (error->position > 0 && text[error->position - 1] == '\'') {
        report_error(report, ST_INPUT, at, "JSON needs double quotes, and this line has single ones");
        report_fix(report, "in Python, write each line with json.dumps, not str or print");
    } else {
        report_error(report, ST_INPUT, at, "this line is not a valid JSON object: %s", error->text);
        report_fix(report, "write it as {\"audio_filepath\": \"a.wav\", \"duration\": 1.5, \"text\": \"hello\"}");
    }
}

/* The line without its outer blanks. Files joined by cat carry a byte order mark on later lines too. */
static char *trim_line(Manifest *manifest) {
    char *text = manifest->text.items, *end = text + manifest->text.count;
    if (string_starts_with(text, BYTE_ORDER_MARK)) text += strlen(BYTE_ORDER_MARK);
    text += strspn(text, " \t");
    while (end > text && (end[-1] == ' ' || end[-1] == '\t')) end--;
    *end = 0;
    return text;
}

/* Puts ["NaN"] for NaN, and likewise for the infinities. No key that we read takes a list. */
static char *quote_non_finite(const char *text) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    Buffer quoted = {0};
    buffer_clear(&quoted);
    for (bool in_string = false; *text;) {
        size_t word = 0, bytes = in_string && text[0] == '\\' && text[1] ? 2 : 1;
        while (word < COUNT(words) && (in_string || !string_starts_with(text, words[word]))) word++;
        if (word < COUNT(words))
            buffer_printf(&quoted, "[\"%s\"]", words[word]), bytes = strlen(words[word]);
        else
            buffer_append(&quoted, text, bytes);
        in_string ^= *text == '"';
        text += bytes;
    }
    return quoted.data;
}

static json_t *parse(const char *text, json_error_t *error) {
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, error);
    if (object || json_error_code(error) != json_error_numeric_overflow) return object;
    return json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, error); /* an unsigned 64-bit id */
}

json_t *manifest_parse_json(const char *text, json_error_t *error) {
    json_t *value = parse(text, error);
    if (value || !strchr(text, '{')) return value; /* a lone NaN would pass as a list */
    char *quoted = quote_non_finite(text);
    value = parse(quoted, &(json_error_t){0});
    free(quoted);
    return value;
}

void manifest_report_every_line(Manifest *manifest) { manifest->reports_every_line = true; }

bool manifest_next_line(Manifest *manifest, ManifestLine *line, Report *report) {
    json_decref(manifest->object);
    manifest->object = NULL;
    while (!manifest->ended) {
        read_line(manifest);
        const char *text = trim_line(manifest);
        if (file_is_unreadable(manifest, text, report)) break;
        if (!text[0]) continue;
        json_error_t error;
        manifest->object = manifest_parse_json(text, &error);
        if (!manifest->object) report_syntax(manifest, text, &error, report);
        *line = (ManifestLine){.at = manifest->at, .object = manifest->object, .source = text};
        return true;
    }
    manifest->ended = true;
    return false;
}

/* Passes over faulty lines, once they are reported. */
static bool next_object(Manifest *manifest, ManifestLine *line, Report *report) {
    while (manifest_next_line(manifest, line, report))
        if (line->object) return true;
    return false;
}

/* The value of a key, or NULL if it is absent or null. */
static json_t *given(const ManifestLine *line, const char *key) {
    json_t *value = json_object_get(line->object, key);
    return json_is_null(value) ? NULL : value;
}

bool manifest_line_is_skipped(const ManifestLine *line) {
    json_t *value = given(line, "_skipme"); /* often a string that gives the reason */
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0;
}

static Status report_missing_key(const ManifestLine *line, const char *key, Report *report) {
    Buffer keys = {0};
    for (void *i = json_object_iter(line->object); i && keys.size < 200; i = json_object_iter_next(line->object, i))
        buffer_printf(&keys, "%s\"%.60s\"", keys.size ? ", " : "", json_object_iter_key(i));
    report_error(report, ST_INPUT, line->at, "this line has no \"%s\"; its keys are: %s", key,
                 keys.size ? keys.data : "none");
    free(keys.data);
    return ST_INPUT;
}

static Status report_wrong_value(const ManifestLine *line, const char *key, const char *wanted, Report *report) {
    char *found = json_dumps(json_object_get(line->object, key), JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    report_error(report, ST_INPUT, line->at, "\"%s\" must be %s, not %.80s", key, wanted, found);
    free(found);
    return ST_INPUT;
}

Status manifest_line_audio(const ManifestLine *line, ManifestAudio *audio, Report *report) {
    const char *path_key = given(line, "audio_filename") ? "audio_filename" : "audio_filepath";
    json_t *path = json_object_get(line->object, path_key);
    json_t *offset = given(line, "offset"), *duration = given(line, "duration");
    *audio = (ManifestAudio){json_string_value(path), json_number_value(offset), json_number_value(duration)};

    Status status = ST_OK;
    if (!path)
        status = report_missing_key(line, path_key, report);
    else if (!json_string_length(path))
        status = report_wrong_value(line, path_key, "the path of a file", report);
    if (offset && (!json_is_number(offset) || audio->offset < 0))
        status = report_wrong_value(line, "offset", "a number of seconds, 0 or more", report);
    if (duration && audio->duration <= 0)
        status = report_wrong_value(line, "duration", "a positive number of seconds", report);
    return status;
}

Status manifest_line_channel(const ManifestLine *line, const char *field, int *channel, Report *report) {
    const char *key = field ? field : "channel_selector";
    const json_t *value = given(line, key);
    if (!value && !field) return ST_OK;
    if (!value) {
        report_missing_key(line, key, report);
        report_fix(report, "set the data set's channel_selector to average, a number, or a key that every line has");
        return ST_INPUT;
    }
    double number = json_is_number(value) ? json_number_value(value) : -1;
    if (json_is_string(value) && strcmp(json_string_value(value), "average") == 0)
        *channel = 0;
    else if (number >= 0 && number < INT16_MAX && number == (int)number)
        *channel = (int)number + 1;
    else
        return report_wrong_value(line, key, "\"average\" or the number of one channel, counted from 0", report);
    return ST_OK;
}

/* Beside the manifest first, then from the working folder. The caller frees the path. */
static char *find_named_file(const ManifestLine *line, const char *name) {
    char *beside = path_beside(line->at.file, name);
    if (path_exists(beside) || !path_exists(name)) return beside;
    free(beside);
    return string_copy(name);
}

static const char *const path_keys[] = {"audio_filepath", "audio_filename", "text_filepath"};

void manifest_line_add_inputs(const ManifestLine *line) {
    for (size_t i = 0; i < COUNT(path_keys); i++) {
        const char *name = json_string_value(given(line, path_keys[i]));
        char *path = name ? find_named_file(line, name) : NULL;
        if (path) input_add(path);
        free(path);
    }
}

static char *read_text_file(const ManifestLine *line, const char *name, Report *report) {
    char *path = find_named_file(line, name);
    Buffer contents = {0};
    Report attempt = {0};
    char *text = NULL;
    if (path_exists(path) && !path_is_file(path)) {
        report_error(report, ST_INPUT, line->at, "text file %s is a folder, a pipe or a device", path);
    } else if (file_read(path, MANIFEST_LINE_LIMIT, ST_INPUT, &contents, &attempt) != ST_OK) {
        report_error(report, attempt.status, line->at, "text file %s: %s", path, attempt.messages.items[0].what);
    } else if (!text_is_valid(contents.data, contents.size)) {
        report_error(report, ST_INPUT, line->at, "text file %s is not UTF-8", path);
        report_fix(report, "convert it: iconv -f ENCODING -t UTF-8");
    } else {
        text = string_copy(contents.data);
    }
    report_free(&attempt);
    free(contents.data);
    free(path);
    return text;
}

/* The key that holds the transcript: NeMo has two stand-ins for "text". */
static const char *text_key(const ManifestLine *line, const char *field) {
    if (field && strcmp(field, "text") != 0) return field;
    static const char *const keys[] = {"text", "text_filepath", "normalized_text"};
    for (size_t i = 0; i < COUNT(keys); i++)
        if (json_object_get(line->object, keys[i])) return keys[i];
    return "text";
}

char *manifest_line_text(const ManifestLine *line, const char *field, Report *report) {
    const char *key = text_key(line, field);
    json_t *value = json_object_get(line->object, key);
    if (!value) {
        report_missing_key(line, key, report);
        report_fix(report, "put the transcript under \"%s\", or name its key in the data set's text_field", key);
        return NULL;
    }
    if (!json_is_string(value)) {
        report_wrong_value(line, key, "a string", report);
        return NULL;
    }
    const char *text = json_string_value(value);
    return strcmp(key, "text_filepath") == 0 ? read_text_file(line, text, report) : string_copy(text);
}

/* Closes the manifest, and passes on what was found in it. */
static Status finish(Manifest *manifest, Report *found, Report *report) {
    Status status = found->status;
    manifest_close(manifest);
    report_merge(report, found);
    return status;
}

Status manifest_read_texts(const char *path, const char *field,
                           void (*visit)(void *context, const char *text, Location at), void *context, Report *report) {
    Manifest *manifest = manifest_open(path, report);
    if (!manifest) return report->status;
    Report found = {0};
    for (ManifestLine line; next_object(manifest, &line, &found);) {
        if (manifest_line_is_skipped(&line)) continue;
        char *text = manifest_line_text(&line, field, &found);
        if (text) visit(context, text, line.at);
        free(text);
    }
    return finish(manifest, &found, report);
}

/* The end of the key or value that starts there, in a line that is known to be sound. It may be or hold a NaN. */
static const char *value_end(const char *text) {
    int depth = 0;
    for (bool in_string = false; in_string || depth || !strchr(" \t:,}", *text); text++) {
        if (in_string && *text == '\\')
            text++;
        else if (*text == '"')
            in_string = !in_string;
        else if (!in_string)
            depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
    }
    return text;
}

/* Splices the keys into the line as it was written, since printing it afresh would turn 1.1 into 1.1000000000000001. */
static void write_annotated(AtomicFile *output, const ManifestLine *line, json_t *added) {
    const char *copied = line->source, *rest = copied;
    for (size_t i = 0; i < json_object_size(line->object); i++) {
        rest += strcspn(rest, "\"");
        json_t *key = memory_required(json_loads(rest, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL));
        rest = value_end(rest);
        const char *value = rest + strspn(rest, " \t:");
        rest = value_end(value);
        char *text =
            json_dumps(json_object_get(added, json_string_value(key)), JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
        if (text) {
            atomic_file_write(output, copied, value - copied);
            atomic_file_write(output, text, strlen(text));
            copied = rest;
        }
        json_object_del(added, json_string_value(key));
        json_decref(key);
        free(text);
    }
    char *tail = json_dumps(added, JSON_REAL_PRECISION(9));
    atomic_file_write(output, copied, strlen(copied) - 1);
    if (json_object_size(line->object) && json_object_size(added)) atomic_file_write(output, ", ", 2);
    atomic_file_write(output, tail + 1, strlen(tail) - 1);
    atomic_file_write(output, "\n", 1);
    free(tail);
}

/* Sets in `added` the paths that would not lead to their files from the folder. A member of a shard is no file. */
static void redirect_paths(const ManifestLine *line, const char *folder, json_t *added, Report *report) {
    for (size_t i = 0; i < COUNT(path_keys); i++) {
        const char *name = json_string_value(given(line, path_keys[i]));
        if (!name || name[0] == '/') continue;
        char *file = find_named_file(line, name), *path = output_path_to(folder, name, file);
        if (path_may_be_file(file) && strcmp(path, name) != 0 &&
            json_object_set_new(added, path_keys[i], json_string(path)) != 0) {
            report_error(report, ST_INPUT, line->at, "the path %s is not UTF-8, so a manifest cannot hold it", path);
            report_fix(report, "write the output beside this manifest");
        }
        free(path);
        free(file);
    }
}

/* Either function may be NULL. */
static Status copy_manifest(const char *path, const char *output_path, bool (*keeps)(void *context, int64_t line),
                            void (*annotate)(void *context, int64_t line, json_t *added), void *context,
                            Report *report) {
    Manifest *manifest = manifest_open(path, report);
    if (!manifest) return report->status;
    Report found = {0};
    AtomicFile output;
    if (atomic_file_open(&output, output_path, &found) != ST_OK) return finish(manifest, &found, report);
    char *folder = output_folder(output_path);
    for (ManifestLine line; next_object(manifest, &line, &found);) {
        if (keeps && !keeps(context, line.at.line)) continue;
        json_t *added = json_object();
        redirect_paths(&line, folder, added, &found);
        if (annotate) annotate(context, line.at.line, added);
        write_annotated(&output, &line, added);
        json_decref(added);
    }
    free(folder);
    if (found.status == ST_OK)
        atomic_file_commit(&output, &found);
    else
        atomic_file_abandon(&output);
    return finish(manifest, &found, report);
}

Status manifest_annotate(const char *path, const char *output_path,
                         void (*annotate)(void *context, int64_t line, json_t *added), void *context, Report *report) {
    return copy_manifest(path, output_path, NULL, annotate, context, report);
}

Status manifest_filter(const char *path, const char *output_path, bool (*keeps)(void *context, int64_t line),
                       void *context, Report *report) {
    return copy_manifest(path, output_path, keeps, NULL, context, report);
}
