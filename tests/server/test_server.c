/* What the whole-program tests cannot bring about. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "hub/stores.h"
#include "os/clock.h"
#include "os/paths.h"
#include "os/socket.h"
#include "server/server.h"
#include "support/fake_gpu.h"
#include "support/faults.h"
#include "support/tiny_model.h"
#include "support/unit.h"

typedef struct {
    tiny_model tiny;
    fake_gpu *gpu;
    tokenizer *vocab;
    chat_template *chat;
    json_t *nothing, *variables;
    server *server;
    char response[16384];
} rig;

static keel_status list_tiny(void *self, stored_list *list, keel_error *err) {
    const rig *r = self;
    stored_model *added;
    return stored_add(list, "tiny", gguf_path(r->tiny.file), STORE_FOLDER, &added, err);
}

static const stored_model *find_tiny(void *self, const stored_list *list, const char *name) {
    (void)self;
    return stored_find(list, name);
}

static keel_status open_tiny(void *self, const char *name, bool to_load, served_model *m,
                             keel_error *err) {
    (void)name, (void)to_load, (void)err;
    const rig *r = self;
    *m = (served_model){.file = r->tiny.file,
                        .model = r->tiny.m,
                        .vocab = r->vocab,
                        .chat = r->chat,
                        .chat_source = tokenizer_chat_template(r->vocab, NULL),
                        .defaults = r->nothing,
                        .variables = r->variables};
    return KEEL_OK;
}

static keel_status load_tiny(void *self, served_model *m, keel_error *err) {
    (void)err;
    m->engine = ((const rig *)self)->tiny.e;
    m->devices = "fake0";
    return KEEL_OK;
}

static void close_tiny(void *self, served_model *m) {
    (void)self, (void)m;
}

static void start_listening(rig *r) {
    keel_error err;
    *r = (rig){0};
    registry_options offer = {{list_tiny, find_tiny, open_tiny, NULL, load_tiny, close_tiny, r},
                              .only_model = "tiny",
                              .most_waiting = 1,
                              .idle_seconds = -1};
    server_options options = {.host = "127.0.0.1", .idle_seconds = 600, .offer = offer};
    CHECK_OK(server_start(&options, &r->server, &err));
}

static void start_serving(rig *r) {
    keel_error err;
    r->tiny = tiny_open(TINY_DENSE, NULL);
    r->gpu = open_plain_fake_gpu(0);
    r->tiny.devices.gpus[r->tiny.devices.gpu_count++] = &r->gpu->base;
    tiny_start(&r->tiny, tiny_options(128, 16, 2));
    CHECK_OK(tokenizer_load(r->tiny.file, &r->vocab, &err));
    r->nothing = json_object();
    r->variables = json_pack("{ss}", "cue", "a");
    CHECK_OK(chat_template_from_file(r->tiny.file, r->vocab, &r->chat, &err));
    CHECK_OK(registry_load(server_models(r->server), "tiny", &err));
    server_open(r->server);
}

static void stop(rig *r) {
    server_stop(r->server);
    chat_template_free(r->chat);
    tokenizer_free(r->vocab);
    json_decref(r->nothing);
    json_decref(r->variables);
    tiny_close(&r->tiny);
}

static int send_request(const rig *r, const char *path, const char *body) {
    long port = strtol(strrchr(server_url(r->server), ':') + 1, NULL, 10);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int peer = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(peer, (struct sockaddr *)&address, sizeof address) == 0);
    char request[4096];
    int size = snprintf(request, sizeof request, "%s %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s",
                        *body ? "POST" : "GET", path, strlen(body), body);
    CHECK(size < (int)sizeof request && send(peer, request, (size_t)size, 0) == size);
    return peer;
}

/* Returns the status, or zero if the server closed the connection with no response. */
static long fetch(rig *r, const char *path, const char *body) {
    int peer = send_request(r, path, body);
    size_t size = 0;
    for (ssize_t got; (got = recv(peer, r->response + size, sizeof r->response - 1 - size, 0)) > 0;)
        size += (size_t)got;
    r->response[size] = '\0';
    socket_close(peer);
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

TEST(a_client_that_hangs_up_does_not_end_the_host) {
    rig r;
    start_listening(&r);
    start_serving(&r);
#ifdef SIGPIPE
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
#endif
    for (size_t taken = 0; taken < 2000; taken += 100) {
        int peer = send_request(
            &r, "/completion",
            "{\"prompt\": \"A\", \"stream\": true, \"ignore_eos\": true, \"n_predict\": 99}");
        for (ssize_t left = (ssize_t)taken, got; left; left -= got) {
            got = recv(peer, r.response, (size_t)left, 0);
            CHECK(got > 0);
        }
        socket_close(peer);
        CHECK(fetch(&r, "/health", "") == 200);
    }
    stop(&r);
}

/* The response's body, without the times and ids that differ from one to the next. */
static const char *steady_body(rig *r) {
    static const char *const marks[] = {
        "\"created\":", "id\":\"", "_ms\":", "_second\":", "_at\":", "_duration\":"};
    char *body = strstr(r->response, "\r\n\r\n");
    for (size_t i = 0; body && i < COUNT_OF(marks); i++)
        for (char *at = body; (at = strstr(at, marks[i]));) {
            at += strlen(marks[i]);
            const char *rest = at + strcspn(at, ",}");
            memmove(at, rest, strlen(rest) + 1);
        }
    return body ? body : "";
}

/* A stream may be cut off between events, or end with an error. */
static bool is_stream_cut_short(const char *got, const char *wanted) {
    const char *end = strstr(wanted, "data: ") ? "\n\n" : "\n";
    const char *error = strstr(got, "out of memory");
    size_t size = error ? (size_t)(error - got) : strlen(got);
    while (error && size && !slice_ends_with((slice){got, size}, slice_of(end)) &&
           !slice_is((slice){got, size}, "\r\n\r\n"))
        size--;
    return wanted[strlen(wanted) - 1] == '\n' && strncmp(got, wanted, size) == 0 && size &&
           got[size - 1] == '\n';
}

/* Here ' stands for ". `sign` shows that the request reaches the code that it is meant to. */
static void fail_each_allocation(rig *r, const char *path, const char *quoted, const char *sign) {
    char body[1024], wanted[sizeof r->response];
    snprintf(body, sizeof body, "%s", quoted);
    for (char *at = body; (at = strchr(at, '\''));) *at = '"';
    CHECK_THAT(fetch(r, path, body) == 200 && strstr(r->response, sign), "%s", r->response);
    snprintf(wanted, sizeof wanted, "%s", steady_body(r));
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        long status = fetch(r, path, body);
        bool is_spared = mem_fail_nth(0);
        const char *got = steady_body(r);
        bool is_right = status == 200 && strcmp(got, wanted) == 0;
        bool is_error = status == 200 ? is_stream_cut_short(got, wanted)
                                      : !status || (status == 500 && strstr(got, "out of memory"));
        CHECK_THAT(is_right || (is_error && !is_spared), "fault %ld of %s gave %ld %s, not %s", nth,
                   body, status, got, wanted);
        if (is_spared) break;
    }
    CHECK(fetch(r, "/metrics", "") == 200 && strstr(r->response, "kv_pages_held 0\n"));
}

#define COMMON "'cache_prompt': false, 'seed': 1, 'typical_p': 1"
#define TWO_TOKENS "'max_tokens': 2, 'ignore_eos': true, 'n_probs': 1, " COMMON
#define CHAT "'messages': [{'role': 'developer', 'content': 'AB', 'name': 'C'}], "
#define SCHEMA \
    "{'properties': {'a': {'enum': [0, 1]}}, 'required': ['a'], 'additionalProperties': false}"
#define CALL "{'function': {'name': 'f', 'arguments': '{\\'a\\': 0}'}}"
#define TOOLS                                                                                    \
    "'messages': [{'role': 'assistant', 'tool_calls': [" CALL "]}], 'tool_choice': 'required', " \
    "'tools': [{'type': 'function', 'function': {'name': 'f', 'parameters': " SCHEMA "}}], "     \
    "'parallel_tool_calls': false, 'logit_bias': [[52, -9]], 'max_tokens': 60, "

#define FORCED "'logit_bias': [[52, -9]], 'max_tokens': 60, " COMMON
#define ITEMS                                                                                  \
    "'instructions': 'A', 'input': [{'type': 'reasoning', 'summary': [{'text': 'B'}]}, "       \
    "{'type': 'custom_tool_call', 'call_id': 'c', 'name': 'f', 'input': 'C'}], 'tools': "      \
    "[{'type': 'namespace', 'name': 'functions', 'tools': [{'type': 'function', 'name': 'f', " \
    "'parameters': " SCHEMA "}]}], 'tool_choice': {'type': 'function', 'name': 'f'}, "
#define BLOCKS                                                                                  \
    "'system': 'A', 'messages': [{'role': 'assistant', 'content': [{'type': 'tool_use', 'id': " \
    "'c', 'name': 'f', 'input': {}}]}], 'tools': [{'name': 'f', 'input_schema': " SCHEMA "}], " \
    "'tool_choice': {'type': 'tool', 'name': 'f'}, "
#define LETTERS "'logit_bias': {'4': 99}, " TWO_TOKENS

/* The last request of each sweep meets no fault, so it shows that the server is still sound. */
TEST(every_allocation_may_fail) {
    static const struct {
        const char *path, *body, *sign;
    } cases[] = {
        {"/v1/chat/completions", "{" CHAT "'logit_bias': {'4': 99}, " TWO_TOKENS "}", "\"A A\""},
        {"/v1/chat/completions", "{" CHAT "'stream': true, " TWO_TOKENS "}", "[DONE]"},
        {"/v1/chat/completions",
         "{" CHAT "'logit_bias': {'45': 99}, 'json_schema': " SCHEMA ", " TWO_TOKENS "}", "\"{"},
        {"/v1/chat/completions", "{" TOOLS COMMON "}", "\"name\":\"f\""},
        {"/v1/completions", "{'prompt': 'A', " TWO_TOKENS "}", "text_offset"},
        {"/completion", "{'prompt': [4], 'grammar': 'root ::= [A-C]+', " TWO_TOKENS "}", "limit"},
        {"/v1/completions", "{'prompt': 'AB', 'echo': true, 'max_tokens': 0}", "AB"},
        {"/v1/responses", "{" ITEMS FORCED "}", "function_call"},
        {"/v1/responses", "{'input': 'A', 'stream': true, " LETTERS "}", "response.incomplete"},
        {"/v1/messages", "{" BLOCKS FORCED "}", "\"input\":{\"a\""},
        {"/v1/messages", "{" CHAT "'stream': true, " LETTERS "}", "message_stop"},
        {"/v1/messages/count_tokens", "{" CHAT COMMON "}", "input_tokens"},
        {"/api/chat", "{" CHAT "'stream': false, 'options': {" LETTERS "}}", "\"A A\""},
        {"/api/generate", "{'prompt': 'A', " LETTERS "}", "done_reason"},
        {"/api/show", "{}", "model_info"},
        {"/api/tags", "", "digest"},
        {"/api/ps", "", "size_vram"},
        {"/tokenize", "{'content': 'AB', 'with_pieces': true}", "piece"},
        {"/detokenize", "{'tokens': [8]}", "AB"},
        {"/apply-template", "{" CHAT COMMON "}", "sCABa"},
        {"/props", "", "chat_template"},
        {"/v1/models", "", "n_vocab"},
    };
    rig r;
    fail_json_too(true);
    start_listening(&r);
    start_serving(&r);
    /* Wine takes long over each connection, and the routes are the same on both systems. */
    for (size_t i = 0; i < (ON_WINDOWS ? 1 : COUNT_OF(cases)); i++)
        fail_each_allocation(&r, cases[i].path, cases[i].body, cases[i].sign);
    stop(&r);
    fail_json_too(false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(health_fails_while_loading_and_after_a_lost_device),
        cmocka_unit_test(a_client_that_hangs_up_does_not_end_the_host),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
