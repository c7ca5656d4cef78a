#include "generate/message.h"

#include "base/alloc.h"
#include "text/json_values.h"

static void add_to_call(assistant_message *m, const completion_event *event) {
    if (event->id) m->failed |= !RESERVE(m->calls, m->call_capacity, m->call_count + 1);
    if (m->failed) return;
    gathered_call *call = &m->calls[event->call];
    if (event->id) {
        m->call_count++;
        *call = (gathered_call){0};
        strbuf_puts(&call->id, event->id);
        strbuf_puts(&call->name, event->name);
    }
    strbuf_append(&call->arguments, event->text.data, event->text.size);
    m->failed |= call->id.failed || call->name.failed || call->arguments.failed;
}

void assistant_message_add(assistant_message *m, const completion_event *event) {
    if (event->kind == EVENT_CALL) add_to_call(m, event);
    if (event->kind != EVENT_REASONING && event->kind != EVENT_TEXT) return;
    strbuf *part = event->kind == EVENT_TEXT ? &m->content : &m->reasoning;
    strbuf_append(part, event->text.data, event->text.size);
    m->failed |= part->failed;
}

void assistant_message_free(assistant_message *m) {
    for (size_t i = 0; i < m->call_count; i++) {
        strbuf_free(&m->calls[i].id);
        strbuf_free(&m->calls[i].name);
        strbuf_free(&m->calls[i].arguments);
    }
    mem_free(m->calls);
    strbuf_free(&m->reasoning);
    strbuf_free(&m->content);
}

json_t *tool_call_json(const char *id, const char *name, slice arguments) {
    return json_pack("{sssss{ssso}}", "id", id, "type", "function", "function", "name", name,
                     "arguments", json_text(arguments));
}

json_t *assistant_message_json(const assistant_message *m) {
    if (m->failed) return NULL;
    json_t *content =
        m->content.size || !m->call_count ? json_text(strbuf_slice(&m->content)) : json_null();
    json_t *message = with_field(json_object(), "role", json_string("assistant"));
    message = with_field(message, "content", content);
    if (m->reasoning.size)
        message = with_field(message, "reasoning_content", json_text(strbuf_slice(&m->reasoning)));
    if (!m->call_count) return message;
    json_t *calls = json_array();
    for (const gathered_call *call = m->calls; call < m->calls + m->call_count; call++)
        calls =
            with_item(calls, tool_call_json(strbuf_string(&call->id), strbuf_string(&call->name),
                                            strbuf_slice(&call->arguments)));
    return with_field(message, "tool_calls", calls);
}
