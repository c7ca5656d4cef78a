/* The end of a prompt: the template's think tags, and a prefill, which goes on where it stands. */
#include "base/alloc.h"
#include "text/chat_messages.h"
#include "text/json_text.h"
#include "text/json_values.h"
#include "text/reply/format.h"

typedef struct {
    slice reasoning;
    strbuf content;
} prefill_text;

/* False unless the message is the assistant's, and has only text. */
static bool read_prefill(const json_t *message, prefill_text *found) {
    static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};
    const json_t *content = json_object_get(message, "content");
    if (!slice_is(usual_role(text_of(json_object_get(message, "role"))), "assistant") ||
        json_array_size(json_object_get(message, "tool_calls")) ||
        json_is_object(json_object_get(message, "function_call")))
        return false;
    for (size_t i = 0; i < COUNT_OF(reasoning_keys) && !found->reasoning.size; i++)
        found->reasoning = text_of(json_object_get(message, reasoning_keys[i]));
    strbuf_append(&found->content, text_of(content).data, text_of(content).size);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_object_get(json_array_get(content, i), "text");
        if (!json_is_string(part)) return false;
        strbuf_append(&found->content, text_of(part).data, text_of(part).size);
    }
    if (!content || json_is_null(content)) return found->reasoning.size > 0;
    return json_is_string(content) || json_is_array(content);
}

/* Takes the mark, and white space after it, off the end of `text`. */
static bool take_last_mark(slice *text, const char *mark) {
    slice rest = *text, wanted = slice_of(mark);
    while (rest.size && is_blank(rest.data[rest.size - 1])) rest.size--;
    if (!slice_ends_with(rest, wanted)) return false;
    text->size = rest.size - wanted.size;
    return true;
}

static think_state state_at_end(const think_style *style, slice text) {
    if (take_last_mark(&text, style->close)) return THINK_CLOSED;
    return take_last_mark(&text, style->open) ? THINK_OPEN : THINK_MAY_OPEN;
}

/* A prefill with reasoning brings a block of its own. */
static void remove_empty_block(const think_style *style, jinja_output *prompt) {
    slice text = strbuf_slice(&prompt->text);
    take_last_mark(&text, style->close);
    take_last_mark(&text, style->open);
    strbuf_truncate(&prompt->text, text.size);
    while (prompt->typed_count && prompt->typed[prompt->typed_count - 1].start >= text.size)
        prompt->typed_count--;
    if (!prompt->typed_count) return;
    byte_range *last = &prompt->typed[prompt->typed_count - 1];
    last->end = MIN(last->end, text.size);
}

/* A control token that is spelled out in it stays text. */
static void append_typed(jinja_output *prompt, slice text) {
    if (!text.size) return;
    size_t start = prompt->text.size;
    strbuf_append(&prompt->text, text.data, text.size);
    if (RESERVE(prompt->typed, prompt->typed_capacity, prompt->typed_count + 1))
        prompt->typed[prompt->typed_count++] = (byte_range){start, start + text.size};
    else
        prompt->text.failed = true;
}

static slice from(slice text, const char *start) {
    return (slice){start, (size_t)(text.data + text.size - start)};
}

/* Each of these returns what is written of the part in which the prefill ends. */

static slice append_given_reasoning(const think_style *style, jinja_output *prompt, slice reasoning,
                                    slice content, think_state *think) {
    remove_empty_block(style, prompt);
    strbuf_puts(&prompt->text, *reasoning.data == '\n' ? style->open : style->opening);
    *think = content.size ? THINK_CLOSED : THINK_OPEN;
    while (content.size && slice_ends_with(reasoning, slice_of("\n"))) reasoning.size--;
    append_typed(prompt, reasoning);
    if (!content.size) return reasoning;
    strbuf_puts(&prompt->text, style->closing);
    append_typed(prompt, content);
    return content;
}

static slice append_content(const think_style *style, jinja_output *prompt, slice text,
                            think_state *think) {
    slice open = slice_of(style->open), close = slice_of(style->close);
    slice trimmed = without_blanks(text);
    bool opens = slice_starts_with(trimmed, open);
    if (opens) {
        remove_empty_block(style, prompt);
        strbuf_puts(&prompt->text, open.data);
        text = from(text, trimmed.data + open.size);
        *think = THINK_OPEN;
    }
    const char *end =
        *think == THINK_OPEN ? memmem(text.data, text.size, close.data, close.size) : NULL;
    if (end) {
        append_typed(prompt, (slice){text.data, (size_t)(end - text.data)});
        strbuf_puts(&prompt->text, close.data);
        text = from(text, end + close.size);
        *think = THINK_CLOSED;
    } else if (!opens && trimmed.size) {
        if (*think == THINK_OPEN) strbuf_puts(&prompt->text, style->closing);
        if (*think == THINK_MAY_OPEN && style->answer_start)
            strbuf_puts(&prompt->text, style->answer_start);
        *think = THINK_CLOSED;
    }
    append_typed(prompt, text);
    return text;
}

static keel_status render_turns(const chat_template *chat, const chat_request *request,
                                jinja_output *prompt, reply_start *start, keel_error *err) {
    const think_style *style = think_style_of(chat);
    TRY(chat_render(chat, request, prompt, err));
    if (request->add_generation_prompt && style->turn_end &&
        slice_ends_with(strbuf_slice(&prompt->text), slice_of(style->turn_end)))
        strbuf_puts(&prompt->text, style->turn_start);
    start->think = state_at_end(style, strbuf_slice(&prompt->text));
    return prompt->text.failed ? FAIL_MEMORY(err, "the prompt") : KEEL_OK;
}

static keel_status render_continued(const chat_template *chat, chat_request request,
                                    const prefill_text *prefill, jinja_output *prompt,
                                    reply_start *start, keel_error *err) {
    json_t *earlier = json_duplicate(request.messages);
    if (!earlier) return FAIL_MEMORY(err, "the conversation");
    json_array_remove(earlier, json_array_size(earlier) - 1);
    request.messages = earlier;
    keel_status status = render_turns(chat, &request, prompt, start, err);
    json_decref(earlier);
    TRY(status);
    slice content = strbuf_slice(&prefill->content);
    const think_style *style = think_style_of(chat);
    start->is_prefilled = content.size || prefill->reasoning.size;
    slice written =
        prefill->reasoning.size
            ? append_given_reasoning(style, prompt, prefill->reasoning, content, &start->think)
            : append_content(style, prompt, content, &start->think);
    strbuf_append(&start->written, written.data, written.size);
    bool failed = prefill->content.failed || prompt->text.failed || start->written.failed;
    return failed ? FAIL_MEMORY(err, "the prompt") : KEEL_OK;
}

keel_status reply_prompt_render(const chat_template *chat, const chat_request *request,
                                bool may_continue, jinja_output *prompt, reply_start *start,
                                keel_error *err) {
    size_t count = json_array_size(request->messages);
    prefill_text prefill = {0};
    keel_status status;
    if (may_continue && request->add_generation_prompt && count > 1 &&
        read_prefill(json_array_get(request->messages, count - 1), &prefill)) {
        status = render_continued(chat, *request, &prefill, prompt, start, err);
    } else {
        status = render_turns(chat, request, prompt, start, err);
    }
    strbuf_free(&prefill.content);
    return status;
}

keel_status reply_prompt_tokens(const chat_template *chat, const chat_request *request,
                                bool prefill, token_list *tokens, reply_start *start,
                                keel_error *err) {
    jinja_output prompt = {0};
    keel_status status = reply_prompt_render(chat, request, prefill, &prompt, start, err);
    if (status == KEEL_OK) status = chat_encode(chat, &prompt, request->bound, tokens, err);
    jinja_output_free(&prompt);
    return status;
}

keel_status reply_prompt_text(const chat_template *chat, const chat_request *request, bool prefill,
                              strbuf *text, keel_error *err) {
    jinja_output prompt = {0};
    reply_start start = {0};
    keel_status status = reply_prompt_render(chat, request, prefill, &prompt, &start, err);
    if (status == KEEL_OK) strbuf_append(text, prompt.text.data, prompt.text.size);
    if (text->failed) status = FAIL_MEMORY(err, "the prompt");
    jinja_output_free(&prompt);
    strbuf_free(&start.written);
    return status;
}
