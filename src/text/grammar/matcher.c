#include "base/alloc.h"
#include "text/grammar/piece_index.h"

enum { CACHED_MASKS = 32 };

typedef enum { SOUND, TOKEN_REFUSED, NOTHING_TO_PICK } matcher_fault;

struct grammar_matcher {
    const piece_index *pieces;
    automaton machine;
    set_id start, state;
    bool trigger_required;
    matcher_fault fault;
    set_id *path;
    uint32_t *masks;
    struct {
        set_id state; /* DEAD if the mask is not in use */
        uint64_t last_use;
    } cache[CACHED_MASKS];
    uint64_t uses;
};

static keel_status add_trigger(grammar_matcher *m, grammar_trigger wanted, keel_error *err) {
    if (!wanted.text.size || wanted.text.size > GRAMMAR_MAX_TRIGGER_SIZE)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a short text",
                    "a grammar's trigger must have from 1 to %d bytes", GRAMMAR_MAX_TRIGGER_SIZE);
    automaton *a = &m->machine;
    automaton_trigger *trigger = &a->triggers[a->trigger_count++];
    *trigger = (automaton_trigger){.size = wanted.text.size, .after = m->start};
    memcpy(trigger->text, wanted.text.data, wanted.text.size);
    if (!wanted.included) return KEEL_OK;
    token_id token;
    TRY(find_single_token(m->pieces->tok, wanted.text, &token, err));
    trigger->after = automaton_read_token(a, m->start, token, wanted.text, token == NO_TOKEN);
    if (trigger->after != DEAD || a->status != KEEL_OK) return grammar_matcher_status(m, err);
    return FAIL(err, KEEL_ERROR_ARGUMENT, "give a trigger that the grammar starts with",
                "the grammar cannot start with its trigger, %.*s", SLICE_SHOWN(wanted.text));
}

static keel_status prepare(grammar_matcher *m, const grammar *rules, matcher_options options,
                           keel_error *err) {
    m->path = NEW_ARRAY(set_id, m->pieces->longest + 1);
    m->masks = NEW_ARRAY(uint32_t, CACHED_MASKS * m->pieces->word_count);
    if (!m->path || !m->masks) return FAIL_MEMORY(err, "the grammar's matcher");
    if (options.trigger_count > GRAMMAR_MAX_TRIGGERS)
        return FAIL(err, KEEL_ERROR_LIMIT, "give fewer", "a grammar has more than %d triggers",
                    GRAMMAR_MAX_TRIGGERS);
    m->start = automaton_open(&m->machine, rules);
    TRY(grammar_matcher_status(m, err));
    for (size_t i = 0; i < options.trigger_count; i++)
        TRY(add_trigger(m, options.triggers[i], err));
    if (options.trigger_count) m->start = automaton_await_triggers(&m->machine);
    m->machine.pinned = m->machine.sets.count;
    m->state = m->start;
    return grammar_matcher_status(m, err);
}

keel_status grammar_matcher_create(const grammar *rules, const piece_index *pieces,
                                   matcher_options options, grammar_matcher **created,
                                   keel_error *err) {
    grammar_matcher *m = NEW(grammar_matcher);
    if (!m) return FAIL_MEMORY(err, "the grammar's matcher");
    m->pieces = pieces;
    m->trigger_required = options.trigger_required;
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
    mem_free(matcher->path);
    mem_free(matcher->masks);
    mem_free(matcher);
}

void grammar_matcher_reset(grammar_matcher *matcher) {
    matcher->state = matcher->start;
    matcher->fault = SOUND;
    matcher->machine.status = KEEL_OK;
}

keel_status grammar_matcher_status(const grammar_matcher *matcher, keel_error *err) {
    if (matcher->machine.status == KEEL_ERROR_MEMORY)
        return FAIL_MEMORY(err, "the grammar's matcher");
    if (matcher->machine.status == KEEL_ERROR_LIMIT)
        return FAIL(err, KEEL_ERROR_LIMIT,
                    "bound the nesting, or write the grammar so that a text has fewer readings",
                    "the text is nested too deeply, or the grammar is too ambiguous: it needs more "
                    "than %d live states, or %d steps for one token",
                    MAX_SETS, AUTOMATON_MAX_WORK);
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

static bool is_sound(const grammar_matcher *m) {
    return m->fault == SOUND && m->machine.status == KEEL_OK;
}

bool grammar_matcher_is_complete(const grammar_matcher *matcher) {
    const automaton *a = &matcher->machine;
    return is_sound(matcher) &&
           (automaton_is_waiting(a, matcher->state) ? !matcher->trigger_required
                                                    : automaton_is_complete(a, matcher->state));
}

static set_id state_after(grammar_matcher *m, token_id token) {
    automaton *a = &m->machine;
    const tokenizer *tok = m->pieces->tok;
    bool is_end = tokenizer_is_end(tok, token), waiting = automaton_is_waiting(a, m->state);
    if (token < 0 || (size_t)token >= tokenizer_describe(tok)->vocab_size) return DEAD;
    if (is_end && grammar_matcher_is_complete(m)) return m->state;
    slice text = is_end ? slice_of("") : tokenizer_piece(tok, token, waiting);
    if (waiting) return is_end ? DEAD : automaton_read(a, m->state, text);
    set_id next = automaton_read_token(a, m->state, token, text, is_end);
    return !is_end || automaton_is_complete(a, next) ? next : DEAD;
}

static void begin_work(grammar_matcher *m) {
    m->machine.work = 0;
    if (!automaton_is_crowded(&m->machine)) return;
    automaton_collect(&m->machine, &m->state);
    memset(m->cache, 0, sizeof m->cache);
}

void grammar_matcher_accept(grammar_matcher *matcher, token_id token) {
    if (!is_sound(matcher)) return;
    begin_work(matcher);
    matcher->state = state_after(matcher, token);
    if (matcher->state == DEAD) matcher->fault = TOKEN_REFUSED;
}

static void decide_singly(grammar_matcher *m, const token_id *ids, size_t count, uint32_t *mask) {
    for (size_t i = 0; i < count; i++) {
        mask[ids[i] / MASK_WORD_BITS] &= ~(1u << ids[i] % MASK_WORD_BITS);
        if (state_after(m, ids[i]) != DEAD) mask_add(mask, ids[i]);
    }
}

static void add_token_references(grammar_matcher *m, uint32_t *mask) {
    token_id excluded = NO_TOKEN;
    size_t count, size = tokenizer_describe(m->pieces->tok)->vocab_size;
    const item *items = set_items(&m->machine.sets, m->state, &count);
    for (size_t i = 0; i < count; i++) {
        const grammar_node *node = &m->machine.g->nodes[item_node(items[i])];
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
    if (automaton_is_waiting(&m->machine, m->state))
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
    begin_work(matcher);
    size_t place = cache_place(matcher), word_count = matcher->pieces->word_count;
    uint32_t *mask = matcher->masks + place * word_count;
    if (matcher->cache[place].state != matcher->state) compute_mask(matcher, mask);
    matcher->cache[place].state = is_sound(matcher) ? matcher->state : DEAD;
    matcher->cache[place].last_use = ++matcher->uses;
    *allowed = (token_mask){mask, word_count};
    return grammar_matcher_status(matcher, err);
}
