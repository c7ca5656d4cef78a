#include "text/reply/format.h"

#include "base/alloc.h"

/* A template that refuses the conversation writes nothing. */
static keel_status append_probe(const chat_template *chat, chat_request request, strbuf *text,
                                keel_error *err) {
    keel_status status = chat_render_probe(chat, &request, text, err);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* A turn with a call, a turn with reasoning, and the start of a turn with thinking on and off. */
static keel_status render_probes(const chat_template *chat, strbuf *text, keel_error *err) {
    json_t *tools =
        json_pack("[{sss{sssss{sss{}}}}]", "type", "function", "function", "name", PROBE_NAME,
                  "description", "d", "parameters", "type", "object", "properties");
    json_t *called =
        json_pack("[{ssss}{sssss[{sssss{sss{}}}]}{ssssss}]", "role", "user", "content", "u", "role",
                  "assistant", "content", "", "tool_calls", "id", "123456789", "type", "function",
                  "function", "name", PROBE_NAME, "arguments", "role", "tool", "content", "t",
                  "tool_call_id", "123456789");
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
    format->thinks = format->style->sign || strstr(strbuf_string(text), format->style->open);
    for (call_syntax i = CALLS_UNKNOWN + 1; i < CALLS_COUNT; i++)
        if (strstr(strbuf_string(text), call_formats[i].sign) &&
            (i == CALLS_HARMONY) == has_channels(format))
            format->syntax = i;
    format->calls = &call_formats[format->syntax];
}

static void find_marks(reply_format *format) {
    memcpy(format->marks, format->calls->marks, sizeof format->marks);
    format->marks[MARK_THINK] = format->style->open;
    format->marks[MARK_THINK_END] = format->style->close;
    for (size_t i = 0; i < MARK_COUNT; i++) {
        token_id id = format->marks[i] ? tokenizer_find(format->tok, format->marks[i]) : NO_TOKEN;
        format->tokens[i] = tokenizer_kind(format->tok, id) == TOKEN_CONTROL ? id : NO_TOKEN;
    }
}

keel_status reply_format_detect(const chat_template *chat, const tokenizer *tok,
                                reply_format **format, keel_error *err) {
    reply_format found = {.tok = tok, .style = think_style_of(chat)};
    strbuf text = {0};
    *format = NULL;
    keel_status status = render_probes(chat, &text, err);
    read_probes(&text, &found);
    strbuf_free(&text);
    if (status != KEEL_OK) return status;
    find_marks(&found);
    *format = NEW(reply_format);
    if (!*format) return FAIL_MEMORY(err, "the reply format");
    **format = found;
    return KEEL_OK;
}

void reply_format_free(reply_format *format) {
    mem_free(format);
}

bool reply_needs_parsing(const chat_template *chat) {
    return think_style_of(chat)->sign != NULL;
}

reasoning_budget reply_budget(const chat_template *chat, think_state think, size_t tokens,
                              slice message) {
    const think_style *style = think_style_of(chat);
    bool reopens = style->reopens || style->answer_start;
    if (think == THINK_CLOSED && !reopens) return (reasoning_budget){0};
    /* After its first message, a model with channels may still choose between a call and text. */
    return (reasoning_budget){.open = style->open,
                              .close = style->answer_start ? MESSAGE_END : style->close,
                              .last_close = style->close,
                              .is_open = think == THINK_OPEN,
                              .reopens = reopens,
                              .tokens = tokens,
                              .message = message};
}

const char *reply_format_name(const reply_format *format) {
    return format->calls->name;
}

slice reply_piece(const reply_format *format, token_id token) {
    bool is_mark = false;
    for (size_t i = 0; i < MARK_COUNT; i++) is_mark |= format->tokens[i] == token;
    return tokenizer_piece(format->tok, token, is_mark);
}
