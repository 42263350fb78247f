/* A development set of whole speakers, taken in a seeded order. */
#include <string.h>

#include "base/random.h"
#include "data/import/corpus.h"

typedef struct {
    uint64_t draw; /* the same for all clips of a speaker */
    Clip *clip;
} ClipTicket;

typedef struct {
    const ClipTicket *first, *end;
    double seconds;
} Speaker;
typedef LIST(Speaker) Speakers;

static int compare_tickets(const void *first, const void *second) {
    const ClipTicket *a = first, *b = second;
    return (a->draw > b->draw) - (a->draw < b->draw);
}

/* Sorted by draw. A recording of no known speaker counts as a speaker of its own. */
static ClipTicket *draw_tickets(Corpus *corpus, uint64_t seed, Report *report) {
    ClipTicket *tickets = NEW(ClipTicket, corpus->clips.count + 1);
    size_t nameless = 0;
    for (size_t i = 0; i < corpus->clips.count; i++) {
        Clip *clip = &corpus->clips.items[i];
        tickets[i] = (ClipTicket){seed, clip};
        for (const char *c = clip->speaker ? clip->speaker : clip->path; *c; c++)
            tickets[i].draw = random_key(tickets[i].draw, (uint8_t)*c);
        nameless += !clip->speaker;
    }
    if (nameless) {
        report_warning(report, NOWHERE,
                       "%zu clips name no speaker and are split by audio file, so a voice may be in both sets",
                       nameless);
        report_fix(report, "if one is, move its lines into one set, or the dev set's scores will be too good");
    }
    qsort(tickets, corpus->clips.count, sizeof *tickets, compare_tickets);
    return tickets;
}

static Speakers group(const ClipTicket *tickets, size_t count) {
    Speakers speakers = {0};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || tickets[i].draw != tickets[i - 1].draw) LIST_PUSH(&speakers, (Speaker){&tickets[i]});
        speakers.items[speakers.count - 1].end = &tickets[i + 1];
        speakers.items[speakers.count - 1].seconds += tickets[i].clip->duration;
    }
    return speakers;
}

static void hold(const Speaker *speaker) {
    for (const ClipTicket *ticket = speaker->first; ticket < speaker->end; ticket++) ticket->clip->is_held_out = true;
}

/* Takes each speaker who brings the total nearer to the share, or else the smallest. One always stays. */
static void hold_share(Speakers speakers, double share) {
    double missing = 0;
    const Speaker *smallest = speakers.items;
    for (size_t i = 0; i < speakers.count; i++) {
        missing += share * speakers.items[i].seconds;
        if (speakers.items[i].seconds < smallest->seconds) smallest = &speakers.items[i];
    }
    size_t held = 0;
    for (size_t i = 0; i < speakers.count && held + 1 < speakers.count; i++) {
        if (speakers.items[i].seconds >= 2 * missing) continue;
        hold(&speakers.items[i]);
        missing -= speakers.items[i].seconds;
        held++;
    }
    if (!held) hold(smallest);
}

Status corpus_hold_out(Corpus *corpus, HoldOut wanted, Report *report) {
    ClipTicket *tickets = draw_tickets(corpus, wanted.seed, report);
    Speakers speakers = group(tickets, corpus->clips.count);
    Status status = ST_OK;
    if (speakers.count < 2 || speakers.count <= (size_t)wanted.speakers) {
        status = report_error(report, ST_CONFIG, NOWHERE, "holding out %d of %zu speakers leaves none to train on",
                              MAX(wanted.speakers, 1), speakers.count);
        report_fix(report, speakers.count > 1 ? "lower --dev-speakers" : "leave --dev-output out");
    } else if (wanted.speakers) {
        for (int i = 0; i < wanted.speakers; i++) hold(&speakers.items[i]);
    } else {
        hold_share(speakers, wanted.share);
    }
    free(speakers.items);
    free(tickets);
    return status;
}
