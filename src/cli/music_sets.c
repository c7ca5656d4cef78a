#include "cli/music_sets.h"

#include <stdio.h>

#define FILES(...) ((const char *const[]){__VA_ARGS__, NULL})

#define ACESTEP_CPP(text, language, diffusion)                   \
    FILES("vae-BF16.gguf", "Qwen3-Embedding-0.6B-" text ".gguf", \
          "acestep-v15-turbo-" diffusion ".gguf", "acestep-5Hz-lm-4B-" language ".gguf")

/* The request's fields that name those files. */
static const char *const acestep_fields[ACESTEP_FILES] = {"vae", NULL, "synth_model", "lm_model"};

#define AUDIO_CPP(language, depth, flow)                                                     \
    FILES("config/language_model.json", "config/rvq_depth_decoder.json",                     \
          "config/condition_encoder.json", "config/transformer.json", "config/vocoder.json", \
          "tokenizer/tokenizer.json", "condition_encoder.gguf", "vocoder.gguf",              \
          "language_model_" language ".gguf", "rvq_depth_decoder_" depth ".gguf",            \
          "transformer_" flow ".gguf")

#define MINIMAXMUSIC_CPP(language, depth, flow)                                           \
    FILES("MiniMax-Music3-condition_encoder-F32.gguf", "MiniMax-Music3-vocoder-F32.gguf", \
          "MiniMax-Music3-language_model-" language ".gguf",                              \
          "MiniMax-Music3-rvq_depth_decoder-" depth ".gguf",                              \
          "MiniMax-Music3-transformer-" flow ".gguf")

/* Each program's own default comes first. Not every part is published in every type. */
static const hub_set published[] = {
    {"Q8_0", ACESTEP_CPP("Q8_0", "Q8_0", "Q8_0")},
    {"Q6_K", ACESTEP_CPP("Q8_0", "Q6_K", "Q6_K")},
    {"Q5_K_M", ACESTEP_CPP("Q8_0", "Q5_K_M", "Q5_K_M")},
    {"Q4_K_M", ACESTEP_CPP("Q8_0", "Q5_K_M", "Q4_K_M")},
    {"BF16", ACESTEP_CPP("BF16", "BF16", "BF16")},

    {"Q4_0", AUDIO_CPP("q4_0", "q8_0", "q4_0")},
    {"Q8_0", AUDIO_CPP("q8_0", "q8_0", "q8_0")},
    {"BF16", AUDIO_CPP("bf16", "bf16", "bf16")},

    {"Q8_0", MINIMAXMUSIC_CPP("Q8_0", "Q8_0", "Q8_0")},
    {"Q6_K", MINIMAXMUSIC_CPP("Q6_K", "Q8_0", "Q6_K")},
    {"Q5_K_M", MINIMAXMUSIC_CPP("Q5_K_M", "Q8_0", "Q5_K_M")},
    {"Q4_K_M", MINIMAXMUSIC_CPP("Q5_K_M", "Q8_0", "Q4_K_M")},
    {"BF16", MINIMAXMUSIC_CPP("BF16", "BF16", "F32")},
    {0},
};
_Static_assert(COUNT_OF(published) == MUSIC_SETS + 1, "MUSIC_SETS counts the published sets");

/* Empty unless it is a string: music_open reports a field of the wrong type. */
static slice text_of(const json_t *request, const char *field) {
    const char *text = field ? json_string_value(json_object_get(request, field)) : NULL;
    return slice_of(text ? text : "");
}

void music_sets_for(const json_t *request, music_goal goal, bool no_lm, music_sets *sets) {
    *sets = (music_sets){0};
    memcpy(sets->all, published, sizeof published);
    slice task = text_of(request, "task_type");
    bool skips_lm = no_lm || (task.size && !slice_is(task, "text2music")) ||
                    json_is_true(json_object_get(request, "no_lm")) ||
                    !slice_is_blank(text_of(request, "audio_codes"));
    skips_lm &= goal == MUSIC_SONG;
    for (size_t file = 0; file < (size_t)ACESTEP_FILES - skips_lm; file++) {
        slice name = text_of(request, acestep_fields[file]);
        snprintf(sets->named[file], sizeof sets->named[file], "%s%s", name.data,
                 slice_ends_with(name, slice_of(".gguf")) ? "" : ".gguf");
        for (size_t set = 0; set < ACESTEP_SETS; set++)
            sets->files[set][file] = name.size ? sets->named[file] : published[set].files[file];
    }
    for (size_t set = 0; set < ACESTEP_SETS; set++) sets->all[set].files = sets->files[set];
}
