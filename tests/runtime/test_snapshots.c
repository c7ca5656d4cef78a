/* What chats compute again on a recurrent and a windowed model, and that they get a cold cache's
 * logits. */
#include "base/random.h"
#include "runtime/batcher.h"
#include "support/tiny_model.h"

enum { LONGEST = 6000, REPLY = 70, TURNS = 24, SNAPSHOTS = 12, END_OF_MESSAGE = 2 };

typedef struct {
    tiny_model tiny, cold;
    tokenizer *vocab;
    batcher *warm_queue, *cold_queue;
    rng random;
} world;

typedef struct {
    token_id tokens[LONGEST];
    size_t count;
} chat;

static batcher *start_on_cpu(tiny_model *tiny, tiny_kind kind, size_t snapshots) {
    keel_error err;
    *tiny = tiny_open(kind, NULL);
    device_close(tiny->devices.cpu);
    CHECK_OK(device_open("cpu", &(device_options){.threads = 1}, &tiny->devices.cpu, &err));
    engine_options options = tiny_options(3 * LONGEST, 256, 2);
    options.snapshots = snapshots;
    tiny_start(tiny, options);
    batcher *b;
    CHECK_OK(batcher_create(tiny->e, &b, &err));
    return b;
}

static void add_words(gguf_writer *writer) {
    slice tokens[] = {slice_of("<unk>"), slice_of("<s>"), slice_of("</s>"), slice_of("a")};
    int32_t kinds[] = {TOKEN_UNKNOWN, TOKEN_NORMAL, TOKEN_CONTROL, TOKEN_NORMAL};
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, COUNT_OF(tokens));
    gguf_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, kinds, COUNT_OF(kinds));
}

static void start(world *w, tiny_kind kind) {
    keel_error err;
    w->random = (rng){kind};
    w->warm_queue = start_on_cpu(&w->tiny, kind, SNAPSHOTS);
    w->cold_queue = start_on_cpu(&w->cold, kind, 0);
    gguf_file *file;
    CHECK_OK(gguf_open(tiny_write("words.gguf", kind, NULL, add_words).text, &file, &err));
    CHECK_OK(tokenizer_load(file, &w->vocab, &err));
    gguf_close(file);
    CHECK(tokenizer_kind(w->vocab, END_OF_MESSAGE) == TOKEN_CONTROL);
}

static void finish(world *w) {
    batcher_free(w->warm_queue);
    batcher_free(w->cold_queue);
    tokenizer_free(w->vocab);
    tiny_close(&w->tiny);
    tiny_close(&w->cold);
}

static void add_message(world *w, chat *c, size_t length) {
    for (size_t i = 0; i < length; i++)
        c->tokens[c->count++] = 3 + (token_id)rng_below(&w->random, TINY_VOCAB - 3);
    c->tokens[c->count++] = END_OF_MESSAGE;
}

/* Appends the reply, and returns how many tokens of the prompt were computed. */
static size_t ask(world *w, batcher *b, chat *c, float *last_logits) {
    keel_error err;
    sampler_options options = sampler_defaults();
    options.seed = 1;
    generation_request request = {.prompt = c->tokens,
                                  .prompt_count = c->count,
                                  .max_tokens = REPLY,
                                  .vocab = w->vocab,
                                  .no_reuse = b == w->cold_queue};
    CHECK_OK(sampler_create(&options, TINY_VOCAB, &request.chooser, &err));
    request_id id;
    CHECK_OK(batcher_submit(b, &request, &id, &err));
    size_t cached = 0;
    while (batcher_pending(b)) {
        const token_event *event;
        size_t count;
        CHECK_OK(batcher_step(b, &event, &count, &err));
        if (!count) continue;
        c->tokens[c->count++] = event->token;
        cached = event->cached_tokens;
        memcpy(last_logits, event->logits, sizeof(float[TINY_VOCAB]));
    }
    sampler_free(request.chooser);
    return request.prompt_count - cached;
}

static size_t ask_warm(world *w, chat *c) {
    return ask(w, w->warm_queue, c, (float[TINY_VOCAB]){0});
}

static size_t ask_and_compare(world *w, chat *c) {
    chat again = *c;
    float warm[TINY_VOCAB], cold[TINY_VOCAB];
    size_t computed = ask(w, w->warm_queue, c, warm);
    ask(w, w->cold_queue, &again, cold);
    assert_memory_equal(warm, cold, sizeof warm);
    return computed;
}

static const tiny_kind kinds[] = {TINY_RECURRENT, TINY_WINDOWED};

TEST(a_next_turn_computes_only_its_message) {
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        world w;
        start(&w, kinds[k]);
        chat chats[2] = {0};
        for (size_t turn = 0; turn < TURNS; turn++) {
            /* The other chat's long messages push this one's window out of the pool. */
            size_t length = turn % 2 ? 20 : 300;
            chat *c = &chats[turn % 2];
            add_message(&w, c, length);
            size_t computed = (turn + 2 < TURNS ? ask_warm : ask_and_compare)(&w, c);
            CHECK_THAT(computed <= length + 1 + PAGE_TOKENS, "turn %zu: %zu", turn, computed);
        }
        finish(&w);
    }
}

TEST(a_template_that_drops_reasoning_computes_only_the_last_turn) {
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        world w;
        start(&w, kinds[k]);
        chat c = {0};
        for (size_t turn = 0; turn < TURNS; turn++) {
            size_t before = c.count;
            add_message(&w, &c, 100 + turn);
            size_t kept = c.count, added = c.count - before + (turn ? 11 : 0);
            for (size_t i = 0; i < 5; i++) c.tokens[c.count++] = 3; /* it opens the reasoning */
            size_t computed = (turn + 1 < TURNS ? ask_warm : ask_and_compare)(&w, &c);
            CHECK_THAT(computed <= added + 5 + PAGE_TOKENS, "turn %zu: %zu", turn, computed);
            c.count = kept;
            add_message(&w, &c, 10);
        }
        finish(&w);
    }
}

/* The history comes turn by turn, or all at once as after a restart. */
TEST(an_edit_computes_in_proportion_to_what_follows_it) {
    for (size_t i = 0; i < 4 * COUNT_OF(kinds); i++) {
        world w;
        start(&w, kinds[i % 2]);
        chat c = {0};
        for (size_t turn = 0; turn < TURNS; turn++) {
            add_message(&w, &c, 40 + rng_below(&w.random, 150));
            if (i / 2 % 2 || turn + 1 == TURNS) ask_warm(&w, &c);
        }
        size_t changed = i < 4 ? c.count / 2 : c.count / 7, place = c.count - changed;
        c.tokens[place] ^= 1;
        size_t computed = ask_and_compare(&w, &c);
        CHECK_THAT(computed < changed * 13 / 10, "case %zu: %zu for %zu", i, computed, changed);
        /* Where two prompts have parted, a third need not go back. */
        c.count = place;
        add_message(&w, &c, 9);
        CHECK(ask_warm(&w, &c) < 10 + PAGE_TOKENS);
        finish(&w);
    }
}

TEST(chats_share_their_system_message) {
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        world w;
        start(&w, kinds[k]);
        chat system = {0};
        add_message(&w, &system, 700);
        for (size_t i = 0; i < 8; i++) {
            chat c = system;
            add_message(&w, &c, 400);
            size_t computed = ask_warm(&w, &c);
            CHECK_THAT(!i || computed < 401 + PAGE_TOKENS, "chat %zu: %zu", i, computed);
            for (size_t turn = 0; turn < 3; turn++) {
                add_message(&w, &c, 100);
                ask_warm(&w, &c);
            }
        }
        finish(&w);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_next_turn_computes_only_its_message),
        cmocka_unit_test(a_template_that_drops_reasoning_computes_only_the_last_turn),
        cmocka_unit_test(an_edit_computes_in_proportion_to_what_follows_it),
        cmocka_unit_test(chats_share_their_system_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
