/* Asks a model about a picture.
 *
 *     cc picture.c $(pkg-config --cflags --libs keel) -o picture
 *     ./picture model.gguf mmproj.gguf "What is this?" < photo.jpg */
#include <keel.h>
#include <stdio.h>

static keel_status answer(keel_context *context, const char *question, keel_picture picture,
                          keel_error *err) {
    keel_message message = {"user", question};
    keel_chat chat = {.size = sizeof chat,
                      .messages = &message,
                      .message_count = 1,
                      .pictures = &picture,
                      .picture_count = 1};
    keel_request request = {.size = sizeof request, .chat = &chat, .max_tokens = 50};
    keel_status status = keel_submit(context, &request, NULL, err);
    const keel_event *event;
    while (status == KEEL_OK && (status = keel_next(context, &event, err)) == KEEL_OK && event) {
        if (event->error) {
            *err = *event->error;
            return err->status;
        }
        fwrite(event->text, 1, event->text_size, stdout);
    }
    putchar('\n');
    return status;
}

int main(int argc, char **argv) {
    static char file[32 << 20];
    if (argc != 4) {
        fputs("usage: picture MODEL PROJECTOR QUESTION < PICTURE\n", stderr);
        return 2;
    }
    keel_picture picture = {.data = file, .size = fread(file, 1, sizeof file, stdin)};
    keel_context_options options = {.size = sizeof options, .context = 2048, .projector = argv[2]};
    keel_error err;
    keel_model *model;
    keel_context *context = NULL;
    keel_status status = keel_model_open(argv[1], &model, &err);
    if (status == KEEL_OK) status = keel_context_create(model, &options, &context, &err);
    if (status == KEEL_OK) status = answer(context, argv[3], picture, &err);
    if (status != KEEL_OK) fprintf(stderr, "error: %s\n  %s\n", err.cause, err.remedy);
    keel_context_free(context);
    keel_model_free(model);
    return status != KEEL_OK;
}
