/* Redirects are followed here, not by libcurl, whose rule on where a token may go has changed
 * between versions. Messages name hosts and never addresses, which can hold signatures. */
#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"
#include "hub/reply.h"
#include "os/clock.h"
#include "os/environment.h"

enum {
    REDIRECT_LIMIT = 10,
    FRUITLESS_TRY_LIMIT = 5, /* in a row, with no new byte */
    TRY_LIMIT = 100,
    RETRY_AFTER_LIMIT = 60,
    RATE_LIMIT_WINDOW = 300, /* the seconds over which the Hub counts requests */
    HURRIED_SECONDS = 3,
    POLL_MILLISECONDS = 100,
};
#define PAGE_LIMIT (32 * MIB)
/* The Hub's storage serves a very large file only in ranges. */
#define RANGE_LIMIT (2 * GIB)
#define FIRST_PAUSE_SECONDS 0.25
#define REMEDY_CONNECTION "check the connection, your proxy and HF_ENDPOINT, then try again"
#define REMEDY_MIRROR "try again later; if HF_ENDPOINT names a mirror, try another"

typedef struct {
    bool secure;
    char host[256], port[8];
} origin;

struct http_client {
    const hub_settings *settings;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *authorization;
    origin home;
    char details[CURL_ERROR_SIZE];
};

/* One page or one file, over all the requests that it takes. */
typedef struct {
    http_client *client;
    keel_error *err;
    const char *job;
    strbuf *page; /* NULL for a file */
    http_file file;
    double deadline; /* zero unless hurried */

    /* Of the latest request. */
    origin peer;
    http_reply reply;
    bool body_began, worth_retrying;
    uint64_t position; /* in the file, of the next byte to arrive */
    double last_heard;
    keel_status status; /* with which a callback stopped it */
} transfer;

static bool copy_part(CURLU *url, CURLUPart part, char *out, size_t capacity) {
    char *text = NULL;
    bool copied = curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                  snprintf(out, capacity, "%s", text) < (int)capacity;
    curl_free(text);
    return copied;
}

/* False for anything but an http or https address. */
static bool origin_of(const char *address, origin *out) {
    CURLU *url = curl_url();
    char scheme[8] = "";
    bool parsed = url && curl_url_set(url, CURLUPART_URL, address, 0) == CURLUE_OK &&
                  copy_part(url, CURLUPART_SCHEME, scheme, sizeof scheme) &&
                  copy_part(url, CURLUPART_HOST, out->host, sizeof out->host) &&
                  copy_part(url, CURLUPART_PORT, out->port, sizeof out->port);
    curl_url_cleanup(url);
    out->secure = strcmp(scheme, "https") == 0;
    return parsed && (out->secure || strcmp(scheme, "http") == 0);
}

static bool origin_equal(const origin *a, const origin *b) {
    return a->secure == b->secure && strcasecmp(a->host, b->host) == 0 &&
           strcmp(a->port, b->port) == 0;
}

static size_t on_header(char *line, size_t one, size_t size, void *user) {
    transfer *t = user;
    t->last_heard = clock_seconds();
    reply_read_header(&t->reply, (slice){line, one * size});
    return size;
}

static bool is_success(const transfer *t) {
    return t->reply.code == 200 || (t->reply.code == 206 && !t->page);
}

static keel_status fail_size(transfer *t, const char *how, uint64_t size) {
    return FAIL(t->err, KEEL_ERROR_NETWORK, REMEDY_MIRROR,
                "%s sent %s%" PRIu64 " bytes, but the repository lists %" PRIu64, t->peer.host, how,
                size, t->file.size);
}

static keel_status begin_body(transfer *t) {
    const http_reply *reply = &t->reply;
    t->body_began = true;
    if (reply->is_web_page) return reply_explain_web_page(t->peer.host, t->err);
    if (t->page) return KEEL_OK;
    bool partial = reply->code == 206;
    if (partial && (!reply->has_range || reply->range_start > t->file.held))
        return FAIL(t->err, KEEL_ERROR_NETWORK, REMEDY_MIRROR, "%s sent the wrong part of the file",
                    t->peer.host);
    /* A server that ignores Range starts again from 0, and what is held is passed over. */
    t->position = partial ? reply->range_start : 0;
    bool size_known = partial ? reply->range_size != 0 : reply->has_length;
    uint64_t size = partial ? reply->range_size : reply->length;
    return size_known && size != t->file.size ? fail_size(t, "", size) : KEEL_OK;
}

static keel_status take_page_bytes(transfer *t, const char *data, size_t size) {
    if (size > PAGE_LIMIT - t->page->size)
        return FAIL(t->err, KEEL_ERROR_LIMIT, "check HF_ENDPOINT",
                    "%s sent a listing of more than %s", t->peer.host,
                    format_size(PAGE_LIMIT).text);
    strbuf_append(t->page, data, size);
    return t->page->failed ? FAIL_MEMORY(t->err, "a repository's listing") : KEEL_OK;
}

static keel_status take_file_bytes(transfer *t, const char *data, size_t size) {
    if (size > t->file.size - t->position) return fail_size(t, "over ", t->file.size);
    size_t known = (size_t)MIN(size, t->file.held - t->position);
    size_t fresh = (size_t)MIN(size - known, t->file.end - t->file.held);
    t->position += size;
    t->file.held += fresh;
    return t->file.append(t->file.user, data + known, fresh, t->err);
}

static size_t on_body(char *data, size_t one, size_t size, void *user) {
    transfer *t = user;
    /* The body of a refusal or a redirect does not count as life, so it cannot go on for ever. */
    if (!is_success(t)) return size;
    if (!t->body_began) t->status = begin_body(t);
    if (t->status == KEEL_OK)
        t->status = (t->page ? take_page_bytes : take_file_bytes)(t, data, one * size);
    t->last_heard = clock_seconds();
    /* A server that ignores Range would go on to the file's end. */
    return t->status == KEEL_OK && t->position <= t->file.end ? size : 0;
}

static keel_status explain_curl(transfer *t, CURLcode code) {
    const char *details = t->client->details[0] ? t->client->details : curl_easy_strerror(code);
    if (code == CURLE_OUT_OF_MEMORY) return FAIL_MEMORY(t->err, "a download");
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return FAIL(t->err, KEEL_ERROR_NETWORK,
                    "install ca-certificates; behind a proxy with its own certificate, set "
                    "CURL_CA_BUNDLE to that; on a network with a sign-in page, sign in first",
                    "cannot verify the certificate of %s: %s", t->peer.host, details);
    t->worth_retrying = true;
    return FAIL(t->err, KEEL_ERROR_NETWORK, REMEDY_CONNECTION, "%s %s: %s",
                t->reply.code ? "lost the connection to" : "cannot reach", t->peer.host, details);
}

static keel_status check_patience(transfer *t) {
    double now = clock_seconds(), allowed = t->client->settings->stall_seconds;
    if (t->deadline != 0 && now > t->deadline)
        return FAIL(t->err, KEEL_ERROR_NETWORK, REMEDY_CONNECTION,
                    "%s did not answer within %d seconds", t->peer.host, HURRIED_SECONDS);
    if (now - t->last_heard <= allowed) return KEEL_OK;
    t->worth_retrying = true;
    return FAIL(t->err, KEEL_ERROR_NETWORK,
                "check the connection, or allow more seconds in HF_HUB_DOWNLOAD_TIMEOUT",
                "%s sent nothing for %g seconds", t->peer.host, allowed);
}

static keel_status drive(transfer *t) {
    http_client *client = t->client;
    for (int running = 1;;) {
        CURLMcode code = curl_multi_perform(client->multi, &running);
        if (code != CURLM_OK)
            return FAIL(t->err, KEEL_ERROR_NETWORK, "try again", "libcurl failed: %s",
                        curl_multi_strerror(code));
        TRY(t->status);
        TRY(hub_report(client->settings, t->job, MIN(t->position, t->file.end), t->file.end,
                       t->err));
        if (!running) break;
        TRY(check_patience(t));
        curl_multi_poll(client->multi, NULL, 0, POLL_MILLISECONDS, NULL);
    }
    int left;
    const CURLMsg *done = curl_multi_info_read(client->multi, &left);
    CURLcode result = done ? done->data.result : CURLE_RECV_ERROR;
    return result == CURLE_OK ? KEEL_OK : explain_curl(t, result);
}

static keel_status send_request(transfer *t, const char *url) {
    http_client *client = t->client;
    if (!origin_of(url, &t->peer) || (client->home.secure && !t->peer.secure))
        return FAIL(
            t->err, KEEL_ERROR_NETWORK,
            "if this network has a sign-in page, sign in first; otherwise check HF_ENDPOINT",
            "the server pointed to an address that is not %s",
            client->home.secure ? "https" : "http or https");
    t->reply = (http_reply){0};
    t->body_began = t->worth_retrying = false;
    t->position = t->file.held;
    t->last_heard = clock_seconds();
    if (t->page) strbuf_truncate(t->page, 0);
    char range[48];
    uint64_t end = MIN(t->file.end, t->file.held + RANGE_LIMIT);
    int used = snprintf(range, sizeof range, "%" PRIu64 "-", t->file.held);
    if (end < t->file.size)
        snprintf(range + used, sizeof range - (size_t)used, "%" PRIu64, end - 1);
    CURL *easy = client->easy;
    struct curl_slist *headers =
        origin_equal(&t->peer, &client->home) ? client->authorization : NULL;
    char proxy[512];
    bool has_proxy = environment_proxy(url, t->peer.host, proxy, sizeof proxy);
    if (curl_easy_setopt(easy, CURLOPT_URL, url) ||
        curl_easy_setopt(easy, CURLOPT_PROXY, has_proxy ? proxy : NULL) ||
        curl_easy_setopt(easy, CURLOPT_RANGE, t->page ? NULL : range) ||
        curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers) ||
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, t) ||
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, t) || curl_multi_add_handle(client->multi, easy))
        return FAIL_MEMORY(t->err, "a download");
    keel_status status = drive(t);
    curl_multi_remove_handle(client->multi, easy);
    return status;
}

/* `held` is from before the request. */
static keel_status judge_reply(transfer *t, uint64_t held) {
    if (!is_success(t)) {
        t->worth_retrying = reply_is_temporary(&t->reply);
        return reply_explain(&t->reply, t->client->settings, t->peer.host, t->err);
    }
    if (!t->body_began) TRY(begin_body(t));
    if (t->reply.code == 206 && t->file.held > held) return KEEL_OK; /* the next range follows */
    t->worth_retrying = t->file.held < t->file.end;
    return t->worth_retrying ? fail_size(t, "only ", t->position) : KEEL_OK;
}

static keel_status try_once(transfer *t, const char *url) {
    uint64_t held = t->file.held;
    TRY(send_request(t, url));
    for (int hops = 0;; hops++) {
        const char *target = NULL;
        curl_easy_getinfo(t->client->easy, CURLINFO_REDIRECT_URL, &target);
        if (!target || t->reply.code / 100 != 3) return judge_reply(t, held);
        if (hops == REDIRECT_LIMIT)
            return FAIL(t->err, KEEL_ERROR_NETWORK, "check HF_ENDPOINT and your proxy",
                        "%s redirected more than %d times", t->peer.host, REDIRECT_LIMIT);
        char *copy = mem_strdup(target); /* the next request frees libcurl's */
        keel_status status = copy ? send_request(t, copy) : FAIL_MEMORY(t->err, "a download");
        mem_free(copy);
        TRY(status);
    }
}

/* The seconds that the server asks keel to wait. False, with a remedy, if that is too long. */
static bool read_asked_pause(transfer *t, long long *seconds) {
    curl_off_t asked = 0;
    curl_easy_getinfo(t->client->easy, CURLINFO_RETRY_AFTER, &asked);
    bool is_limited = t->reply.code == 429 && t->reply.is_quota_spent;
    if (is_limited) asked = t->reply.quota_reset;
    if (asked > (is_limited ? RATE_LIMIT_WINDOW : RETRY_AFTER_LIMIT)) {
        error_remedy(t->err, "try again in %lld seconds, as the server asks", (long long)asked);
        return false;
    }
    *seconds = asked + is_limited; /* the Hub's figure is rounded */
    return true;
}

static keel_status fetch(transfer *t, const char *url) {
    for (int failures = 0, fruitless = 0;;) {
        uint64_t held = t->file.held;
        keel_status status = try_once(t, url);
        if (t->file.held > held) fruitless = 0;
        if (status == KEEL_OK && t->file.held < t->file.end) continue;
        if (status == KEEL_OK || !t->worth_retrying || t->deadline != 0) return status;
        /* The line can drop between the last byte and the end of the reply. */
        if (!t->page && t->file.held == t->file.end) return KEEL_OK;
        fruitless += t->file.held == held;
        if (fruitless == FRUITLESS_TRY_LIMIT || ++failures == TRY_LIMIT) return status;
        long long asked;
        if (!read_asked_pause(t, &asked)) return status;
        double pause = MAX((double)asked, FIRST_PAUSE_SECONDS * (1 << fruitless) / 2);
        if (asked > 0)
            log_line(LOG_INFO, "%s; waiting %lld s, as the server asks", t->err->cause, asked);
        else
            log_line(fruitless <= 1 ? LOG_INFO : LOG_DEBUG, "%s; trying again", t->err->cause);
        TRY(hub_wait(t->client->settings, t->job, pause, t->err));
    }
}

keel_status http_get_page(http_client *client, const char *url, bool hurried, strbuf *body,
                          strbuf *next, keel_error *err) {
    path_text job = format_path("looking up %s", client->settings->repo);
    transfer t = {.client = client, .err = err, .job = job.text, .page = body};
    if (hurried) t.deadline = clock_seconds() + HURRIED_SECONDS;
    TRY(fetch(&t, url));
    const char *text = strbuf_string(body);
    if (text[strspn(text, " \t\r\n")] == '<') return reply_explain_web_page(t.peer.host, err);
    if (!next || !t.reply.next.text[0]) return KEEL_OK;
    if (t.reply.next.text[0] == '/')
        strbuf_printf(next, "%s://%s:%s", t.peer.secure ? "https" : "http", t.peer.host,
                      t.peer.port);
    strbuf_puts(next, t.reply.next.text);
    return next->failed ? FAIL_MEMORY(err, "a repository's listing") : KEEL_OK;
}

keel_status http_get_file(http_client *client, const char *url, http_file file, keel_error *err) {
    if (file.held == file.end) return KEEL_OK;
    path_text job =
        format_path("%s %s", file.end < file.size ? "examining" : "downloading", file.name);
    transfer t = {.client = client, .err = err, .job = job.text, .file = file};
    return fetch(&t, url);
}

void http_append_encoded(strbuf *url, const char *text, const char *kept) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < 0x80 && (isalnum(*at) || strchr("-._~", *at) || strchr(kept, *at)))
            strbuf_putc(url, (char)*at);
        else
            strbuf_printf(url, "%%%02X", *at);
    }
}

static bool configure(http_client *client) {
    const hub_settings *settings = client->settings;
    CURL *easy = client->easy;
    if (settings->token[0]) {
        char header[HUB_TOKEN_LIMIT + 32];
        snprintf(header, sizeof header, "Authorization: Bearer %s", settings->token);
        client->authorization = curl_slist_append(NULL, header);
        if (!client->authorization) return false;
    }
    /* Not every libcurl has these, and each can do without. */
    if (settings->ca_file) curl_easy_setopt(easy, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder) curl_easy_setopt(easy, CURLOPT_CAPATH, settings->ca_folder);
    /* Windows would refuse a company's own certificates, which seldom have a revocation list. */
    curl_easy_setopt(easy, CURLOPT_SSL_OPTIONS, (long)CURLSSLOPT_REVOKE_BEST_EFFORT);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, 256L * 1024);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT,
                     1L); /* never wait for a name server that is silent */
#endif
    return !curl_easy_setopt(easy, CURLOPT_USERAGENT,
                             format_path("keel/%s", keel_version()).text) &&
           !curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) &&
           !curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, client->details) &&
           !curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
}

keel_status http_open(const hub_settings *settings, http_client **client, keel_error *err) {
    origin home;
    if (!origin_of(settings->endpoint.text, &home))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "correct it, or unset it",
                    "HF_ENDPOINT is not a well-formed address");
    http_client *made = NEW(http_client);
    if (!made || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        mem_free(made);
        return FAIL_MEMORY(err, "a download");
    }
    *made = (http_client){settings, curl_multi_init(), curl_easy_init(), .home = home};
    if (!made->multi || !made->easy || !configure(made)) {
        http_close(made);
        return FAIL_MEMORY(err, "a download");
    }
    *client = made;
    return KEEL_OK;
}

void http_close(http_client *client) {
    if (!client) return;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    curl_slist_free_all(client->authorization);
    curl_global_cleanup();
    mem_free(client);
}
