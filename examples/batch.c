/* Continues several texts at once, each to the end of its line.
 *
 *     ./batch model.gguf "The capital of France is" "One, two, three," */
#include <keel.h>
#include <stdio.h>
#include <string.h>

enum { MAX_TEXTS = 16 };

typedef struct {
    uint64_t request;
    char rest[256];
} line;

static keel_status submit(const keel_model *model, keel_context *context, const char *text,
                          uint64_t *id, keel_error *err) {
    keel_request request = {.size = sizeof request, .max_tokens = 24};
    keel_token *prompt;
    keel_status status = keel_tokenize(model, text, strlen(text), KEEL_TEXT_ADD_SPECIAL, &prompt,
                                       &request.prompt_count, err);
    request.prompt = prompt;
    if (status == KEEL_OK) status = keel_submit(context, &request, id, err);
    keel_free(prompt);
    return status;
}

static keel_status collect(keel_context *context, line *lines, keel_error *err) {
    const keel_event *event;
    keel_status status;
    while ((status = keel_next(context, &event, err)) == KEEL_OK && event) {
        if (event->error) {
            *err = *event->error;
            return err->status;
        }
        line *own = lines;
        while (own->request != event->request) own++;
        size_t used = strlen(own->rest), added = strcspn(event->text, "\n");
        snprintf(own->rest + used, sizeof own->rest - used, "%.*s", (int)added, event->text);
        if (added < event->text_size) keel_cancel(context, event->request);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 2 > MAX_TEXTS) {
        fputs("usage: batch MODEL TEXT...\n", stderr);
        return 2;
    }
    char **texts = argv + 2;
    size_t count = (size_t)argc - 2;
    line lines[MAX_TEXTS] = {0};
    keel_context_options options = {.size = sizeof options, .context = 512, .sequences = count};
    keel_error err;
    keel_model *model;
    keel_context *context = NULL;
    keel_status status = keel_model_open(argv[1], &model, &err);
    if (status == KEEL_OK) status = keel_context_create(model, &options, &context, &err);
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        status = submit(model, context, texts[i], &lines[i].request, &err);
    if (status == KEEL_OK) status = collect(context, lines, &err);
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        printf("%s%s\n", texts[i], lines[i].rest);
    if (status != KEEL_OK) fprintf(stderr, "error: %s\n  %s\n", err.cause, err.remedy);
    keel_context_free(context);
    keel_model_free(model);
    return status != KEEL_OK;
}
