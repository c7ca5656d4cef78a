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

/* Returns its number. */
uint32_t network_add_rule(network_builder *b, uint32_t start);
