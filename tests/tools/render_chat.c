/* render_chat [MODEL] < cases: one JSON object a line in, and one out.
 *   {"source", "variables"}: the engine alone. With MODEL, a chat instead:
 *   {"source" (or the model's own), "messages", "tools", "variables", "add_generation_prompt"}.
 * The answer is {"text"}, with "ids" for a chat, or {"status", "cause"}. */
#include <stdio.h>
#include <stdlib.h>

#include "text/chat.h"
#include "text/jinja/jinja.h"

static slice source_of(const json_t *request) {
    const json_t *source = json_object_get(request, "source");
    return (slice){json_string_value(source), json_string_length(source)};
}

static void answer_text(json_t *answer, const strbuf *text) {
    json_object_set_new(answer, "text", json_stringn(strbuf_string(text), text->size));
}

static keel_status render_alone(const json_t *request, json_t *answer, keel_error *err) {
    jinja_template *compiled;
    TRY(jinja_compile(source_of(request), &compiled, err));
    jinja_output output = {0};
    keel_status status =
        jinja_render(compiled, json_object_get(request, "variables"), NULL, &output, err);
    answer_text(answer, &output.text);
    jinja_output_free(&output);
    jinja_free(compiled);
    return status;
}

static keel_status render_chat(const gguf_file *file, const tokenizer *tok, const json_t *request,
                               json_t *answer, keel_error *err) {
    chat_template *chat;
    slice source = source_of(request);
    TRY(source.data ? chat_template_from_source(source, tok, &chat, err)
                    : chat_template_from_file(file, tok, &chat, err));
    chat_request conversation = {
        .messages = json_object_get(request, "messages"),
        .tools = json_object_get(request, "tools"),
        .variables = json_object_get(request, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(request, "add_generation_prompt")),
    };
    strbuf text = {0};
    token_list tokens = {0};
    keel_status status = chat_render_text(chat, &conversation, &text, err);
    if (status == KEEL_OK) status = chat_render_tokens(chat, &conversation, &tokens, err);
    json_t *ids = json_array();
    for (size_t i = 0; i < tokens.count; i++)
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    json_object_set_new(answer, "ids", ids);
    answer_text(answer, &text);
    strbuf_free(&text);
    token_list_free(&tokens);
    chat_template_free(chat);
    return status;
}

static void answer_line(const gguf_file *file, const tokenizer *tok, const char *line) {
    json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL), *answer = json_object();
    keel_error err;
    keel_status status =
        !request ? FAIL(&err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "the case is not JSON")
        : tok    ? render_chat(file, tok, request, answer, &err)
                 : render_alone(request, answer, &err);
    if (status != KEEL_OK) {
        json_object_clear(answer);
        json_object_set_new(answer, "status", json_integer(status));
        json_object_set_new(answer, "cause", json_string(err.cause));
    }
    json_dumpf(answer, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(request);
    json_decref(answer);
}

int main(int argc, char **argv) {
    gguf_file *file = NULL;
    tokenizer *tok = NULL;
    keel_error err;
    if (argc > 1 && (gguf_open(argv[1], &file, &err) != KEEL_OK ||
                     tokenizer_load(file, &tok, &err) != KEEL_OK)) {
        fprintf(stderr, "%s\n", err.cause);
        return 1;
    }
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) answer_line(file, tok, line);
    free(line);
    if (tok) tokenizer_free(tok);
    gguf_close(file);
    return 0;
}
