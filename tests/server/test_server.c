/* What the whole-program tests cannot bring about. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "gguf/writer.h"
#include "os/clock.h"
#include "server/server.h"
#include "support/fake_gpu.h"
#include "support/tiny_model.h"
#include "support/unit.h"

#define TEMPLATE "{% for message in messages %}{{ message.content }}{% endfor %}"

typedef struct {
    tiny_model tiny;
    fake_gpu *gpu;
    tokenizer *vocab;
    chat_template *chat;
    json_t *nothing;
    server *server;
    char response[16384];
} rig;

/* A token for each character from 'A' on. */
static tokenizer *load_vocab(void) {
    keel_error err;
    char letters[TINY_VOCAB];
    slice tokens[TINY_VOCAB] = {slice_of("<unk>"), slice_of("<s>"), slice_of("</s>")};
    for (size_t i = 3; i < TINY_VOCAB; i++) {
        letters[i] = (char)('A' + i - 3);
        tokens[i] = (slice){&letters[i], 1};
    }
    test_path path = scratch_path("vocab.gguf");
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, TINY_VOCAB);
    gguf_add_bool(writer, "tokenizer.ggml.add_space_prefix", false);
    CHECK_OK(gguf_writer_commit(writer, &err));
    gguf_file *file;
    tokenizer *vocab;
    CHECK_OK(gguf_open(path.text, &file, &err));
    CHECK_OK(tokenizer_load(file, &vocab, &err));
    gguf_close(file);
    return vocab;
}

static void start_listening(rig *r) {
    keel_error err;
    *r = (rig){0};
    CHECK_OK(server_start(&(server_options){.host = "127.0.0.1", .idle_seconds = 600}, &r->server,
                          &err));
}

static void start_serving(rig *r) {
    keel_error err;
    r->tiny = tiny_open(TINY_DENSE, NULL);
    r->gpu = open_plain_fake_gpu(0);
    r->tiny.devices.gpus[r->tiny.devices.gpu_count++] = &r->gpu->base;
    tiny_start(&r->tiny, tiny_options(64, 16, 2));
    r->vocab = load_vocab();
    r->nothing = json_object();
    CHECK_OK(chat_template_from_source(slice_of(TEMPLATE), r->vocab, &r->chat, &err));
    served_model served = {.name = "tiny",
                           .devices = "fake0",
                           .file = r->tiny.file,
                           .model = r->tiny.m,
                           .vocab = r->vocab,
                           .engine = r->tiny.e,
                           .chat = r->chat,
                           .chat_source = slice_of(TEMPLATE),
                           .defaults = r->nothing,
                           .variables = r->nothing};
    CHECK_OK(server_serve(r->server, &served, &err));
}

static void stop(rig *r) {
    server_stop(r->server);
    chat_template_free(r->chat);
    tokenizer_free(r->vocab);
    json_decref(r->nothing);
    tiny_close(&r->tiny);
}

/* Returns the status, or zero if the server closed the connection with no response. */
static long fetch(rig *r, const char *path, const char *body) {
    long port = strtol(strrchr(server_url(r->server), ':') + 1, NULL, 10);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(peer, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(dprintf(peer, "%s %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", *body ? "POST" : "GET",
                  path, strlen(body), body) > 0);
    size_t size = 0;
    for (ssize_t got; (got = read(peer, r->response + size, sizeof r->response - 1 - size)) > 0;)
        size += (size_t)got;
    r->response[size] = '\0';
    close(peer);
    while (server_open_requests(r->server)) clock_sleep(1e-4);
    return size ? strtol(r->response + strlen("HTTP/1.1 "), NULL, 10) : 0;
}

#define SHORT "{\"prompt\": \"AB\", \"n_predict\": 2}"

TEST(health_fails_while_loading_and_after_a_lost_device) {
    rig r;
    start_listening(&r);
    CHECK(fetch(&r, "/health", "") == 503 && strstr(r.response, "loading"));
    CHECK(fetch(&r, "/completion", SHORT) == 503);
    start_serving(&r);
    CHECK(fetch(&r, "/health", "") == 200 && fetch(&r, "/completion", SHORT) == 200);
    r.gpu->calls_until_lost = 3;
    for (int i = 0; i < 2; i++) {
        CHECK(fetch(&r, "/completion", SHORT) == 503 && strstr(r.response, "fake0 was lost"));
        CHECK(fetch(&r, "/health", "") == 503 && strstr(r.response, "fake0 was lost"));
    }
    stop(&r);
}

static void *failing_malloc(size_t size) {
    return mem_must_fail() ? NULL : malloc(size);
}

static void fail_each_allocation(rig *r, const char *path, const char *body, const char *sign) {
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        long status = fetch(r, path, body);
        bool is_spared = mem_fail_nth(0);
        CHECK_THAT(!is_spared || (status == 200 && strstr(r->response, sign)), "%s", r->response);
        CHECK(fetch(r, "/metrics", "") == 200 && strstr(r->response, "kv_pages_held 0\n"));
        if (is_spared) return;
    }
}

TEST(every_allocation_may_fail) {
    rig r;
    start_listening(&r);
    start_serving(&r);
    json_set_alloc_funcs(failing_malloc, free);
#define COMMON "\"max_tokens\": 2, \"ignore_eos\": true, \"n_probs\": 1, \"seed\": 1"
#define CHAT "\"messages\": [{\"role\": \"user\", \"content\": \"AB\"}], " COMMON
    fail_each_allocation(&r, "/v1/chat/completions", "{" CHAT ", \"logit_bias\": {\"5\": 1}}",
                         "usage");
    fail_each_allocation(&r, "/v1/chat/completions", "{" CHAT ", \"stream\": true}", "[DONE]");
    fail_each_allocation(&r, "/v1/completions", "{\"prompt\": \"A\", " COMMON "}", "text_offset");
    fail_each_allocation(&r, "/completion",
                         "{\"prompt\": [4], \"grammar\": \"root ::= [A-C]+\", " COMMON "}",
                         "limit");
    json_set_alloc_funcs(malloc, free);
    stop(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(health_fails_while_loading_and_after_a_lost_device),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
