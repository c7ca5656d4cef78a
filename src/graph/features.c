#include "graph/features.h"

/* A new field of a node, or of its settings, stops the build here. Give it a feature below, or a
 * bit in `settings_of`, before you add its zero: no back end knows it yet. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
static const graph_node blank = {OP_COUNT,
                                 0,
                                 false,
                                 NO_VALUE,
                                 0,
                                 {0},
                                 0,
                                 0,
                                 0,
                                 0,
                                 0,
                                 {0, 0, 0, 0, false, 0, 0, false, 0},
                                 {0, 0, 0, 0, 0},
                                 {0, 0, false, false},
                                 {0, 0, 0},
                                 {0, 0},
                                 0,
                                 0,
                                 {0, 0}};

enum {
    EPSILON = 1 << 0,
    FACTOR = 1 << 1,
    ACTIVATION = 1 << 2,
    PAIRING = 1 << 3,
    HEAD_SIZE = 1 << 4,
    ATTENTION = 1 << 5,
    CONV = 1 << 6,
    SCAN = 1 << 7,
    SLICE = 1 << 8,
    GROUPS = 1 << 9,
    TAKE = 1 << 10,
    PERIOD = 1 << 11,
    BLOCKS = 1 << 12,
};

static unsigned settings_of(const graph_node *node) {
    return (node->epsilon != blank.epsilon ? EPSILON : 0) |
           (node->factor != blank.factor ? FACTOR : 0) |
           (node->activation != blank.activation ? ACTIVATION : 0) |
           (node->pairing != blank.pairing ? PAIRING : 0) |
           (node->head_size != blank.head_size ? HEAD_SIZE : 0) |
           (node->attention.heads != blank.attention.heads ? ATTENTION : 0) |
           (node->conv.taps != blank.conv.taps ? CONV : 0) |
           (node->scan.heads != blank.scan.heads ? SCAN : 0) |
           (node->slice.size != blank.slice.size ? SLICE : 0) |
           (node->groups.count != blank.groups.count ? GROUPS : 0) |
           (node->take != blank.take ? TAKE : 0) | (node->period != blank.period ? PERIOD : 0) |
           (node->blocks.size != blank.blocks.size ? BLOCKS : 0);
}

/* What each operation may be given. An optional operand or setting also needs a feature. */
static const struct {
    int operand_count;
    unsigned settings;
} listed[OP_COUNT] = {
    [OP_GATHER] = {2, 0},
    [OP_MATMUL] = {2, 0},
    [OP_RMS_NORM] = {2, EPSILON},
    [OP_ADD] = {2, 0},
    [OP_MUL] = {2, 0},
    [OP_SCALE] = {1, FACTOR},
    [OP_SOFT_CAP] = {1, FACTOR},
    [OP_GLU] = {2, ACTIVATION},
    [OP_ROPE_TABLE] = {2, FACTOR},
    [OP_ROPE] = {2, HEAD_SIZE | PAIRING},
    [OP_STORE_KEYS] = {2, HEAD_SIZE},
    [OP_STORE_VALUES] = {2, HEAD_SIZE},
    [OP_ATTENTION] = {7, ATTENTION},
    [OP_TOP_K] = {1, GROUPS},
    [OP_SOFTMAX_AT] = {2, 0},
    [OP_EXPERT_MATMUL] = {3, 0},
    [OP_WEIGHTED_SUM] = {2, 0},
    [OP_LAYER_NORM] = {3, EPSILON},
    [OP_ACTIVATE] = {1, ACTIVATION},
    [OP_SNAKE] = {3, 0},
    [OP_CONV] = {3, CONV},
    [OP_SHORT_CONV] = {5, HEAD_SIZE},
    [OP_SLICE] = {1, SLICE},
    [OP_CONCAT] = {2, HEAD_SIZE},
    [OP_SUM_HEADS] = {1, HEAD_SIZE},
    [OP_TAKE] = {2, TAKE | EPSILON},
    [OP_POSITION_SCALE] = {1, FACTOR | PERIOD},
    [OP_CAUSAL_CONV] = {7, CONV | ACTIVATION},
    [OP_SCAN] = {9, SCAN | EPSILON},
    [OP_TOP_BLOCKS] = {5, BLOCKS},
    [OP_HADAMARD] = {1, HEAD_SIZE},
    [OP_COPY] = {1, 0},
};

static bool is_listed(const graph_node *node) {
    bool has_extra = node->attention.sinks || node->attention.block_size;
    return node->operand_count <= listed[node->op].operand_count + has_extra &&
           !(settings_of(node) & ~listed[node->op].settings) &&
           node->activation < ACTIVATION_COUNT && node->pairing <= ROPE_HALVES &&
           node->take <= TAKE_SOFTMAX;
}

#define IF(test, name) ((test) ? FEATURE(name) : 0)

static feature_set state_features(const graph_value *value) {
    if (value->role != ROLE_STATE || value->type == TYPE_F32) return 0;
    if (value->type == TYPE_F16) return FEATURE(F16_STATE);
    if (value->type == TYPE_Q4_0) return FEATURE(Q4_0_STATE);
    if (value->type == TYPE_Q4_1) return FEATURE(Q4_1_STATE);
    return value->type == TYPE_Q8_0 ? FEATURE(Q8_0_STATE) : FEATURE(UNLISTED);
}

static const graph_value *operand(const graph *g, const graph_node *node, int index) {
    return &g->values[node->operands[index]];
}

static feature_set attention_features(const graph *g, const graph_node *node) {
    const attention_settings *settings = &node->attention;
    size_t keys = operand(g, node, ATTENTION_KEYS)->cols;
    return IF(settings->heads != settings->kv_heads, GROUPED_QUERIES) |
           IF(keys != operand(g, node, ATTENTION_VALUES)->cols, UNEQUAL_HEAD_SIZES) |
           IF(settings->soft_cap != 0, CAPPED_SCORES) | IF(!settings->causal, BIDIRECTIONAL) |
           IF(settings->window, WINDOW) | IF(keys / settings->kv_heads > MAX_HEAD_SIZE, WIDE_KEYS) |
           IF(settings->latent_size, LATENT_VALUES) | IF(settings->sinks, SINKS) |
           IF(settings->block_size, CHOSEN_BLOCKS) |
           IF(operand(g, node, ATTENTION_POSITIONS)->cols > 1, SPANS);
}

static feature_set choice_features(const graph_value *ids) {
    return IF(ids->cols > 64, MANY_CHOICES);
}

static feature_set op_features(const graph *g, const graph_node *node) {
    const graph_value *first = operand(g, node, 0),
                      *second = operand(g, node, node->operand_count > 1);
    switch (node->op) {
    case OP_ADD:
    case OP_MUL:
        return IF(value_is_one_row(second) && !value_is_one_row(first), REPEATED_ROW) |
               IF(second->cols < first->cols, VALUE_PER_HEAD);
    case OP_GATHER:
        return IF(second->cols > 1, SEVERAL_IDS);
    case OP_ROPE_TABLE:
        return IF(first->cols > 1, POSITION_AXES);
    case OP_STORE_KEYS:
        return IF(node->head_size > MAX_HEAD_SIZE, WIDE_KEYS);
    case OP_TOP_K:
        return IF(node->groups.count, EXPERT_GROUPS) | choice_features(&g->values[node->result]);
    case OP_SOFTMAX_AT:
        return choice_features(second);
    case OP_RMS_NORM:
        return IF(second->cols < first->cols, GROUPED_NORM);
    case OP_ROPE:
        return IF(node->pairing == ROPE_HALVES, ROPE_HALVES) |
               IF(second->cols < node->head_size, PARTIAL_ROPE);
    case OP_ATTENTION:
        return attention_features(g, node);
    case OP_EXPERT_MATMUL:
        return IF(second->cols > first->cols, EXPERT_INPUTS) | choice_features(operand(g, node, 2));
    case OP_CONV:
        return IF(node->conv.dilation > 1, DILATION) | IF(node->conv.phases > 1, TRANSPOSED_CONV);
    default:
        return 0;
    }
}

feature_set node_features(const graph *g, const graph_node *node) {
    if (!is_listed(node)) return FEATURE(UNLISTED);
    feature_set features = op_features(g, node) | state_features(&g->values[node->result]);
    for (int i = 0; i < node->operand_count; i++) features |= state_features(operand(g, node, i));
    return features;
}

const char *feature_words(feature_set features) {
#define FEATURE_WORDS(name, words) words,
    static const char *const all[] = {EACH_FEATURE(FEATURE_WORDS)};
    return all[__builtin_ctzll(features)];
}
