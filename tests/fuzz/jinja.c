/* A template. After "\n==\n" may come a JSON object of variables, or an array of messages, which
 * makes it a chat template. */
#include "text/jinja/jinja.h"

#include "fuzz/support/fuzz.h"
#include "text/reply.h"
#include "text/utf8.h"

/* As in tests/program/test_jinja.py, whose cases are seeds. */
static const char usual_variables[] =
    "{\"s\": \" H\\u00e9llo, \\ud83e\\udd99\\n\", \"w\": \"a,b,,C\", \"e\": \"\","
    "\"n\": 7, \"z\": 0, \"k\": -2,"
    "\"f\": 2.5, \"t\": true, \"o\": null, \"l\": [3, 1, 2], \"v\": [\"b\", \"A\", \"it's\"],"
    "\"d\": {\"b\": 1, \"A\": [1.0, null], \"items\": {\"x\": \"q\"}, \"e\": {}},"
    "\"m\": [{\"role\": \"user\", \"n\": 2}, {\"role\": \"tool\", \"n\": 1}]}";

static void render(slice source, const json_t *variables) {
    jinja_template *compiled;
    jinja_output output = {0};
    if (!passed(jinja_compile(source, &compiled, &last_error))) return;
    if (passed(jinja_render(compiled, variables, NULL, &output, &last_error))) {
        MUST(utf8_valid_size(strbuf_slice(&output.text)) == output.text.size);
        for (size_t i = 0, end = 0; i < output.typed_count; end = output.typed[i++].end)
            MUST(end <= output.typed[i].start && output.typed[i].start < output.typed[i].end &&
                 output.typed[i].end <= output.text.size);
    }
    jinja_output_free(&output);
    jinja_free(compiled);
}

static void render_chat(slice source, const json_t *messages) {
    chat_template *chat;
    if (!passed(chat_template_from_source(source, chat_tokenizer(), &chat, &last_error))) return;
    chat_request request = {.messages = messages, .add_generation_prompt = true};
    token_list tokens = {0};
    passed(chat_render_tokens(chat, &request, &tokens, &last_error));
    token_list_free(&tokens);
    chat_template_free(chat);
}

void fuzz_one(slice input) {
    static json_t *usual;
    if (!usual) usual = load_json(slice_of(usual_variables));
    slice source = exact_copy(take_until(&input, "\n==\n"));
    json_t *given = load_json(input);
    if (json_is_array(given))
        render_chat(source, given);
    else
        render(source, json_is_object(given) ? given : usual);
    json_decref(given);
    free_copy(source);
}
