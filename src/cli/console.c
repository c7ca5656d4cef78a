#include "cli/console.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/strbuf.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/terminal.h"
#include "text/json_values.h"
#include "text/utf8.h"

static const double BAR_DELAY = 0.25, BAR_INTERVAL = 0.1, LINE_INTERVAL = 5;
enum { BAR_CELLS = 20 };

static log_level most_level = LOG_INFO;
static int out_errno;
static struct {
    double next_time;      /* zero between jobs */
    atomic_bool on_screen; /* the server logs from many threads */
} bar;

static void erase_bar(void) {
    if (bar.on_screen) fputs("\r\033[K", stderr);
    bar.on_screen = false;
}

static void print_log_line(void *user, log_level level, const char *line) {
    (void)user;
    if (level > most_level) return;
    erase_bar();
    fprintf(stderr, "keel: %s%s\n", level == LOG_WARNING ? "warning: " : "", line);
}

void console_set_level(log_level most) {
    most_level = most;
    log_set_handler(print_log_line, NULL);
}

void print_error(const keel_error *err) {
    progress_end();
    fprintf(stderr, "keel: error: %s\n  %s\n", err->cause, err->remedy);
}

static void note_out_failure(void) {
    if (errno == EINTR)
        clearerr(stdout);
    else if (!out_errno)
        out_errno = errno;
}

static void put(const char *data, size_t size) {
    if (size && fwrite(data, 1, size, stdout) != size) note_out_failure();
}

static void put_printable(slice text) {
    for (size_t at = 0; at < text.size;) {
        uint32_t code = 0;
        size_t size = utf8_decode((slice){text.data + at, text.size - at}, &code);
        bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
        if (size && (!is_control || code == '\n' || code == '\t'))
            put(text.data + at, size);
        else if (code != '\r')
            put("?", 1);
        at += MAX(size, 1);
    }
}

void out_write(slice text) {
    static int to_terminal = -1;
    if (to_terminal < 0) to_terminal = is_terminal(stdout);
    erase_bar();
    if (to_terminal)
        put_printable(text);
    else
        put(text.data, text.size);
}

void out_printf(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int size = vasprintf(&text, format, values);
    va_end(values);
    if (size < 0) {
        note_out_failure();
        return;
    }
    out_write((slice){text, (size_t)size});
    free(text);
}

keel_status out_flush(keel_error *err) {
    if (fflush(stdout) != 0) note_out_failure();
    if (!out_errno) return KEEL_OK;
    errno = out_errno;
    return FAIL_FILE(err, "write", "to standard output");
}

bool out_is_closed(void) {
    return is_broken_pipe(out_errno);
}

keel_status out_json(const json_t *value, bool one_line, keel_error *err) {
    size_t style = JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9) | (one_line ? 0 : JSON_INDENT(2));
    strbuf text = {0};
    json_append(&text, value, style);
    strbuf_putc(&text, '\n');
    if (!text.failed) out_write(strbuf_slice(&text));
    keel_status status = text.failed ? FAIL_MEMORY(err, "the results") : out_flush(err);
    strbuf_free(&text);
    return status;
}

static bool progress_is_due(void) {
    if (most_level < LOG_INFO) return false;
    double now = clock_seconds();
    if (bar.next_time != 0 && now < bar.next_time) return false;
    bool starting = bar.next_time == 0;
    bar.next_time = now + (!is_terminal(stderr) ? LINE_INTERVAL
                           : starting           ? BAR_DELAY
                                                : BAR_INTERVAL);
    return !starting;
}

static void draw_progress(const char *job, uint64_t done, uint64_t total, const char *figures) {
    double share = total ? MIN((double)done / (double)total, 1) : 0;
    if (!is_terminal(stderr)) {
        log_line(LOG_INFO, "%s%s%s", job, total ? ": " : "", total ? figures : "");
        return;
    }
    char name[200], gauge[128] = "";
    snprintf(name, sizeof name, "keel: %s", job);
    make_printable(name);
    int filled = (int)(share * BAR_CELLS);
    if (total)
        snprintf(gauge, sizeof gauge, " [%.*s%*s] %3d%% %s", filled, "####################",
                 BAR_CELLS - filled, "", (int)(share * 100), figures);
    /* A line that wrapped could not be drawn over. */
    size_t room = (size_t)terminal_columns(stderr) - 1, gauge_size = MIN(strlen(gauge), room);
    size_t name_size = utf8_valid_size((slice){name, MIN(strlen(name), room - gauge_size)});
    fprintf(stderr, "\r%.*s%.*s\033[K", (int)name_size, name, (int)gauge_size, gauge);
    bar.on_screen = true;
}

void progress_count(const char *job, size_t done, size_t total, const char *unit) {
    if (!progress_is_due()) return;
    char figures[80];
    snprintf(figures, sizeof figures, "%zu of %zu %s", done, total, unit);
    draw_progress(job, done, total, figures);
}

static bool report_bytes(void *user, const char *job, uint64_t done, uint64_t total) {
    (void)user;
    if (progress_is_due()) {
        char figures[80];
        snprintf(figures, sizeof figures, "%s of %s", format_size(done).text,
                 format_size(total).text);
        draw_progress(job, done, total, figures);
    }
    return !interrupt_pending();
}

progress_handler progress_of_bytes(void) {
    return (progress_handler){report_bytes, NULL};
}

void progress_end(void) {
    erase_bar();
    bar.next_time = 0;
}
