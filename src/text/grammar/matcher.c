#include "base/alloc.h"
#include "text/grammar/repeats.h"

enum { CACHED_MASKS = 32 };

typedef enum { SOUND, TOKEN_REFUSED, NOTHING_TO_PICK } matcher_fault;

struct grammar_matcher {
    const piece_index *pieces;
    automaton machine;
    set_id start, state;
    repeat_filter repeats;
    matcher_fault fault;
    set_id *path;
    uint32_t *masks; /* those of the cache, and one for the filter to change */
    struct {
        set_id state; /* DEAD if the mask is not in use */
        uint64_t last_use;
    } cache[CACHED_MASKS];
    uint64_t uses;
};

static bool is_sound(const grammar_matcher *m) {
    return m->fault == SOUND && m->machine.status == KEEL_OK;
}

static void collect_if_crowded(grammar_matcher *m) {
    if (!automaton_is_crowded(&m->machine)) return;
    automaton_collect(&m->machine, &m->state);
    memset(m->cache, 0, sizeof m->cache);
}

/* Each token earns some work. */
static void begin_token(grammar_matcher *m) {
    m->machine.work -= MIN(m->machine.work, AUTOMATON_STEADY_WORK);
    collect_if_crowded(m);
}

/* Opens the automaton, and reads `prefix`. The state is DEAD if that does not fit. */
static keel_status start_after(grammar_matcher *m, const grammar *rules, slice prefix,
                               keel_error *err) {
    enum { BYTES_FOR_A_TOKEN = 64 };
    automaton *a = &m->machine;
    m->state = automaton_open(a, rules);
    for (size_t at = 0; at < prefix.size && m->state != DEAD; at += BYTES_FOR_A_TOKEN) {
        slice part = {prefix.data + at, MIN(prefix.size - at, BYTES_FOR_A_TOKEN)};
        begin_token(m);
        bool is_new = repeats_accept(&m->repeats, a, m->state, part);
        m->state = is_new ? automaton_read(a, m->state, part) : DEAD;
    }
    return grammar_matcher_status(m, err);
}

keel_status grammar_allows_prefix(const grammar *rules, slice prefix, bool *allows,
                                  keel_error *err) {
    grammar_matcher *m = NEW(grammar_matcher);
    if (!m) return FAIL_MEMORY(err, "the grammar's matcher");
    keel_status status = start_after(m, rules, prefix, err);
    *allows = m->state != DEAD;
    grammar_matcher_free(m);
    return status;
}

static keel_status prepare(grammar_matcher *m, const grammar *rules, matcher_options options,
                           keel_error *err) {
    size_t word_count = m->pieces->word_count;
    m->path = NEW_ARRAY(set_id, m->pieces->longest + 1);
    m->masks = NEW_ARRAY(uint32_t, (CACHED_MASKS + 1) * word_count);
    if (!m->path || !m->masks) return FAIL_MEMORY(err, "the grammar's matcher");
    TRY(start_after(m, rules, options.prefix, err));
    if (m->state == DEAD)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a text that the grammar can start with",
                    "the grammar does not allow the start of the reply");
    if (options.prefix.size) automaton_collect(&m->machine, &m->state);
    m->machine.pinned = m->machine.sets.count;
    m->start = m->state;
    repeats_set_start(&m->repeats);
    return grammar_matcher_status(m, err);
}

keel_status grammar_matcher_create(const grammar *rules, const piece_index *pieces,
                                   matcher_options options, grammar_matcher **created,
                                   keel_error *err) {
    grammar_matcher *m = NEW(grammar_matcher);
    if (!m) return FAIL_MEMORY(err, "the grammar's matcher");
    m->pieces = pieces;
    keel_status status = prepare(m, rules, options, err);
    if (status == KEEL_OK)
        *created = m;
    else
        grammar_matcher_free(m);
    return status;
}

void grammar_matcher_free(grammar_matcher *matcher) {
    if (!matcher) return;
    automaton_close(&matcher->machine);
    repeats_free(&matcher->repeats);
    mem_free(matcher->path);
    mem_free(matcher->masks);
    mem_free(matcher);
}

void grammar_matcher_reset(grammar_matcher *matcher) {
    matcher->state = matcher->start;
    matcher->fault = SOUND;
    matcher->machine.status = KEEL_OK;
    matcher->machine.work = 0;
    repeats_restart(&matcher->repeats);
}

keel_status grammar_matcher_status(const grammar_matcher *matcher, keel_error *err) {
    if (matcher->machine.status == KEEL_ERROR_MEMORY)
        return FAIL_MEMORY(err, "the grammar's matcher");
    if (matcher->machine.status == KEEL_ERROR_LIMIT)
        return FAIL(err, KEEL_ERROR_LIMIT,
                    "bound the nesting, or write the grammar so that a text has fewer readings",
                    "the text is nested too deeply, or the grammar is too ambiguous: it needs more "
                    "than %d live states, %d steps for one token, or %d for token after token",
                    MAX_SETS, AUTOMATON_MAX_WORK, AUTOMATON_STEADY_WORK);
    if (matcher->fault == TOKEN_REFUSED)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "accept only the tokens in the matcher's mask",
                    "the grammar does not allow that token");
    if (matcher->fault == NOTHING_TO_PICK)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ban fewer tokens, and do not ignore the end token",
                    "all that the grammar allows next is banned, or has no token");
    return KEEL_OK;
}

keel_status grammar_matcher_give_up(grammar_matcher *matcher, keel_error *err) {
    matcher->fault = NOTHING_TO_PICK;
    return grammar_matcher_status(matcher, err);
}

bool grammar_matcher_is_complete(const grammar_matcher *matcher) {
    return is_sound(matcher) && automaton_is_complete(&matcher->machine, matcher->state);
}

static bool is_free(const grammar_matcher *m) {
    return m->machine.traits[m->state] & TRAIT_FREE;
}

static set_id state_after(grammar_matcher *m, token_id token) {
    automaton *a = &m->machine;
    const tokenizer *tok = m->pieces->tok;
    bool is_end = tokenizer_is_end(tok, token);
    if (token < 0 || (size_t)token >= tokenizer_describe(tok)->vocab_size) return DEAD;
    if (is_end && grammar_matcher_is_complete(m)) return m->state;
    slice text = is_end ? slice_of("") : tokenizer_piece(tok, token, is_free(m));
    if (is_free(m)) return is_end ? DEAD : automaton_read(a, m->state, text);
    set_id next = automaton_read_token(a, m->state, token, text, is_end);
    return !is_end || automaton_is_complete(a, next) ? next : DEAD;
}

void grammar_matcher_accept(grammar_matcher *matcher, token_id token) {
    if (!is_sound(matcher)) return;
    begin_token(matcher);
    const tokenizer *tok = matcher->pieces->tok;
    slice text = tokenizer_is_end(tok, token) ? slice_of("") : tokenizer_piece(tok, token, false);
    bool is_new = repeats_accept(&matcher->repeats, &matcher->machine, matcher->state, text);
    matcher->state = is_new ? state_after(matcher, token) : DEAD;
    if (matcher->state == DEAD) matcher->fault = TOKEN_REFUSED;
}

static void decide_singly(grammar_matcher *m, const token_id *ids, size_t count, uint32_t *mask) {
    for (size_t i = 0; i < count; i++) {
        mask_remove(mask, ids[i]);
        if (state_after(m, ids[i]) != DEAD) mask_add(mask, ids[i]);
    }
}

static void add_token_references(grammar_matcher *m, uint32_t *mask) {
    token_id excluded = NO_TOKEN;
    size_t count, size = tokenizer_describe(m->pieces->tok)->vocab_size;
    const item *items = set_items(&m->machine.sets, m->state, &count);
    for (size_t i = 0; i < count; i++) {
        const grammar_node *node = &m->machine.g->nodes[items[i].node];
        if (node->kind == NODE_TOKEN) mask_add(mask, (token_id)node->operand);
        if (node->kind == NODE_OTHER_TOKEN) excluded = (token_id)node->operand;
    }
    if (excluded == NO_TOKEN) return;
    memset(mask, 0xff, size / MASK_WORD_BITS * sizeof *mask);
    for (size_t id = size - size % MASK_WORD_BITS; id < size; id++) mask_add(mask, (token_id)id);
    decide_singly(m, &excluded, 1, mask);
}

static void compute_mask(grammar_matcher *m, uint32_t *mask) {
    const piece_index *pieces = m->pieces;
    const tokenizer_info *vocab = tokenizer_describe(pieces->tok);
    memset(mask, 0, pieces->word_count * sizeof *mask);
    piece_index_match(pieces, &m->machine, m->state, m->path, mask);
    if (is_free(m))
        decide_singly(m, pieces->textless.ids, pieces->textless.count, mask);
    else
        add_token_references(m, mask);
    decide_singly(m, vocab->end_tokens, vocab->end_token_count, mask);
}

/* The state's place in the cache, or else the one unused for longest. */
static size_t cache_place(const grammar_matcher *m) {
    size_t oldest = 0;
    for (size_t i = 0; i < CACHED_MASKS; i++) {
        if (m->cache[i].state == m->state) return i;
        if (m->cache[i].last_use < m->cache[oldest].last_use) oldest = i;
    }
    return oldest;
}

keel_status grammar_matcher_mask(grammar_matcher *matcher, token_mask *allowed, keel_error *err) {
    TRY(grammar_matcher_status(matcher, err));
    collect_if_crowded(matcher);
    size_t place = cache_place(matcher), word_count = matcher->pieces->word_count;
    uint32_t *mask = matcher->masks + place * word_count;
    if (matcher->cache[place].state != matcher->state) compute_mask(matcher, mask);
    matcher->cache[place].state = is_sound(matcher) ? matcher->state : DEAD;
    matcher->cache[place].last_use = ++matcher->uses;
    if (repeats_matter(&matcher->machine)) {
        mask = memcpy(matcher->masks + CACHED_MASKS * word_count, mask, word_count * sizeof *mask);
        repeats_remove(&matcher->repeats, &matcher->machine, matcher->state, matcher->pieces, mask);
    }
    *allowed = (token_mask){mask, word_count};
    return grammar_matcher_status(matcher, err);
}
