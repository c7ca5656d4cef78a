/* Builds a grammar's network from parts. */
#pragma once

#include "text/grammar/characters.h"
#include "text/grammar/network.h"

/* A failure is sticky: what is built after it is harmless nonsense. */
typedef struct {
    grammar *g;
    bool out_of_memory, too_large;
} network_builder;

/* The `next` of node `last` is the way out, and is the return until the fragment is joined on. */
typedef struct {
    uint32_t first, last;
} fragment;

fragment fragment_node(network_builder *b, node_kind kind, uint32_t operand);
fragment fragment_character(network_builder *b, uint32_t code);
fragment fragment_set(network_builder *b, const char_set *finished);
fragment fragment_sequence(network_builder *b, fragment before, fragment after);
fragment fragment_either(network_builder *b, fragment one, fragment other);

/* It may add a rule. */
fragment fragment_repeat(network_builder *b, fragment part, uint32_t least, uint32_t most);

fragment fragment_trait(network_builder *b, unsigned trait);
fragment fragment_free_byte(network_builder *b);

typedef enum { MEMBER_OPTIONAL, MEMBER_REQUIRED, MEMBER_REPEATED } member_kind;

/* Members that may come in any order. Start from {0}. */
typedef struct {
    fragment start;
    uint32_t choices, after; /* nodes */
    uint32_t count, required_count;
} member_set;

void member_set_add(network_builder *b, member_set *set, fragment member, member_kind kind);

/* One member or more. It adds a rule, so that each use starts with none seen. */
fragment fragment_members(network_builder *b, member_set set, fragment separator);

/* Returns its number. */
uint32_t network_add_rule(network_builder *b, uint32_t start);
