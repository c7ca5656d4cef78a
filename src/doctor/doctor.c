#include "base/alloc.h"
#include "base/text_file.h"
#include "doctor/diagnosis.h"
#include "os/paths.h"

#define MAX_LOG_SIZE (64 * MIB)
#define MAX_SAVED_SIZE (4 * MIB)

static keel_status read_log(const char *path, diagnosis *d, keel_error *err) {
    if (!(d->log = NEW(log_facts))) return FAIL_MEMORY(err, path);
    strbuf text = {0};
    keel_status status = strcmp(path, "-") == 0 ? file_read_stdin(MAX_LOG_SIZE, &text, err)
                                                : file_read(path, MAX_LOG_SIZE, &text, err);
    if (status == KEEL_OK) status = text_file_decode("the log", &text, err);
    slice bytes = strbuf_slice(&text);
    if (status == KEEL_ERROR_LIMIT) error_remedy(err, "give only its end, with `tail -n 5000`");
    if (status == KEEL_OK && !slice_trim(bytes).size)
        status = FAIL(err, KEEL_ERROR_FORMAT, "most programs log to standard error: add 2>&1",
                      "the log is empty");
    if (status == KEEL_OK && (is_elf(bytes) || starts_with_any(bytes, "GGUF \x1f\x8b MZ\x90")))
        status = FAIL(err, KEEL_ERROR_FORMAT,
                      "give the text that the program printed, or name a program without --log",
                      "the log is not text");
    if (status == KEEL_OK) log_parse(bytes, d->log);
    strbuf_free(&text);
    return status;
}

static keel_status read_saved(const char *path, host_facts *host, keel_error *err) {
    strbuf text = {0};
    keel_status status = file_read(path, MAX_SAVED_SIZE, &text, err);
    if (status == KEEL_OK) status = text_file_decode(path, &text, err);
    if (status == KEEL_OK) {
        status = host_parse(strbuf_slice(&text), host, err);
        if (status != KEEL_OK) error_prefix(err, "cannot use %s", path);
    }
    strbuf_free(&text);
    return status;
}

static keel_status read_host(const char *root, diagnosis *d, keel_error *err) {
    if (!(d->host = NEW(host_facts))) return FAIL_MEMORY(err, "the facts about a machine");
    if (root && !file_is_folder(root)) return read_saved(root, d->host, err);
    if (root) follow_links("", root, d->root);
    /* An empty root would mean this machine, with its drivers. */
    if (strcmp(d->root, "/") == 0) COPY(d->root, slice_of("/."));
    return host_facts_read(d->root, d->host, err);
}

static keel_status read_program(const char *path, diagnosis *d, keel_error *err) {
    host_facts *host = d->host;
    if (path && (ON_WINDOWS || host->is_windows))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "name no program, to examine the machine; and give what the program printed to "
                    "`keel doctor --log`",
                    "%s was not read: on Windows, and for a Windows machine, the doctor cannot "
                    "read programs",
                    path);
    if (host->is_windows) return KEEL_OK;
    loader l = {host->root, host_variable("LD_LIBRARY_PATH", host), host_variable("LD_AUDIT", host),
                .is_elsewhere = host->source == HOST_SAVED};
    if (path && !(d->prog = NEW(program))) return FAIL_MEMORY(err, path);
    keel_status status = loader_open(&l, err);
    if (status == KEEL_OK && !l.is_elsewhere) host_find_libraries(host, &l);
    if (status == KEEL_OK && path) status = program_read(path, host, &l, d->prog, err);
    loader_close(&l);
    return status;
}

static keel_status check_save_path(const doctor_request *request, const diagnosis *d,
                                   keel_error *err) {
    const char *save = request->save;
    bool is_input = (request->log && file_is_same(save, request->log)) ||
                    (request->root && file_is_same(save, request->root));
    for (size_t i = 0; d->prog && i < d->prog->file_count; i++)
        is_input |= file_is_same(save, d->prog->files[i]->real_path);
    return is_input ? FAIL(err, KEEL_ERROR_ARGUMENT, "give --save a new file, such as host.json",
                           "--save would overwrite %s, which is an input", save)
                    : output_file_check(save, request->force, err);
}

static keel_status examine_host(const doctor_request *request, diagnosis *d, keel_error *err) {
    TRY(read_host(request->root, d, err));
    TRY(read_program(request->program, d, err));
    if (request->save) TRY(check_save_path(request, d, err));
    if (d->host->source == HOST_LIVE) {
        char backends[32];
        backends_used(request->save ? NULL : d->prog, backends, sizeof backends);
        TRY(host_probe(d->host, &request->probe, backends, err));
    }
    if (request->save) TRY(host_save(d->host, request->save, request->force, err));
    check_host_and_program(&d->found, d->host, d->prog);
    return KEEL_OK;
}

/* A log alone may well come from another machine, so this one is left out. */
static keel_status examine(const doctor_request *request, diagnosis *d, keel_error *err) {
    if (request->log) TRY(read_log(request->log, d, err));
    if (!request->log || request->program || request->root || request->save)
        TRY(examine_host(request, d, err));
    if (d->log) d->log_has_failure = check_log(&d->found, d->log);
    return d->found.failed ? FAIL_MEMORY(err, "the findings") : KEEL_OK;
}

keel_status diagnose(const doctor_request *request, diagnosis **made, keel_error *err) {
    diagnosis *d = NEW(diagnosis);
    if (!d) return FAIL_MEMORY(err, "the findings");
    keel_status status = examine(request, d, err);
    if (status == KEEL_OK)
        *made = d;
    else
        diagnosis_free(d);
    return status;
}

bool diagnosis_has_errors(const diagnosis *d) {
    return count_findings(&d->found, SEVERITY_ERROR);
}

void diagnosis_free(diagnosis *d) {
    if (!d) return;
    findings_free(&d->found);
    if (d->prog) program_free(d->prog);
    mem_free(d->prog);
    host_facts_free(d->host);
    mem_free(d->log);
    mem_free(d);
}
