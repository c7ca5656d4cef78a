/* run_acestep PART FILE OUTPUT INPUT... runs one of ACE-Step's networks. The output and
 * the inputs are files of raw numbers:
 *
 *     prompt            a request, in JSON; the tokens that ask for its codes come out
 *     writing           the same, for the tokens that ask for its lyrics and fields
 *     describing        codes; the tokens that ask for their description come out
 *     states, logits    tokens
 *     sketch            codes
 *     tokenize          frames; the digits before rounding come out, and then the codes
 *     condition         lyric rows, text rows
 *     velocities        condition, sketch, latents, time; both branches come out
 *
 * It runs on the CPU, or on $DEVICE, which the program $KEEL probes.
 */
#include <stdio.h>
#include <stdlib.h>

#include "music/acestep/prompts.h"
#include "music/acestep/synthesis.h"
#include "os/file.h"

enum { FIRST_INPUT = 4, MOST_INPUTS = 4, MOST_OUTPUTS = 1 << 20, SPARE_ROWS = 40 };

typedef struct {
    gguf_file *file;
    music_job job;
    strbuf inputs[MOST_INPUTS];
    ace_synthesis parts;
    ace_quantizer quantizer;
    ace_request request;
    token_list tokens;
    float *output;
    size_t output_count;
} trial;

static const void *input(const trial *t, int index) {
    return t->inputs[index].data;
}

static size_t input_rows(const trial *t, int index, size_t cols) {
    return t->inputs[index].size / sizeof(float) / cols;
}

static keel_status load(trial *t, runner *run, keel_error *err) {
    memory_room room = music_room(&t->job, 0);
    TRY(runner_place(run, &room, err));
    return runner_load(run, (progress_handler){0}, err);
}

static keel_status run_qwen(trial *t, bool wants_logits, keel_error *err) {
    TRY(ace_qwen_open(t->file, 0, &t->parts.text_encoder, err));
    language_model *lm = t->parts.text_encoder.model;
    size_t count = input_rows(t, 0, 1);
    language_options options = {.sequences = 1,
                                .context = count,
                                .heads = {{ACE_FIRST_CODE, wants_logits ? ACE_CODEBOOK : 0}},
                                .all_states = !wants_logits,
                                .name = "model"};
    TRY(language_plan(lm, &t->job, &options, err));
    TRY(language_load(lm, err));
    TRY(language_feed(lm, 0, input(t, 0), count, wants_logits ? NULL : t->output, err));
    t->output_count = wants_logits ? ACE_CODEBOOK : count * language_describe(lm)->width;
    if (!wants_logits) return KEEL_OK;
    float *logits;
    TRY(language_logits(lm, 0, 1, &logits, err));
    memcpy(t->output, logits, ACE_CODEBOOK * sizeof *logits);
    return KEEL_OK;
}

static keel_status spell_prompt(trial *t, slice kind, const tokenizer *tok, keel_error *err) {
    if (slice_is(kind, "describing"))
        return ace_describing_prompt(tok, input(t, 0), input_rows(t, 0, 1), &t->tokens, err);
    TRY(fields_open(&t->job.request, strbuf_slice(&t->inputs[0]), NULL, err));
    TRY(ace_request_read(&t->job.request, MUSIC_SONG, &t->request, err));
    if (slice_is(kind, "prompt")) return ace_codes_prompt(tok, &t->request.brief, &t->tokens, err);
    return ace_writing_prompt(tok, &t->request.brief, t->request.language.mode, &t->tokens, err);
}

static keel_status make_prompt(trial *t, slice kind, keel_error *err) {
    TRY(ace_qwen_open(t->file, 0, &t->parts.text_encoder, err));
    TRY(spell_prompt(t, kind, t->parts.text_encoder.tok, err));
    for (size_t i = 0; i < t->tokens.count; i++)
        t->output[t->output_count++] = (float)t->tokens.ids[i];
    return KEEL_OK;
}

static keel_status run_detokenizer(trial *t, const ace_config *config, keel_error *err) {
    ace_detokenizer *d = &t->parts.detokenizer;
    TRY(ace_detokenizer_create(config, d, err));
    TRY(load(t, d->run, err));
    size_t count = input_rows(t, 0, 1);
    t->output_count = count * config->frames_per_code * config->channels;
    return ace_detokenize(d, input(t, 0), count, t->output, &t->job, err);
}

static keel_status run_quantizer(trial *t, const ace_config *config, keel_error *err) {
    static int32_t codes[ACE_MAX_SECONDS * ACE_CODES_PER_SECOND];
    TRY(ace_quantizer_create(config, &t->quantizer, err));
    TRY(load(t, t->quantizer.run, err));
    size_t count = input_rows(t, 0, config->frames_per_code * config->channels);
    TRY(ace_quantize(&t->quantizer, input(t, 0), count, codes, t->output, &t->job, err));
    t->output_count = count * config->level_count;
    for (size_t i = 0; i < count; i++) t->output[t->output_count++] = (float)codes[i];
    return KEEL_OK;
}

static keel_status run_conditioner(trial *t, const ace_config *config, keel_error *err) {
    ace_conditioner *c = &t->parts.conditioner;
    TRY(ace_conditioner_create(config, ACE_MAX_TEXT_TOKENS, ACE_MAX_TEXT_TOKENS, c, err));
    TRY(load(t, c->run, err));
    ace_texts texts = {.lyrics = input(t, 0),
                       .text = input(t, 1),
                       .lyric_rows = input_rows(t, 0, c->text_width),
                       .text_rows = input_rows(t, 1, c->text_width)};
    t->output_count = ace_condition_rows(texts.lyric_rows, texts.text_rows) * c->width;
    return ace_condition(c, &texts, t->output, err);
}

static keel_status run_transformer(trial *t, const ace_config *config, keel_error *err) {
    ace_transformer *dit = &t->parts.transformer;
    ace_moment moment = {.sketch = input(t, 1),
                         .latents = input(t, 2),
                         .frames = input_rows(t, 1, config->channels)};
    float time;
    memcpy(&time, input(t, 3), sizeof time);
    ace_pass_size most = {.takes = 2,
                          .frames = moment.frames + SPARE_ROWS,
                          .all_frames = moment.frames + SPARE_ROWS,
                          .conditions = 2,
                          .condition_rows = ACE_MAX_TEXT_TOKENS};
    TRY(ace_transformer_create(config, NULL, most, dit, err));
    TRY(load(t, dit->run, err));
    ace_condition_states condition = {.states = input(t, 0),
                                      .rows = input_rows(t, 0, dit->condition_width)};
    TRY(ace_transformer_condition(dit, &condition, 1, err));
    for (ace_branch branch = ACE_CONDITIONED; branch <= ACE_UNCONDITIONED; branch++) {
        moment.velocities[branch] = t->output + t->output_count;
        TRY(ace_transformer_run(dit, &moment, 1, time, branch, err));
        t->output_count += moment.frames * config->channels;
    }
    return KEEL_OK;
}

static keel_status run_part(trial *t, slice part, keel_error *err) {
    if (has_word("prompt writing describing", part)) return make_prompt(t, part, err);
    if (slice_is(part, "states") || slice_is(part, "logits"))
        return run_qwen(t, slice_is(part, "logits"), err);
    const ace_config *config = &t->parts.config;
    TRY(ace_config_read(t->file, &t->parts.config, err));
    if (slice_is(part, "sketch")) return run_detokenizer(t, config, err);
    if (slice_is(part, "tokenize")) return run_quantizer(t, config, err);
    return (slice_is(part, "condition") ? run_conditioner : run_transformer)(t, config, err);
}

static keel_status run(trial *t, int argc, char **argv, device_set *devices, keel_error *err) {
    for (int i = FIRST_INPUT; i < argc; i++)
        TRY(file_read(argv[i], GIB, &t->inputs[i - FIRST_INPUT], err));
    TRY(gguf_open(argv[2], &t->file, err));
    const char *name = getenv("DEVICE");
    device_request request = {.names = name ? name : "cpu", .helper = getenv("KEEL")};
    TRY(devices_open(&request, devices, err));
    TRY(run_part(t, slice_of(argv[1]), err));
    FILE *out = fopen(argv[3], "wb");
    if (!out) return FAIL_FILE(err, "write", argv[3]);
    fwrite(t->output, sizeof *t->output, t->output_count, out);
    return fclose(out) == 0 ? KEEL_OK : FAIL_FILE(err, "write", argv[3]);
}

int main(int argc, char **argv) {
    if (argc <= FIRST_INPUT || argc > FIRST_INPUT + MOST_INPUTS) return 2;
    static float output[MOST_OUTPUTS];
    device_set devices = {0};
    music_order order = {.offload.layers = LAYERS_AUTO};
    trial t = {.job = {.order = &order, .devices = &devices}, .output = output};
    keel_error err;
    bool failed = run(&t, argc, argv, &devices, &err) != KEEL_OK;
    if (failed) fprintf(stderr, "%s\n", err.cause);
    ace_synthesis_close(&t.parts);
    runner_free(t.quantizer.run);
    ace_request_free(&t.request);
    fields_close(&t.job.request);
    token_list_free(&t.tokens);
    devices_close(&devices);
    gguf_close(t.file);
    for (size_t i = 0; i < MOST_INPUTS; i++) strbuf_free(&t.inputs[i]);
    return failed;
}
