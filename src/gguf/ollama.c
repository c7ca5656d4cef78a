/* Ollama's own converter named some keys and tensors otherwise than llama.cpp's, and left some out.
 * Opening a file gives them llama.cpp's names, so that no other code need know. */
#include <stdio.h>

#include "gguf/edit.h"
#include "gguf/shard.h"

typedef struct {
    gguf_file *file;
    const char *architecture;
} translation;

typedef struct {
    char text[96];
} key_text;

static key_text key_of(const translation *t, const char *suffix) {
    key_text key;
    snprintf(key.text, sizeof key.text, "%s.%s", t->architecture, suffix);
    return key;
}

static bool has_key(const translation *t, const char *suffix) {
    return gguf_find_value(t->file, key_of(t, suffix).text) != NULL;
}

/* Zero if it is absent, or is not one number. */
static double number_of(const translation *t, const char *suffix) {
    const gguf_value *value = gguf_find_value(t->file, key_of(t, suffix).text);
    return value && !value->is_array && value->kind != GGUF_STRING ? gguf_number_at(value, 0) : 0;
}

static void rename_key(const translation *t, const char *from, const char *to) {
    if (has_key(t, from)) gguf_rename_keys(t->file, key_of(t, from).text, key_of(t, to).text);
}

static void drop_key(const translation *t, const char *suffix) {
    gguf_drop_key(t->file, key_of(t, suffix).text);
}

static void give_default(const translation *t, const char *suffix, float value) {
    if (!has_key(t, suffix)) gguf_set_f32(t->file, key_of(t, suffix).text, value);
}

static void give_scaling(const translation *t, const char *type) {
    const char *suffix = "rope.scaling.type";
    if (!has_key(t, suffix)) gguf_set_string(t->file, key_of(t, suffix).text, slice_of(type));
}

/* Counted from the innermost, of the first of a few layers that has the tensor. Zero if none has.
 */
static uint32_t side_of(const translation *t, const char *name, int side) {
    for (int layer = 0; layer < 8; layer++) {
        char full[96];
        snprintf(full, sizeof full, "blk.%d.%s", layer, name);
        const gguf_tensor *tensor = gguf_find_tensor(t->file, full);
        if (tensor) return (uint32_t)MIN(tensor->dims[side], UINT32_MAX);
    }
    return 0;
}

static void rename_architecture(translation *t, const char *name) {
    key_text from = key_of(t, "");
    t->architecture = name;
    gguf_rename_keys(t->file, from.text, key_of(t, "").text);
    gguf_set_string(t->file, "general.architecture", slice_of(name));
}

static void rename_yarn_keys(const translation *t) {
    rename_key(t, "rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
    rename_key(t, "rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
    rename_key(t, "rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor");
}

static bool is_ollamas_gemma3(const translation *t) {
    return has_key(t, "mm.tokens_per_image") || has_key(t, "vision.block_count") ||
           has_key(t, "rope.global.freq_base") || has_key(t, "rope.local.freq_base") ||
           gguf_find_value(t->file, "tokenizer.ggml.add_padding_token") ||
           gguf_find_value(t->file, "tokenizer.ggml.add_unknown_token") ||
           !has_key(t, "attention.layer_norm_rms_epsilon");
}

static void translate_embedding_gemma(translation *t) {
    rename_architecture(t, "gemma-embedding");
    gguf_rename_tensors(t->file, "dense.0.weight", "dense_2.weight");
    gguf_rename_tensors(t->file, "dense.1.weight", "dense_3.weight");
    gguf_rename_tensors(t->file, "norm.weight", "output_norm.weight");
}

static void translate_gemma3(translation *t) {
    if (gguf_find_tensor(t->file, "dense.0.weight")) translate_embedding_gemma(t);
    if (!is_ollamas_gemma3(t)) return;
    /* The first converter wrote Gemma 2's cap where the config had none. */
    if (has_key(t, "rope.global.freq_base") && number_of(t, "final_logit_softcapping") == 30)
        drop_key(t, "final_logit_softcapping");
    rename_key(t, "rope.global.freq_base", "rope.freq_base");
    rename_key(t, "rope.local.freq_base", "rope.freq_base_swa");
    rename_yarn_keys(t);
    give_default(t, "attention.layer_norm_rms_epsilon", 1e-6f);
    give_default(t, "rope.freq_base", 1e6f);
    /* All but the smallest models are stretched. */
    if (number_of(t, "context_length") >= 131072) {
        give_scaling(t, "linear");
        give_default(t, "rope.scaling.factor", 8);
    }
    /* The vocabulary may end in a token for pictures, which has no embedding. */
    const gguf_tensor *embedding = gguf_find_tensor(t->file, "token_embd.weight");
    const char *const lists[] = {"tokenizer.ggml.tokens", "tokenizer.ggml.scores",
                                 "tokenizer.ggml.token_type"};
    for (size_t i = 0; embedding && i < COUNT_OF(lists); i++)
        gguf_shorten_array(t->file, lists[i], embedding->dims[1]);
}

static void translate_gemma4(translation *t) {
    gguf_rename_tensors(t->file, "ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
}

static void translate_gpt_oss(translation *t) {
    /* The first files have the gate's rows and the up's in turn, under the name of another order.
     */
    if (side_of(t, "ffn_gate_up_exps.weight", 0)) return;
    rename_architecture(t, "gpt-oss");
    give_scaling(t, "yarn");
    uint32_t width = side_of(t, "ffn_gate_exps.weight", 1);
    if (width) gguf_set_u32(t->file, key_of(t, "expert_feed_forward_length").text, width);
    gguf_set_string(t->file, "tokenizer.ggml.pre", slice_of("gpt-4o"));
    gguf_rename_tensors(t->file, "attn_out.weight", "attn_output.weight");
    gguf_rename_tensors(t->file, "attn_out.bias", "attn_output.bias");
    gguf_rename_tensors(t->file, "attn_sinks", "attn_sinks.weight");
    gguf_rename_tensors(t->file, "ffn_norm.weight", "post_attention_norm.weight");
}

/* Its two pairs of keys for the sizes of heads have each other's meanings. */
static void translate_glm(translation *t) {
    rename_architecture(t, "deepseek2");
    drop_key(t, "attention.key_length_mla");
    drop_key(t, "attention.value_length_mla");
    rename_key(t, "attention.key_length", "attention.key_length_mla");
    rename_key(t, "attention.value_length", "attention.value_length_mla");
    gguf_set_string(t->file, "tokenizer.ggml.pre", slice_of("glm4"));
}

static void translate_lfm2(translation *t) {
    if (!gguf_find_tensor(t->file, "output_norm.weight")) return;
    gguf_rename_tensors(t->file, "output_norm.weight", "token_embd_norm.weight");
    gguf_set_string(t->file, "tokenizer.ggml.pre", slice_of("lfm2"));
    /* The key has the config's width, from before the model adjusts it. */
    uint32_t width = side_of(t, "ffn_gate.weight", 1);
    if (width) gguf_set_u32(t->file, key_of(t, "feed_forward_length").text, width);
}

static void translate_llama(translation *t) {
    if (number_of(t, "attention.head_dim") == number_of(t, "attention.key_length"))
        drop_key(t, "attention.head_dim");
}

static void translate_mistral3(translation *t) {
    rename_yarn_keys(t);
    rename_key(t, "rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier");
    rename_key(t, "rope.scaling_beta", "attention.temperature_scale");
    if (number_of(t, "rope.scaling.mscale") == 1) drop_key(t, "rope.scaling.mscale");
}

static void translate_qwen(translation *t) {
    gguf_rename_tensors(t->file, "ssm_dt", "ssm_dt.bias");
    rename_key(t, "rope.mrope_section", "rope.dimension_sections");
    rename_key(t, "norm_top_k_prob", "expert_weights_norm");
    if (number_of(t, "rope.mrope_interleaved") == 1) drop_key(t, "rope.mrope_interleaved");
}

static void translate_nemotron(translation *t) {
    gguf_rename_tensors(t->file, "ffn_latent_in.weight", "ffn_latent_down.weight");
    gguf_rename_tensors(t->file, "ffn_latent_out.weight", "ffn_latent_up.weight");
}

static void translate_omni(translation *t) {
    rename_architecture(t, number_of(t, "expert_count") > 0 ? "nemotron_h_moe" : "nemotron_h");
    translate_nemotron(t);
}

static const struct {
    const char *architecture;
    void (*translate)(translation *t);
} translators[] = {
    {"gemma3", translate_gemma3},
    {"gemma4", translate_gemma4},
    {"glm4moelite", translate_glm},
    {"gptoss", translate_gpt_oss},
    {"lfm2", translate_lfm2},
    {"lfm2moe", translate_lfm2},
    {"llama", translate_llama},
    {"mistral3", translate_mistral3},
    {"nemotron_h_moe", translate_nemotron},
    {"nemotron_h_omni", translate_omni},
    {"qwen35", translate_qwen},
    {"qwen35moe", translate_qwen},
    {"qwen3next", translate_qwen},
};

keel_status translate_ollamas_names(gguf_file *file, keel_error *err) {
    const gguf_value *value = gguf_find_value(file, "general.architecture");
    /* An adapter has its model's architecture, and none of its keys. */
    if (!value || value->is_array || value->kind != GGUF_STRING ||
        gguf_find_value(file, "adapter.type"))
        return KEEL_OK;
    slice name = gguf_next_string(value, &(size_t){0});
    for (size_t i = 0; i < COUNT_OF(translators); i++)
        if (slice_is(name, translators[i].architecture))
            translators[i].translate(&(translation){file, translators[i].architecture});
    return gguf_edits_finish(file, err);
}
