/* A real model through `keel serve`. It continues a text that repeats, of which any trained model
 * is so sure that rounding cannot change its answer, and for which drafts are right. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json_parse.h"
#include "gpu_check/parts.h"
#include "gpu_check/programs.h"
#include "os/clock.h"
#include "os/file.h"

#define USUAL_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"
#define OPENING "The keel of a ship"
#define SENTENCE OPENING " runs along its hull. "
#define PASSAGE                                                                                  \
    SENTENCE "Builders lay it first, and raise the frames on it, one after another, from the "   \
             "bow to the stern. Planks follow, then the deck, and last of all the masts. Under " \
             "sail, its weight keeps the vessel upright, and its depth stops the wind from "     \
             "pushing her sideways across the water. "

enum { CLIENTS = 4, MAX_REPLY = 64 * KIB };

typedef struct {
    const server_check *check;
    int id, port;
    FILE *log;
} server;

/* It reads the log up to the line that gives the port. The rest fits in the pipe. */
static keel_status start(server *s, const char *device_name, bool drafts, keel_error *err) {
    const server_check *c = s->check;
    const char *words[] = {keel_program(),
                           "serve",
                           "--host",
                           "127.0.0.1",
                           "--port",
                           "0",
                           "-c",
                           "2048",
                           "--device",
                           device_name,
                           c->model ? "-m" : "-hf",
                           c->model ? c->model : USUAL_MODEL,
                           drafts ? "--spec-draft-n-min" : "--spec-type",
                           drafts ? "1" : "none",
                           drafts && c->draft_model ? "-md" : NULL,
                           c->draft_model,
                           NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0 || !(s->log = fdopen(ends[0], "r")))
        return FAIL_FILE(err, "make", "a pipe");
    keel_status status = program_start(words, ends[1], &s->id, err);
    close(ends[1]);
    TRY(status);
    static const char ready[] = "ready on http://127.0.0.1:";
    for (char line[1024]; fgets(line, sizeof line, s->log);) {
        const char *found = strstr(line, ready);
        if (found) s->port = (int)strtol(found + strlen(ready), NULL, 10);
        if (found) return KEEL_OK;
        fputs(line, stdout);
    }
    return FAIL(err, KEEL_ERROR_DEVICE, "with no network, give a GGUF file with --chat-model",
                "keel serve did not start");
}

static keel_status stop(server *s, keel_error *err) {
    if (s->id > 0) kill(s->id, SIGTERM);
    keel_status status = s->id > 0 ? program_wait(s->id, "keel serve", err) : KEEL_OK;
    if (s->log) fclose(s->log);
    return status;
}

static keel_status send_request(const server *s, int *connection, keel_error *err) {
    char body[2048];
    bool tiny = s->check->tiny;
    int size = snprintf(body, sizeof body,
                        "{\"prompt\": \"%s" OPENING "\", \"n_predict\": %d, \"temperature\": 0, "
                        "\"ignore_eos\": true, \"cache_prompt\": false}",
                        tiny ? SENTENCE SENTENCE : PASSAGE PASSAGE PASSAGE, tiny ? 6 : 64);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)s->port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    *connection = socket(AF_INET, SOCK_STREAM, 0);
    if (*connection < 0 || connect(*connection, (struct sockaddr *)&address, sizeof address) != 0 ||
        dprintf(*connection,
                "POST /completion HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s",
                size, body) < 0)
        return FAIL_FILE(err, "send a request to", "keel serve");
    return KEEL_OK;
}

typedef struct {
    char text[1024];
    int tokens, drafted, accepted;
    double prompt_speed, speed;
} answer;

static keel_status read_answer(int connection, answer *got, keel_error *err) {
    static char reply[MAX_REPLY];
    ssize_t size = recv(connection, reply, sizeof reply - 1, MSG_WAITALL);
    close(connection);
    reply[MAX(size, 0)] = '\0';
    const char *body = strstr(reply, "\r\n\r\n"), *text = "";
    json_t *json = json_parse(slice_of(body ? body : ""), 0, &(json_error_t){0});
    *got = (answer){0};
    int failed = json_unpack(json, "{s:s, s:{s:i, s:F, s:F, s?i, s?i}}", "content", &text,
                             "timings", "predicted_n", &got->tokens, "prompt_per_second",
                             &got->prompt_speed, "predicted_per_second", &got->speed, "draft_n",
                             &got->drafted, "draft_n_accepted", &got->accepted);
    snprintf(got->text, sizeof got->text, "%s", text);
    json_decref(json);
    if (!failed) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_REPORT, "the server replied '%.200s'",
                body ? body + 4 : reply);
}

/* Each client's text must be `wanted`, unless that is NULL. `last` gets the last one's answer. */
static keel_status ask(const server *s, size_t clients, const char *wanted, answer *last,
                       keel_error *err) {
    int connections[CLIENTS];
    for (size_t i = 0; i < clients; i++) TRY(send_request(s, &connections[i], err));
    for (size_t i = 0; i < clients; i++) {
        TRY(read_answer(connections[i], last, err));
        if (wanted && strcmp(last->text, wanted) != 0)
            return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_REPORT,
                        "its answer is not the CPU's: '%.100s' for '%.100s'", last->text, wanted);
    }
    return KEEL_OK;
}

static keel_status write_answer(server *s, keel_error *err) {
    answer got;
    TRY(start(s, "cpu", false, err));
    TRY(ask(s, 1, NULL, &got, err));
    printf("answer: %s\n", got.text);
    slice text = slice_of(got.text);
    return file_write(s->check->answer, &text, 1, err);
}

keel_status server_prepare(const server_check *check, keel_error *err) {
    server s = {.check = check};
    keel_status status = write_answer(&s, err);
    keel_status stopped = stop(&s, status == KEEL_OK ? err : &(keel_error){0});
    return status == KEEL_OK ? stopped : status;
}

/* The first answer is not timed, since the device warms up and drafting learns its costs. */
static keel_status time_answers(const server *s, bool drafts, const char *wanted, keel_error *err) {
    answer got;
    for (int i = 0; i < 2; i++) TRY(ask(s, 1, wanted, &got, err));
    printf("one client: prompt %.1f tokens/s, generation %.1f tokens/s\n", got.prompt_speed,
           got.speed);
    if (drafts) {
        printf("drafts: %d of %d tokens were accepted\n", got.accepted, got.drafted);
        if (!got.accepted)
            return FAIL(err, KEEL_ERROR_NUMERIC, "give a trained model with --chat-model",
                        "no drafted token was accepted");
    }
    double began = clock_seconds();
    TRY(ask(s, CLIENTS, wanted, &got, err));
    printf("%d clients at once: %.1f tokens/s in all, with their prompts' time\n", CLIENTS,
           CLIENTS * got.tokens / (clock_seconds() - began));
    return KEEL_OK;
}

keel_status server_on_device(const server_check *check, const char *device_name, bool drafts,
                             keel_error *err) {
    server s = {.check = check};
    strbuf wanted = {0};
    keel_status status = file_read(check->answer, MAX_REPLY, &wanted, err);
    if (status == KEEL_OK) status = start(&s, device_name, drafts, err);
    if (status == KEEL_OK) status = time_answers(&s, drafts, strbuf_string(&wanted), err);
    keel_status stopped = stop(&s, status == KEEL_OK ? err : &(keel_error){0});
    strbuf_free(&wanted);
    return status == KEEL_OK ? stopped : status;
}
