#include "gpu_check/report.h"

#include <stdio.h>

#include "os/file.h"

void report_lines(report *r, const strbuf *text) {
    const char *last_started = NULL;
    for (const char *at = strbuf_string(text); *at;) {
        slice line = {at, strcspn(at, "\n")};
        at += line.size + (at[line.size] != 0);
        if (slice_starts_with(line, slice_of("[ RUN ")))
            last_started = line.data;
        else if (slice_starts_with(line, slice_of("[       OK ]")) ||
                 slice_starts_with(line, slice_of("[====")))
            last_started = NULL;
        else if (line.size)
            strbuf_printf(&r->text, "    %.*s\n", (int)line.size, line.data);
    }
    if (last_started)
        strbuf_printf(&r->text, "    unfinished: %.*s\n", (int)strcspn(last_started, "\n"),
                      last_started);
}

void report_job(report *r, const check_job *j) {
    r->failures += j->failure[0] != 0;
    strbuf_printf(&r->text, "%s: %s%s (%.1f s)\n", j->label,
                  j->failure[0] ? "FAILED: it " : "passed", j->failure, j->seconds);
    report_lines(r, &j->output);
}

keel_status report_save(report *r, keel_error *err) {
    if (r->text.failed) return FAIL_MEMORY(err, "the report");
    fputs(strbuf_string(&r->text) + r->shown, stdout);
    fflush(stdout);
    r->shown = r->text.size;
    slice text = strbuf_slice(&r->text);
    TRY(output_file_write(r->path, r->may_replace, &text, 1, err));
    r->may_replace = true;
    return KEEL_OK;
}
