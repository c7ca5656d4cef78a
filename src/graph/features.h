/* Features: the forms of an operation that a kernel for its plainest form would get wrong. A node
 * asks for some, a back end declares those that it has, and the planner gives it no other node. */
#pragma once

#include "graph/graph.h"

/* A row has a name, and the words for it in a message. No back end declares UNLISTED. */
#define EACH_FEATURE(X)                                                     \
    X(UNLISTED, "a setting or operand that graph/features.c does not list") \
    X(REPEATED_ROW, "one row for all")                                      \
    X(GROUPED_NORM, "several groups in a row")                              \
    X(ROPE_HALVES, "pairs from the two halves")                             \
    X(PARTIAL_ROPE, "columns that are not rotated")                         \
    X(F16_STATE, "an F16 cache")                                            \
    X(Q8_0_STATE, "a Q8_0 cache")                                           \
    X(GROUPED_QUERIES, "fewer KV heads than heads")                         \
    X(UNEQUAL_HEAD_SIZES, "keys and values of different sizes")             \
    X(CAPPED_SCORES, "a soft cap")                                          \
    X(BIDIRECTIONAL, "tokens that see later ones")                          \
    X(WINDOW, "a sliding window")                                           \
    X(EXPERT_INPUTS, "an input for each expert")                            \
    X(DILATION, "dilation")                                                 \
    X(TRANSPOSED_CONV, "several phases")                                    \
    X(VALUE_PER_HEAD, "one value for each head")                            \
    X(SEVERAL_IDS, "several ids in a row")                                  \
    X(POSITION_AXES, "positions with several axes")                         \
    X(EXPERT_GROUPS, "groups of experts")                                   \
    X(MANY_CHOICES, "more than 64 ids in a row")                            \
    X(WIDE_KEYS, "keys of more than 512 columns")                           \
    X(LATENT_VALUES, "values that are part of the keys")                    \
    X(SINKS, "attention sinks")                                             \
    X(CHOSEN_BLOCKS, "attention to chosen blocks")                          \
    X(SPANS, "spans that are not causal")                                   \
    X(Q4_0_STATE, "a Q4_0 cache")                                           \
    X(Q4_1_STATE, "a Q4_1 cache")

#define FEATURE_NUMBER(name, words) FEATURE_NUMBER_##name,
enum { EACH_FEATURE(FEATURE_NUMBER) FEATURE_COUNT };

typedef uint64_t feature_set;
_Static_assert(FEATURE_COUNT <= 64, "a feature_set has a bit for each");

#define FEATURE(name) ((feature_set)1 << FEATURE_NUMBER_##name)

feature_set node_features(const graph *g, const graph_node *node);

/* The words for the first of a set that is not empty. */
const char *feature_words(feature_set features);
