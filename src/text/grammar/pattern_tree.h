/* Reads regular expressions, as JSON Schema's `pattern` has them. */
#pragma once

#include "text/grammar/characters.h"
#include "text/grammar/network.h"

typedef enum {
    PATTERN_EMPTY,
    PATTERN_SET,
    PATTERN_SEQUENCE, /* `first`, then `rest` */
    PATTERN_EITHER,   /* `first`, or `rest` */
    PATTERN_REPEAT,
    PATTERN_AHEAD,
    PATTERN_NOT_AHEAD,
    PATTERN_START,
    PATTERN_END,
} pattern_kind;

/* The first nodes of every tree. A long sequence or choice is a chain through `rest`. */
enum { EMPTY_TEXT, ANY_CHARACTER, ANY_TEXT };

typedef struct {
    pattern_kind kind;
    uint32_t first, rest;
    uint32_t least, most;
    char_set set;
} pattern_node;

/* Holds any number of patterns. Start from {0}. */
typedef struct {
    pattern_node *nodes;
    size_t count, capacity;
} pattern_tree;

/* In characters. It stops growing at UNBOUNDED. */
typedef struct {
    uint64_t least, most;
} extent;

typedef struct {
    uint32_t root; /* matches the whole of each string in which the pattern is found */
    extent size;
    bool asserts; /* it has a lookahead, or an anchor inside it */
} parsed_pattern;

keel_status pattern_parse(pattern_tree *tree, slice text, parsed_pattern *parsed, keel_error *err);
void pattern_tree_free(pattern_tree *tree);
