/* Messages and the progress line. Each piece of output is put together first and written in one call, so that the lines
 * of several ranks do not mix. */
#include "app/console.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/printable.h"
#include "tokenizer/text.h"

#define ERASE_LINE "\r\033[K"
#define BOLD "\033[1m"
#define PLAIN "\033[0m"

static const double REDRAW_SECONDS = 0.1, LOG_SECONDS = 10;
/* A long source line is shown this many characters to either side of the caret. */
enum { SOURCE_CONTEXT = 60, DEFAULT_COLUMNS = 80, LEAST_FOLDED_COLUMNS = 30, LONGEST_LABEL = 12 };

static struct {
    Buffer line, aside; /* empty when there is none */
    double shown_at;
    bool is_shown;
} progress;

static bool on_terminal(void) {
    const char *term = getenv("TERM");
    return isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0);
}

static const char *colour(const char *code) {
    const char *no_colour = getenv("NO_COLOR");
    return on_terminal() && !(no_colour && *no_colour) ? code : "";
}

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
}

/* Where a line goes on once it is folded: past a label that two spaces end, such as "memory   ". */
static int hanging_indent(const char *line) {
    const char *gap = strstr(line + strspn(line, " "), "  ");
    return gap && gap - line <= LONGEST_LABEL ? (int)(gap - line + strspn(gap, " ")) : 2;
}

/* The end of as much as fits: between fields, which two spaces part, or else between words. */
static const char *fold_point(const char *text, int room) {
    const char *field_end = NULL, *word_end = NULL, *rest = text + strspn(text, " ");
    for (room -= (int)(rest - text); *rest && (room >= 0 || !word_end);) {
        if (*rest == '\033') rest = strchr(rest, 'm') + 1; /* a colour of ours */
        if (*rest == ' ' && rest[-1] != ' ') word_end = rest;
        if (word_end == rest && rest[1] == ' ' && rest - text > LONGEST_LABEL) field_end = rest;
        room -= utf8proc_charwidth(text_next(&rest));
    }
    return room >= 0 || !word_end ? rest : field_end ? field_end : word_end;
}

/* Ends a line that is ready to show. A terminal would break it in the middle of a word, so it is folded to fit. */
static void end_line(Buffer *line) {
    int columns = terminal_columns();
    if (on_terminal() && columns >= LEAST_FOLDED_COLUMNS && line->size) {
        Buffer folded = {0};
        int indent = 0;
        for (const char *text = line->data; *text; indent = hanging_indent(line->data)) {
            const char *end = fold_point(text, columns - indent);
            buffer_printf(&folded, "%s%*s%.*s", folded.size ? "\n" : "", indent, "", (int)(end - text), text);
            text = end + strspn(end, " ");
        }
        free(line->data);
        *line = folded;
    }
    buffer_printf(line, "\n");
}

/* Stops short of the last column, where some terminals wrap, and cuts no field but the first. */
static void append_progress(Buffer *out, const char *text) {
    size_t whole_fields = 0;
    for (int room = terminal_columns() - 1; *text;) {
        size_t before = out->size;
        if (string_starts_with(text, "  ")) whole_fields = before;
        room -= printable_append_next(out, &text);
        if (room >= 0) continue;
        out->size = whole_fields ? whole_fields : before;
        return;
    }
}

int console_flush(void) {
    static int first_error;
    if (fflush(stdout) != 0 && !first_error) first_error = errno;
    return first_error ? first_error : ferror(stdout) ? EIO : 0;
}

/* Writes whole lines, or none, above the progress line. Frees them. */
static void show(Buffer *lines) {
    Buffer out = {0};
    const Buffer *below = progress.aside.size ? &progress.aside : &progress.line;
    bool redraw = below->size && on_terminal();
    buffer_printf(&out, "%s%s", redraw ? ERASE_LINE : "", lines->size ? lines->data : "");
    if (redraw) append_progress(&out, below->data);
    console_flush(); /* both streams may go to one file */
    fwrite(out.data, 1, out.size, stderr);
    free(out.data);
    free(lines->data);
}

static void show_line(const char *text) {
    Buffer line = {0};
    printable_append(&line, text);
    end_line(&line);
    show(&line);
}

/* The line without its ending, or NULL. Only a regular file can be read a second time. The caller frees it. */
static char *read_source_line(Location at) {
    struct stat info;
    FILE *stream = stat(at.file, &info) == 0 && S_ISREG(info.st_mode) ? fopen(at.file, "re") : NULL;
    if (!stream) return NULL;
    char *line = NULL, *found = NULL;
    size_t capacity = 0;
    int64_t number = 0;
    while (number < at.line && getline(&line, &capacity, stream) >= 0) number++;
    if (line && number == at.line) {
        const char *start = number == 1 && string_starts_with(line, "\xEF\xBB\xBF") ? line + 3 : line;
        found = memory_copy(start, strcspn(start, "\r\n"));
    }
    free(line);
    fclose(stream);
    return found;
}

static void append_source(Buffer *out, Location at) {
    char *line = read_source_line(at);
    if (!line) return;
    size_t before = out->size;
    buffer_printf(out, "  %3" PRId64, at.line);
    int margin = (int)(out->size - before), first = MAX(1, at.column - SOURCE_CONTEXT), caret = first > 1 ? 3 : 0;
    buffer_printf(out, " | %s", first > 1 ? "..." : "");
    const char *text = line;
    for (int column = 1; *text && column - SOURCE_CONTEXT <= at.column; column++) {
        before = out->size;
        int width = printable_append_next(out, &text);
        if (column < first)
            out->size = before;
        else if (column < at.column)
            caret += width;
    }
    buffer_printf(out, "%s\n%*s | %*s^\n", *text ? "..." : "", margin, "", caret, "");
    free(line);
}

static void append_location(Buffer *out, Location at) {
    buffer_printf(out, "%s", colour(BOLD));
    printable_append(out, at.file);
    if (at.line) buffer_printf(out, ":%" PRId64, at.line);
    if (at.line && at.column) buffer_printf(out, ":%d", at.column);
    buffer_printf(out, ":%s ", colour(PLAIN));
}

static void show_message(const Message *message) {
    static const struct {
        const char *name, *colour;
    } severities[] = {
        [SEVERITY_NOTE] = {"note", "\033[1;36m"},
        [SEVERITY_WARNING] = {"warning", "\033[1;33m"},
        [SEVERITY_ERROR] = {"error", "\033[1;31m"},
    };
    Buffer out = {0};
    Location at = message->at;
    if (at.file) append_location(&out, at);
    buffer_printf(&out, "%s%s:%s ", colour(severities[message->severity].colour), severities[message->severity].name,
                  colour(PLAIN));
    printable_append(&out, message->what);
    end_line(&out);
    if (at.file && at.line && at.column) append_source(&out, at);
    if (message->fix) { /* not folded, as it may hold a command */
        buffer_printf(&out, "  fix: ");
        printable_append(&out, message->fix);
        buffer_printf(&out, "\n");
    }
    if (message->more) buffer_printf(&out, "  and %" PRId64 " more of this kind\n", message->more);
    show(&out);
}

Status console_report(Report *report) {
    /* Errors come last, where the eye lands. */
    for (int errors = 0; errors < 2; errors++)
        for (const Message *m = report->messages.items; m < report->messages.items + report->messages.count; m++)
            if ((m->severity == SEVERITY_ERROR) == errors) show_message(m);
    Status status = report->status;
    report_free(report);
    return status;
}

void console_info(const char *format, ...) {
    Buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    show_line(text.data);
    free(text.data);
}

void console_command(const char *command) {
    Buffer line = {0};
    buffer_printf(&line, "  ");
    printable_append(&line, command);
    buffer_printf(&line, "\n");
    show(&line);
}

void console_print(const char *format, ...) {
    Buffer text = {0}, shown = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    printable_append(&shown, text.data);
    puts(shown.size ? shown.data : "");
    free(text.data);
    free(shown.data);
}

void console_result(const char *line) {
    if (isatty(STDOUT_FILENO))
        console_print("%s", line);
    else
        puts(line);
}

void console_json_part(FILE *stream, const char *json) {
    /* JSON must escape only what lies below the space. The other control characters can be in a string alone. */
    Buffer line = {0};
    for (int32_t code; (code = text_next(&json));)
        if (code >= 0x7F && code <= 0x9F)
            buffer_printf(&line, "\\u%04X", code);
        else
            text_append(&line, code);
    fputs(line.data, stream);
    free(line.data);
}

void console_json(const char *json) {
    console_json_part(stdout, json);
    putchar('\n');
}

/* Returns whether the news was shown. */
static bool update(Buffer *line, bool at_once, const char *format, va_list arguments) {
    bool redraws = on_terminal();
    buffer_clear(line);
    buffer_vprintf(line, format, arguments);
    double now = clock_seconds();
    if (!at_once && now - progress.shown_at < (redraws ? REDRAW_SECONDS : LOG_SECONDS)) return false;
    progress.shown_at = now;
    if (redraws)
        show(&(Buffer){0});
    else
        show_line(line->data);
    return true;
}

void console_progress(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    progress.is_shown = update(&progress.line, !progress.line.size, format, arguments);
    va_end(arguments);
}

void console_aside(const char *format, ...) {
    bool is_first = !progress.aside.size;
    /* A log hears only of a task that lasts. */
    if (is_first) progress.shown_at = clock_seconds();
    va_list arguments;
    va_start(arguments, format);
    update(&progress.aside, is_first && on_terminal(), format, arguments);
    va_end(arguments);
}

void console_aside_end(void) {
    if (progress.aside.size && on_terminal()) fputs(ERASE_LINE, stderr);
    free(progress.aside.data);
    progress.aside = (Buffer){0};
}

void console_progress_end(void) {
    Buffer last = progress.line;
    progress.line = (Buffer){0};
    if (last.size && on_terminal()) fputs(ERASE_LINE, stderr);
    if (last.size && (on_terminal() || !progress.is_shown)) show_line(last.data);
    free(last.data);
}

Duration duration_text(double seconds) {
    Duration d;
    long long s = (long long)MIN(seconds + 0.5, 1e12);
    if (s < 60)
        snprintf(d.text, sizeof d.text, "%llds", s);
    else if (s < 3600)
        snprintf(d.text, sizeof d.text, "%lldm %02llds", s / 60, s % 60);
    else
        snprintf(d.text, sizeof d.text, "%lldh %02lldm", s / 3600, s / 60 % 60);
    return d;
}
