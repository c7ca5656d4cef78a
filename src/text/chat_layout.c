#include "text/chat_layout.h"

#include "text/json_text.h"
#include "text/json_values.h"

typedef struct {
    json_t *arranged; /* NULL once memory has run out */
    message_forms forms;
    json_t *user_role;
    strbuf waiting; /* system text that has no turn yet */
} arranger;

bool is_system_message(const json_t *message) {
    return message_has_role(message, "system") || message_has_role(message, "developer");
}

bool has_text_and_calls(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    return json_object_get(message, "tool_calls") &&
           (json_array_size(content) || !slice_is_blank(text_of(content)));
}

static void append_paragraph(strbuf *text, slice more) {
    if (text->size && more.size) strbuf_puts(text, "\n\n");
    strbuf_append(text, more.data, more.size);
}

static void append_content(strbuf *text, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    append_paragraph(text, text_of(content));
    for (size_t i = 0; i < json_array_size(content); i++)
        append_paragraph(text, text_of(json_object_get(json_array_get(content, i), "text")));
}

/* Takes over `message`, and adds it with `text` as its content. Empties `text`. */
static void add_with_text(arranger *a, json_t *message, strbuf *text) {
    json_t *content = text->failed ? NULL : message_content(strbuf_slice(text), a->forms);
    a->arranged = with_item(a->arranged, with_field(message, "content", content));
    strbuf_truncate(text, 0);
}

/* With no user's turn next, the text joins the one before or makes its own, so turns alternate. */
static void place_waiting_text(arranger *a) {
    if (!a->waiting.size && !a->waiting.failed) return;
    size_t count = json_array_size(a->arranged);
    json_t *last = count ? json_array_get(a->arranged, count - 1) : NULL;
    if (!message_has_role(last, "user")) {
        add_with_text(a, with_field(json_object(), "role", json_incref(a->user_role)), &a->waiting);
        return;
    }
    strbuf text = {.failed = a->waiting.failed};
    append_content(&text, last);
    append_paragraph(&text, strbuf_slice(&a->waiting));
    strbuf_truncate(&a->waiting, 0);
    json_t *longer = json_duplicate(last);
    json_array_remove(a->arranged, count - 1);
    add_with_text(a, longer, &text);
    strbuf_free(&text);
}

static json_t *without_text(const arranger *a, const json_t *message) {
    json_t *nothing = a->forms.reads_null ? json_null() : message_content(slice_of(""), a->forms);
    return with_field(json_duplicate(message), "content", nothing);
}

static void add_text_then_calls(arranger *a, const json_t *message) {
    json_t *words = json_duplicate(message), *calls = without_text(a, message);
    json_object_del(words, "tool_calls");
    json_object_del(calls, "reasoning_content");
    json_object_del(calls, "thinking");
    a->arranged = with_item(with_item(a->arranged, words), calls);
}

static void add_text_in_reasoning(arranger *a, const json_t *message) {
    strbuf text = {0};
    append_paragraph(&text, text_of(json_object_get(message, "thinking")));
    append_content(&text, message);
    json_t *both = text.failed ? NULL : json_stringn_nocheck(strbuf_string(&text), text.size);
    json_t *calls = with_field(without_text(a, message), "reasoning_content", json_incref(both));
    a->arranged = with_item(a->arranged, with_field(calls, "thinking", both));
    strbuf_free(&text);
}

/* Messages `first` to `end` reach from one user's turn to the next. The text goes to the first of
 * the assistant's that has no calls, or else to a new one before the calls. */
static void add_gathered(arranger *a, const json_t *messages, size_t first, size_t end) {
    size_t home = end;
    strbuf words = {0};
    for (size_t i = first; i < end; i++) {
        const json_t *message = json_array_get(messages, i);
        bool is_home = home == end && message_has_role(message, "assistant") &&
                       !json_object_get(message, "tool_calls");
        if (is_home) home = i;
        if (is_home || has_text_and_calls(message)) append_content(&words, message);
    }
    bool needs_home = home == end;
    for (size_t i = first; i < end; i++) {
        json_t *message = json_array_get(messages, i);
        bool has_both = has_text_and_calls(message);
        if (has_both && needs_home) {
            json_t *role = json_incref(json_object_get(message, "role"));
            add_with_text(a, with_field(json_object(), "role", role), &words);
            needs_home = false;
        }
        if (i == home)
            add_with_text(a, json_duplicate(message), &words);
        else
            a->arranged =
                with_item(a->arranged, has_both ? without_text(a, message) : json_incref(message));
    }
    strbuf_free(&words);
}

static void gather_words(arranger *a) {
    json_t *messages = a->arranged;
    if (!messages) return;
    a->arranged = json_array();
    for (size_t first = 0, end; first < json_array_size(messages); first = end) {
        end = first + 1;
        while (end < json_array_size(messages) &&
               !message_has_role(json_array_get(messages, end), "user"))
            end++;
        add_gathered(a, messages, first, end);
    }
    json_decref(messages);
}

static json_t *text_part(const char *type, json_t *text) {
    return with_field(with_field(json_object(), "type", json_string(type)), type,
                      json_incref(text));
}

static void move_reasoning_to_parts(arranger *a) {
    for (size_t i = 0; i < json_array_size(a->arranged); i++) {
        json_t *message = json_array_get(a->arranged, i),
               *content = json_object_get(message, "content");
        json_t *reasoning = json_object_get(message, "reasoning_content");
        if (!text_of(reasoning).size || json_is_array(content) ||
            !message_has_role(message, "assistant"))
            continue;
        json_t *parts = with_item(json_array(), text_part("thinking", reasoning));
        if (text_of(content).size) parts = with_item(parts, text_part("text", content));
        if (json_array_set_new(a->arranged, i,
                               with_field(json_duplicate(message), "content", parts)) == 0)
            continue;
        json_decref(a->arranged);
        a->arranged = NULL;
    }
}

static void add_turn(arranger *a, json_t *message, words_place words) {
    if (a->waiting.size && message_has_role(message, "user")) {
        append_content(&a->waiting, message);
        add_with_text(a, json_duplicate(message), &a->waiting);
        return;
    }
    /* Nothing may come between a call and its result. */
    if (!message_is_result(message)) place_waiting_text(a);
    if (words == WORDS_BEFORE_CALLS && has_text_and_calls(message))
        add_text_then_calls(a, message);
    else if (words == WORDS_IN_REASONING && has_text_and_calls(message) &&
             json_object_get(message, "thinking"))
        add_text_in_reasoning(a, message);
    else
        a->arranged = with_item(a->arranged, json_incref(message));
}

json_t *chat_arrange(const json_t *messages, chat_layout layout, message_forms forms,
                     json_t *user_role) {
    arranger a = {.arranged = json_array(), .forms = forms, .user_role = user_role};
    size_t at = 0;
    while (layout.system == SYSTEM_FIRST && is_system_message(json_array_get(messages, at)))
        append_content(&a.waiting, json_array_get(messages, at++));
    if (at) add_with_text(&a, json_duplicate(json_array_get(messages, 0)), &a.waiting);
    for (; at < json_array_size(messages); at++) {
        json_t *message = json_array_get(messages, at);
        if (layout.system != SYSTEM_ANYWHERE && is_system_message(message))
            append_content(&a.waiting, message);
        else
            add_turn(&a, message, layout.words);
    }
    place_waiting_text(&a);
    if (layout.words == WORDS_GATHERED) gather_words(&a);
    if (forms.reads_thinking_parts) move_reasoning_to_parts(&a);
    strbuf_free(&a.waiting);
    return a.arranged;
}
