/* Speed depends on shapes and types, not on what a model has learnt, so the weights are noise. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "gpu_check/parts.h"
#include "support/random_tensor.h"

typedef struct {
    const char *architecture;
    uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocab_size;
    uint32_t key_heads, value_heads, state_size; /* of a hybrid's delta rule */
    uint32_t experts, experts_used;
} model_shape;

/* Each kind at its full size, and tiny. */
static const model_shape shapes[][2] = {
    [MODEL_DENSE] = {{"qwen2", 28, 3584, 18944, 28, 4, 128, .vocab_size = 152064},
                     {"qwen2", 2, 256, 512, 4, 2, 64, .vocab_size = 512}},
    [MODEL_HYBRID] = {{"qwen35", 8, 5120, 17408, 24, 4, 256, 248320, 16, 48, 128, 0, 0},
                      {"qwen35", 4, 256, 256, 4, 2, 64, 512, 2, 8, 32, 0, 0}},
    [MODEL_EXPERTS] = {{"qwen35moe", 40, 2048, 512, 16, 2, 256, 248320, 16, 32, 128, 256, 8},
                       {"qwen35moe", 4, 256, 256, 4, 2, 64, 512, 2, 8, 32, 4, 2}}};

enum { ATTENTION_INTERVAL = 4, CONV_TAPS = 4 };

enum { ROWS_AT_ONCE = 256 };

/* The tensors are walked twice: to declare them, and then with a buffer to write them. */
typedef struct {
    gguf_writer *writer;
    void *buffer;
    rng random;
    keel_status status;
    keel_error *err;
} walk;

static void write_bytes(walk *w, size_t size) {
    if (w->status == KEEL_OK) w->status = gguf_writer_write(w->writer, w->buffer, size, w->err);
}

static void declare(walk *w, const char *prefix, const char *stem, tensor_type type,
                    size_t matrices, size_t rows, size_t cols) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", prefix, stem);
    gguf_add_tensor(w->writer, slice_of(name), type, 1 + (rows > 1) + (matrices > 1),
                    (size_t[]){cols, rows, matrices});
}

static void stack(walk *w, const char *prefix, const char *stem, tensor_type type, size_t matrices,
                  size_t rows, size_t cols) {
    if (!w->buffer) declare(w, prefix, stem, type, matrices, rows, cols);
    rows *= matrices;
    for (size_t row = 0; w->buffer && w->status == KEEL_OK && row < rows; row += ROWS_AT_ONCE) {
        size_t count = MIN(ROWS_AT_ONCE, rows - row);
        random_tensor(type, count, cols, rng_next(&w->random), w->buffer);
        write_bytes(w, count * type_row_bytes(type, cols));
    }
}

static void matrix(walk *w, const char *prefix, const char *stem, tensor_type type, size_t rows,
                   size_t cols) {
    stack(w, prefix, stem, type, 1, rows, cols);
}

static void vector(walk *w, const char *prefix, const char *stem, size_t cols, float centre) {
    if (!w->buffer) {
        declare(w, prefix, stem, TYPE_F32, 1, 1, cols);
        return;
    }
    for (size_t i = 0; i < cols; i++)
        ((float *)w->buffer)[i] = centre + 0.6f * ((float)rng_unit(&w->random) - 0.5f);
    write_bytes(w, cols * sizeof(float));
}

/* A hybrid's queries come with gates, and its heads have norms in place of biases. */
static void walk_attention(walk *w, const model_shape *s, const char *block, tensor_type mixed) {
    size_t queries = (size_t)s->heads * s->head_size, keys = (size_t)s->kv_heads * s->head_size;
    matrix(w, block, "attn_q.weight", TYPE_Q4_K, queries * (s->state_size ? 2 : 1), s->width);
    matrix(w, block, "attn_k.weight", TYPE_Q4_K, keys, s->width);
    matrix(w, block, "attn_v.weight", mixed, keys, s->width);
    matrix(w, block, "attn_output.weight", TYPE_Q4_K, s->width, queries);
    if (s->state_size) {
        vector(w, block, "attn_q_norm.weight", s->head_size, 1);
        vector(w, block, "attn_k_norm.weight", s->head_size, 1);
        return;
    }
    vector(w, block, "attn_q.bias", queries, 0);
    vector(w, block, "attn_k.bias", keys, 0);
    vector(w, block, "attn_v.bias", keys, 0);
}

static void walk_delta_rule(walk *w, const model_shape *s, const char *block) {
    size_t values = (size_t)s->value_heads * s->state_size;
    size_t channels = values + (size_t)2 * s->key_heads * s->state_size;
    matrix(w, block, "attn_qkv.weight", TYPE_Q4_K, channels, s->width);
    matrix(w, block, "attn_gate.weight", TYPE_Q4_K, values, s->width);
    matrix(w, block, "ssm_conv1d.weight", TYPE_F32, channels, CONV_TAPS);
    vector(w, block, "ssm_dt.bias", s->value_heads, 0);
    vector(w, block, "ssm_a", s->value_heads, -0.31f);
    matrix(w, block, "ssm_alpha.weight", TYPE_Q4_K, s->value_heads, s->width);
    matrix(w, block, "ssm_beta.weight", TYPE_Q4_K, s->value_heads, s->width);
    vector(w, block, "ssm_norm.weight", s->state_size, 1);
    matrix(w, block, "ssm_out.weight", TYPE_Q4_K, s->width, values);
}

static void walk_ffn(walk *w, const model_shape *s, const char *block, tensor_type mixed,
                     const char *suffix, size_t matrices) {
    static const char *const parts[] = {"gate", "up", "down"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char stem[32];
        snprintf(stem, sizeof stem, "ffn_%s%s.weight", parts[i], suffix);
        stack(w, block, stem, i < 2 ? TYPE_Q4_K : mixed, matrices, i < 2 ? s->ffn_width : s->width,
              i < 2 ? s->width : s->ffn_width);
    }
}

static void walk_tensors(walk *w, const model_shape *s) {
    matrix(w, "", "token_embd.weight", TYPE_Q4_K, s->vocab_size, s->width);
    vector(w, "", "output_norm.weight", s->width, 1);
    matrix(w, "", "output.weight", TYPE_Q6_K, s->vocab_size, s->width);
    for (uint32_t layer = 0; layer < s->layers; layer++) {
        char block[16];
        snprintf(block, sizeof block, "blk.%u.", layer);
        tensor_type mixed = layer % 2 ? TYPE_Q4_K : TYPE_Q6_K;
        vector(w, block, "attn_norm.weight", s->width, 1);
        if (s->state_size && (layer + 1) % ATTENTION_INTERVAL)
            walk_delta_rule(w, s, block);
        else
            walk_attention(w, s, block, mixed);
        vector(w, block, s->state_size ? "post_attention_norm.weight" : "ffn_norm.weight", s->width,
               1);
        walk_ffn(w, s, block, mixed, s->experts ? "_shexp" : "", 1);
        if (!s->experts) continue;
        matrix(w, block, "ffn_gate_inp.weight", TYPE_F32, s->experts, s->width);
        matrix(w, block, "ffn_gate_inp_shexp.weight", TYPE_F32, 1, s->width);
        walk_ffn(w, s, block, mixed, "_exps", s->experts);
    }
}

static void add_keys(gguf_writer *writer, const model_shape *s) {
    const struct {
        const char *name;
        uint32_t value; /* zero if the shape has no such key */
    } keys[] = {
        {"block_count", s->layers},
        {"context_length", 32768},
        {"embedding_length", s->width},
        {s->experts ? "expert_shared_feed_forward_length" : "feed_forward_length", s->ffn_width},
        {"vocab_size", s->vocab_size},
        {"attention.head_count", s->heads},
        {"attention.head_count_kv", s->kv_heads},
        {"attention.key_length", s->head_size},
        {"attention.value_length", s->head_size},
        {"rope.dimension_count", s->state_size ? s->head_size / 4 : 0},
        {"full_attention_interval", s->state_size ? ATTENTION_INTERVAL : 0},
        {"ssm.conv_kernel", s->state_size ? CONV_TAPS : 0},
        {"ssm.state_size", s->state_size},
        {"ssm.group_count", s->key_heads},
        {"ssm.time_step_rank", s->value_heads},
        {"ssm.inner_size", s->value_heads * s->state_size},
        {"expert_count", s->experts},
        {"expert_used_count", s->experts_used},
        {"expert_feed_forward_length", s->experts ? s->ffn_width : 0}};
    char name[96];
    gguf_add_string(writer, "general.architecture", slice_of(s->architecture));
    gguf_add_string(writer, "general.name", slice_of("random"));
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("no_vocab")); /* for llama.cpp */
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        snprintf(name, sizeof name, "%s.%s", s->architecture, keys[i].name);
        if (keys[i].value) gguf_add_u32(writer, name, keys[i].value);
    }
    snprintf(name, sizeof name, "%s.attention.layer_norm_rms_epsilon", s->architecture);
    gguf_add_f32(writer, name, 1e-6f);
    snprintf(name, sizeof name, "%s.rope.freq_base", s->architecture);
    gguf_add_f32(writer, name, 1e6f);
    if (!s->state_size) return;
    int32_t pairs = (int32_t)s->head_size / 8, third = (pairs + 1) / 3;
    snprintf(name, sizeof name, "%s.rope.dimension_sections", s->architecture);
    gguf_add_array(writer, name, GGUF_I32, (int32_t[]){third, third, pairs - 2 * third, 0}, 4);
}

keel_status write_random_model(const char *path, model_kind kind, bool tiny, keel_error *err) {
    const model_shape *shape = &shapes[kind][tiny];
    walk w = {.random = {1}, .err = err};
    TRY(gguf_writer_create(path, &w.writer, err));
    add_keys(w.writer, shape);
    walk_tensors(&w, shape);
    w.buffer = mem_alloc(ROWS_AT_ONCE, MAX(shape->ffn_width, shape->width) * sizeof(float));
    if (w.buffer)
        walk_tensors(&w, shape);
    else
        w.status = FAIL_MEMORY(err, "the model");
    mem_free(w.buffer);
    if (w.status == KEEL_OK) return gguf_writer_commit(w.writer, err);
    gguf_writer_discard(w.writer);
    return w.status;
}
