#include "runtime/drafter.h"

#include "os/clock.h"

/* Steps without drafts, which show what drafts must beat: the first few, and then one in so many.
 */
enum { FIRST_PLAIN_STEPS = 3, PLAIN_PERIOD = 128 };

/* Drafts must promise this much more than a plain step, since the estimates are rough. */
static const double LEAST_GAIN = 1.04;
/* How often a model is expected to be right, which counts as one try. Its record fades at each
 * step, so that one that was given up is tried again. */
static const double MODEL_CHANCE = 0.7, MODEL_FADE = 0.99;
/* The part of a step that a round of its guesses is expected to take, until one is timed. */
static const double FIRST_ROUND_COST = 0.1;

void drafter_init(drafter *d, engine *e) {
    d->e = e;
    d->options = engine_drafts(e);
    d->has_model = d->options->kinds & (DRAFT_MTP | DRAFT_MODEL);
    costs_init(&d->costs);
}

bool drafter_open(const drafter *d, draft_record *record, size_t prompt_count, size_t capacity) {
    return !(d->options->kinds & DRAFT_NGRAM) ||
           ngram_init(&record->ngrams, prompt_count, capacity);
}

void drafter_close(draft_record *record) {
    ngram_free(&record->ngrams);
}

static double round_seconds(const drafter *d, size_t requests) {
    return d->round_seconds > 0 ? d->round_seconds
                                : FIRST_ROUND_COST * costs_seconds(&d->costs, requests);
}

/* The most tokens in a second that one request could get from guesses with these chances. */
static double best_rate(const drafter *d, const float *chances, size_t most, size_t requests,
                        double seconds_each) {
    double tokens = (double)requests, best = 0;
    for (size_t i = 1; i <= most; i++) {
        tokens += chances[i - 1];
        double seconds = costs_seconds(&d->costs, requests + i) + (double)i * seconds_each;
        best = MAX(best, tokens / seconds);
    }
    return best;
}

/* Picks the better source for a request, and gives the chances of its guesses. An n-gram's are
 * written at once, and a model's only once their number is chosen. */
static void choose_source(drafter *d, guess *g, draft_record *record, size_t requests,
                          float *chances) {
    size_t copied = d->options->kinds & DRAFT_NGRAM
                        ? ngram_draft(&record->ngrams, g->tokens, g->count, g->most, chances)
                        : 0;
    record->is_from_model = false;
    if (d->has_model) {
        float of_model[MAX_DRAFT], each = (float)((d->hits + MODEL_CHANCE) / (d->tries + 1));
        for (size_t i = 0; i < g->most; i++) of_model[i] = i ? of_model[i - 1] * each : each;
        double seconds_each = round_seconds(d, requests) / (double)requests;
        record->is_from_model = best_rate(d, of_model, g->most, requests, seconds_each) >
                                best_rate(d, chances, copied, requests, 0);
        if (record->is_from_model) memcpy(chances, of_model, g->most * sizeof *chances);
    }
    if (!record->is_from_model) g->most = copied;
}

/* The request whose next guess is likeliest to count, or `count` if none has one. */
static size_t likeliest(const drafter *d, const guess *guesses, const size_t *lengths,
                        size_t count) {
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        if (lengths[i] < guesses[i].most &&
            (best == count || d->chances[i][lengths[i]] > d->chances[best][lengths[best]]))
            best = i;
    return best;
}

/* Adds guesses from the likeliest down, and lowers each `most` to where the rate was highest. A
 * least length that the user asked for comes first. */
static void choose_lengths(drafter *d, guess *guesses, draft_record *const *records, size_t count,
                           size_t room) {
    size_t lengths[MAX_SEQUENCES] = {0}, chosen[MAX_SEQUENCES] = {0}, added = 0, rounds = 0;
    double tokens = (double)count, best = 0, each_round = round_seconds(d, count);
    for (size_t i = 0, least = d->options->least; i < count; i++) {
        if (guesses[i].most < least || added + least > room) guesses[i].most = 0;
        for (; guesses[i].most && lengths[i] < least; added++)
            tokens += d->chances[i][lengths[i]++];
        if (records[i]->is_from_model) rounds = MAX(rounds, lengths[i]);
    }
    for (;; added++) {
        double seconds = costs_seconds(&d->costs, count + added) + (double)rounds * each_round;
        double rate = tokens / seconds * (added ? 1 : LEAST_GAIN);
        if (rate > best) memcpy(chosen, lengths, count * sizeof *chosen);
        best = MAX(best, rate);
        size_t i = likeliest(d, guesses, lengths, count);
        if (i == count || added == room) break;
        tokens += d->chances[i][lengths[i]++];
        if (records[i]->is_from_model) rounds = MAX(rounds, lengths[i]);
    }
    for (size_t i = 0; i < count; i++) guesses[i].most = chosen[i];
}

static void ask_model(drafter *d, size_t count) {
    keel_error err;
    double start = clock_seconds(), catch_up_seconds;
    if (engine_guess(d->e, d->guesses, count, &catch_up_seconds, &err) != KEEL_OK) {
        log_line(LOG_WARNING, "drafting failed, so the model drafts no more: %s", err.cause);
        d->has_model = false;
    }
    size_t rounds = 0;
    for (size_t i = 0; i < count; i++) rounds = MAX(rounds, d->guesses[i].length);
    if (!rounds) return;
    double seconds = (clock_seconds() - start - catch_up_seconds) / (double)rounds;
    double before = round_seconds(d, count);
    d->round_seconds = before + (MIN(seconds, 2 * before) - before) / 4;
}

void drafter_propose(drafter *d, guess *guesses, draft_record *const *records, size_t count,
                     size_t room) {
    size_t steps = d->costs.steps;
    if (!d->options->least && (steps < FIRST_PLAIN_STEPS || steps % PLAIN_PERIOD == 0)) room = 0;
    for (size_t i = 0; i < count; i++)
        choose_source(d, &guesses[i], records[i], count, d->chances[i]);
    choose_lengths(d, guesses, records, count, room);
    size_t asked = 0;
    for (size_t i = 0; i < count; i++)
        if (records[i]->is_from_model && guesses[i].most) d->guesses[asked++] = guesses[i];
    if (asked) ask_model(d, asked);
    for (size_t i = 0, next = 0; i < count; i++) {
        guess *g = &guesses[i];
        g->length = records[i]->is_from_model && g->most ? d->guesses[next++].length : g->most;
        if (g->length < d->options->least) g->length = 0;
    }
}

void drafter_note_step(drafter *d, size_t tokens, double seconds) {
    costs_add(&d->costs, tokens, seconds);
    d->hits *= MODEL_FADE;
    d->tries *= MODEL_FADE;
    /* A round that once was slow is tried again too. */
    d->round_seconds *= 1 - (1 - MODEL_FADE) / 4;
}

void drafter_note_draft(drafter *d, draft_record *record, size_t drafted, size_t accepted) {
    record->drafted += drafted;
    record->accepted += accepted;
    if (!record->is_from_model) return;
    d->hits += (double)accepted;
    d->tries += (double)MIN(accepted + 1, drafted);
}
