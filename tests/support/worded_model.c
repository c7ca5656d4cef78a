#include "support/worded_model.h"

#include <stdio.h>

#include "gguf/writer.h"
#include "support/tiny_model.h"
#include "text/tokenizer.h"

/* The tokens that have no text yet each get one of `characters`. */
static void add_vocabulary(gguf_writer *writer, slice *tokens, int32_t *kinds,
                           const char *characters, const char *template) {
    for (size_t i = 0, next = 0; i < TINY_VOCAB; i++) {
        if (!tokens[i].data) tokens[i] = (slice){&characters[next++], 1};
        if (!kinds[i]) kinds[i] = TOKEN_NORMAL;
    }
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, TINY_VOCAB);
    gguf_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, kinds, TINY_VOCAB);
    gguf_add_string(writer, "tokenizer.chat_template", slice_of(template));
}

void add_worded_vocabulary(gguf_writer *writer) {
    slice tokens[TINY_VOCAB] = {slice_of("<unk>"),  slice_of("<s>"),    slice_of("</s>"),
                                slice_of("<0xC3>"), slice_of("<0xA9>"), slice_of("▁"),
                                slice_of("▁a"),     slice_of("▁b")};
    int32_t kinds[TINY_VOCAB] = {TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_CONTROL, TOKEN_BYTE,
                                 TOKEN_BYTE};
    add_vocabulary(writer, tokens, kinds, "abcdefghijklmnopqrstuvwxyz0123456789.:-{}\"[],",
                   "{% for m in messages %}{{ m.role + ':' + m.content + eos_token }}{% endfor %}");
}

static void add_calling_vocabulary(gguf_writer *writer) {
    slice tokens[TINY_VOCAB] = {slice_of("<unk>"), slice_of("<s>"), slice_of("</s>"),
                                slice_of("▁")};
    int32_t kinds[TINY_VOCAB] = {TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_CONTROL};
    add_vocabulary(
        writer, tokens, kinds, "abcdefghijklmnopqrstuvwxyz0123456789.:{}\"[],<>/_\n",
        "{% for t in tools or [] %}{{ t.function.name }},{% endfor %}"
        "{% for m in messages %}{{ m.role }}:{{ m.content or '' }}{% for c in m.tool_calls %}"
        "<tool_call>{\"name\": \"{{ c.function.name }}\", \"arguments\": "
        "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}{% endfor %}"
        "assistant:{{ reasoning_effort }}{{ '<think></think>' if enable_thinking is false }}");
}

test_path write_calling_model(void) {
    return tiny_write("calling model.gguf", TINY_DENSE, NULL, add_calling_vocabulary);
}

test_path write_worded_model(void) {
    return tiny_write("worded model.gguf", TINY_DENSE, NULL, add_worded_vocabulary);
}

keel_status collect(keel_context *context, answer *answers, size_t count, keel_error *err) {
    for (;;) {
        const keel_event *event;
        TRY(keel_next(context, &event, err));
        if (!event) return KEEL_OK;
        answer *own = answers;
        while (own < answers + count && own->id != event->request) own++;
        CHECK(own < answers + count && own->finish == KEEL_FINISH_NOT_YET);
        CHECK(own->count < MAX_ANSWER && strlen(event->text) == event->text_size);
        CHECK(!event->error == (event->finish != KEEL_FINISH_FAILED));
        own->tokens[own->count++] = event->token;
        size_t used = strlen(own->text);
        snprintf(own->text + used, sizeof own->text - used, "%s", event->text);
        own->finish = event->finish;
        if (event->error) *err = *event->error;
    }
}

answer generate(keel_context *context, keel_request request) {
    keel_error err;
    answer got = {0};
    request.size = sizeof request;
    CHECK_OK(keel_submit(context, &request, &got.id, &err));
    CHECK_OK(collect(context, &got, 1, &err));
    return got;
}

void check_same(const answer *a, const answer *b) {
    assert_string_equal(a->text, b->text);
    CHECK(a->count == b->count && a->finish == b->finish);
    assert_memory_equal(a->tokens, b->tokens, a->count * sizeof *a->tokens);
}
