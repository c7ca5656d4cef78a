/* A compiled grammar: for each rule, a network of nodes over bytes. */
#pragma once

#include "text/grammar.h"

#define GRAMMAR_MAX_SIZE (4 * MIB)
enum { GRAMMAR_MAX_NODES = 1 << 20, GRAMMAR_MAX_NESTING = 256, GRAMMAR_MAX_REPEATS = 1000000000 };

#define NO_TEXT_MATCHES "no text matches the grammar"

/* The upper bound of a repetition that has none. */
#define UNBOUNDED UINT32_MAX

/* The counts and the members that were seen belong to a reading of the text: see item_sets.h. */
typedef enum {
    NODE_RETURN,
    NODE_EMPTY,
    NODE_SPLIT,  /* goes on at `next` and at `operand` */
    NODE_CALL,   /* of rule `operand` */
    NODE_LEAST,  /* sets that count to `operand` */
    NODE_MOST,   /* likewise */
    NODE_REPEAT, /* calls rule `operand` as the counts say; `low` is 1 if it must */
    NODE_SPEND,  /* takes 1 from `most`, which must be `operand` or more */
    NODE_NEEDS,  /* is viable only if node `operand` is */
    NODE_UNSEEN, /* goes on unless member `operand` was seen */
    NODE_SEE,    /* adds member `operand` to those seen */
    NODE_MORE,   /* goes on if a member is left in the chain of splits at `operand` */
    NODE_DONE,   /* goes on if `operand` required members were seen */
    NODE_CUT,    /* ends every reading that does not reach a cut at the same byte */
    NODE_TRAIT,  /* gives the state the trait `operand` */

    NODE_BYTE,        /* from `low` to `high` */
    NODE_TOKEN,       /* token `operand` */
    NODE_OTHER_TOKEN, /* any token but `operand` */
} node_kind;

/* A member's number is odd if it is required. */
enum { REQUIRED_MEMBER = 1 };

enum {
    TRAIT_FREE = 1,     /* any byte may come, and a control token is read as its text */
    TRAIT_DISTINCT = 2, /* the last byte opened JSON whose keys, or items, must differ */
    TRAIT_TAGS = 4,     /* tags start here whose names must differ */
    TRAIT_TAG = 8,      /* such a name starts here, and ends at '>' */
};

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
    unsigned traits; /* of all its nodes */
    uint32_t largest_spend;
};

enum { NO_RULE = -1 };

/* Fills `nullable`, `viable` and `rank`, or sets `left_recursive` to a rule that can start with
 * itself. False if out of memory. */
bool grammar_analyze(grammar *g, int32_t *left_recursive);

/* Tells which of the rules `prefix`0, `prefix`1 and so on match any text. */
typedef struct {
    const char *prefix;
    bool *viable;
    size_t count;
} rule_query;

/* As grammar_compile, for GBNF that keel wrote. That may also hold:
 *
 *   &(s |! a |? b |* c)  one member or more in any order, with s between them: a once, b once at
 *                        most, and c any number of times. No member may match empty text.
 *   &budget=N, &spend=N  NODE_MOST and NODE_SPEND; the count goes along with a tail call
 *   &cut                 NODE_CUT
 *   &byte                any byte, with TRAIT_FREE
 *   &distinct, &tags, &tag  the other traits
 *
 * The query is answered even if no text matches the root. */
keel_status grammar_compile_generated(slice gbnf, const tokenizer *tok, rule_query query,
                                      grammar **compiled, keel_error *err);

/* As grammar_compile, but the grammar holds only after the first `mark`, which must come. */
keel_status grammar_compile_after(slice mark, slice gbnf, const tokenizer *tok, grammar **compiled,
                                  keel_error *err);
