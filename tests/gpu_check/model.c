/* Speed depends on shapes and types, not on what a model has learnt, so the weights are noise. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "gpu_check/parts.h"
#include "support/random_tensor.h"

typedef struct {
    uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocab_size;
} model_shape;

static const model_shape full = {28, 3584, 18944, 28, 4, 128, 152064},
                         small = {2, 256, 512, 4, 2, 64, 512};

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

static void declare(walk *w, const char *prefix, const char *stem, tensor_type type, size_t rows,
                    size_t cols) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", prefix, stem);
    gguf_add_tensor(w->writer, slice_of(name), type, rows > 1 ? 2 : 1, (size_t[]){cols, rows});
}

static void matrix(walk *w, const char *prefix, const char *stem, tensor_type type, size_t rows,
                   size_t cols) {
    if (!w->buffer) declare(w, prefix, stem, type, rows, cols);
    for (size_t row = 0; w->buffer && w->status == KEEL_OK && row < rows; row += ROWS_AT_ONCE) {
        size_t count = MIN(ROWS_AT_ONCE, rows - row);
        random_tensor(type, count, cols, rng_next(&w->random), w->buffer);
        write_bytes(w, count * type_row_bytes(type, cols));
    }
}

static void vector(walk *w, const char *prefix, const char *stem, size_t cols, float centre) {
    if (!w->buffer) {
        declare(w, prefix, stem, TYPE_F32, 1, cols);
        return;
    }
    for (size_t i = 0; i < cols; i++)
        ((float *)w->buffer)[i] = centre + 0.6f * ((float)rng_unit(&w->random) - 0.5f);
    write_bytes(w, cols * sizeof(float));
}

static void walk_tensors(walk *w, const model_shape *s) {
    size_t queries = (size_t)s->heads * s->head_size, keys = (size_t)s->kv_heads * s->head_size;
    matrix(w, "", "token_embd.weight", TYPE_Q4_K, s->vocab_size, s->width);
    vector(w, "", "output_norm.weight", s->width, 1);
    matrix(w, "", "output.weight", TYPE_Q6_K, s->vocab_size, s->width);
    for (uint32_t layer = 0; layer < s->layers; layer++) {
        char block[16];
        snprintf(block, sizeof block, "blk.%u.", layer);
        tensor_type mixed = layer % 2 ? TYPE_Q4_K : TYPE_Q6_K;
        vector(w, block, "attn_norm.weight", s->width, 1);
        matrix(w, block, "attn_q.weight", TYPE_Q4_K, queries, s->width);
        matrix(w, block, "attn_k.weight", TYPE_Q4_K, keys, s->width);
        matrix(w, block, "attn_v.weight", mixed, keys, s->width);
        vector(w, block, "attn_q.bias", queries, 0);
        vector(w, block, "attn_k.bias", keys, 0);
        vector(w, block, "attn_v.bias", keys, 0);
        matrix(w, block, "attn_output.weight", TYPE_Q4_K, s->width, queries);
        vector(w, block, "ffn_norm.weight", s->width, 1);
        matrix(w, block, "ffn_gate.weight", TYPE_Q4_K, s->ffn_width, s->width);
        matrix(w, block, "ffn_up.weight", TYPE_Q4_K, s->ffn_width, s->width);
        matrix(w, block, "ffn_down.weight", mixed, s->width, s->ffn_width);
    }
}

static void add_keys(gguf_writer *writer, const model_shape *s) {
    gguf_add_string(writer, "general.architecture", slice_of("qwen2"));
    gguf_add_string(writer, "general.name", slice_of("random qwen2"));
    gguf_add_u32(writer, "qwen2.block_count", s->layers);
    gguf_add_u32(writer, "qwen2.context_length", 32768);
    gguf_add_u32(writer, "qwen2.embedding_length", s->width);
    gguf_add_u32(writer, "qwen2.feed_forward_length", s->ffn_width);
    gguf_add_u32(writer, "qwen2.attention.head_count", s->heads);
    gguf_add_u32(writer, "qwen2.attention.head_count_kv", s->kv_heads);
    gguf_add_f32(writer, "qwen2.attention.layer_norm_rms_epsilon", 1e-6f);
    gguf_add_f32(writer, "qwen2.rope.freq_base", 1e6f);
}

keel_status write_random_model(const char *path, bool tiny, keel_error *err) {
    const model_shape *shape = tiny ? &small : &full;
    walk w = {.random = {1}, .err = err};
    TRY(gguf_writer_create(path, &w.writer, err));
    add_keys(w.writer, shape);
    walk_tensors(&w, shape);
    w.buffer = mem_alloc(ROWS_AT_ONCE, shape->ffn_width);
    if (w.buffer)
        walk_tensors(&w, shape);
    else
        w.status = FAIL_MEMORY(err, "the model");
    mem_free(w.buffer);
    if (w.status == KEEL_OK) return gguf_writer_commit(w.writer, err);
    gguf_writer_discard(w.writer);
    return w.status;
}
