#include "text/grammar/fragment.h"

#include <utf8proc.h>

#include "base/alloc.h"

static fragment add(network_builder *b, grammar_node node) {
    grammar *g = b->g;
    b->too_large |= g->node_count == GRAMMAR_MAX_NODES;
    if (b->too_large || b->out_of_memory) return (fragment){0};
    b->out_of_memory = !RESERVE(g->nodes, g->node_capacity, g->node_count + 1);
    if (b->out_of_memory) return (fragment){0};
    uint32_t id = (uint32_t)g->node_count++;
    g->nodes[id] = node;
    return (fragment){id, id};
}

uint32_t network_add_rule(network_builder *b, uint32_t start) {
    grammar *g = b->g;
    b->out_of_memory |= !RESERVE(g->rules, g->rule_capacity, g->rule_count + 1);
    if (b->out_of_memory) return ROOT_RULE;
    g->rules[g->rule_count] = (grammar_rule){.start = start};
    return (uint32_t)g->rule_count++;
}

fragment fragment_node(network_builder *b, node_kind kind, uint32_t operand) {
    return add(b, (grammar_node){.kind = kind, .operand = operand});
}

static fragment bytes_between(network_builder *b, uint8_t low, uint8_t high) {
    return add(b, (grammar_node){.kind = NODE_BYTE, .low = low, .high = high});
}

fragment fragment_sequence(network_builder *b, fragment before, fragment after) {
    if (before.last != RETURN_NODE) b->g->nodes[before.last].next = after.first;
    return (fragment){before.first, after.last};
}

fragment fragment_either(network_builder *b, fragment one, fragment other) {
    fragment split = fragment_node(b, NODE_SPLIT, other.first);
    fragment join = fragment_node(b, NODE_EMPTY, 0);
    fragment_sequence(b, other, join);
    return fragment_sequence(b, fragment_sequence(b, split, one), join);
}

/* The last code from `low` up to which UTF-8 is a plain range of values in each byte. */
static uint32_t end_of_run(uint32_t low, uint32_t high) {
    high = MIN(high, low < 0x80 ? 0x7f : low < 0x800 ? 0x7ff : low < 0x10000 ? 0xffff : high);
    for (uint32_t tail = 0x3f; low >= 0x80 && (low | tail) < high; tail = tail << 6 | 0x3f) {
        if (low & tail) return low | tail;
        if (~high & tail) high = (high & ~tail) - 1;
    }
    return high;
}

static fragment character_run(network_builder *b, uint32_t low, uint32_t high) {
    uint8_t lows[4], highs[4];
    utf8proc_encode_char((int32_t)low, lows);
    utf8proc_ssize_t size = utf8proc_encode_char((int32_t)high, highs);
    fragment run = bytes_between(b, lows[0], highs[0]);
    for (utf8proc_ssize_t i = 1; i < size; i++)
        run = fragment_sequence(b, run, bytes_between(b, lows[i], highs[i]));
    return run;
}

fragment fragment_character(network_builder *b, uint32_t code) {
    return character_run(b, code, code);
}

fragment fragment_set(network_builder *b, const char_set *finished) {
    b->out_of_memory |= finished->failed;
    if (!finished->count) return bytes_between(b, 1, 0);
    fragment all = {0};
    for (size_t i = 0; i < finished->count; i++) {
        for (char_range left = finished->ranges[i]; left.low <= left.high;) {
            uint32_t end = end_of_run(left.low, left.high);
            fragment run = character_run(b, left.low, end);
            all = all.first ? fragment_either(b, all, run) : run;
            left.low = end + 1;
        }
    }
    return all;
}

static fragment loop(network_builder *b, fragment part, bool at_least_once) {
    fragment split = fragment_node(b, NODE_SPLIT, part.first);
    fragment looped = fragment_sequence(b, part, split);
    return at_least_once ? looped : split;
}

fragment fragment_repeat(network_builder *b, fragment part, uint32_t least, uint32_t most) {
    if (least <= 1 && most == UNBOUNDED) return loop(b, part, least == 1);
    if (least == 0 && most == 1) return fragment_either(b, part, fragment_node(b, NODE_EMPTY, 0));
    grammar_node repeat = {
        .kind = NODE_REPEAT, .low = least > 0, .operand = network_add_rule(b, part.first)};
    fragment counts = fragment_node(b, NODE_LEAST, least);
    counts = fragment_sequence(b, counts, fragment_node(b, NODE_MOST, most));
    return fragment_sequence(b, counts, add(b, repeat));
}

fragment fragment_trait(network_builder *b, unsigned trait) {
    b->g->traits |= trait;
    return fragment_node(b, NODE_TRAIT, trait);
}

fragment fragment_free_byte(network_builder *b) {
    fragment trait = fragment_trait(b, TRAIT_FREE);
    return fragment_sequence(b, trait, bytes_between(b, 0, UINT8_MAX));
}

static fragment single(uint32_t node) {
    return (fragment){node, node};
}

void member_set_add(network_builder *b, member_set *set, fragment member, member_kind kind) {
    if (!set->count) {
        set->start = fragment_node(b, NODE_EMPTY, 0);
        set->after = fragment_node(b, NODE_EMPTY, 0).first;
        set->choices = bytes_between(b, 1, 0).first;
    }
    uint32_t number = 2 * set->count++ + (kind == MEMBER_REQUIRED ? REQUIRED_MEMBER : 0);
    if (kind != MEMBER_REPEATED) {
        member = fragment_sequence(b, fragment_node(b, NODE_UNSEEN, number), member);
        member = fragment_sequence(b, member, fragment_node(b, NODE_SEE, number));
    }
    if (kind == MEMBER_REQUIRED) {
        set->start = fragment_sequence(b, set->start, fragment_node(b, NODE_NEEDS, member.first));
        set->required_count++;
    }
    fragment_sequence(b, member, single(set->after));
    fragment choice = fragment_node(b, NODE_SPLIT, member.first);
    set->choices = fragment_sequence(b, choice, single(set->choices)).first;
}

fragment fragment_members(network_builder *b, member_set set, fragment separator) {
    if (!set.count) return bytes_between(b, 1, 0);
    fragment more = fragment_sequence(b, fragment_node(b, NODE_MORE, set.choices), separator);
    fragment_sequence(b, more, single(set.choices));
    fragment after = fragment_node(b, NODE_SPLIT, more.first);
    after = fragment_sequence(b, after, fragment_node(b, NODE_DONE, set.required_count));
    fragment_sequence(b, single(set.after), after);
    fragment_sequence(b, set.start, single(set.choices));
    return fragment_node(b, NODE_CALL, network_add_rule(b, set.start.first));
}
