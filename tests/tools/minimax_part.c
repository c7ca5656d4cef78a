/* minimax_part FOLDER REQUEST DEVICE PART [NUMBER] runs one part of MiniMax Music 3, as `keel
 * music` opens it for the request. A network reads F32 from standard input, and writes F32 to
 * standard output. It runs twice, with other inputs in between, and both results are written.
 *
 *   clean       texts that end in NUL -> each as a caption and as lyrics, likewise
 *   language    embeddings -> for each sequence the prompt's states; each step's; the last logits
 *   depth       two states, then embeddings -> for each step, the state and the logits
 *   condition   frames of hidden states -> the condition
 *   flow        latents, then the condition -> the velocities at the time NUMBER
 *   plan        logs the plan for a card that has NUMBER bytes free */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "music/minimax/prompt.h"
#include "music/minimax/song.h"
#include "os/file.h"

typedef struct {
    minimax_song *song;
    float *input, *output;
    size_t count; /* of the input */
    double number;
    bool shown;
} trial;

enum { MOST_OUTPUTS = 1 << 20 };

static void print_log(void *user, log_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s%s\n", level == LOG_WARNING ? "warning: " : "", line);
}

static void show(const trial *t, const float *values, size_t count) {
    if (t->shown) fwrite(values, sizeof *values, count, stdout);
}

static keel_status run_language(const trial *t, keel_error *err) {
    language_model *lm = t->song->lm;
    size_t width = language_describe(lm)->width, sequences = t->song->depth.sequences;
    token_list prompt = {0};
    keel_status status = token_list_append(&prompt, t->song->prompt.ids, t->song->prompt.count)
                             ? KEEL_OK
                             : FAIL_MEMORY(err, "the prompt");
    for (size_t i = 0; status == KEEL_OK && i < sequences; i++, blank_prompt(&prompt)) {
        language_clear(lm, i);
        status = language_feed(lm, i, prompt.ids, prompt.count, t->output, err);
        show(t, t->output, prompt.count * width);
    }
    token_list_free(&prompt);
    TRY(status);
    for (size_t at = 0; at < t->count; at += width) {
        const language_input inputs[] = {{.sequence = 0, .embedding = t->input + at},
                                         {.sequence = 1, .embedding = t->input + at}};
        TRY(language_step(lm, inputs, sequences, err));
        show(t, language_states(lm), sequences * width);
    }
    float *logits;
    TRY(language_logits(lm, 0, sequences, &logits, err));
    show(t, logits, sequences * semantic_head().count);
    return KEEL_OK;
}

static keel_status run_depth(const trial *t, keel_error *err) {
    depth_decoder *d = &t->song->depth;
    for (size_t book = 1; book < d->config.codebooks; book++) {
        TRY(depth_step(d, book, 1, t->input, t->input + (book + 1) * d->config.width, err));
        show(t, d->state, d->config.width);
        show(t, d->logits, d->sequences * d->config.codes);
    }
    return KEEL_OK;
}

static keel_status run_condition(const trial *t, keel_error *err) {
    condition_encoder *c = &t->song->condition;
    size_t books = t->song->config.depth.codebooks, frames = t->count / books / c->width;
    float *mixed = t->output, *condition = mixed + frames * c->width;
    memset(mixed, 0, frames * c->width * sizeof(float));
    for (size_t i = 0; i < frames * books; i++)
        condition_mix(c, i % books, t->input + i * c->width, mixed + i / books * c->width);
    TRY(condition_encode(c, mixed, frames, condition, err));
    show(t, condition, latents_of(&c->config, frames) * c->output_width);
    return KEEL_OK;
}

/* The second result comes from the condition that was written for the first. */
static keel_status run_flow(const trial *t, keel_error *err) {
    flow_transformer *f = &t->song->flow;
    size_t channels = f->config.channels;
    size_t latents = t->count / (channels + f->config.condition_width);
    flow_window window = {.latents = latents,
                          .condition = t->input + latents * channels,
                          .x = t->input,
                          .velocity = t->output};
    if (!f->window_count) TRY(flow_begin(f, &window, 1, err));
    TRY(flow_velocity(f, (float)t->number, err));
    show(t, t->output, f->sequences * latents * channels);
    return KEEL_OK;
}

static keel_status load(music_job *job, runner *run, keel_error *err) {
    minimax_song *song = job->song;
    memory_room room = music_room(job, 0);
    if (run) {
        TRY(runner_place(run, &room, err));
        return runner_load(run, (progress_handler){0}, err);
    }
    language_options options = {.sequences = song->depth.sequences,
                                .context = 512,
                                .heads = {semantic_head()},
                                .all_states = true,
                                .name = "language model"};
    TRY(language_plan(song->lm, job, &options, err));
    return language_load(song->lm, err);
}

static keel_status run_network(music_job *job, const char *name, trial *t, keel_error *err) {
    minimax_song *song = t->song = job->song;
    const struct {
        const char *name;
        runner *run;
        keel_status (*compute)(const trial *t, keel_error *err);
    } parts[] = {{"depth", song->depth.run, run_depth},
                 {"condition", song->condition.run, run_condition},
                 {"flow", song->flow.run, run_flow},
                 {"language", NULL, run_language}};
    size_t i = 0;
    while (parts[i].run && strcmp(parts[i].name, name) != 0) i++;
    TRY(load(job, parts[i].run, err));
    for (int round = 0; round < 3; round++) {
        t->shown = round != 1;
        TRY(parts[i].compute(t, err));
        for (size_t j = 0; j < t->count; j++) t->input[j] = -t->input[j];
    }
    return KEEL_OK;
}

static keel_status clean_all(slice texts, keel_error *err) {
    for (const char *at = texts.data; at < texts.data + texts.size; at += strlen(at) + 1) {
        for (int lyrics = 0; lyrics < 2; lyrics++) {
            strbuf cleaned = {0};
            keel_status status =
                (lyrics ? clean_lyrics : clean_caption)(slice_of(at), &cleaned, err);
            fwrite(strbuf_string(&cleaned), 1, cleaned.size + 1, stdout);
            strbuf_free(&cleaned);
            TRY(status);
        }
    }
    return KEEL_OK;
}

static keel_status run(char **words, music_order *order, music_job **job, device_set *devices,
                       strbuf *input, float *output, keel_error *err) {
    TRY(file_read_stdin(GIB, input, err));
    if (strcmp(words[3], "clean") == 0) return clean_all(strbuf_slice(input), err);
    TRY(music_parse_json("the request", slice_of(words[1]), &order->request, err));
    TRY(music_open(order, job, err));
    TRY(devices_open(&(device_request){.names = words[2], .helper = getenv("KEEL")}, devices, err));
    (*job)->devices = devices;
    trial t = {.input = (float *)input->data,
               .output = output,
               .count = input->size / sizeof(float),
               .number = words[4] ? strtod(words[4], NULL) : 0};
    if (strcmp(words[3], "plan") != 0) return run_network(*job, words[3], &t, err);
    device_info *card = &(devices->gpu_count ? devices->gpus[0] : devices->cpu)->info;
    card->free_bytes = (uint64_t)t.number;
    if (devices->gpu_count) card->kind = DEVICE_DISCRETE;
    return (*job)->system->plan(*job, err);
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    log_set_handler(print_log, NULL);
    static float output[MOST_OUTPUTS];
    tensor_name unwritten = name_with(argv[0], ".wav");
    music_order order = {
        .folder = argv[1], .output = unwritten.text, .offload = engine_defaults().offload};
    music_job *job = NULL;
    device_set devices = {0};
    strbuf input = {0};
    keel_error err;
    keel_status status = run(argv + 1, &order, &job, &devices, &input, output, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    music_close(job);
    devices_close(&devices);
    json_decref(order.request);
    strbuf_free(&input);
    return status != KEEL_OK;
}
