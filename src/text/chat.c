#include "text/chat.h"

#include "base/alloc.h"
#include "base/json_parse.h"
#include "text/chat_messages.h"
#include "text/jinja/jinja.h"

typedef struct {
    jinja_template *compiled;
    content_forms forms;
} variant;

struct chat_template {
    const tokenizer *tok;
    variant plain, for_tools;
    keel_error tools_fault; /* a bad tool_use variant spoils only the requests that need it */
};

/* Templates build control tokens from these, so they count as the template's own text. */
static const char *const standard_roles[] = {"system",    "developer", "user",
                                             "assistant", "tool",      "ipython"};

/* What a rendering reads. */
typedef struct {
    json_t *variables;
    json_t *trusted;
} template_input;

static void input_free(template_input *input) {
    json_decref(input->variables);
    json_decref(input->trusted);
}

static bool add_token_text(const tokenizer *tok, const char *name, token_id id,
                           template_input *input) {
    if (id == NO_TOKEN) return true;
    slice piece = tokenizer_piece(tok, id, true);
    json_t *text = json_stringn_nocheck(piece.data, piece.size);
    return json_array_append_new(input->trusted, text) == 0 &&
           json_object_set(input->variables, name, text) == 0;
}

static keel_status add_variables(json_t *variables, json_t *extra, keel_error *err) {
    for (void *at = json_object_iter(extra); at; at = json_object_iter_next(extra, at)) {
        const char *name = json_object_iter_key(at);
        if (json_object_get(variables, name) && strcmp(name, "documents") != 0)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "leave it out of the template's variables",
                        "keel sets the variable '%s' itself", name);
        if (json_object_set(variables, name, json_object_iter_value(at)) != 0)
            return FAIL_MEMORY(err, "the conversation");
    }
    return KEEL_OK;
}

static keel_status build_input(const tokenizer *tok, content_forms forms,
                               const chat_request *request, template_input *input,
                               keel_error *err) {
    if (request->tools && !json_is_null(request->tools) && !json_is_array(request->tools))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the tools as an array",
                    "the tools are not an array");
    if (request->variables && !json_is_null(request->variables) &&
        !json_is_object(request->variables))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the variables as an object",
                    "the template's variables are not an object");
    const json_t *tools = json_array_size(request->tools) ? request->tools : json_null();
    input->variables = json_pack("{s[]sOsnsb}", "messages", "tools", tools, "documents",
                                 "add_generation_prompt", request->add_generation_prompt);
    input->trusted = json_array();
    bool built = input->variables != NULL;
    for (size_t i = 0; built && i < COUNT_OF(standard_roles); i++)
        built = json_array_append_new(input->trusted, json_string(standard_roles[i])) == 0;
    if (!built) return FAIL_MEMORY(err, "the conversation");
    /* Before the tokens' text is trusted, or it could be had by giving it as a role. */
    TRY(chat_prepare_messages(request->messages, forms, input->trusted,
                              json_object_get(input->variables, "messages"), err));
    const tokenizer_info *info = tokenizer_describe(tok);
    if (!add_token_text(tok, "bos_token", info->bos, input) ||
        !add_token_text(tok, "eos_token", info->eos, input))
        return FAIL_MEMORY(err, "the conversation");
    return add_variables(input->variables, (json_t *)request->variables, err);
}

static keel_status render_variant(const tokenizer *tok, const variant *chosen,
                                  const chat_request *request, jinja_output *output,
                                  keel_error *err) {
    template_input input = {0};
    keel_status status = build_input(tok, chosen->forms, request, &input, err);
    if (status == KEEL_OK) {
        status = jinja_render(chosen->compiled, input.variables, input.trusted, output, err);
        if (status != KEEL_OK) error_prefix(err, "chat template");
    }
    input_free(&input);
    return status;
}

#define PROBE_TEXT "pr0be"
#define PROBE_USER(content) "{\"role\":\"user\",\"content\":" content "}"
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
    variant as_given = {compiled, {true, true, true}};
    jinja_output output = {0};
    keel_status status =
        parsed && tools
            ? render_variant(tok, &as_given, &(chat_request){.messages = parsed, .tools = tools},
                             &output, err)
            : FAIL_MEMORY(err, "the chat template");
    const char *text = strbuf_string(&output.text);
    *reads = strstr(text, PROBE_TEXT) && !strstr(text, sign);
    jinja_output_free(&output);
    json_decref(parsed);
    json_decref(tools);
    return status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_LIMIT ? status : KEEL_OK;
}

static keel_status load_variant(const tokenizer *tok, slice source, variant *loaded,
                                keel_error *err) {
    if (source.size > CHAT_TEMPLATE_MAX_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, "give a Jinja template with --chat-template-file",
                    "the chat template has %zu bytes, past the limit of %zu", source.size,
                    CHAT_TEMPLATE_MAX_SIZE);
    keel_status status = jinja_compile(source, &loaded->compiled, err);
    if (status != KEEL_OK) {
        if (status != KEEL_ERROR_MEMORY)
            error_remedy(
                err, "give a sound template, in UTF-8, with --chat-template-file, or use --raw");
        error_prefix(err, "chat template");
        return status;
    }
    content_forms *forms = &loaded->forms;
    TRY(probe(tok, loaded->compiled, "[" PROBE_USER("\"" PROBE_TEXT "\"") "]", "'" PROBE_TEXT "'",
              &forms->reads_strings, err));
    TRY(probe(tok, loaded->compiled,
              "[" PROBE_USER("[{\"type\":\"text\",\"text\":\"" PROBE_TEXT "\"}]") "]",
              "'" PROBE_TEXT "'", &forms->reads_parts, err));
    return probe(tok, loaded->compiled, "[" PROBE_USER("\"" PROBE_TEXT "\"") PROBE_CALL "]", "None",
                 &forms->reads_null, err);
}

static keel_status load(const tokenizer *tok, slice source, slice tool_source, chat_template **chat,
                        keel_error *err) {
    chat_template *made = NEW(chat_template);
    *chat = NULL;
    if (!made) return FAIL_MEMORY(err, "the chat template");
    made->tok = tok;
    keel_status status = load_variant(tok, source, &made->plain, err);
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

#define REMEDY_NO_TEMPLATE \
    "use --raw to continue text as it is, or give a template with --chat-template-file"

keel_status chat_template_from_file(const gguf_file *file, const tokenizer *tok,
                                    chat_template **chat, keel_error *err) {
    slice source = tokenizer_chat_template(tok, NULL);
    *chat = NULL;
    if (source.size == 0)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_NO_TEMPLATE, "%s has no chat template",
                    gguf_path(file));
    return load(tok, source, tokenizer_chat_template(tok, "tool_use"), chat, err);
}

keel_status chat_template_from_source(slice source, const tokenizer *tok, chat_template **chat,
                                      keel_error *err) {
    *chat = NULL;
    if (source.size == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_NO_TEMPLATE, "the chat template is empty");
    return load(tok, source, (slice){0}, chat, err);
}

void chat_template_free(chat_template *chat) {
    if (!chat) return;
    jinja_free(chat->plain.compiled);
    jinja_free(chat->for_tools.compiled);
    mem_free(chat);
}

static bool append_typed(jinja_output *output, slice text) {
    if (!text.size) return true;
    if (!RESERVE(output->typed, output->typed_capacity, output->typed_count + 1)) return false;
    size_t start = output->text.size;
    output->typed[output->typed_count++] = (byte_range){start, start + text.size};
    strbuf_append(&output->text, text.data, text.size);
    return !output->text.failed;
}

static keel_status render(const chat_template *chat, const chat_request *request,
                          jinja_output *output, keel_error *err) {
    bool has_tools = json_array_size(request->tools) > 0;
    if (has_tools && chat->tools_fault.status != KEEL_OK) {
        *err = chat->tools_fault;
        error_prefix(err, "tool_use");
        return chat->tools_fault.status;
    }
    const variant *chosen = has_tools && chat->for_tools.compiled ? &chat->for_tools : &chat->plain;
    TRY(render_variant(chat->tok, chosen, request, output, err));
    if (append_typed(output, request->answer_start)) return KEEL_OK;
    jinja_output_free(output);
    return FAIL_MEMORY(err, "the prompt");
}

keel_status chat_render_text(const chat_template *chat, const chat_request *request, strbuf *text,
                             keel_error *err) {
    jinja_output output = {0};
    TRY(render(chat, request, &output, err));
    strbuf_append(text, output.text.data, output.text.size);
    jinja_output_free(&output);
    return text->failed ? FAIL_MEMORY(err, "the prompt") : KEEL_OK;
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

keel_status chat_render_tokens(const chat_template *chat, const chat_request *request,
                               token_list *tokens, keel_error *err) {
    jinja_output output = {0};
    TRY(render(chat, request, &output, err));
    encode_options options = {.parse_control = true,
                              .literals = output.typed,
                              .literal_count = output.typed_count,
                              .bound = request->bound};
    token_list prompt = {0};
    size_t count_before = tokens->count;
    keel_status status =
        tokenizer_encode(chat->tok, strbuf_slice(&output.text), options, &prompt, err);
    if (status == KEEL_OK && !append_with_one_bos(chat->tok, &prompt, tokens)) {
        tokens->count = count_before;
        status = FAIL_MEMORY(err, "the prompt");
    }
    token_list_free(&prompt);
    jinja_output_free(&output);
    return status;
}
