/* Parses a command's arguments with getopt_long. */
#include "app/arguments.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/suggest.h"

/* What getopt_long returns: POSITIONAL for an argument without dashes, FIRST_OPTION + i for row i of the table. */
enum { POSITIONAL = 1, FIRST_OPTION = 256 };

typedef struct {
    const Invocation *call;
    const Option *options;
    size_t count;
    bool *given; /* [count] */
    Report *report;
} Parser;

OptionText option_spelling(const Option *option) {
    OptionText spelt;
    snprintf(spelt.text, sizeof spelt.text, "%s%s%s%s", option->name ? "--" : "", option->name ? option->name : "",
             option->name && option->value ? " " : "", option->value ? option->value : "");
    return spelt;
}

static void point_to_help(const Parser *p) {
    report_fix(p->report, "'asrtrain %s --help' lists the arguments", p->call->command->name);
}

static void store_count(const Parser *p, const Option *option, const char *value) {
    char *end;
    long long number = strtoll(value, &end, 10);
    if (!*end && number >= 1 && number <= INT_MAX)
        *option->count = (int)number;
    else
        report_error(p->report, ST_CONFIG, NOWHERE, "--%s needs a whole number from 1 to %d, not '%s'", option->name,
                     INT_MAX, value);
}

/* value is NULL for a flag, and where the value was left out. */
static void store(const Parser *p, size_t row, const char *value) {
    const Option *option = &p->options[row];
    if (option->flag)
        *option->flag = true;
    else if (!value || !*value)
        report_error(p->report, ST_CONFIG, NOWHERE, "%s was given no value", option_spelling(option).text);
    else if (option->strings)
        LIST_PUSH(option->strings, value);
    else if (p->given[row])
        report_error(p->report, ST_CONFIG, NOWHERE, "%s was given twice; it takes one value",
                     option_spelling(option).text);
    else if (option->count)
        store_count(p, option, value);
    else
        *option->string = value;
    p->given[row] = true;
}

static void store_positional(const Parser *p, const char *value) {
    size_t row = 0;
    while (row < p->count && (p->options[row].name || (p->given[row] && !p->options[row].strings))) row++;
    if (row < p->count) {
        store(p, row, value);
        return;
    }
    report_error(p->report, ST_CONFIG, NOWHERE, "unexpected argument '%s'", value);
    if (strchr(value, '='))
        report_fix(p->report, "%s takes no KEY=VALUE; give it to the command that trains or runs the model",
                   p->call->command->name);
    else
        point_to_help(p);
}

static void store_named(const Parser *p, size_t row) {
    /* In "--output --json", getopt_long takes the second option for the value of the first. */
    bool took_next_option = optarg && optarg == p->call->argv[optind - 1] && string_starts_with(optarg, "--");
    if (took_next_option) optind--;
    store(p, row, took_next_option ? NULL : optarg);
}

static void refuse_option(const Parser *p, const char *argument) {
    if (optopt >= FIRST_OPTION) {
        report_error(p->report, ST_CONFIG, NOWHERE, "--%s takes no value", p->options[optopt - FIRST_OPTION].name);
        return;
    }
    const char *name = argument + strspn(argument, "-");
    char *typed = memory_copy(name, strcspn(name, "="));
    Suggestion suggestion = {.typed = typed};
    for (size_t row = 0; row < p->count; row++)
        if (p->options[row].name) suggestion_offer(&suggestion, p->options[row].name);
    report_error(p->report, ST_CONFIG, NOWHERE, "unknown option '%s'", argument);
    if (suggestion.nearest)
        report_fix(p->report, "did you mean --%s?", suggestion.nearest);
    else
        point_to_help(p);
    free(typed);
}

static void parse(const Parser *p) {
    struct option *table = NEW(struct option, p->count + 1), *next = table;
    for (size_t row = 0; row < p->count; row++) {
        const Option *option = &p->options[row];
        if (option->name)
            *next++ = (struct option){option->name, option->flag ? no_argument : required_argument, NULL,
                                      FIRST_OPTION + (int)row};
    }
    int argc = p->call->argc, found;
    char **argv = p->call->argv;
    optind = 0; /* starts getopt afresh */
    /* There are no short options, so "-model" is read as one name rather than five letters. */
    while ((found = getopt_long_only(argc, argv, "-:", table, NULL)) != -1) {
        switch (found) {
        case POSITIONAL: store_positional(p, optarg); break;
        case ':': store(p, optopt - FIRST_OPTION, NULL); break;
        case '?': refuse_option(p, argv[optind - 1]); break;
        default: store_named(p, found - FIRST_OPTION);
        }
    }
    for (int i = optind; i < argc; i++) store_positional(p, argv[i]); /* those after "--" */
    free(table);
}

static void check_required(const Parser *p) {
    for (size_t row = 0; row < p->count; row++) {
        if (!p->options[row].required || p->given[row]) continue;
        report_error(p->report, ST_CONFIG, NOWHERE, "missing %s: %s", option_spelling(&p->options[row]).text,
                     p->options[row].help);
        report_fix(p->report, "for example: %s", p->call->command->examples[0]);
    }
}

static bool asks_for_help(const Invocation *call) {
    for (int i = 1; i < call->argc && strcmp(call->argv[i], "--") != 0; i++)
        if (strcmp(call->argv[i], "--help") == 0 || strcmp(call->argv[i], "-h") == 0) return true;
    return false;
}

bool arguments_parse(const Invocation *call, const Option *options, size_t count, Report *report) {
    Parser p = {.call = call, .options = options, .count = count, .report = report};
    if (call->only_describes || asks_for_help(call)) {
        call->describe(call->command, options, count);
        return false;
    }
    p.given = NEW(bool, count + 1);
    parse(&p);
    check_required(&p);
    free(p.given);
    if (report->status == ST_OK) return true;
    for (size_t row = 0; row < count; row++) {
        if (!options[row].strings) continue;
        free(options[row].strings->items);
        *options[row].strings = (Strings){0};
    }
    return false;
}

char *invocation_text(const Invocation *call) {
    Buffer text = {0};
    buffer_printf(&text, "asrtrain %s", call->command->name);
    for (int i = 1; i < call->argc; i++) {
        buffer_printf(&text, " ");
        buffer_shell_word(&text, call->argv[i]);
    }
    return text.data;
}
