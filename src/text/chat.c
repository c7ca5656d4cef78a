#include "text/chat.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/json_parse.h"
#include "base/log.h"
#include "text/chat_effort.h"
#include "text/chat_formats.h"
#include "text/chat_render.h"
#include "text/chat_templates.h"

struct chat_template {
    const tokenizer *tok;
    strbuf source;
    chat_variant plain, for_tools;
    keel_error tools_fault; /* a bad tool_use variant spoils only the requests that need it */
};

#define PROBE_TEXT "pr0be"
#define PROBE_USER(content) "{\"role\":\"user\",\"content\":" content "}"
#define PROBE_TURN "[" PROBE_USER("\"" PROBE_TEXT "\"") "]"
#define PROBE_SYSTEM "{\"role\":\"system\",\"content\":\"" PROBE_TEXT "\"}"
#define PROBE_CALL                                                                              \
    ",{\"role\":\"assistant\",\"content\":null,\"tool_calls\":[{\"id\":\"123456789\",\"type\":" \
    "\"function\",\"function\":{\"name\":\"f\",\"arguments\":{}}}]}"

/* Whether the template renders these messages with their text, and without the words `sign`, which
 * show that it printed a value as Python does, instead of reading it. */
static keel_status probe(const tokenizer *tok, jinja_template *compiled, const char *messages,
                         const char *sign, bool *reads, keel_error *err) {
    json_t *parsed = json_parse(slice_of(messages), 0, &(json_error_t){0});
    json_t *tools = json_pack("[{sss{sssss{sss{}}}}]", "type", "function", "function", "name", "f",
                              "description", "d", "parameters", "type", "object", "properties");
    chat_variant as_given = {
        .compiled = compiled,
        .forms = {.reads_strings = true, .reads_parts = true, .reads_null = true}};
    jinja_output output = {0};
    keel_status status =
        parsed && tools
            ? render_as_given(tok, &as_given, &(chat_request){.messages = parsed, .tools = tools},
                              &output, err)
            : FAIL_MEMORY(err, "the chat template");
    const char *text = strbuf_string(&output.text);
    *reads = strstr(text, PROBE_TEXT) && !strstr(text, sign);
    jinja_output_free(&output);
    json_decref(parsed);
    json_decref(tools);
    return status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_LIMIT ? status : KEEL_OK;
}

/* Whether the prompt holds PROBE_TEXT. `request` is JSON: the messages, then any tools, then any
 * variables, in an array. */
static keel_status shows_text(const tokenizer *tok, const chat_variant *variant,
                              const char *request, bool *shows, keel_error *err) {
    json_t *parsed = json_parse(slice_of(request), 0, &(json_error_t){0});
    chat_request parts = {.messages = json_array_get(parsed, 0),
                          .tools = json_array_get(parsed, 1),
                          .variables = json_array_get(parsed, 2)};
    jinja_output output = {0};
    keel_status status = parsed ? render_as_given(tok, variant, &parts, &output, err)
                                : FAIL_MEMORY(err, "the chat template");
    *shows = strstr(strbuf_string(&output.text), PROBE_TEXT) != NULL;
    jinja_output_free(&output);
    json_decref(parsed);
    return status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_LIMIT ? status : KEEL_OK;
}

/* Gemma 2's template refuses a first system message, but would print a later one's role. */
static keel_status probe_system_role(const tokenizer *tok, chat_variant *variant, keel_error *err) {
    bool shows_user, shows_system;
    TRY(shows_text(tok, variant, "[" PROBE_TURN "]", &shows_user, err));
    TRY(shows_text(tok, variant, "[[" PROBE_SYSTEM "," PROBE_USER("\"u\"") "]]", &shows_system,
                   err));
    variant->lacks_system = shows_user && !shows_system;
    return KEEL_OK;
}

#define PROBE_TOOL(more) \
    "[" PROBE_TURN ",[{\"type\":\"function\",\"function\":{\"name\":\"f\"" more "}}]]"

static keel_status probe_descriptions(const tokenizer *tok, chat_variant *variant,
                                      keel_error *err) {
    bool takes_none, takes_one = false;
    TRY(shows_text(tok, variant, PROBE_TOOL(""), &takes_none, err));
    if (!takes_none)
        TRY(shows_text(tok, variant, PROBE_TOOL(",\"description\":\"\""), &takes_one, err));
    variant->needs_descriptions = takes_one;
    return KEEL_OK;
}

static keel_status probe_efforts(const tokenizer *tok, slice source, chat_variant *variant,
                                 keel_error *err) {
    if (!source_mentions(source, "reasoning_effort")) return KEEL_OK;
    /* gpt-oss's prints any word, but the model knows three. */
    bool knows_three = source_mentions(source, "Reasoning: ");
    unsigned efforts = 0;
    for (size_t i = 0; i < EFFORT_COUNT; i++) {
        char request[128];
        bool takes;
        snprintf(request, sizeof request, "[" PROBE_TURN ",null,{\"reasoning_effort\":\"%s\"}]",
                 effort_names[i]);
        TRY(shows_text(tok, variant, request, &takes, err));
        if (takes && (!knows_three || has_word("low medium high", slice_of(effort_names[i]))))
            efforts |= 1u << i;
    }
    variant->efforts = efforts;
    return KEEL_OK;
}

static const char *adapter_for(slice source) {
    if (source_mentions(source, "List of tools: ") && !source_mentions(source, "tool_calls"))
        return adapt_lfm2_template;
    if (source_mentions(source, "<｜tool▁sep｜>") && !source_mentions(source, "tools"))
        return source_mentions(source, "```") ? adapt_deepseek3_template
                                              : adapt_deepseek31_template;
    return NULL;
}

static keel_status compile(slice source, jinja_template **compiled, keel_error *err) {
    const char *adapter = adapter_for(source);
    if (!adapter) return jinja_compile(source, compiled, err);
    /* On one line, so that errors name the template's own lines. */
    strbuf whole = {0};
    for (; *adapter; adapter++)
        if (*adapter != '\n') strbuf_putc(&whole, *adapter);
    strbuf_append(&whole, source.data, source.size);
    keel_status status = whole.failed ? FAIL_MEMORY(err, "the chat template")
                                      : jinja_compile(strbuf_slice(&whole), compiled, err);
    strbuf_free(&whole);
    return status;
}

/* Whether the role is there as a string, and not just as a word in a sentence. */
static bool names_role(slice source, const char *role) {
    char quoted[16];
    for (const char *quote = "'\""; *quote; quote++) {
        snprintf(quoted, sizeof quoted, "%c%s%c", *quote, role, *quote);
        if (source_mentions(source, quoted)) return true;
    }
    return false;
}

static keel_status load_variant(const tokenizer *tok, slice source, chat_variant *loaded,
                                keel_error *err) {
    if (source.size > CHAT_TEMPLATE_MAX_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, "give a Jinja template with --chat-template-file",
                    "the chat template has %zu bytes, past the limit of %zu", source.size,
                    CHAT_TEMPLATE_MAX_SIZE);
    keel_status status = compile(source, &loaded->compiled, err);
    if (status != KEEL_OK) {
        if (status != KEEL_ERROR_MEMORY)
            error_remedy(
                err, "give a sound template, in UTF-8, with --chat-template-file, or use --raw");
        error_prefix(err, "chat template");
        return status;
    }
    message_forms *forms = &loaded->forms;
    forms->knows_developer = names_role(source, "developer");
    forms->reads_thinking_parts = source_mentions(source, "[THINK]") &&
                                  names_role(source, "thinking") &&
                                  !source_mentions(source, "reasoning_content");
    forms->knows_ipython = names_role(source, "ipython");
    TRY(probe(tok, loaded->compiled, PROBE_TURN, "'" PROBE_TEXT "'", &forms->reads_strings, err));
    TRY(probe(tok, loaded->compiled,
              "[" PROBE_USER("[{\"type\":\"text\",\"text\":\"" PROBE_TEXT "\"}]") "]",
              "'" PROBE_TEXT "'", &forms->reads_parts, err));
    TRY(probe(tok, loaded->compiled, "[" PROBE_USER("\"" PROBE_TEXT "\"") PROBE_CALL "]", "None",
              &forms->reads_null, err));
    TRY(probe_descriptions(tok, loaded, err));
    TRY(probe_efforts(tok, source, loaded, err));
    return probe_system_role(tok, loaded, err);
}

static keel_status load(const tokenizer *tok, slice source, slice tool_source, chat_template **chat,
                        keel_error *err) {
    chat_template *made = NEW(chat_template);
    *chat = NULL;
    if (!made) return FAIL_MEMORY(err, "the chat template");
    made->tok = tok;
    /* llama.cpp's converter stores just the name of some templates. */
    const char *built_in = chat_format_source(source);
    if (built_in) source = slice_of(built_in);
    keel_status status = load_variant(tok, source, &made->plain, err);
    if (status == KEEL_OK) strbuf_append(&made->source, source.data, source.size);
    if (made->source.failed) status = FAIL_MEMORY(err, "the chat template");
    if (status == KEEL_OK && tool_source.size) {
        keel_error fault;
        if (load_variant(tok, tool_source, &made->for_tools, &fault) != KEEL_OK)
            made->tools_fault = fault;
        if (made->tools_fault.status == KEEL_ERROR_MEMORY)
            status = FAIL_MEMORY(err, "the chat template");
    }
    if (status == KEEL_OK)
        *chat = made;
    else
        chat_template_free(made);
    return status;
}

keel_status chat_template_from_file(const gguf_file *file, const tokenizer *tok,
                                    chat_template **chat, keel_error *err) {
    slice source = tokenizer_chat_template(tok, NULL);
    if (!source.size) {
        slice architecture;
        TRY(gguf_get_string_or(file, "general.architecture", "", &architecture, err));
        source = slice_of(chat_format_for(tok, architecture));
        log_line(LOG_WARNING,
                 "%s has no chat template, so keel uses %s, going by its vocabulary; "
                 "--chat-template names another",
                 gguf_path(file), source.data);
    }
    return load(tok, source, tokenizer_chat_template(tok, "tool_use"), chat, err);
}

keel_status chat_template_from_source(slice source, const tokenizer *tok, chat_template **chat,
                                      keel_error *err) {
    *chat = NULL;
    if (source.size == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, "give a Jinja template, or a built-in one's name",
                    "the chat template is empty");
    return load(tok, source, (slice){0}, chat, err);
}

void chat_template_free(chat_template *chat) {
    if (!chat) return;
    jinja_free(chat->plain.compiled);
    jinja_free(chat->for_tools.compiled);
    strbuf_free(&chat->source);
    mem_free(chat);
}

slice chat_template_source(const chat_template *chat) {
    return strbuf_slice(&chat->source);
}

static keel_status render(const chat_template *chat, const chat_request *request, bool is_probe,
                          jinja_output *output, keel_error *err) {
    bool has_tools = json_array_size(request->tools) > 0;
    if (has_tools && chat->tools_fault.status != KEEL_OK) {
        *err = chat->tools_fault;
        error_prefix(err, "tool_use");
        return chat->tools_fault.status;
    }
    const chat_variant *chosen =
        has_tools && chat->for_tools.compiled ? &chat->for_tools : &chat->plain;
    return (is_probe ? render_as_given : render_every_message)(chat->tok, chosen, request, output,
                                                               err);
}

keel_status chat_render(const chat_template *chat, const chat_request *request,
                        jinja_output *prompt, keel_error *err) {
    return render(chat, request, false, prompt, err);
}

static keel_status append_text(const chat_template *chat, const chat_request *request,
                               bool is_probe, strbuf *text, keel_error *err) {
    jinja_output output = {0};
    TRY(render(chat, request, is_probe, &output, err));
    strbuf_append(text, output.text.data, output.text.size);
    jinja_output_free(&output);
    return text->failed ? FAIL_MEMORY(err, "the prompt") : KEEL_OK;
}

keel_status chat_render_text(const chat_template *chat, const chat_request *request, strbuf *text,
                             keel_error *err) {
    return append_text(chat, request, false, text, err);
}

keel_status chat_render_probe(const chat_template *chat, const chat_request *request, strbuf *text,
                              keel_error *err) {
    return append_text(chat, request, true, text, err);
}

/* Only the start is touched: further on, some models open every turn with this same token. */
static bool append_with_one_bos(const tokenizer *tok, const token_list *prompt,
                                token_list *tokens) {
    const tokenizer_info *info = tokenizer_describe(tok);
    const token_id *ids = prompt->ids;
    size_t first = 0;
    while (first < prompt->count && ids[first] != info->bos &&
           slice_is_blank(tokenizer_piece(tok, ids[first], true)))
        first++;
    size_t rest = first;
    while (rest < prompt->count && ids[rest] == info->bos) rest++;
    bool written = rest > first, wanted = written || (info->add_bos && info->bos != NO_TOKEN);
    if (!written) first = rest = 0;
    return (first == 0 || token_list_append(tokens, ids, first)) &&
           (!wanted || token_list_append(tokens, &info->bos, 1)) &&
           (rest == prompt->count || token_list_append(tokens, ids + rest, prompt->count - rest));
}

keel_status chat_encode(const chat_template *chat, const jinja_output *prompt, prompt_bound *bound,
                        token_list *tokens, keel_error *err) {
    encode_options options = {.parse_control = true,
                              .literals = prompt->typed,
                              .literal_count = prompt->typed_count,
                              .bound = bound};
    token_list encoded = {0};
    size_t count_before = tokens->count;
    keel_status status =
        tokenizer_encode(chat->tok, strbuf_slice(&prompt->text), options, &encoded, err);
    if (status == KEEL_OK && !append_with_one_bos(chat->tok, &encoded, tokens)) {
        tokens->count = count_before;
        status = FAIL_MEMORY(err, "the prompt");
    }
    token_list_free(&encoded);
    return status;
}

keel_status chat_render_tokens(const chat_template *chat, const chat_request *request,
                               token_list *tokens, keel_error *err) {
    jinja_output output = {0};
    TRY(chat_render(chat, request, &output, err));
    keel_status status = chat_encode(chat, &output, request->bound, tokens, err);
    jinja_output_free(&output);
    return status;
}
