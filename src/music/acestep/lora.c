#include "music/acestep/lora.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "hub/convert/safetensors.h"

#define PEFT_CONFIG "adapter_config.json"
#define SCOPE "decoder."
#define REMEDY_PLAIN "use a plain LoRA that was trained for ACE-Step 1.5's transformer"

enum { DOWN, UP, ALPHA, ROLES };

/* What is added to one linear module: alpha / rank * up * down. */
typedef struct {
    tensor_name stem; /* in the transformer's file */
    slice own_name;   /* in the adapter's, less any prefix */
    const stored_tensor *tensors[ROLES];
    float factor;
    bool is_taken;
} module;

struct lora {
    adapter hook;
    folder_path path;
    safetensors stored;
    module *modules;
    size_t count;
    name_map by_stem;
};

/* Names */

static bool take_prefix(slice *name, const char *prefix) {
    size_t size = strlen(prefix);
    if (!slice_starts_with(*name, slice_of(prefix))) return false;
    *name = (slice){name->data + size, name->size - size};
    return true;
}

static bool take_suffix(slice *name, const char *suffix) {
    if (!slice_ends_with(*name, slice_of(suffix))) return false;
    name->size -= strlen(suffix);
    return true;
}

/* Leaves the module's name. ROLES if the tensor has none in a LoRA. */
static int take_role(slice *name) {
    if (take_suffix(name, ".alpha")) return ALPHA;
    if (!take_suffix(name, ".weight")) return ROLES;
    take_suffix(name, ".default");
    if (take_suffix(name, ".lora_A") || take_suffix(name, ".lora_down")) return DOWN;
    return take_suffix(name, ".lora_B") || take_suffix(name, ".lora_up") ? UP : ROLES;
}

/* The authors' trainer wraps the decoder alone, and diffusers has its own names for attention. */
static tensor_name stem_of(slice name) {
    static const char *const renamed[][2] = {
        {".to_q", ".q_proj"}, {".to_k", ".k_proj"}, {".to_v", ".v_proj"}, {".to_out.0", ".o_proj"}};
    const char *end = "";
    for (size_t i = 0; !*end && i < COUNT_OF(renamed); i++)
        if (take_suffix(&name, renamed[i][0])) end = renamed[i][1];
    take_prefix(&name, SCOPE);
    tensor_name stem;
    snprintf(stem.text, sizeof stem.text, SCOPE "%.*s%s", (int)MIN(name.size, 120), name.data, end);
    return stem;
}

static keel_status add_tensor(lora *l, const stored_tensor *tensor, keel_error *err) {
    slice name = slice_of(tensor->name);
    if (!take_prefix(&name, "base_model.model.")) take_prefix(&name, "diffusion_model.");
    int role = take_role(&name);
    if (role == ROLES)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_PLAIN,
                    "%s has the tensor %.200s, which is no part of a LoRA: keel does not have "
                    "DoRA, LoKr or other kinds of adapter",
                    l->path.text, tensor->name);
    module *next = &l->modules[l->count];
    *next = (module){.stem = stem_of(name), .own_name = name};
    int32_t known = name_map_get(&l->by_stem, slice_of(next->stem.text));
    if (known < 0 && !name_map_put(&l->by_stem, slice_of(next->stem.text), (int32_t)l->count++))
        return FAIL_MEMORY(err, l->path.text);
    const stored_tensor **place = &(known < 0 ? next : &l->modules[known])->tensors[role];
    if (*place)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_PLAIN, "%s has both %.200s and %.200s",
                    l->path.text, (*place)->name, tensor->name);
    *place = tensor;
    return KEEL_OK;
}

/* Factors */

static void decode(const stored_tensor *tensor, float *floats) {
    size_t size = type_info_of(tensor->type)->block_bytes;
    for (size_t at = 0; at < tensor->bytes;) {
        uint64_t aligned[256];
        size_t bytes = MIN(tensor->bytes - at, sizeof aligned);
        memcpy(aligned, tensor->data + at, bytes);
        type_decode_row(tensor->type, aligned, bytes / size, floats + at / size);
        at += bytes;
    }
}

/* NaN unless it is one number. */
static double number_in(const stored_tensor *tensor) {
    if (tensor->is_float && tensor->bytes == type_info_of(tensor->type)->block_bytes) {
        float number;
        decode(tensor, &number);
        return number;
    }
    int64_t whole;
    if (strcmp(tensor->dtype, "I64") != 0 || tensor->bytes != sizeof whole) return NAN;
    memcpy(&whole, tensor->data, sizeof whole);
    return (double)whole;
}

/* PEFT's first pattern that is the end of the module's name, or else its lora_alpha. */
static const json_t *configured_alpha(json_t *config, slice name) {
    const char *pattern;
    json_t *alpha;
    json_object_foreach(json_object_get(config, "alpha_pattern"), pattern, alpha) {
        slice rest = name;
        if (take_suffix(&rest, pattern) && (!rest.size || take_suffix(&rest, "."))) return alpha;
    }
    return json_object_get(config, "lora_alpha");
}

static bool is_matrix(const stored_tensor *tensor) {
    return tensor && tensor->is_float && tensor->dim_count == 2 && tensor->bytes;
}

static keel_status settle_factor(const lora *l, module *m, json_t *config, keel_error *err) {
    const stored_tensor *down = m->tensors[DOWN], *up = m->tensors[UP];
    if (!is_matrix(down) || !is_matrix(up) || down->dims[0] != up->dims[1])
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_PLAIN,
                    "%s does not have two F32, F16 or BF16 matrices of one rank for %.*s",
                    l->path.text, SLICE_SHOWN(m->own_name));
    double rank = (double)down->dims[0], alpha = rank;
    if (m->tensors[ALPHA]) {
        alpha = number_in(m->tensors[ALPHA]);
    } else if (config) {
        const json_t *given = configured_alpha(config, m->own_name);
        alpha = json_is_number(given) ? json_number_value(given) : NAN;
    }
    if (!(fabs(alpha) < 1e9))
        return FAIL(err, KEEL_ERROR_FORMAT, "save the adapter again",
                    "%s: the alpha for %.*s is missing, or is no usable number", l->path.text,
                    SLICE_SHOWN(m->own_name));
    bool is_stabilized = json_is_true(json_object_get(config, "use_rslora"));
    m->factor = (float)(alpha / (is_stabilized ? sqrt(rank) : rank));
    return KEEL_OK;
}

/* Each of these would change the result, and leaves no tensor to tell by. */
static keel_status check_config(const char *folder, json_t *config, keel_error *err) {
    enum { MOST_PATTERNS = 1024 };
    folder_path path = folder_join(folder, PEFT_CONFIG);
    if (!config)
        return FAIL(err, KEEL_ERROR_IO, "copy it from where the adapter was saved",
                    "%s is missing, and it holds the adapter's lora_alpha", path.text);
    json_t *patterns = json_object_get(config, "alpha_pattern"), *value;
    bool is_plain = json_object_size(patterns) <= MOST_PATTERNS;
    const char *pattern;
    json_object_foreach(patterns, pattern, value) is_plain &= !strpbrk(pattern, "^$*+?|\\([{");
    if (!is_plain)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "spell out the modules' names in it",
                    "%s: alpha_pattern has a regular expression, or over %d names", path.text,
                    MOST_PATTERNS);
    const char *start = json_string_value(json_object_get(config, "init_lora_weights"));
    if (!start || !strcmp(start, "gaussian") || !strcmp(start, "eva") ||
        !strcmp(start, "orthogonal"))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "have PEFT save it as a plain LoRA",
                "%s: an adapter that starts from %.40s belongs to changed base weights", path.text,
                start);
}

static keel_status read_modules(lora *l, json_t *config, keel_error *err) {
    if (!l->stored.count)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_PLAIN, "%s has no tensors", l->path.text);
    l->modules = NEW_ARRAY(module, l->stored.count);
    if (!l->modules) return FAIL_MEMORY(err, l->path.text);
    for (size_t i = 0; i < l->stored.count; i++) TRY(add_tensor(l, &l->stored.tensors[i], err));
    for (size_t i = 0; i < l->count; i++) TRY(settle_factor(l, &l->modules[i], config, err));
    return KEEL_OK;
}

/* In the network */

static keel_status make_matrix(const gguf_file *file, const void *recipe, float *weights,
                               keel_error *err) {
    (void)file;
    (void)err;
    decode(recipe, weights);
    return KEEL_OK;
}

static value_id multiply(network *net, const char *stem, const char *suffix,
                         const stored_tensor *matrix, value_id x) {
    value_id weight = network_computed(net, name_with(stem, suffix).text, matrix->dims[0],
                                       matrix->dims[1], make_matrix, matrix, sizeof *matrix);
    return build_matmul(&net->b, weight, x);
}

static value_id add_term(void *self, network *net, const char *stem, value_id x, value_id y) {
    lora *l = self;
    int32_t index = name_map_get(&l->by_stem, slice_of(network_name(net, stem).text));
    if (index < 0 || network_failed(net)) return y;
    module *m = &l->modules[index];
    const stored_tensor *down = m->tensors[DOWN], *up = m->tensors[UP];
    m->is_taken = true;
    if (down->dims[1] != network_cols(net, x) || up->dims[0] != network_cols(net, y)) {
        error_set(&net->b.error, KEEL_ERROR_FORMAT,
                  "name the transformer that it was trained for in synth_model",
                  "%s adapts %s as %zu by %zu, but in this transformer it is %zu by %zu",
                  l->path.text, m->stem.text, up->dims[0], down->dims[1], network_cols(net, y),
                  network_cols(net, x));
        return y;
    }
    value_id thin = multiply(net, stem, ".lora_down", down, x);
    thin = build_scale(&net->b, thin, l->hook.scale * m->factor);
    value_id term = multiply(net, stem, ".lora_up", up, thin);
    return build_add(&net->b, term, y);
}

keel_status lora_check_taken(const lora *l, keel_error *err) {
    for (const module *m = l->modules; m < l->modules + l->count; m++)
        if (!m->is_taken)
            return FAIL(err, KEEL_ERROR_FORMAT,
                        "name the transformer that it was trained for in synth_model",
                        "%s adapts %.*s, which is no linear module of this transformer",
                        l->path.text, SLICE_SHOWN(m->own_name));
    return KEEL_OK;
}

const adapter *lora_adapter(const lora *l) {
    return &l->hook;
}

keel_status lora_open(const char *folder, const char *name, float scale, lora **opened,
                      keel_error *err) {
    lora *l = NEW(lora);
    if (!l) return FAIL_MEMORY(err, "the adapter");
    l->hook = (adapter){.scale = scale, .add_term = add_term, .user = l};
    l->path = folder_join(folder, name);
    json_t *config = NULL;
    keel_status status = safetensors_open_file(folder, name, &l->stored, err);
    if (status == KEEL_OK && strcmp(name, PEFT_WEIGHTS) == 0) {
        status = folder_read_json(folder, PEFT_CONFIG, &config, err);
        if (status == KEEL_OK) status = check_config(folder, config, err);
    }
    if (status == KEEL_OK) status = read_modules(l, config, err);
    json_decref(config);
    if (status == KEEL_OK)
        *opened = l;
    else
        lora_close(l);
    return status;
}

void lora_close(lora *l) {
    if (!l) return;
    name_map_free(&l->by_stem);
    mem_free(l->modules);
    safetensors_close(&l->stored);
    mem_free(l);
}
