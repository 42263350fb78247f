/* Everything that the program says on stderr, and any result on stdout that holds a user's text. No control character
 * of such text reaches a terminal. Call these from one thread at a time. */
#pragma once

#include <stdio.h>

#include "base/report.h"

/* Prints the messages, empties the report, and returns the status that it had. */
Status console_report(Report *report);

/* One line; the format has no newline. On a narrow terminal it is folded between words. */
void console_info(const char *format, ...) PRINTF_LIKE(1);
/* A line for the user to copy, which is never folded. */
void console_command(const char *command);

/* Call it as often as there is news. On a terminal the line is redrawn in place and stays below other output; two
 * spaces part its fields, and the last ones go if there is no room. In a log it is a plain line every few seconds. */
void console_progress(const char *format, ...) PRINTF_LIKE(1);
/* Leaves the last progress line standing. */
void console_progress_end(void);
/* The same for a passing task, which replaces the line until console_aside_end and leaves no trace on a terminal. */
void console_aside(const char *format, ...) PRINTF_LIKE(1);
void console_aside_end(void);

/* These print one line on stdout. The first is for people, and shows control characters as escapes. */
void console_print(const char *format, ...) PRINTF_LIKE(1);
/* Data, such as a transcript: escaped on a terminal, and exact in a pipe or a file. */
void console_result(const char *line);
/* A JSON text, with JSON's own escapes for every control character. */
void console_json(const char *json);
/* The same for some of a line, in any stream. */
void console_json_part(FILE *stream, const char *json);

/* Flushes stdout. Returns the errno of the first flush that failed, or 0 if all that was printed has been written. */
int console_flush(void);

/* Such as 45s, 12m 05s or 6h 04m. */
typedef struct {
    char text[32];
} Duration;
Duration duration_text(double seconds);
