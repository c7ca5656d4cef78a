/* Streams a model's answer to one question. Ctrl-C stops it.
 *
 *     cc chat.c $(pkg-config --cflags --libs keel) -o chat
 *     ./chat model.gguf "Why is the sky blue?" [DEVICE] */
#include <keel.h>
#include <signal.h>
#include <stdio.h>

static keel_context *context;

static void on_interrupt(int number) {
    (void)number;
    keel_interrupt(context); /* NOLINT(bugprone-signal-handler): keel.h allows it */
}

static void show_warning(void *stream, keel_log_level level, const char *line) {
    if (level == KEEL_LOG_WARNING) fprintf(stream, "warning: %s\n", line);
}

static bool show_progress(void *stream, const char *job, uint64_t done, uint64_t total) {
    if (total) fprintf(stream, "\r%s: %3.0f%%", job, 100.0 * (double)done / (double)total);
    return true;
}

static keel_status ask(const keel_model *model, const char *question, keel_error *err) {
    keel_message message = {"user", question};
    keel_chat chat = {.size = sizeof chat, .messages = &message, .message_count = 1};
    keel_request request = {.size = sizeof request, .max_tokens = 200, .is_message = true};
    keel_token *prompt;
    keel_status status = keel_tokenize_chat(model, &chat, &prompt, &request.prompt_count, err);
    request.prompt = prompt;
    if (status == KEEL_OK) status = keel_submit(context, &request, NULL, err);
    keel_free(prompt);
    return status;
}

static keel_status print_answer(keel_error *err) {
    const keel_event *event;
    keel_status status;
    fprintf(stderr, "\nrunning on %s\n", keel_context_describe(context)->devices);
    signal(SIGINT, on_interrupt);
    while ((status = keel_next(context, &event, err)) == KEEL_OK && event) {
        if (event->error) {
            *err = *event->error;
            status = err->status;
            break;
        }
        fwrite(event->text, 1, event->text_size, stdout);
        fflush(stdout);
    }
    signal(SIGINT, SIG_DFL);
    putchar('\n');
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) {
        fputs("usage: chat MODEL QUESTION [DEVICE]\n", stderr);
        return 2;
    }
    keel_set_log(show_warning, stderr);
    keel_context_options options = {.size = sizeof options,
                                    .devices = argv[3],
                                    .context = 512,
                                    .progress = show_progress,
                                    .progress_user = stderr};
    keel_error err;
    keel_model *model;
    keel_status status = keel_model_open(argv[1], &model, &err);
    if (status == KEEL_OK) status = keel_context_create(model, &options, &context, &err);
    if (status == KEEL_OK) status = ask(model, argv[2], &err);
    if (status == KEEL_OK) status = print_answer(&err);
    if (status != KEEL_OK) fprintf(stderr, "error: %s\n  %s\n", err.cause, err.remedy);
    keel_context_free(context);
    keel_model_free(model);
    return status != KEEL_OK;
}
