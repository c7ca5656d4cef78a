/* parse_reply MODEL < cases: one JSON object a line in, and one out.
 *   {"source", "messages", "prompt_tools", "variables", "reply", and a reply_request's fields}
 * The answer is {"format", "warnings", "accepted", "reasoning", "content", "calls", "called"}, or
 * {"status", "cause"}. It is a failure if cutting the reply anywhere changes the result. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "support/parsed_reply.h"

typedef struct {
    const tokenizer *tok;
    const piece_index *pieces;
    const json_t *request;
    json_t *answer;
    chat_template *chat;
    reply_format *format;
    reply_plan *plan;
    grammar_matcher *matcher;
    token_list prompt, reply;
    reply_start start;
    strbuf text;
} job;

static slice text_field(const job *j, const char *key) {
    const json_t *value = json_object_get(j->request, key);
    return (slice){json_string_value(value), json_string_length(value)};
}

static void add_warning(void *warnings, log_level level, const char *line) {
    if (level == LOG_WARNING) json_array_append_new(warnings, json_string(line));
}

static keel_status make_plan(job *j, keel_error *err) {
    TRY(chat_template_from_source(text_field(j, "source"), j->tok, &j->chat, err));
    TRY(reply_format_detect(j->chat, j->tok, &j->format, err));
    json_object_set_new(j->answer, "format", json_pack("s?", reply_format_name(j->format)));
    chat_request conversation = {.messages = json_object_get(j->request, "messages"),
                                 .tools = json_object_get(j->request, "prompt_tools"),
                                 .variables = json_object_get(j->request, "variables"),
                                 .add_generation_prompt = true};
    TRY(reply_prompt_tokens(j->chat, &conversation, true, &j->prompt, &j->start, err));
    reply_request wanted = {
        .start = j->start,
        .tools = json_object_get(j->request, "tools"),
        .tool_choice = json_object_get(j->request, "tool_choice"),
        .single_call = json_is_true(json_object_get(j->request, "single_call")),
        .json = json_is_true(json_object_get(j->request, "json")),
        .schema = json_object_get(j->request, "schema"),
        .gbnf = text_field(j, "gbnf"),
        .inline_reasoning = json_is_true(json_object_get(j->request, "inline_reasoning")),
    };
    return reply_plan_create(j->format, &wanted, &j->plan, err);
}

static keel_status match(job *j, keel_error *err) {
    matcher_options options;
    const grammar *rules = reply_plan_grammar(j->plan, &options);
    if (rules) TRY(grammar_matcher_create(rules, j->pieces, options, &j->matcher, err));
    bool accepted = true;
    for (size_t i = 0; rules && accepted && i < j->reply.count; i++) {
        token_mask allowed;
        TRY(grammar_matcher_mask(j->matcher, &allowed, err));
        accepted = mask_has(allowed, (size_t)j->reply.ids[i]);
        grammar_matcher_accept(j->matcher, j->reply.ids[i]);
    }
    accepted = accepted && (!rules || grammar_matcher_is_complete(j->matcher));
    json_object_set_new(j->answer, "accepted", json_boolean(accepted));
    return KEEL_OK;
}

static keel_status run(job *j, keel_error *err) {
    TRY(make_plan(j, err));
    encode_options options = {.parse_control = !json_object_get(j->request, "spelled")};
    TRY(tokenizer_encode(j->tok, text_field(j, "reply"), options, &j->reply, err));
    TRY(match(j, err));
    for (size_t i = 0; i < j->reply.count; i++) {
        slice piece = reply_piece(j->format, j->reply.ids[i]);
        strbuf_append(&j->text, piece.data, piece.size);
    }
    json_t *parsed;
    TRY(parse_at_every_cut(j->plan, strbuf_slice(&j->text), &parsed, err));
    json_object_update_new(j->answer, parsed);
    return KEEL_OK;
}

static void answer_line(const tokenizer *tok, const piece_index *pieces, const char *line) {
    json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
    job j = {tok, pieces, request, .answer = json_pack("{s[]}", "warnings")};
    log_set_handler(add_warning, json_object_get(j.answer, "warnings"));
    keel_error err;
    if (run(&j, &err) != KEEL_OK)
        json_object_update_new(j.answer,
                               json_pack("{siss}", "status", err.status, "cause", err.cause));
    json_dumpf(j.answer, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    grammar_matcher_free(j.matcher);
    reply_plan_free(j.plan);
    reply_format_free(j.format);
    chat_template_free(j.chat);
    token_list_free(&j.prompt);
    token_list_free(&j.reply);
    strbuf_free(&j.text);
    strbuf_free(&j.start.written);
    json_decref(j.answer);
    json_decref(request);
}

int main(int argc, char **argv) {
    gguf_file *file;
    tokenizer *tok;
    piece_index *pieces;
    keel_error err = {.cause = "usage: parse_reply MODEL"};
    if (argc != 2 || gguf_open(argv[1], &file, &err) || tokenizer_load(file, &tok, &err) ||
        piece_index_create(tok, &pieces, &err)) {
        fprintf(stderr, "%s\n", err.cause);
        return 1;
    }
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) answer_line(tok, pieces, line);
    free(line);
    piece_index_free(pieces);
    tokenizer_free(tok);
    gguf_close(file);
    return 0;
}
