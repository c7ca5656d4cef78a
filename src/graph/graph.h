/* A graph: what to compute, with no addresses and no device. Built once by graph/builder.h, and
 * never changed.
 *
 * Every value is a matrix with contiguous rows. The number of rows may be a bounded symbol, so a
 * plan made at the bound holds below it, down to zero rows. */
#pragma once

#include "graph/activations.h"
#include "quant/types.h"

typedef int32_t value_id;
typedef int32_t symbol_id;

enum { NO_VALUE = -1, NO_SYMBOL = -1 };
enum { MAX_SYMBOLS = 8, MAX_OPERANDS = 16, MAX_HEAD_SIZE = 512, MAX_TOP_K = 128 };

/* Stored keys alone may be wider than other heads: latent attention's are 512 + 64. */
enum { MAX_KEY_SIZE = 576 };

/* Of OP_SCAN's keys and values; of OP_TOP_K's groups. */
enum { MAX_SCAN_SIZE = 256, MAX_GROUPS_OF_EXPERTS = 64 };

/* The most rows from a convolution's first tap to its last. */
enum { MAX_CONV_REACH = 64 };

enum { MAX_SHORT_CONV_TAPS = 32 };

/* Tokens in one page of a KV state. */
enum { PAGE_TOKENS = 32 };

/* A size for each symbol: the bounds of a plan, or the sizes of one run. */
typedef struct {
    size_t of[MAX_SYMBOLS];
} symbol_sizes;

typedef struct {
    symbol_id symbol; /* NO_SYMBOL for a fixed count */
    size_t fixed;
} row_count;

/* A symbol whose size is `factor` times an earlier one's. Callers set only the other symbols. */
typedef struct {
    symbol_id base;
    size_t factor; /* zero for a symbol that is no multiple */
} symbol_multiple;

typedef enum {
    ROLE_WEIGHT, /* loaded once; never written */
    ROLE_INPUT,  /* written by the host only, so it lasts from one run to the next */
    ROLE_OUTPUT, /* written by one node; read by the host */
    ROLE_STATE,  /* lasts between runs, and is shared by the plans of one graph; starts as zero */
    ROLE_TEMPORARY, /* the only role that shares memory */
} value_role;

/* What a state's rows are: the tokens of pages, or as recurrent_operand says. */
typedef enum { STATE_PAGES, STATE_SLOTS, STATE_LOG } state_kind;

typedef struct {
    char name[64];
    value_role role;  /* a view has its root's */
    state_kind state; /* for ROLE_STATE */
    tensor_type type;
    row_count rows;
    size_t cols;
    size_t matrices; /* above 1 only for a stack of expert weights, each rows by cols */

    value_id root; /* the value whose memory this is: itself, unless it is a view */
    size_t offset; /* bytes from the root's start */
    size_t stride; /* bytes from one row to the next */

    int32_t source;   /* for a weight: its place in the caller's array of weight_source */
    int32_t producer; /* for the result of a node, and views of it: that node; else -1 */
    int32_t readers;  /* for a root: the operands, in all nodes, that are it or a view of it */
} graph_value;

/* Operands are listed in order. They are F32 unless a type is given; "weight" means ROLE_WEIGHT,
 * which cannot be viewed. T is a row count, the same wherever it stands. */
typedef enum {
    /* table [N, C] (a weight of any type, or F32), ids I32 [T, k] -> [T, k * C] */
    OP_GATHER,
    /* weight [N, K] of any type, x [T, K] -> [T, N]; y[t][n] = sum over k of w[n][k] * x[t][k] */
    OP_MATMUL,
    /* x [T, C], gain [1, G] with G dividing C -> [T, C]; each run of G columns on its own:
     * y = x / sqrt(mean(x * x) + epsilon) * gain */
    OP_RMS_NORM,
    /* a [T, C], b [T, H] or [1, H] with a fixed single row -> [T, C]. H is C, or divides it: then b
     * has one value for each head, and column c takes b[c / (C / H)]. */
    OP_ADD,
    OP_MUL,
    /* x -> x * factor */
    OP_SCALE,
    /* x -> factor * tanh(x / factor) */
    OP_SOFT_CAP,
    /* gate [T, C], up [T, C] -> activation(gate) * up */
    OP_GLU,
    /* positions I32 [T, A], frequencies [A, R / 2] -> [T, R]: R / 2 cosines, then R / 2 sines, each
     * times factor. Angle i is the F32 sum over the axes a of position[a] * frequency[a][i]; a
     * frequency of zero keeps a pair off an axis. */
    OP_ROPE_TABLE,
    /* x [T, H * head_size], table [T, R] with R <= head_size -> x with the first R columns of each
     * head rotated: (a, b) becomes (a cos - b sin, a sin + b cos) */
    OP_ROPE,
    /* x [T, H * head_size], slots I32 [T, 1], all different. The result is a KV state, of which
     * only token `slot` changes: page slot / PAGE_TOKENS, place slot % PAGE_TOKENS.
     *
     * A KV state is F32, F16, Q8_0, Q4_0 or Q4_1 [pages * PAGE_TOKENS, H * head_size]; the block
     * types need a head size that 32 divides. The order of the bytes inside a page is the back
     * end's own. Places that were never stored may hold anything, NaN included. */
    OP_STORE_KEYS,
    OP_STORE_VALUES,
    /* See attention_operand. -> [T, heads * value head size]. For keys in blocks a back end may
     * round the queries as it would for OP_MATMUL; for values in blocks, the softmax to 15 bits.
     * Where the keys are not F32, and T's bound is over 16 or the keys are wider than 256, it may
     * round queries, keys, values and the softmax's weights to F16. */
    OP_ATTENTION,
    /* x [T, E] -> I32 [T, k]: the columns of the k largest, largest first, and on a tie the lower
     * column first. NaN counts as the largest, so that it reaches the result. See also
     * group_settings. */
    OP_TOP_K,
    /* x [T, E], ids I32 [T, k] -> [T, k]: the softmax of those k columns */
    OP_SOFTMAX_AT,
    /* weight [N, K] of E matrices, x [T, K] or [T, k * K], ids I32 [T, k] -> [T, k * N]; part j of
     * the result is matrix ids[t][j] times x, or times part j of x */
    OP_EXPERT_MATMUL,
    /* x [T, k * C], weights [T, k] -> [T, C]: the sum over j of weights[j] * part j of x */
    OP_WEIGHTED_SUM,
    /* x [T, C], gain [1, C], bias [1, C] -> (x - mean) / sqrt(variance + epsilon) * gain + bias */
    OP_LAYER_NORM,
    /* x -> activation(x). For tanh, use OP_SOFT_CAP with a factor of 1. */
    OP_ACTIVATE,
    /* x [T, C], frequency [1, C], gain [1, C] -> x + gain * sin(frequency * x)^2, where the angle
     * is an F32 product */
    OP_SNAKE,
    /* weight F32 [phases * N, taps * K], x [T, K], bias [1, N] -> [T * phases, N]; see
     * conv_settings */
    OP_CONV,
    /* See short_conv_operand. -> [T, C]. A causal convolution of each column over a sequence's
     * stored tokens: y[t][c] = sum over j < taps of w[j * C + c] * history[p - (taps - 1) + j][c],
     * where p is the token's position, and positions below zero count as zero. */
    OP_SHORT_CONV,
    /* x [T, C] -> [T, H * size]: y[h * size + i] = x[first + h * step + i]. See slice_settings. */
    OP_SLICE,
    /* a [T, H * A], b [T, H * B] -> [T, H * head_size], with head_size A + B: each head of a, then
     * that head of b */
    OP_CONCAT,
    /* x [T, H * head_size] -> [T, H]: the sum of each head */
    OP_SUM_HEADS,
    /* x [T, E] or [1, E] with a fixed single row, ids I32 [T, k] -> [T, k]; see take_kind */
    OP_TAKE,
    /* positions I32 [T, 1], not negative -> [T, 1]: 1 + factor * ln(1 + floor(position / period))
     */
    OP_POSITION_SCALE,
    /* See recurrent_operand. -> [T, C]. A causal convolution of each column, whose state is the
     * last (taps - 1) * dilation inputs of the sequence; of conv_settings it has only those two:
     * y[t][c] = activation(bias[c] + sum over j < taps of
     *                      w[j * C + c] * x[t - (taps - 1 - j) * dilation][c]) */
    OP_CAUSAL_CONV,
    /* See recurrent_operand and scan_settings. -> [T, heads * value size] */
    OP_SCAN,
    /* See top_blocks_operand. -> I32 [T, P * PAGE_TOKENS / size / 32]. A sequence is cut into
     * blocks of `size` tokens, and block b is bit b % 32 of word b / 32. A block's key is the row
     * stored at its last position, and its score is the sum over the heads of max(0, q.key). The
     * bits that are set are the `used` best of the blocks that end at or before the token, ranked
     * as by OP_TOP_K, and the token's own block if that ends later. */
    OP_TOP_BLOCKS,
    /* x [T, H * head_size] -> each head times the orthonormal Hadamard matrix, which is its own
     * inverse: y[i] = sum over j of (-1)^popcount(i & j) * x[j] / sqrt(head_size). The size is a
     * power of two, from 32. */
    OP_HADAMARD,
    /* x, a root on another device -> x. Only placement adds it, and no back end is given it. */
    OP_COPY,
    OP_COUNT
} op_kind;

typedef enum {
    ATTENTION_QUERIES, /* [T, heads * key head size]; head h uses KV head h / (heads / kv_heads) */
    ATTENTION_KEYS,    /* KV state */
    ATTENTION_VALUES,  /* KV state with as many pages; or the keys again, see latent_size */
    ATTENTION_POSITIONS, /* I32 [T, 1]; or [T, 2], with the last position that a causal token sees
                          */
    ATTENTION_SEQUENCES, /* I32 [T, 1]: each token's row in the next two */
    ATTENTION_LENGTHS,   /* I32 [S, 1]: tokens in each sequence, this run's included */
    ATTENTION_PAGES,     /* I32 [S, P]: the page for positions from i * PAGE_TOKENS; an entry that
                            no token of this run sees may hold anything */
    ATTENTION_EXTRA,     /* only with sinks, [1, heads], or a block_size */
} attention_operand;

typedef enum {
    TOP_BLOCKS_QUERIES, /* [T, heads * C] */
    TOP_BLOCKS_KEYS,    /* an F32 or F16 KV state of one head of C, which OP_STORE_VALUES writes */
    TOP_BLOCKS_POSITIONS, /* these three are as for OP_ATTENTION */
    TOP_BLOCKS_SEQUENCES,
    TOP_BLOCKS_PAGES,
} top_blocks_operand;

/* A recurrent operation has two F32 states that no other node touches, and it writes both, though
 * they are operands. What a row of either holds is the back end's own; zeros are the state before
 * a sequence's first token.
 *
 * A run is some neighbouring rows that are a sequence's next tokens, and every row is in one run.
 * With no rows at all, the runs are not read. Otherwise, for each run, in no order:
 *
 *  1. S is the state in its slot, or zeros if that is -1.
 *  2. If `replay` is above zero, the updates in so many log rows from `log` are applied to S, and S
 *     is written back to the slot, which is then not -1.
 *  3. Each token updates S, and gives its result. If its mark has a log row, the update is recorded
 *     there; if it has a slot, S is then saved there.
 *
 * Nothing else is written, so a token changes its sequence only once it is replayed. The caller
 * sees to it that no slot or log row is written twice, or both read and written, but that a run may
 * save over its own slot. On the CPU and the reference, no bit of a result depends on how a
 * sequence was cut into runs, nor on which tokens were replayed. */
typedef enum {
    RECURRENT_X,     /* [T, C]; for OP_SCAN the values, [T, heads * value size] */
    RECURRENT_SLOTS, /* STATE_SLOTS: a state in each row */
    RECURRENT_LOG,   /* STATE_LOG: a token's update in each row */
    RECURRENT_RUNS,  /* I32 [S, 5], of recurrent_run */
    RECURRENT_MARKS, /* I32 [T, 2], of recurrent_mark */

    CAUSAL_CONV_WEIGHTS = RECURRENT_MARKS + 1, /* [1, taps * C], the newest tap last */
    CAUSAL_CONV_BIAS,                          /* [1, C]; it may be left out */

    SCAN_QUERIES = RECURRENT_MARKS + 1, /* [T, key_heads * key size] */
    SCAN_KEYS,                          /* likewise */
    SCAN_DECAYS,                        /* g [T, heads]: logarithms */
    SCAN_RATES,                         /* beta [T, heads] */
} recurrent_operand;

typedef struct {
    int32_t first, count; /* of the rows; an entry with a count of zero does nothing at all */
    int32_t slot, log, replay;
} recurrent_run;

typedef struct {
    int32_t slot, log; /* each may be -1 */
} recurrent_mark;

typedef enum {
    SHORT_CONV_HISTORY,   /* an F32 KV state of C columns, which OP_STORE_VALUES writes */
    SHORT_CONV_WEIGHTS,   /* [1, taps * C] */
    SHORT_CONV_POSITIONS, /* these three are as for OP_ATTENTION */
    SHORT_CONV_SEQUENCES,
    SHORT_CONV_PAGES,
} short_conv_operand;

#define ACTIVATION_NUMBER(name, computed, defined_as) ACTIVATION_##name,
typedef enum { EACH_ACTIVATION(ACTIVATION_NUMBER) ACTIVATION_COUNT } activation_kind;

/* Pairs are neighbours (2i, 2i + 1), or halves (i, i + R / 2). */
typedef enum { ROPE_NEIGHBOURS, ROPE_HALVES } rope_pairing;

/* A token at position p sees position j of its sequence if j < length, j <= p where causal, and
 * |p - j| < window where there is one. If it sees none, its result is zero. */
typedef struct {
    size_t heads, kv_heads;
    float scale;    /* score = scale * q.k */
    float soft_cap; /* if not zero, then score = soft_cap * tanh(score / soft_cap) */
    bool causal;
    size_t window; /* zero for none */
    /* If not zero, the values are the first so many columns of each head of the keys. */
    size_t latent_size;
    /* Each head's softmax has one more score, its ATTENTION_EXTRA as it stands, with no value. */
    bool sinks;
    /* If not zero, a token also needs the bit of block j / block_size in its row of
     * ATTENTION_EXTRA, which is as OP_TOP_BLOCKS gives it. It divides PAGE_TOKENS. */
    size_t block_size;
} attention_settings;

/* Each head has a state S [key size, value size], and each token does this:
 *
 *     S = exp(g) * S
 *     S = S + beta * outer(k, v)             for Mamba-2, where k is B, q is C and v is x
 *     S = S + beta * outer(k, v - k S)       for the gated delta rule
 *     y = q S
 *
 * The delta rule first divides each head of q and k by sqrt(sum of its squares + epsilon), and q
 * also by sqrt(key size). */
typedef struct {
    size_t heads, key_heads;
    bool delta_rule;
    bool keys_cycle; /* head h has key head h % key_heads, and not h / (heads / key_heads) */
} scan_settings;

/* A step of zero repeats the columns. */
typedef struct {
    size_t first, size, step;
} slice_settings;

/* If `count` is not zero, OP_TOP_K cuts the columns into so many equal groups, ranks those by the
 * F32 sum of their two largest, and chooses only from the `used` best. */
typedef struct {
    size_t count, used;
} group_settings;

typedef struct {
    size_t size, used;
} block_settings;

typedef enum {
    TAKE_PLAIN,      /* y[j] = x[ids[j]] */
    TAKE_NORMALIZED, /* those, divided by their sum + epsilon */
    TAKE_SOFTMAX,    /* those columns of the softmax of the whole row */
} take_kind;

/* A convolution along the rows, which are time. With g and p the quotient and remainder of
 * (r + skip) / phases,
 *
 *     y[r][n] = bias[n] + sum over j < taps and k < K of
 *               w[p * N + n][j * K + k] * x[g + j * dilation - padding][k]
 *
 * where x is zero outside the rows of this run. With several phases that is a transposed
 * convolution of stride `phases`: one of kernel 2 * stride has two taps and a padding of 1, and its
 * own padding becomes `skip`. */
typedef struct {
    size_t taps, dilation;
    size_t padding;      /* at most (taps - 1) * dilation, which is at most MAX_CONV_REACH */
    size_t phases, skip; /* skip < phases */
} conv_settings;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the fields are grouped by use */
typedef struct {
    op_kind op;
    uint32_t layer; /* placement keeps a layer's nodes together; see builder.layer */
    bool is_expert; /* and may leave its experts on the host; see builder.is_expert */
    value_id result;
    int operand_count;
    value_id operands[MAX_OPERANDS];

    /* Settings. Those that the operation lacks are zero; see graph/features.c. */
    float epsilon;              /* the norms, OP_TAKE, OP_SCAN */
    float factor;               /* OP_SCALE, OP_SOFT_CAP, OP_ROPE_TABLE, OP_POSITION_SCALE */
    activation_kind activation; /* OP_GLU, OP_ACTIVATE, OP_CAUSAL_CONV */
    rope_pairing pairing;
    size_t head_size; /* OP_ROPE, the stores, OP_SHORT_CONV, and others on heads */
    attention_settings attention;
    conv_settings conv;
    scan_settings scan;
    slice_settings slice;
    group_settings groups;
    take_kind take;
    size_t period; /* OP_POSITION_SCALE */
    block_settings blocks;
} graph_node;

typedef struct {
    graph_value *values;
    graph_node *nodes; /* in the order that defines their meaning */
    size_t value_count, node_count, symbol_count;
    symbol_sizes bounds;
    symbol_multiple multiples[MAX_SYMBOLS];
} graph;

void graph_free(graph *g);
const char *op_name(op_kind op);

/* `sizes`, with each multiple worked out from its base. */
symbol_sizes graph_with_multiples(const graph *g, symbol_sizes sizes);

static inline size_t value_rows(const graph_value *value, const symbol_sizes *sizes) {
    return value->rows.symbol == NO_SYMBOL ? value->rows.fixed : sizes->of[value->rows.symbol];
}

/* Whether OP_ADD or OP_MUL repeats this operand for every row. */
static inline bool value_is_one_row(const graph_value *value) {
    return value->rows.symbol == NO_SYMBOL && value->rows.fixed == 1;
}

/* Whether a step that holds so many of its readers may keep it from memory. */
static inline bool value_is_private(const graph_value *value, size_t readers) {
    return value->role == ROLE_TEMPORARY && (size_t)value->readers == readers;
}

static inline bool op_is_product(op_kind op) {
    return op == OP_MATMUL || op == OP_EXPERT_MATMUL;
}

static inline bool op_is_store(op_kind op) {
    return op == OP_STORE_KEYS || op == OP_STORE_VALUES;
}

static inline bool op_is_recurrent(op_kind op) {
    return op == OP_CAUSAL_CONV || op == OP_SCAN;
}

/* The positions [*first, *end) that a token sees. */
static inline void attention_span(const attention_settings *settings, int64_t position,
                                  int64_t length, int64_t *first, int64_t *end) {
    int64_t window = (int64_t)settings->window;
    *first = window ? MAX(position - window + 1, 0) : 0;
    *end = settings->causal ? position + 1 : window ? position + window : length;
    *end = MIN(*end, length);
}

static inline size_t conv_reach(const conv_settings *settings) {
    return (settings->taps - 1) * settings->dilation;
}

/* How many values g takes, for an x of `rows` rows. */
static inline size_t conv_groups(const conv_settings *settings, size_t rows) {
    return rows + (rows && settings->skip);
}
