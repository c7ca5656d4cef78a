#include "text/grammar/pattern_states.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "text/grammar/derivatives.h"

/* A state stands for some hundred bytes of grammar. */
enum { MAX_SYMBOLS = 255, STATE_STEPS = 32 };

#define NO_STATE UINT32_MAX

/* Characters that no set tells apart. The next span starts where this one ends. */
typedef struct {
    uint32_t low;
    uint8_t symbol;
} span;

typedef struct {
    term_id term;
    bool accepts;
    uint32_t distance; /* in characters, to a state that accepts; or NO_STATE */
} state;

typedef struct {
    pattern_product product;
    derivatives d;
    span *spans;
    uint32_t codes[MAX_SYMBOLS]; /* one of each symbol */
    size_t span_count, span_capacity, symbol_count;
    state *states;
    uint32_t *moves;    /* for each state and symbol */
    uint32_t *state_of; /* for each term; 0 for none, since nothing leads back to the start */
    size_t state_count, state_capacity, move_capacity, term_count, term_capacity;
    json_t *classes; /* the numbers of the rules for sets of symbols */
} builder;

static bool have(builder *b, bool allocated) {
    b->d.out_of_memory |= !allocated;
    return !derivatives_failed(&b->d);
}

static void add_span(builder *b, uint32_t low) {
    b->d.work++;
    if (low <= LAST_CHARACTER && have(b, RESERVE(b->spans, b->span_capacity, b->span_count + 1)))
        b->spans[b->span_count++] = (span){low, 0};
}

static int compare_spans(const void *a, const void *b) {
    return (int)((const span *)a)->low - (int)((const span *)b)->low;
}

static void split_symbols(builder *b, const char_set *set) {
    uint8_t renamed[MAX_SYMBOLS][2];
    memset(renamed, 0xff, b->symbol_count * sizeof *renamed);
    b->d.work += b->span_count / 4;
    b->symbol_count = 0;
    for (span *s = b->spans; s < b->spans + b->span_count; s++) {
        uint8_t *symbol = &renamed[s->symbol][char_set_has(set, s->low)];
        if (*symbol == 0xff && b->symbol_count == MAX_SYMBOLS) {
            b->d.work += MAX_PATTERN_WORK;
            return;
        }
        if (*symbol == 0xff) {
            b->codes[b->symbol_count] = s->low;
            *symbol = (uint8_t)b->symbol_count++;
        }
        s->symbol = *symbol;
    }
}

static void find_symbols(builder *b) {
    const pattern_tree *tree = b->product.tree;
    for (const pattern_node *n = tree->nodes; n < tree->nodes + tree->count; n++) {
        for (size_t i = 0; i < n->set.count; i++) {
            add_span(b, n->set.ranges[i].low);
            add_span(b, n->set.ranges[i].high + 1);
        }
    }
    if (!have(b, b->spans != NULL)) return;
    qsort(b->spans, b->span_count, sizeof *b->spans, compare_spans);
    size_t kept = 1;
    for (size_t i = 1; i < b->span_count; i++)
        if (b->spans[i].low != b->spans[kept - 1].low) b->spans[kept++] = b->spans[i];
    b->span_count = kept;
    b->symbol_count = 1;
    for (size_t i = 0; i < tree->count && have(b, true); i++)
        if (tree->nodes[i].kind == PATTERN_SET) split_symbols(b, &tree->nodes[i].set);
}

static uint32_t add_state(builder *b, term_id term) {
    b->d.work += STATE_STEPS;
    if (!have(b, RESERVE(b->states, b->state_capacity, b->state_count + 1) &&
                     RESERVE(b->moves, b->move_capacity, (b->state_count + 1) * b->symbol_count)))
        return NO_STATE;
    b->states[b->state_count] = (state){term, false, NO_STATE};
    return (uint32_t)b->state_count++;
}

static uint32_t state_for(builder *b, term_id term) {
    if (term == NO_TEXT || !have(b, RESERVE(b->state_of, b->term_capacity, b->d.count)))
        return NO_STATE;
    while (b->term_count < b->d.count) b->state_of[b->term_count++] = 0;
    if (!b->state_of[term]) b->state_of[term] = add_state(b, term);
    return b->state_of[term];
}

static void explore(builder *b) {
    uint32_t end = (uint32_t)b->symbol_count;
    b->d.symbol_count = end + 1;
    add_state(b, derivatives_open(&b->d, b->product.patterns, b->product.count));
    for (size_t i = 0; i < b->state_count && have(b, true); i++) {
        term_id term = b->states[i].term;
        b->states[i].accepts = derivative(&b->d, term, (pattern_input){END_OF_TEXT, end, i == 0});
        for (uint32_t symbol = 0; symbol < end; symbol++) {
            pattern_input input = {b->codes[symbol], symbol, i == 0};
            bool is_character = input.code != FIRST_SURROGATE;
            uint32_t next = is_character ? state_for(b, derivative(&b->d, term, input)) : NO_STATE;
            b->moves[i * end + symbol] = next;
        }
    }
}

/* Breadth first, along the moves in reverse. */
static void find_distances(builder *b) {
    size_t move_count = b->state_count * b->symbol_count, count = 0;
    uint32_t *first = NEW_ARRAY(uint32_t, b->state_count), *link = NEW_ARRAY(uint32_t, move_count);
    uint32_t *queue = NEW_ARRAY(uint32_t, b->state_count);
    bool allocated = first && link && queue;
    for (uint32_t move = 0; allocated && move < move_count; move++) {
        if (b->moves[move] == NO_STATE) continue;
        link[move] = first[b->moves[move]];
        first[b->moves[move]] = move + 1;
    }
    for (uint32_t i = 0; allocated && i < b->state_count; i++) {
        if (!b->states[i].accepts) continue;
        b->states[i].distance = 0;
        queue[count++] = i;
    }
    for (size_t done = 0; done < count; done++) {
        for (uint32_t move = first[queue[done]]; move; move = link[move - 1]) {
            uint32_t from = (uint32_t)((move - 1) / b->symbol_count);
            if (b->states[from].distance != NO_STATE) continue;
            b->states[from].distance = b->states[queue[done]].distance + 1;
            queue[count++] = from;
        }
    }
    have(b, allocated);
    mem_free(first);
    mem_free(link);
    mem_free(queue);
}

/* The number of the rule for the symbols that lead to `target`. A new rule goes to `rules`. */
static size_t class_for(builder *b, const uint32_t *moves, uint32_t target, const char *name,
                        strbuf *rules) {
    char key[MAX_SYMBOLS + 1] = {0};
    for (size_t i = 0; i < b->symbol_count; i++) key[i] = moves[i] == target ? '1' : '0';
    b->d.work += b->symbol_count / 8;
    const json_t *known = json_object_get(b->classes, key);
    if (known) return (size_t)json_integer_value(known);
    size_t number = json_object_size(b->classes);
    have(b, json_object_set_new(b->classes, key, json_integer((json_int_t)number)) == 0);
    char_set set = {0};
    for (size_t i = 0; i < b->span_count; i++)
        if (key[b->spans[i].symbol] == '1')
            char_set_add(&set, b->spans[i].low,
                         i + 1 < b->span_count ? b->spans[i + 1].low - 1 : LAST_CHARACTER);
    b->d.work += b->span_count;
    char_set_finish(&set, false);
    strbuf_printf(rules, "%sc%zu ::= ", name, number);
    b->product.spell(rules, &set);
    strbuf_putc(rules, '\n');
    char_set_free(&set);
    return number;
}

static bool is_live(const builder *b, uint32_t id) {
    return id != NO_STATE && b->states[id].distance != NO_STATE &&
           b->states[id].distance <= b->product.most;
}

static void write_state(builder *b, uint32_t id, const char *name, strbuf *gbnf, strbuf *classes) {
    const uint32_t *moves = b->moves + id * b->symbol_count;
    strbuf_printf(gbnf, "%ss%u ::=", name, id);
    bool is_first = !b->states[id].accepts;
    for (size_t symbol = 0; symbol < b->symbol_count; symbol++) {
        uint32_t target = moves[symbol];
        size_t earliest = 0;
        while (moves[earliest] != target) earliest++;
        if (earliest < symbol || !is_live(b, target)) continue;
        if (!is_first) strbuf_puts(gbnf, " |");
        is_first = false;
        if (b->product.most != UNBOUNDED)
            strbuf_printf(gbnf, " &spend=%u", b->states[target].distance + 1);
        strbuf_printf(gbnf, " %sc%zu %ss%u", name, class_for(b, moves, target, name, classes), name,
                      target);
    }
    strbuf_putc(gbnf, '\n');
}

static void write_rules(builder *b, const char *name, strbuf *gbnf) {
    strbuf_printf(gbnf, "%s ::= ", name);
    if (!is_live(b, 0)) {
        strbuf_puts(gbnf, "[]\n");
        return;
    }
    if (b->product.most != UNBOUNDED) strbuf_printf(gbnf, "&budget=%u ", b->product.most);
    strbuf_printf(gbnf, "%ss0\n", name);
    strbuf classes = {0};
    for (uint32_t id = 0; id < b->state_count && have(b, true); id++)
        if (is_live(b, id)) write_state(b, id, name, gbnf, &classes);
    strbuf_append(gbnf, classes.data, classes.size);
    have(b, !classes.failed && !gbnf->failed);
    strbuf_free(&classes);
}

keel_status pattern_states_append(pattern_product product, const char *name, strbuf *gbnf,
                                  size_t *work) {
    builder b = {
        .product = product,
        .d = {.tree = product.tree, .work_limit = MAX_PATTERN_WORK, .longest = product.most},
        .classes = json_object()};
    if (have(&b, b.classes != NULL)) find_symbols(&b);
    if (have(&b, true)) explore(&b);
    if (have(&b, true)) find_distances(&b);
    if (have(&b, true)) write_rules(&b, name, gbnf);
    *work += MIN(b.d.work, MAX_PATTERN_WORK) / 2;
    derivatives_close(&b.d);
    mem_free(b.spans);
    mem_free(b.states);
    mem_free(b.moves);
    mem_free(b.state_of);
    json_decref(b.classes);
    return b.d.out_of_memory ? KEEL_ERROR_MEMORY : have(&b, true) ? KEEL_OK : KEEL_ERROR_LIMIT;
}
