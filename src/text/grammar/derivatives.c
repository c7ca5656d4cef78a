#include "text/grammar/derivatives.h"

#include "base/alloc.h"
#include "base/random.h"

enum { MAX_TERM_DEPTH = 400, EMPTY_ONLY = ALL_TEXTS + 1 };

typedef enum { TERM_CONSTANT, TERM_THEN, TERM_OR, TERM_AND, TERM_NOT } term_kind;

/* THEN is node `first` of the tree, followed by term `rest`; for a repeat, with the counts that are
 * left. OR and AND are sorted chains through `rest`. */
typedef struct pattern_term {
    uint32_t kind, first, rest, least, most;
    uint32_t steps; /* where its remembered steps start, plus one; or 0 */
} pattern_term;

static bool spend(derivatives *d, size_t work) {
    d->work += work;
    return !derivatives_failed(d);
}

static term_id *slot_for(const derivatives *d, const pattern_term *t) {
    uint64_t hash = mix_bits((uint64_t)t->first << 32 | t->rest) + t->kind;
    for (hash = mix_bits(hash ^ ((uint64_t)t->least << 32 | t->most));; hash++) {
        term_id *slot = &d->table[hash & (d->table_size - 1)];
        if (!*slot || memcmp(&d->terms[*slot], t, offsetof(pattern_term, steps)) == 0) return slot;
    }
}

static bool make_room(derivatives *d) {
    if (!RESERVE(d->terms, d->capacity, d->count + 1)) return false;
    if (d->count < d->table_size / 2) return true;
    size_t size = MAX(2 * d->table_size, 256);
    term_id *table = NEW_ARRAY(term_id, size);
    if (!table) return false;
    mem_free(d->table);
    d->table = table;
    d->table_size = size;
    for (term_id id = 1; id < d->count; id++) *slot_for(d, &d->terms[id]) = id;
    return true;
}

static term_id make(derivatives *d, pattern_term t) {
    d->out_of_memory |= !make_room(d);
    if (!spend(d, 1)) return NO_TEXT;
    term_id *slot = slot_for(d, &t);
    if (*slot) return *slot;
    d->terms[d->count] = t;
    return *slot = (term_id)d->count++;
}

static term_id repeat_then(derivatives *d, uint32_t node, uint32_t least, uint32_t most,
                           term_id rest) {
    if (!most || rest == NO_TEXT) return rest;
    if (node == ANY_TEXT && rest == EMPTY_ONLY) return ALL_TEXTS;
    return make(d, (pattern_term){TERM_THEN, node, rest, least, most, 0});
}

static uint32_t most_of(const derivatives *d, const pattern_node *repeat) {
    return repeat->most >= d->longest && repeat->most > 1 ? UNBOUNDED : repeat->most;
}

static term_id then(derivatives *d, uint32_t node, term_id rest) {
    const pattern_node *n = &d->tree->nodes[node];
    if (n->kind == PATTERN_REPEAT) return repeat_then(d, node, n->least, most_of(d, n), rest);
    return repeat_then(d, node, 1, n->kind != PATTERN_EMPTY, rest);
}

static term_id negate(derivatives *d, term_id t) {
    if (t <= ALL_TEXTS) return t == NO_TEXT ? ALL_TEXTS : NO_TEXT;
    return make(d, (pattern_term){.kind = TERM_NOT, .first = t});
}

/* Whether `a` has all the texts of `b`, because they differ only in counts that are wider in it. */
static bool covers(derivatives *d, term_id a, term_id b) {
    for (; a != b && spend(d, 1); a = d->terms[a].rest, b = d->terms[b].rest) {
        const pattern_term *x = &d->terms[a], *y = &d->terms[b];
        if (x->kind != TERM_THEN || y->kind != TERM_THEN || x->first != y->first ||
            x->least > y->least || x->most < y->most)
            return false;
    }
    return true;
}

/* Operands wait on the stack, from `base` on, for `join`. They are sorted, and none is needless. */
static void add_operand(derivatives *d, term_kind kind, size_t base, term_id t) {
    size_t kept = base;
    for (size_t i = base; i < d->stack_count; i++)
        if (d->stack[i] == t || (kind == TERM_OR && covers(d, d->stack[i], t))) return;
    for (size_t i = base; i < d->stack_count; i++)
        if (kind == TERM_AND || !covers(d, t, d->stack[i])) d->stack[kept++] = d->stack[i];
    d->out_of_memory |= !RESERVE(d->stack, d->stack_capacity, kept + 1);
    if (!spend(d, kind == TERM_AND ? kept - base : 0)) return;
    d->stack_count = kept + 1;
    for (; kept > base && d->stack[kept - 1] > t; kept--) d->stack[kept] = d->stack[kept - 1];
    d->stack[kept] = t;
}

static void push(derivatives *d, term_kind kind, size_t base, term_id t) {
    if (t == (kind == TERM_OR ? NO_TEXT : ALL_TEXTS) || derivatives_failed(d)) return;
    for (; d->terms[t].kind == kind; t = d->terms[t].rest)
        add_operand(d, kind, base, d->terms[t].first);
    add_operand(d, kind, base, t);
}

static term_id join(derivatives *d, term_kind kind, size_t base) {
    size_t end = d->stack_count;
    d->stack_count = base;
    if (end == base) return kind == TERM_OR ? NO_TEXT : ALL_TEXTS;
    if (d->stack[base] <= ALL_TEXTS) return d->stack[base];
    term_id all = d->stack[--end];
    while (end > base)
        all = make(d, (pattern_term){.kind = kind, .first = d->stack[--end], .rest = all});
    return all;
}

static term_id combine(derivatives *d, term_kind kind, term_id a, term_id b) {
    term_id neutral = kind == TERM_OR ? NO_TEXT : ALL_TEXTS;
    if (a == neutral || b == neutral) return a == neutral ? b : a;
    size_t base = d->stack_count;
    push(d, kind, base, a);
    push(d, kind, base, b);
    return join(d, kind, base);
}

/* Takes the next part off a chain of that kind. False at the last. */
static bool take_link(const derivatives *d, pattern_kind kind, uint32_t *chain, uint32_t *part) {
    const pattern_node *n = &d->tree->nodes[*chain];
    *part = n->kind == kind ? n->first : *chain;
    *chain = n->kind == kind ? n->rest : EMPTY_TEXT;
    return n->kind == kind;
}

/* What must follow the input, for the node to match empty text just before it. */
static term_id if_empty(derivatives *d, uint32_t node, pattern_input input) {
    const pattern_node *n = &d->tree->nodes[node];
    if (!spend(d, 1)) return NO_TEXT;
    switch (n->kind) {
    case PATTERN_SEQUENCE:
    case PATTERN_EITHER: {
        bool all = n->kind == PATTERN_SEQUENCE;
        term_id result = all ? ALL_TEXTS : NO_TEXT, settled = all ? NO_TEXT : ALL_TEXTS;
        uint32_t part;
        for (bool more = true; more && result != settled;) {
            more = take_link(d, n->kind, &node, &part);
            result = combine(d, all ? TERM_AND : TERM_OR, result, if_empty(d, part, input));
        }
        return result;
    }
    case PATTERN_REPEAT:
        return n->least ? if_empty(d, n->first, input) : ALL_TEXTS;
    case PATTERN_AHEAD:
        return derivative(d, then(d, n->first, ALL_TEXTS), input);
    case PATTERN_NOT_AHEAD:
        return negate(d, derivative(d, then(d, n->first, ALL_TEXTS), input));
    case PATTERN_START:
        return input.is_first ? ALL_TEXTS : NO_TEXT;
    case PATTERN_END:
        return input.code == END_OF_TEXT ? ALL_TEXTS : NO_TEXT;
    default:
        return n->kind == PATTERN_EMPTY ? ALL_TEXTS : NO_TEXT;
    }
}

/* These give what must follow the input, if the node takes it and `rest` comes after the node. */
static term_id consume(derivatives *d, uint32_t node, term_id rest, pattern_input input);

static term_id consume_repeat(derivatives *d, pattern_term t, pattern_input input) {
    if (!t.most) return NO_TEXT;
    uint32_t body = d->tree->nodes[t.first].first, most = t.most - (t.most != UNBOUNDED);
    term_id again = repeat_then(d, t.first, t.least - (t.least > 0), most, t.rest);
    term_id result = consume(d, body, again, input);
    /* Rounds that match nothing may make up the count. */
    term_id empty = t.least > 1 ? if_empty(d, body, input) : NO_TEXT;
    if (empty == NO_TEXT) return result;
    term_id after = consume(d, body, repeat_then(d, t.first, 0, most, t.rest), input);
    return combine(d, TERM_OR, result, combine(d, TERM_AND, empty, after));
}

static term_id consume(derivatives *d, uint32_t node, term_id rest, pattern_input input) {
    const pattern_node *n = &d->tree->nodes[node];
    if (!spend(d, 1) || input.code == END_OF_TEXT) return NO_TEXT;
    if (n->kind == PATTERN_SET) return char_set_has(&n->set, input.code) ? rest : NO_TEXT;
    if (n->kind == PATTERN_REPEAT)
        return consume_repeat(d, (pattern_term){TERM_THEN, node, rest, n->least, most_of(d, n), 0},
                              input);
    if (n->kind != PATTERN_SEQUENCE && n->kind != PATTERN_EITHER) return NO_TEXT;
    size_t base = d->stack_count;
    term_id skipped = ALL_TEXTS; /* if the parts before this one match empty text */
    uint32_t part;
    for (bool more = true; more && skipped != NO_TEXT;) {
        more = take_link(d, n->kind, &node, &part);
        bool follows = more && n->kind == PATTERN_SEQUENCE;
        term_id taken = consume(d, part, follows ? then(d, node, rest) : rest, input);
        push(d, TERM_OR, base, combine(d, TERM_AND, skipped, taken));
        if (follows) skipped = combine(d, TERM_AND, skipped, if_empty(d, part, input));
    }
    return join(d, TERM_OR, base);
}

static term_id step_then(derivatives *d, pattern_term t, pattern_input input) {
    const pattern_node *n = &d->tree->nodes[t.first];
    bool repeats = n->kind == PATTERN_REPEAT;
    term_id taken = repeats ? consume_repeat(d, t, input) : consume(d, t.first, t.rest, input);
    term_id empty = t.least ? if_empty(d, repeats ? n->first : t.first, input) : ALL_TEXTS;
    if (empty == NO_TEXT) return taken;
    return combine(d, TERM_OR, taken, combine(d, TERM_AND, empty, derivative(d, t.rest, input)));
}

/* An operand of an intersection comes back in many states. */
static term_id remembered(derivatives *d, term_id t, pattern_input input) {
    if (!d->symbol_count || input.is_first) return derivative(d, t, input);
    if (!d->terms[t].steps) {
        size_t count = d->step_count + d->symbol_count;
        d->out_of_memory |= !RESERVE(d->steps, d->step_capacity, count);
        if (!spend(d, d->symbol_count / 4)) return NO_TEXT;
        memset(d->steps + d->step_count, 0xff, d->symbol_count * sizeof *d->steps);
        d->terms[t].steps = (uint32_t)d->step_count + 1;
        d->step_count = count;
    }
    size_t place = d->terms[t].steps - 1 + input.symbol;
    if (d->steps[place] == UINT32_MAX) {
        term_id next = derivative(d, t, input);
        d->steps[place] = next;
    }
    return d->steps[place];
}

static term_id step_chain(derivatives *d, term_id chain, pattern_input input) {
    term_kind kind = d->terms[chain].kind;
    size_t base = d->stack_count;
    for (bool more = true; more && !(d->stack_count > base && d->stack[base] <= ALL_TEXTS);) {
        pattern_term link = d->terms[chain];
        more = link.kind == kind;
        push(d, kind, base, remembered(d, more ? link.first : chain, input));
        chain = link.rest;
    }
    return join(d, kind, base);
}

term_id derivative(derivatives *d, term_id texts, pattern_input input) {
    if (d->depth == MAX_TERM_DEPTH) d->work += d->work_limit;
    if (!spend(d, 1)) return NO_TEXT;
    if (texts == EMPTY_ONLY) return input.code == END_OF_TEXT ? ALL_TEXTS : NO_TEXT;
    if (texts <= ALL_TEXTS) return texts;
    pattern_term t = d->terms[texts];
    d->depth++;
    term_id next = t.kind == TERM_THEN  ? step_then(d, t, input)
                   : t.kind == TERM_NOT ? negate(d, derivative(d, t.first, input))
                                        : step_chain(d, texts, input);
    d->depth--;
    return next;
}

term_id derivatives_open(derivatives *d, const parsed_pattern *patterns, size_t count) {
    for (uint32_t constant = NO_TEXT; constant <= EMPTY_ONLY; constant++)
        make(d, (pattern_term){.kind = TERM_CONSTANT, .first = constant});
    term_id all = ALL_TEXTS;
    for (size_t i = 0; i < count; i++)
        all = combine(d, TERM_AND, all, then(d, patterns[i].root, EMPTY_ONLY));
    return all;
}

void derivatives_close(derivatives *d) {
    mem_free(d->terms);
    mem_free(d->table);
    mem_free(d->stack);
    mem_free(d->steps);
}
