#include "cli/adjust.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/parse.h"
#include "gguf/edit.h"
#include "model/architectures.h"

typedef struct {
    char text[4096];
} item_text;

typedef keel_status item_handler(void *user, char *item, keel_error *err);

/* Each value may be several, with commas between them. */
static keel_status each_item(const text_list *values, item_handler *handle, void *user,
                             keel_error *err) {
    for (size_t i = 0; i < values->count; i++) {
        for (slice rest = slice_of(values->items[i]), part; take_part(&rest, ',', &part);) {
            item_text item;
            if (part.size >= sizeof item.text)
                return FAIL_USAGE(err, "shorten it", "'%.*s' is too long", SLICE_SHOWN(part));
            snprintf(item.text, sizeof item.text, "%.*s", (int)part.size, part.data);
            TRY(handle(user, item.text, err));
        }
    }
    return KEEL_OK;
}

static bool read_real(const char *text, float *number) {
    char *end;
    *number = strtof(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool set_typed(gguf_file *file, const char *key, const char *type, const char *value) {
    char *end;
    errno = 0;
    int64_t integer = strtoll(value, &end, 10);
    bool is_integer = end != value && !*end && !errno, flag = strcmp(value, "true") == 0;
    float real;
    if (strcmp(type, "int") == 0 && is_integer)
        gguf_set_number(file, key, GGUF_I64, &integer);
    else if (strcmp(type, "float") == 0 && read_real(value, &real))
        gguf_set_f32(file, key, real);
    else if (strcmp(type, "bool") == 0 && (flag || strcmp(value, "false") == 0))
        gguf_set_number(file, key, GGUF_BOOL, &flag);
    else if (strcmp(type, "str") == 0)
        gguf_set_string(file, key, slice_of(value));
    else
        return false;
    return true;
}

static keel_status override_key(void *file, char *item, keel_error *err) {
    char *type = strchr(item, '='), *value = type ? strchr(type, ':') : NULL;
    if (value && type != item) {
        *type = *value = '\0';
        if (set_typed(file, item, type + 1, value + 1)) return KEEL_OK;
        *type = '=', *value = ':';
    }
    return FAIL_USAGE(err, "give KEY=TYPE:VALUE, where TYPE is int, float, bool or str",
                      "--override-kv cannot take '%.200s'", item);
}

static void set_if_given(gguf_file *file, const key_reader *names, const char *suffix,
                         double value) {
    if (value > 0) gguf_set_f32(file, key_name(names, suffix).text, (float)value);
}

/* With YaRN, the model is then good for its original context times the scale. */
static keel_status lengthen_context(gguf_file *file, const key_reader *names, double scale,
                                    keel_error *err) {
    key_text trained = key_name(names, "context_length");
    key_text first = key_name(names, "rope.scaling.original_context_length");
    slice type;
    uint32_t context, original;
    TRY(gguf_get_string_or(file, key_name(names, "rope.scaling.type").text, "", &type, err));
    if (scale <= 1 || !slice_is(type, "yarn")) return KEEL_OK;
    TRY(gguf_get_uint(file, trained.text, 1, UINT32_MAX, &context, err));
    TRY(gguf_get_uint_or(file, first.text, 0, UINT32_MAX, 0, &original, err));
    if (!original) original = context;
    gguf_set_u32(file, first.text, original);
    gguf_set_u32(file, trained.text, (uint32_t)fmin(round(original * scale), MAX_CONTEXT));
    return KEEL_OK;
}

static keel_status override_rope(const adjust_flags *flags, gguf_file *file, keel_error *err) {
    static const char *const scalings[] = {
        [SCALING_NONE] = "none", [SCALING_LINEAR] = "linear", [SCALING_YARN] = "yarn"};
    const architecture *arch;
    /* model_open says what is wrong with any other file. */
    if (model_architecture(file, &arch, err) != KEEL_OK) return KEEL_OK;
    if (flags->rope_base > 0 && flags->rope_base < MIN_ROPE_BASE)
        return FAIL_USAGE(err, "give 0 for the model's own, or 2 or more", "--rope-freq-base is %g",
                          flags->rope_base);
    double scale = flags->frequency_scale > 0 ? 1 / flags->frequency_scale : flags->rope_scale;
    if (scale > MAX_CONTEXT)
        return FAIL_USAGE(err, "give a larger one", "--rope-freq-scale is %g",
                          flags->frequency_scale);
    const key_reader names = {.architecture = arch->name};
    if (flags->scaling != SCALING_OWN)
        gguf_set_string(file, key_name(&names, "rope.scaling.type").text,
                        slice_of(scalings[flags->scaling]));
    if (flags->original_context)
        gguf_set_u32(file, key_name(&names, "rope.scaling.original_context_length").text,
                     (uint32_t)flags->original_context);
    if (flags->extrapolation >= 0)
        gguf_set_f32(file, key_name(&names, "rope.scaling.yarn_ext_factor").text,
                     (float)flags->extrapolation);
    set_if_given(file, &names, "rope.freq_base", flags->rope_base);
    set_if_given(file, &names, "rope.scaling.factor", scale);
    set_if_given(file, &names, "rope.scaling.attn_factor", flags->magnitude);
    set_if_given(file, &names, "rope.scaling.yarn_beta_fast", flags->beta_fast);
    set_if_given(file, &names, "rope.scaling.yarn_beta_slow", flags->beta_slow);
    return lengthen_context(file, &names, scale, err);
}

static keel_status add_adapter(void *m, char *path, keel_error *err) {
    return model_add_adapter(m, path, 1, err);
}

static keel_status add_scaled_adapter(void *m, char *item, keel_error *err) {
    char *colon = strrchr(item, ':');
    float scale;
    if (!colon || !read_real(colon + 1, &scale))
        return FAIL_USAGE(err, "give FILE:SCALE, as in adapter.gguf:0.5",
                          "--lora-scaled cannot take '%.200s'", item);
    *colon = '\0';
    return model_add_adapter(m, item, scale, err);
}

keel_status open_adjusted_model(const adjust_flags *flags, gguf_file *file, model **opened,
                                keel_error *err) {
    TRY(each_item(&flags->keys, override_key, file, err));
    TRY(override_rope(flags, file, err));
    TRY(gguf_edits_finish(file, err));
    keel_status status = model_open(file, opened, err);
    if (status == KEEL_ERROR_FORMAT && flags->keys.count)
        error_remedy(err, "check --override-kv, or leave it out");
    TRY(status);
    TRY(each_item(&flags->adapters, add_adapter, *opened, err));
    return each_item(&flags->scaled_adapters, add_scaled_adapter, *opened, err);
}
