#include "hub/convert/sampling.h"

#include <float.h>
#include <math.h>

#include "hub/convert/vocab.h"

/* The keys and their types are those of llama.cpp's converter. */
static const struct sampling_key {
    const char *key, *source;
    gguf_kind kind;
    double min, max;
} sampling_keys[] = {
    {"general.sampling.top_k", "top_k", GGUF_I32, 0, INT32_MAX},
    {"general.sampling.top_p", "top_p", GGUF_F32, 0, 1},
    {"general.sampling.min_p", "min_p", GGUF_F32, 0, 1},
    {"general.sampling.xtc_probability", "xtc_probability", GGUF_F32, 0, 1},
    {"general.sampling.xtc_threshold", "xtc_threshold", GGUF_F32, 0, 1},
    {"general.sampling.temp", "temperature", GGUF_F32, 0, FLT_MAX},
    {"general.sampling.penalty_last_n", "penalty_last_n", GGUF_I32, -1, INT32_MAX},
    {"general.sampling.penalty_repeat", "penalty_repeat", GGUF_F32, FLT_MIN, FLT_MAX},
    {"general.sampling.mirostat", "mirostat", GGUF_I32, 0, 2},
    {"general.sampling.mirostat_tau", "mirostat_tau", GGUF_F32, 0, FLT_MAX},
    {"general.sampling.mirostat_eta", "mirostat_eta", GGUF_F32, 0, FLT_MAX},
};

static void add_number(settings_reader *reader, const json_t *json, const struct sampling_key *row,
                       gguf_writer *writer) {
    const char *source = row->source;
    if (!strcmp(source, "temperature") && !setting_flag(reader, json, "do_sample", true)) {
        gguf_add_f32(writer, row->key, 0);
        return;
    }
    if (!strcmp(source, "penalty_repeat") && !member(json, source)) source = "repetition_penalty";
    const json_t *value = member(json, source);
    if (!value) return;
    double number = json_number_value(value);
    if (!strcmp(source, "top_k") && number == -1) number = 0; /* vLLM's way to turn it off */
    bool is_whole = row->kind == GGUF_I32;
    if (!json_is_number(value) || number < row->min || number > row->max ||
        (is_whole && number != floor(number)))
        settings_invalid(reader, "%s must be a %snumber from %g to %g", source,
                         is_whole ? "whole " : "", row->min, row->max);
    else if (is_whole)
        gguf_add_value(writer, row->key, GGUF_I32, &(int32_t){(int32_t)number});
    else
        gguf_add_f32(writer, row->key, (float)number);
}

keel_status sampling_convert(const char *folder, gguf_writer *writer, keel_error *err) {
    json_t *json;
    TRY(folder_read_json(folder, GENERATION_CONFIG_FILE, &json, err));
    folder_path path = folder_join(folder, GENERATION_CONFIG_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    if (json_is_string(member(json, "sequence")))
        gguf_add_string(writer, "general.sampling.sequence", text_of(member(json, "sequence")));
    for (size_t i = 0; i < COUNT_OF(sampling_keys); i++)
        add_number(&reader, json, &sampling_keys[i], writer);
    json_decref(json);
    return reader.status;
}
