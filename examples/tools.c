/* Lets a model call a tool, gives it the result, and streams its reasoning and its answer. The
 * model's chat template must have a form for tools; TEMPLATE is Jinja source in its place.
 *
 *     ./tools model.gguf "Do I need a coat in Oslo?" [TEMPLATE] */
#include <keel.h>
#include <stdio.h>
#include <string.h>

enum { MAX_TURNS = 4 };

static const char TOOLS[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"weather\","
    "  \"description\": \"The temperature in a city\", \"parameters\": {\"type\": \"object\","
    "  \"properties\": {\"city\": {\"enum\": [\"Oslo\", \"Rome\"]}}, \"required\": [\"city\"]}}}]";

/* A real tool would read its arguments with a JSON library, and look the weather up. */
static const char *weather(const char *arguments) {
    return strstr(arguments, "Oslo") ? "3 C" : "21 C";
}

/* The messages after the question, as JSON objects with commas between them. */
static char history[1 << 16];

/* Prints one answer. If it is a call, that and its result join the history. */
static keel_status take_answer(keel_context *context, bool *called, keel_error *err) {
    char arguments[1024] = "", id[64] = "";
    const keel_event *event;
    keel_status status;
    while ((status = keel_next(context, &event, err)) == KEEL_OK && event) {
        if (event->error) return (*err = *event->error).status;
        fputs(event->reasoning, stderr);
        fputs(event->text, stdout);
        fflush(stdout);
        for (size_t i = 0; i < event->call_count; i++) {
            size_t used = strlen(arguments);
            snprintf(arguments + used, sizeof arguments - used, "%s", event->calls[i].arguments);
            snprintf(id, sizeof id, "%s", event->calls[i].id);
        }
        *called = event->finish == KEEL_FINISH_TOOL_CALLS;
        if (!*called) continue;
        printf("[weather %s: %s]", arguments, weather(arguments));
        size_t used = strlen(history);
        snprintf(history + used, sizeof history - used,
                 "%s%s, {\"role\": \"tool\", \"tool_call_id\": \"%s\", \"content\": \"%s\"}",
                 used ? ", " : "", event->message, id, weather(arguments));
    }
    putchar('\n');
    return status;
}

static keel_status converse(keel_context *context, const char *question,
                            const char *template_source, keel_error *err) {
    static char later[sizeof history + 2];
    keel_message message = {"user", question};
    keel_chat chat = {.size = sizeof chat,
                      .messages = &message,
                      .message_count = 1,
                      .messages_json = later,
                      .tools = TOOLS,
                      .template_source = template_source};
    keel_request request = {.size = sizeof request,
                            .chat = &chat,
                            .max_tokens = 1000,
                            .single_call = true,
                            .tool_choice = "required"};
    keel_status status = KEEL_OK;
    bool called = true;
    for (int turn = 0; status == KEEL_OK && called && turn < MAX_TURNS; turn++) {
        snprintf(later, sizeof later, "[%s]", history);
        status = keel_submit(context, &request, NULL, err);
        if (status == KEEL_OK) status = take_answer(context, &called, err);
        request.tool_choice = "auto";
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) {
        fputs("usage: tools MODEL QUESTION [TEMPLATE]\n", stderr);
        return 2;
    }
    keel_context_options options = {.size = sizeof options, .context = 2048};
    keel_error err;
    keel_model *model;
    keel_context *context = NULL;
    keel_status status = keel_model_open(argv[1], &model, &err);
    if (status == KEEL_OK) status = keel_context_create(model, &options, &context, &err);
    if (status == KEEL_OK) status = converse(context, argv[2], argv[3], &err);
    if (status != KEEL_OK) fprintf(stderr, "error: %s\n  %s\n", err.cause, err.remedy);
    keel_context_free(context);
    keel_model_free(model);
    return status != KEEL_OK;
}
