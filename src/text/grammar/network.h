/* A compiled grammar: for each rule, a network of nodes over bytes. */
#pragma once

#include "text/grammar.h"

#define GRAMMAR_MAX_SIZE (4 * MIB)
enum { GRAMMAR_MAX_NODES = 1 << 20, GRAMMAR_MAX_NESTING = 256, GRAMMAR_MAX_REPEATS = 1000000000 };

#define NO_TEXT_MATCHES "no text matches the grammar"

/* The upper bound of a repetition that has none. */
#define UNBOUNDED UINT32_MAX

typedef enum {
    NODE_RETURN,
    NODE_EMPTY,
    NODE_SPLIT,       /* goes on at `next` and at `operand` */
    NODE_CALL,        /* of rule `operand` */
    NODE_BYTE,        /* from `low` to `high` */
    NODE_TOKEN,       /* token `operand` */
    NODE_OTHER_TOKEN, /* any token but `operand` */
} node_kind;

/* Every rule ends in this node, which is the only return. */
enum { RETURN_NODE = 0, ROOT_RULE = 0 };

typedef struct {
    uint8_t kind, low, high;
    bool nullable : 1; /* the rule can end from here with no more text */
    bool viable : 1;   /* or with some */
    uint32_t next, operand;
} grammar_node;

typedef struct {
    uint32_t start;
    uint32_t rank; /* lower than that of any rule that it can start with */
} grammar_rule;

struct grammar {
    grammar_node *nodes;
    size_t node_count, node_capacity;
    grammar_rule *rules;
    size_t rule_count, rule_capacity;
};

enum { NO_RULE = -1 };

/* Fills `nullable`, `viable` and `rank`, or sets `left_recursive` to a rule that can start with
 * itself. False if out of memory. */
bool grammar_analyze(grammar *g, int32_t *left_recursive);

/* Sets `id` to the one token that `text` is encoded as, or to NO_TOKEN. */
keel_status find_single_token(const tokenizer *tok, slice text, token_id *id, keel_error *err);
