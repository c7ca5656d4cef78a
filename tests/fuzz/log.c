/* A host that `keel doctor --save` wrote if it starts with a brace, or else a log. */
#include "base/alloc.h"
#include "doctor/diagnosis.h"
#include "fuzz/support/fuzz.h"
#include "text/utf8.h"

/* Nothing from the input may drive a terminal, or get into a command that the user is to paste. */
static void check_report(const diagnosis *d) {
    strbuf text = {0};
    diagnosis_to_text(d, &text);
    MUST(utf8_valid_size(strbuf_slice(&text)) == text.size);
    for (size_t i = 0; i < text.size; i++)
        MUST((unsigned char)text.data[i] >= ' ' || text.data[i] == '\n');
    strbuf_free(&text);
    for (size_t i = 0; i < d->found.count; i++)
        for (slice rest = strbuf_slice(&d->found.items[i].fix), line;
             take_part(&rest, '\n', &line);)
            MUST(slice_starts_with(line, slice_of("# ")) || !slice_has(line, "`"));
    json_t *report = diagnosis_to_json(d);
    MUST(report);
    json_decref(report);
}

void fuzz_one(slice input) {
    diagnosis d = {0};
    log_facts log;
    if (!slice_starts_with(input, slice_of("{"))) {
        log_parse(input, d.log = &log);
        check_log(&d.found, &log);
        check_report(&d);
    } else if (d.host = NEW(host_facts), passed(host_parse(input, d.host, &last_error))) {
        check_host_and_program(&d.found, d.host, NULL);
        check_report(&d);
    }
    host_facts_free(d.host);
    findings_free(&d.found);
}
