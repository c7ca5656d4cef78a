/* The tensors are renamed one by one. Their shapes are checked when the projector is opened. */
#include "hub/convert/projector.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "hub/convert/config.h"
#include "hub/convert/safetensors.h"

typedef enum { IDEFICS3, GEMMA3, QWEN3VL, GEMMA4V } projector_kind;

/* With the defaults of its transformers class. */
static const struct {
    const char *name, *model_types;
    uint32_t layers, width, ffn_width, heads, patch, image;
} kinds[] = {
    [IDEFICS3] = {"idefics3", "idefics3 smolvlm", 12, 1152, 3072, 16, 32, 224},
    [GEMMA3] = {"gemma3", "gemma3", 12, 768, 3072, 12, 16, 224},
    [QWEN3VL] = {"qwen3vl_merger", "qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe qwen4_exp", 27, 1152,
                 4304, 16, 16, 0},
    [GEMMA4V] = {"gemma4v", "gemma4", 16, 768, 3072, 12, 16, 224},
};

typedef struct {
    const char *source, *name;
} renaming;

static const renaming outer_names[] = {
    {"embeddings.patch_embedding", "v.patch_embd"},
    {"patch_embed.proj", "v.patch_embd"},
    {"patch_embedder.input_proj", "v.patch_embd"},
    {"embeddings.position_embedding", "v.position_embd"},
    {"pos_embed", "v.position_embd"},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight"},
    {"post_layernorm", "v.post_ln"},
    {"merger.norm", "v.post_ln"},
    {"std_bias", "v.std_bias"},
    {"std_scale", "v.std_scale"},
    {"modality_projection.proj", "mm.model.fc"},
    {"mm_input_projection_weight", "mm.input_projection.weight"},
    {"mm_soft_emb_norm", "mm.soft_emb_norm"},
    {"embedding_projection", "mm.input_projection"},
    {"merger.linear_fc1", "mm.0"},
    {"merger.linear_fc2", "mm.2"},
    {0},
};

static const renaming layer_names[] = {
    {"layer_norm1", "ln1"},
    {"norm1", "ln1"},
    {"input_layernorm", "ln1"},
    {"layer_norm2", "ln2"},
    {"norm2", "ln2"},
    {"pre_feedforward_layernorm", "ln2"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"post_feedforward_layernorm", "ffn_post_norm"},
    {"layer_scalar", "out_scale.weight"},
    {"attn.qkv", "attn_qkv"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"attn.proj", "attn_out"},
    {"self_attn.out_proj", "attn_out"},
    {"self_attn.o_proj", "attn_out"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.fc1", "ffn_up"},
    {"mlp.linear_fc1", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.fc2", "ffn_down"},
    {"mlp.linear_fc2", "ffn_down"},
    {0},
};

static const renaming deep_names[] = {
    {"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}, {0}};

typedef struct {
    const conversion *job;
    projector_kind kind;
    json_t *config, *preprocessor, *processor;
    const json_t *tower;
    uint32_t layers, patch;
    safetensors stored;
    tensor_plan plan;
    uint8_t *kernel; /* Gemma 4's, in its new order */
} projector_job;

static bool find_kind(const json_t *json, projector_kind *kind) {
    slice type = text_of(member(json, "model_type"));
    for (*kind = 0; *kind < COUNT_OF(kinds); ++*kind)
        if (type.size && has_word(kinds[*kind].model_types, type))
            return json_is_object(member(json, "vision_config"));
    return false;
}

bool projector_is_described(const json_t *json) {
    return find_kind(json, &(projector_kind){0});
}

/* Keys */

static uint32_t either_count(settings_reader *reader, const json_t *json, const char *key,
                             const char *other, uint32_t usual) {
    return setting_count(reader, json, key, 1, setting_count(reader, json, other, 1, usual));
}

/* transformers 5 keeps these settings inside the processor's. */
static const json_t *picture_settings(const projector_job *p) {
    const json_t *inner = member(p->processor, "image_processor");
    return inner ? inner : p->preprocessor;
}

static void write_colours(const projector_job *p, const char *key, const char *source,
                          float usual) {
    const json_t *given = member(picture_settings(p), source);
    float colours[3];
    for (size_t c = 0; c < 3; c++)
        colours[c] = json_array_size(given) == 3
                         ? (float)json_number_value(json_array_get(given, c))
                         : usual;
    gguf_add_array(p->job->writer, key, GGUF_F32, colours, 3);
}

static void write_qwen_keys(const projector_job *p, settings_reader *reader) {
    gguf_writer *writer = p->job->writer;
    gguf_add_u32(writer, "clip.vision.spatial_merge_size",
                 setting_count(reader, p->tower, "spatial_merge_size", 1, 2));
    const json_t *deep = member(p->tower, "deepstack_visual_indexes");
    bool flags[MAX_LAYERS] = {0};
    for (size_t i = 0, layer; i < json_array_size(deep); i++)
        if (whole_number(json_array_get(deep, i), MAX_LAYERS - 1, &layer)) flags[layer] = true;
    gguf_add_array(writer, "clip.vision.is_deepstack_layers", GGUF_BOOL, flags,
                   MIN(p->layers, MAX_LAYERS));
}

/* The side of a token, in patches. */
static uint32_t read_merge(const projector_job *p, settings_reader *reader, uint32_t image) {
    if (p->kind == IDEFICS3) return setting_count(reader, p->config, "scale_factor", 1, 2);
    if (p->kind == GEMMA4V) return setting_count(reader, p->tower, "pooling_kernel_size", 1, 3);
    return image / p->patch /
           (uint32_t)sqrt(setting_count(reader, p->config, "mm_tokens_per_image", 1, 256));
}

static void write_own_keys(const projector_job *p, settings_reader *reader) {
    gguf_writer *writer = p->job->writer;
    double positions = setting_count(reader, p->tower, "num_position_embeddings", 1, 2304);
    uint32_t image = p->kind == QWEN3VL
                         ? (uint32_t)sqrt(positions) * p->patch
                         : setting_count(reader, p->tower, "image_size", 1, kinds[p->kind].image);
    gguf_add_u32(writer, "clip.vision.image_size", image);
    if (p->kind == QWEN3VL)
        write_qwen_keys(p, reader);
    else
        gguf_add_u32(writer, "clip.vision.projector.scale_factor", read_merge(p, reader, image));
    if (p->kind != IDEFICS3) return;
    const json_t *settings = picture_settings(p);
    uint32_t longest =
        setting_count(reader, member(settings, "size"), "longest_edge", 1, 4 * image);
    gguf_add_u32(writer, "clip.vision.preproc_image_size",
                 setting_flag(reader, settings, "do_image_splitting", true) ? longest : image);
}

static keel_status write_keys(projector_job *p, keel_error *err) {
    gguf_writer *writer = p->job->writer;
    folder_path path = folder_join(p->job->options->input, CONFIG_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    const json_t *tower = p->tower = member(p->config, "vision_config");
    p->layers = either_count(&reader, tower, "num_hidden_layers", "depth", kinds[p->kind].layers);
    p->patch = setting_count(&reader, tower, "patch_size", 1, kinds[p->kind].patch);
    gguf_add_string(writer, "general.architecture", slice_of("clip"));
    gguf_add_string(writer, "general.type", slice_of("mmproj"));
    gguf_add_bool(writer, "clip.has_vision_encoder", true);
    gguf_add_string(writer, "clip.projector_type", slice_of(kinds[p->kind].name));
    gguf_add_bool(writer, "clip.use_gelu", true);
    gguf_add_u32(writer, "clip.vision.block_count", p->layers);
    gguf_add_u32(writer, "clip.vision.patch_size", p->patch);
    gguf_add_u32(writer, "clip.vision.projection_dim",
                 setting_count(&reader, config_text_part(p->config), "hidden_size", 1, 0));
    gguf_add_u32(writer, "clip.vision.embedding_length",
                 setting_count(&reader, tower, "hidden_size", 1, kinds[p->kind].width));
    gguf_add_u32(writer, "clip.vision.feed_forward_length",
                 setting_count(&reader, tower, "intermediate_size", 1, kinds[p->kind].ffn_width));
    gguf_add_u32(
        writer, "clip.vision.attention.head_count",
        either_count(&reader, tower, "num_attention_heads", "num_heads", kinds[p->kind].heads));
    const char *epsilon = p->kind == GEMMA4V ? "rms_norm_eps" : "layer_norm_eps";
    gguf_add_f32(writer, "clip.vision.attention.layer_norm_epsilon",
                 (float)setting_positive(&reader, tower, epsilon, 1e-6));
    write_colours(p, "clip.vision.image_mean", "image_mean", p->kind == GEMMA4V ? 0 : 0.5f);
    write_colours(p, "clip.vision.image_std", "image_std", p->kind == GEMMA4V ? 1 : 0.5f);
    write_own_keys(p, &reader);
    const char *activation = p->kind == GEMMA4V ? "hidden_activation" : "hidden_act";
    if (member(tower, activation) &&
        !activation_has_name(ACTIVATION_GELU_TANH, text_of(member(tower, activation))))
        settings_unsupported(&reader, "the vision tower's %s must be gelu_pytorch_tanh",
                             activation);
    return reader.status;
}

/* Tensors */

static bool skip(const char **name, const char *start) {
    if (strncmp(*name, start, strlen(start)) != 0) return false;
    *name += strlen(start);
    return true;
}

/* False for a tensor of the language model or of sound, and for SigLIP's unused pooling head. */
static bool skip_root(const char **name) {
    static const char *const roots[] = {"vision_tower.", "vision_model.",          "visual.",
                                        "connector.",    "multi_modal_projector.", "embed_vision."};
    bool is_ours = false;
    (void)skip(name, "model.");
    for (size_t i = 0; i < COUNT_OF(roots); i++) is_ours |= skip(name, roots[i]);
    return is_ours && !skip(name, "head.");
}

static bool rename_tensor(const projector_job *p, const char *source, planned_tensor *tensor) {
    const renaming *row = outer_names;
    char scope[32] = "", *end;
    bool is_deep = skip(&source, "deepstack_merger_list.");
    if (is_deep || skip(&source, "encoder.layers.") || skip(&source, "blocks.")) {
        size_t layer = strtoul(source, &end, 10);
        const json_t *deep = json_array_get(member(p->tower, "deepstack_visual_indexes"), layer);
        if (*end != '.' || (is_deep && !whole_number(deep, MAX_LAYERS, &layer))) return false;
        snprintf(scope, sizeof scope, "v.%s.%u.", is_deep ? "deepstack" : "blk", (unsigned)layer);
        row = is_deep ? deep_names : layer_names;
        source = end + 1;
    }
    for (const char *rest = source; row->source; row++, rest = source) {
        if (!skip(&rest, row->source) || (*rest && *rest != '.')) continue;
        (void)skip(&rest, ".linear");
        return (size_t)snprintf(tensor->name, sizeof tensor->name, "%s%s%s", scope, row->name,
                                rest) < sizeof tensor->name;
    }
    return false;
}

static keel_status add_tensor(projector_job *p, const planned_tensor *tensor, tensor_part part,
                              keel_error *err) {
    TRY(tensor_plan_add(&p->plan, tensor, err));
    return tensor_plan_add_part(&p->plan, part, err);
}

/* Qwen's kernel spans two frames, and each becomes a tensor. */
static keel_status add_frames(projector_job *p, planned_tensor tensor, tensor_part part,
                              keel_error *err) {
    size_t bytes = type_row_bytes(part.type, part.row_weights), planes = part.rows / 2;
    const uint8_t *data = part.data;
    part.rows = 1;
    for (size_t frame = 0; frame < 2; frame++) {
        if (frame) snprintf(tensor.name, sizeof tensor.name, "v.patch_embd.weight.1");
        TRY(tensor_plan_add(&p->plan, &tensor, err));
        for (size_t plane = 0; plane < planes; plane++) {
            part.data = data + (2 * plane + frame) * bytes;
            TRY(tensor_plan_add_part(&p->plan, part, err));
        }
    }
    return KEEL_OK;
}

static keel_status add_kernel(projector_job *p, const stored_tensor *source, planned_tensor tensor,
                              keel_error *err) {
    size_t area = (size_t)p->patch * p->patch, size = type_row_bytes(source->type, 1);
    size_t weights = source->bytes / size, planes = 3 * source->dims[0];
    size_t frames = p->kind == QWEN3VL ? 2 : 1;
    if (p->kernel || weights % area || weights / area != planes * frames)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_OTHER_CONVERTER,
                    "tensor %.200s does not hold patches of %u pixels a side", source->name,
                    p->patch);
    tensor.dim_count = 4;
    memcpy(tensor.dims, (size_t[]){p->patch, p->patch, 3, source->dims[0]}, sizeof(size_t[4]));
    tensor_part part = {
        .data = source->data, .type = source->type, .rows = planes * frames, .row_weights = area};
    if (frames == 2) return add_frames(p, tensor, part, err);
    if (p->kind == GEMMA4V) {
        /* It has each pixel's colours together, and the file has a plane for each. */
        if (!(part.data = p->kernel = mem_alloc(weights, size)))
            return FAIL_MEMORY(err, "a tensor");
        for (size_t i = 0; i < weights; i++)
            memcpy(p->kernel + (i - i % (3 * area) + i % 3 * area + i / 3 % area) * size,
                   source->data + i * size, size);
    }
    return add_tensor(p, &tensor, part, err);
}

/* Only the matrices of products take the type that was asked for, and none has under 8 bits. */
static tensor_type type_for(const projector_job *p, const planned_tensor *tensor) {
    tensor_type asked = p->job->chosen->base;
    if (tensor->dim_count != 2 || strstr(tensor->name, "_embd") ||
        (p->kind == GEMMA3 && strstr(tensor->name, "input_projection")))
        return TYPE_F32;
    if (type_info_of(asked)->scheme.block_weights == 1) return asked;
    return tensor->dims[0] % 32 ? TYPE_F16 : TYPE_Q8_0;
}

static keel_status plan_tensor(projector_job *p, const stored_tensor *source, const char *name,
                               keel_error *err) {
    planned_tensor tensor = {.dim_count = 1, .dims = {1, 1, 1, 1}, .keeps_type = true};
    bool is_known = rename_tensor(p, name, &tensor) && source->is_float && source->bytes;
    if (is_known && strcmp(tensor.name, "v.patch_embd.weight") == 0)
        return add_kernel(p, source, tensor, err);
    if (!is_known || source->dim_count > 3)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_OTHER_CONVERTER,
                    "tensor %.200s is no part of a %s projector in floating point", source->name,
                    kinds[p->kind].name);
    for (size_t i = 0; i < source->dim_count; i++)
        tensor.dims[i] = source->dims[source->dim_count - 1 - i];
    tensor.dim_count = (int)MAX(source->dim_count, 1);
    tensor.type = type_for(p, &tensor);
    tensor_part part = {.data = source->data, .type = source->type, .is_mapped = true};
    part.row_weights = tensor.dims[0];
    part.rows = tensor.dims[1] * tensor.dims[2];
    if (strstr(tensor.name, "soft_emb_norm")) part.shift = part.scale = 1;
    return add_tensor(p, &tensor, part, err);
}

static keel_status convert(projector_job *p, keel_error *err) {
    const char *folder = p->job->options->input;
    TRY(folder_read_json(folder, CONFIG_FILE, &p->config, err));
    TRY(folder_read_json(folder, PREPROCESSOR_FILE, &p->preprocessor, err));
    TRY(folder_read_json(folder, PROCESSOR_FILE, &p->processor, err));
    if (!find_kind(p->config, &p->kind))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "give the folder of a Qwen3-VL or later Qwen, a Gemma 3 or 4, or a SmolVLM",
                    "%s has no projector that keel converts", folder);
    TRY(write_keys(p, err));
    TRY(safetensors_open(folder, p->job->options->output, &p->stored, err));
    for (size_t i = 0; i < p->stored.count; i++) {
        const char *name = p->stored.tensors[i].name;
        if (skip_root(&name)) TRY(plan_tensor(p, &p->stored.tensors[i], name, err));
    }
    if (!p->plan.count)
        return FAIL(err, KEEL_ERROR_FORMAT, "give the folder of the whole model",
                    "%s has the weights of only the language model", folder);
    return stream_tensors(p->job, &p->plan, err);
}

keel_status projector_convert(const conversion *job, keel_error *err) {
    projector_job p = {.job = job};
    keel_status status = convert(&p, err);
    tensor_plan_free(&p.plan);
    safetensors_close(&p.stored);
    mem_free(p.kernel);
    json_decref(p.processor);
    json_decref(p.preprocessor);
    json_decref(p.config);
    return status;
}
