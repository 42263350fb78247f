#include "app/style_check.h"

/* Utterances spread evenly over a data set tell its style as well as all of them. */
enum { MOST_SAMPLED = 10000 };

static Style style_of_dataset(const Dataset *dataset) {
    StyleCounts counts = {0};
    for (int64_t i = 0; i < dataset->count; i += CEIL_DIV(dataset->count, MOST_SAMPLED))
        style_counts_add(&counts, dataset->utterances[i].text);
    return style_of_texts(&counts);
}

bool style_mismatch(const Vocabulary *vocabulary, const Dataset *dataset) {
    Style transcripts = style_of_dataset(dataset);
    return dataset->count && styles_differ(style_of_vocabulary(vocabulary, transcripts), transcripts);
}

void style_check(const Vocabulary *vocabulary, const Dataset *dataset, Report *report) {
    if (!style_mismatch(vocabulary, dataset)) return;
    Style transcripts = style_of_dataset(dataset), model = style_of_vocabulary(vocabulary, transcripts);
    bool loses_case =
        model.casing == CASING_MIXED && (transcripts.casing == CASING_LOWER || transcripts.casing == CASING_UPPER);
    bool loses_marks = model.punctuation && !transcripts.punctuation;
    const char *lost = !loses_case ? "punctuation" : loses_marks ? "case and punctuation" : "case";
    Location at = IN_FILE(dataset->manifests[0]);
    if (!loses_case && !loses_marks) {
        report_note(report, at,
                    "the model writes %s, but the transcripts are %s; its scores leave out case and punctuation",
                    style_name(model), style_name(transcripts));
        return;
    }
    report_warning(report, at,
                   "the model can write %s, but the transcripts are %s; training on them unlearns %s, and scores "
                   "leave style out",
                   style_name(model), style_name(transcripts), lost);
    report_fix(report, "to keep the model's style, train on transcripts that are written in it");
}
