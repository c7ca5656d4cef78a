#include "support/tiny_model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "device/devices.h"
#include "support/random_tensor.h"

enum { LAYERS = 2, WIDTH = 12, FFN = 20, HEADS = 2, HEAD_SIZE = 8, EXPERTS = 3, TAPS = 3 };

#define DECAYS "blk.0.ssm_a"

typedef struct {
    char name[48];
    size_t rows, cols;
} tiny_tensor;

typedef struct {
    tiny_tensor items[64];
    size_t count;
} tensor_list;

static void list_tensor(tensor_list *list, const char *prefix, const char *stem, const char *suffix,
                        size_t rows, size_t cols) {
    tiny_tensor *tensor = &list->items[list->count++];
    *tensor = (tiny_tensor){.rows = rows, .cols = cols};
    snprintf(tensor->name, sizeof tensor->name, "%s%s%s.weight", prefix, stem, suffix);
}

static void list_convolution(tensor_list *list, const char *prefix) {
    list_tensor(list, prefix, "shortconv.in_proj", "", 3 * WIDTH, WIDTH);
    list_tensor(list, prefix, "shortconv.conv", "", WIDTH, TAPS);
    list_tensor(list, prefix, "shortconv.out_proj", "", WIDTH, WIDTH);
}

/* It has one head of keys, and HEADS of values. */
static void list_delta_rule(tensor_list *list, const char *prefix) {
    list_tensor(list, prefix, "attn_qkv", "", (2 + HEADS) * HEAD_SIZE, WIDTH);
    list_tensor(list, prefix, "ssm_conv1d", "", (2 + HEADS) * HEAD_SIZE, TAPS);
    list_tensor(list, prefix, "attn_gate", "", HEADS * HEAD_SIZE, WIDTH);
    list_tensor(list, prefix, "ssm_alpha", "", HEADS, WIDTH);
    list_tensor(list, prefix, "ssm_beta", "", HEADS, WIDTH);
    list_tensor(list, prefix, "ssm_norm", "", 1, HEAD_SIZE);
    list_tensor(list, prefix, "ssm_out", "", WIDTH, HEADS * HEAD_SIZE);
    list->items[list->count++] = (tiny_tensor){"blk.0.ssm_dt.bias", 1, HEADS};
    list->items[list->count++] = (tiny_tensor){DECAYS, 1, HEADS};
}

static void list_attention(tensor_list *list, tiny_kind kind, const char *prefix) {
    size_t gates = kind == TINY_RECURRENT ? HEADS : 0;
    list_tensor(list, prefix, "attn_q", "", (HEADS + gates) * HEAD_SIZE, WIDTH);
    list_tensor(list, prefix, "attn_k", "", HEAD_SIZE, WIDTH);
    list_tensor(list, prefix, "attn_v", "", HEAD_SIZE, WIDTH);
    list_tensor(list, prefix, "attn_output", "", WIDTH, HEADS * HEAD_SIZE);
}

static void list_layer(tensor_list *list, tiny_kind kind, const char *prefix, bool convolves) {
    list_tensor(list, prefix, "attn_norm", "", 1, WIDTH);
    if (convolves)
        (kind == TINY_HYBRID ? list_convolution : list_delta_rule)(list, prefix);
    else
        list_attention(list, kind, prefix);
    list_tensor(list, prefix, kind == TINY_RECURRENT ? "post_attention_norm" : "ffn_norm", "", 1,
                WIDTH);
    const char *const suffixes[1 + EXPERTS] = {"", ".0", ".1", ".2"};
    bool experts = kind == TINY_EXPERTS;
    for (int i = experts; i <= experts * EXPERTS; i++) {
        list_tensor(list, prefix, "ffn_gate", suffixes[i], FFN, WIDTH);
        list_tensor(list, prefix, "ffn_up", suffixes[i], FFN, WIDTH);
        list_tensor(list, prefix, "ffn_down", suffixes[i], WIDTH, FFN);
    }
    if (experts) list_tensor(list, prefix, "ffn_gate_inp", "", EXPERTS, WIDTH);
    if (kind < TINY_HYBRID || convolves) return;
    list_tensor(list, prefix, "attn_q_norm", "", 1, HEAD_SIZE);
    list_tensor(list, prefix, "attn_k_norm", "", 1, HEAD_SIZE);
    if (kind != TINY_WINDOWED) return;
    list_tensor(list, prefix, "post_attention_norm", "", 1, WIDTH);
    list_tensor(list, prefix, "post_ffw_norm", "", 1, WIDTH);
}

static void list_mtp_block(tensor_list *list, const char *prefix) {
    list_layer(list, TINY_RECURRENT, prefix, false);
    list_tensor(list, prefix, "nextn.eh_proj", "", WIDTH, 2 * WIDTH);
    list_tensor(list, prefix, "nextn.enorm", "", 1, WIDTH);
    list_tensor(list, prefix, "nextn.hnorm", "", 1, WIDTH);
}

static void add_keys(gguf_writer *writer, tiny_kind kind) {
    const char *architecture = kind == TINY_WINDOWED    ? "gemma3"
                               : kind == TINY_HYBRID    ? "lfm2"
                               : kind == TINY_RECURRENT ? "qwen35"
                                                        : "llama";
    uint32_t blocks = LAYERS + (kind == TINY_RECURRENT);
    const struct {
        const char *suffix;
        uint32_t value;
    } keys[] = {
        {"block_count", blocks},
        {"context_length", TINY_CONTEXT},
        {"embedding_length", WIDTH},
        {"feed_forward_length", FFN},
        {"attention.head_count", HEADS},
        {"shortconv.l_cache", TAPS},
        {"attention.key_length", HEAD_SIZE},
        {"attention.sliding_window", kind == TINY_WINDOWED ? TINY_WINDOW : 0},
        {"attention.sliding_window_pattern", 2},
        {"expert_count", kind == TINY_EXPERTS ? EXPERTS : 0},
        {"expert_used_count", kind == TINY_EXPERTS ? 2 : 0},
        {"nextn_predict_layers", 1}, /* this and the rest are for TINY_RECURRENT alone */
        {"full_attention_interval", 2},
        {"ssm.conv_kernel", TAPS},
        {"ssm.state_size", HEAD_SIZE},
        {"ssm.group_count", 1},
        {"ssm.time_step_rank", HEADS},
        {"ssm.inner_size", HEADS * HEAD_SIZE},
    };
    char key[80];
    gguf_add_string(writer, "general.architecture", slice_of(architecture));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (kind != TINY_RECURRENT && !strcmp(keys[i].suffix, "nextn_predict_layers")) break;
        snprintf(key, sizeof key, "%s.%s", architecture, keys[i].suffix);
        gguf_add_u32(writer, key, keys[i].value);
    }
    snprintf(key, sizeof key, "%s.attention.head_count_kv", architecture);
    gguf_add_array(writer, key, GGUF_I32, (int32_t[]){kind != TINY_HYBRID, 1, 1}, blocks);
    snprintf(key, sizeof key, "%s.attention.layer_norm_rms_epsilon", architecture);
    gguf_add_f32(writer, key, 1e-5f);
}

#define TEMPLATE                                                                                \
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"                         \
    "{% for message in messages %}{{ message.role[0] }}{{ message.name }}{{ message.content }}" \
    "{% for call in message.tool_calls %}<tool_call>{\"name\": \"{{ call.function.name }}\", "  \
    "\"arguments\": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}"            \
    "{% endfor %}{{ cue }}"

static void add_vocabulary(gguf_writer *writer) {
    static const char singles[] = "ABCabcdefghijklmnopqrstuvwxyz01{}[]\":,\n";
    static const char *const words[] = {"<unk>",        "<s>",  "</s>",      "▁",   "▁A",
                                        "▁B",           "▁C",   "▁a",        "AB",  "<tool_call>",
                                        "</tool_call>", "name", "arguments", "true"};
    _Static_assert(COUNT_OF(words) + sizeof singles - 1 == TINY_VOCAB, "each token has a text");
    slice tokens[TINY_VOCAB];
    for (size_t i = 0; i < TINY_VOCAB; i++)
        tokens[i] =
            i < COUNT_OF(words) ? slice_of(words[i]) : (slice){&singles[i - COUNT_OF(words)], 1};
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, TINY_VOCAB);
    gguf_add_string(writer, "tokenizer.chat_template", slice_of(TEMPLATE));
}

test_path tiny_write(const char *name, tiny_kind kind, const char *damaged,
                     void (*add_words)(gguf_writer *writer)) {
    test_path path = scratch_path(name);
    tensor_list list = {0};
    list_tensor(&list, "", "token_embd", "", TINY_VOCAB, WIDTH);
    list_tensor(&list, "", kind == TINY_HYBRID ? "token_embd_norm" : "output_norm", "", 1, WIDTH);
    if (kind != TINY_WINDOWED) list_tensor(&list, "", "output", "", TINY_VOCAB, WIDTH);
    list_layer(&list, kind, "blk.0.", kind == TINY_HYBRID || kind == TINY_RECURRENT);
    list_layer(&list, kind, "blk.1.", false);
    if (kind == TINY_RECURRENT) list_mtp_block(&list, "blk.2.");

    keel_error err;
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    add_keys(writer, kind);
    (add_words ? add_words : add_vocabulary)(writer);
    for (const tiny_tensor *t = list.items; t < list.items + list.count; t++)
        gguf_add_tensor(writer, slice_of(t->name), TYPE_F32, 2, (size_t[]){t->cols, t->rows});
    for (const tiny_tensor *t = list.items; t < list.items + list.count; t++) {
        float weights[TINY_VOCAB * WIDTH];
        size_t count = t->rows * t->cols;
        random_tensor(TYPE_F32, t->rows, t->cols, t - list.items, weights);
        for (size_t i = 0; t->rows == 1 && i < count; i++) weights[i] += 1.5f;
        /* So slow that a state remembers all of a test's tokens. */
        for (size_t i = 0; !strcmp(t->name, DECAYS) && i < count; i++) weights[i] *= -0.001f;
        if (damaged && strcmp(damaged, t->name) == 0) weights[count - 1] = NAN;
        CHECK_OK(gguf_writer_write(writer, weights, count * sizeof *weights, &err));
    }
    CHECK_OK(gguf_writer_commit(writer, &err));
    return path;
}

tiny_model tiny_open(tiny_kind kind, const char *damaged) {
    test_path path = tiny_write("tiny.gguf", kind, damaged, NULL);
    keel_error err;
    tiny_model tiny = {0};
    CHECK_OK(gguf_open(path.text, &tiny.file, &err));
    CHECK_OK(model_open(tiny.file, &tiny.m, &err));
    CHECK_OK(device_open("reference", &(device_options){0}, &tiny.devices.cpu, &err));
    return tiny;
}

void tiny_move_to(tiny_model *tiny, device *dev) {
    if (getenv("KEEL_TEST_DEVICE")) {
        tiny->devices.gpus[tiny->devices.gpu_count++] = dev;
        tiny->devices.is_explicit = true;
    } else {
        device_close(tiny->devices.cpu);
        tiny->devices.cpu = dev;
    }
}

void tiny_close(tiny_model *tiny) {
    engine_free(tiny->e);
    devices_close(&tiny->devices);
    model_close(tiny->m);
    gguf_close(tiny->file);
}

engine_options tiny_options(size_t context, size_t batch, size_t sequences) {
    engine_options options = engine_defaults();
    options.context = context;
    options.batch = batch;
    options.sequences = sequences;
    return options;
}

keel_status tiny_try(tiny_model *tiny, engine_options options, keel_error *err) {
    engine_free(tiny->e);
    return engine_create(tiny->m, &tiny->devices, &options, &tiny->e, err);
}

void tiny_start(tiny_model *tiny, engine_options options) {
    keel_error err;
    CHECK_OK(tiny_try(tiny, options, &err));
}

void tiny_prompt(uint64_t seed, token_id *tokens, size_t count) {
    rng random = {seed};
    for (size_t i = 0; i < count; i++) tokens[i] = (token_id)rng_below(&random, TINY_VOCAB);
}
