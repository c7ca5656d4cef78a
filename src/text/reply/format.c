#include "text/reply/format.h"

#include "base/alloc.h"

const char *const reply_marks[MARK_COUNT] = {
    [MARK_THINK] = "<think>",
    [MARK_THINK_END] = "</think>",
    [MARK_CALL] = "<tool_call>",
    [MARK_CALL_END] = "</tool_call>",
    [MARK_PYTHON_TAG] = "<|python_tag|>",
    [MARK_TOOL_CALLS] = "[TOOL_CALLS]",
    [MARK_CALL_ID] = "[CALL_ID]",
    [MARK_ARGS] = "[ARGS]",
};

#define PROBE "pr0be"

static const struct {
    const char *name;
    reply_mark opener;
    const char *sign; /* how the probe's call starts, without white space */
} syntaxes[] = {
    [CALLS_HERMES] = {"Hermes", MARK_CALL, "<tool_call>{\"name\":\"" PROBE "\",\"arguments\":"},
    [CALLS_XML] = {"Qwen3-Coder", MARK_CALL, "<tool_call>" FUNCTION_START PROBE ">"},
    [CALLS_LLAMA3] = {"Llama 3", MARK_PYTHON_TAG,
                      "<|end_header_id|>{\"name\":\"" PROBE "\",\"parameters\":"},
    [CALLS_MISTRAL_ARRAY] = {"Mistral Nemo", MARK_TOOL_CALLS, "[TOOL_CALLS][{\"name\":\"" PROBE},
    [CALLS_MISTRAL_ARGS] = {"Mistral Small", MARK_TOOL_CALLS, "[TOOL_CALLS]" PROBE "["},
};

/* A template that refuses the conversation writes nothing. */
static keel_status append_probe(const chat_template *chat, chat_request request, strbuf *text,
                                keel_error *err) {
    keel_status status = chat_render_probe(chat, &request, text, err);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* A turn with a call, a turn with reasoning, and the start of a turn with thinking on and off. */
static keel_status render_probes(const chat_template *chat, strbuf *text, keel_error *err) {
    json_t *tools =
        json_pack("[{sss{sssss{sss{}}}}]", "type", "function", "function", "name", PROBE,
                  "description", "d", "parameters", "type", "object", "properties");
    json_t *called = json_pack(
        "[{ssss}{sssss[{sssss{sss{}}}]}{ssssss}]", "role", "user", "content", "u", "role",
        "assistant", "content", "", "tool_calls", "id", "123456789", "type", "function", "function",
        "name", PROBE, "arguments", "role", "tool", "content", "t", "tool_call_id", "123456789");
    json_t *reasoned = json_pack("[{ssss}{ssssss}]", "role", "user", "content", "u", "role",
                                 "assistant", "content", "a", "reasoning_content", "r");
    json_t *on = json_pack("{sb}", "enable_thinking", true);
    json_t *off = json_pack("{sb}", "enable_thinking", false);
    const chat_request probes[] = {
        {.messages = called, .tools = tools},
        {.messages = reasoned, .variables = on, .add_generation_prompt = true},
        {.messages = reasoned, .variables = off, .add_generation_prompt = true},
        {.messages = reasoned, .variables = on}};
    keel_status status =
        tools && called && reasoned && on && off ? KEEL_OK : FAIL_MEMORY(err, "the reply format");
    for (size_t i = 0; status == KEEL_OK && i < COUNT_OF(probes); i++)
        status = append_probe(chat, probes[i], text, err);
    json_decref(tools);
    json_decref(called);
    json_decref(reasoned);
    json_decref(on);
    json_decref(off);
    return status;
}

static void read_probes(strbuf *text, reply_format *format) {
    size_t kept = 0;
    for (size_t i = 0; i < text->size; i++)
        if (!is_blank(text->data[i])) text->data[kept++] = text->data[i];
    strbuf_truncate(text, kept);
    format->thinks = strstr(strbuf_string(text), reply_marks[MARK_THINK]) != NULL;
    for (size_t i = CALLS_UNKNOWN + 1; i < COUNT_OF(syntaxes); i++)
        if (strstr(strbuf_string(text), syntaxes[i].sign)) format->syntax = (call_syntax)i;
    format->opener = syntaxes[format->syntax].opener;
}

static void find_control_tokens(reply_format *format) {
    for (size_t i = 0; i < MARK_COUNT; i++) format->tokens[i] = NO_TOKEN;
    token_id count = (token_id)tokenizer_describe(format->tok)->vocab_size;
    for (token_id id = 0; id < count; id++) {
        if (tokenizer_kind(format->tok, id) != TOKEN_CONTROL) continue;
        for (size_t i = 0; i < MARK_COUNT; i++)
            if (slice_is(tokenizer_piece(format->tok, id, true), reply_marks[i]))
                format->tokens[i] = id;
    }
}

keel_status reply_format_detect(const chat_template *chat, const tokenizer *tok,
                                reply_format **format, keel_error *err) {
    reply_format found = {.tok = tok};
    strbuf text = {0};
    *format = NULL;
    keel_status status = render_probes(chat, &text, err);
    read_probes(&text, &found);
    strbuf_free(&text);
    if (status != KEEL_OK) return status;
    find_control_tokens(&found);
    *format = NEW(reply_format);
    if (!*format) return FAIL_MEMORY(err, "the reply format");
    **format = found;
    return KEEL_OK;
}

void reply_format_free(reply_format *format) {
    mem_free(format);
}

const char *reply_format_name(const reply_format *format) {
    return syntaxes[format->syntax].name;
}

slice reply_piece(const reply_format *format, token_id token) {
    bool is_mark = false;
    for (size_t i = 0; i < MARK_COUNT; i++) is_mark |= format->tokens[i] == token;
    return tokenizer_piece(format->tok, token, is_mark);
}
