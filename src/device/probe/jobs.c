#include "device/probe/jobs.h"

#include "base/alloc.h"
#include "base/strings.h"
#include "device/devices.h"
#include "os/clock.h"
#include "os/process.h"

#define REMEDY_HELPER "install the keel program from the same build as the library"

/* In units of the deadline for loading. Some drivers put off compiling until the first run. */
static const double allowances[STAGE_COUNT] = {
    [STAGE_LOAD] = 1,     [STAGE_ENUMERATE] = 1, [STAGE_ALLOCATE] = 2,
    [STAGE_COMPILE] = 12, [STAGE_RUN] = 6,       [STAGE_COMPARE] = 4,
    [STAGE_REPLAY] = 6,   [STAGE_MEASURE] = 6,   [STAGE_CLOSE] = 2};

typedef struct {
    probe_job *job;
    process child;
    bool running, has_answered, has_finished;
    probe_stage stage;
    double waited; /* since its last report */
} watch;

probe_request request_for(probe_task task, const device_info *subject, int variant,
                          const char *kernel_folder) {
    probe_request request = {own_dialect(), task, .subject = *subject, .variant = variant};
    snprintf(request.backend, sizeof request.backend, "%s", subject->backend->name);
    snprintf(request.kernel_folder, sizeof request.kernel_folder, "%s", kernel_folder);
    return request;
}

/* A report comes from a process in which a driver has run, so nothing in it is trusted. */
static void copy_text(char *to, size_t capacity, const char *from, size_t from_capacity) {
    size_t size = MIN(strnlen(from, from_capacity), capacity - 1);
    memmove(to, from, size);
    to[size] = '\0';
    make_printable(to);
}

#define COPY_TEXT(to, from) copy_text(to, sizeof(to), from, sizeof(from))

static void take_device(probe_job *job, const device_info *told) {
    if (job->found_count == MAX_DRIVER_DEVICES) return;
    device_info *info = &job->found[job->found_count++];
    *info = job->request.subject;
    info->index = told->index;
    bool is_gpu = told->kind == DEVICE_DISCRETE || told->kind == DEVICE_INTEGRATED;
    info->kind = is_gpu ? told->kind : DEVICE_SOFTWARE;
    info->free_bytes = told->free_bytes;
    info->total_bytes = told->total_bytes;
    info->dedicated_bytes = told->dedicated_bytes;
    COPY_TEXT(info->description, told->description);
    COPY_TEXT(info->driver_version, told->driver_version);
    info->standing = (driver_standing)MIN((unsigned)told->standing, DRIVER_LAYERED);
    info->uses_graphs = told->uses_graphs;
    COPY_TEXT(info->uuid, told->uuid);
    COPY_TEXT(info->pci_address, told->pci_address);
    COPY_TEXT(info->absent_variants, told->absent_variants);
    COPY_TEXT(info->note, told->note);
    info->note_is_warning = told->note_is_warning;
    info->variant_count = MAX(MIN(told->variant_count, MAX_VARIANTS), 0);
    info->first_may_be_slower = told->first_may_be_slower && info->variant_count > 1;
    info->first_is_persistent = told->first_is_persistent && info->first_may_be_slower;
    for (int i = 0; i < info->variant_count; i++) COPY_TEXT(info->variants[i], told->variants[i]);
}

static void take_error(watch *w, const keel_error *error) {
    probe_failure *failure = &w->job->failure;
    bool no_memory = error->status == KEEL_ERROR_MEMORY;
    snprintf(failure->what, sizeof failure->what, "%s",
             no_memory                   ? "ran out of memory"
             : w->stage == STAGE_COMPARE ? "computed wrong values"
                                         : "failed");
    COPY_TEXT(failure->detail, error->cause);
    /* The back end's advice on memory is about a model, and the probe has none. */
    if (no_memory)
        snprintf(failure->remedy, sizeof failure->remedy, "close other programs that use the GPU");
    else
        COPY_TEXT(failure->remedy, error->remedy);
    w->job->may_be_kernels = !no_memory || w->stage != STAGE_ALLOCATE;
}

static void take_report(watch *w, const probe_report *report) {
    w->has_answered = true;
    w->waited = 0;
    if (report->kind == REPORT_STAGE && (unsigned)report->stage < STAGE_COUNT)
        w->stage = report->stage;
    if (report->kind == REPORT_SUSPECT) w->job->suspects = report->ops;
    if (report->kind == REPORT_DEVICE) take_device(w->job, &report->device);
    if (report->kind == REPORT_FAILED) take_error(w, &report->error);
    if (report->kind == REPORT_PASSED) {
        w->job->passed = true;
        w->job->speed = report->speed;
    }
    w->has_finished = report->kind == REPORT_FAILED || report->kind == REPORT_PASSED;
}

/* `deadline` is zero unless the child was stopped for passing it. */
static void note_ending(watch *w, const process_ending *ending, double deadline) {
    probe_failure *failure = &w->job->failure;
    if (deadline)
        snprintf(failure->what, sizeof failure->what, "hung for %g s", deadline);
    else
        COPY_TEXT(failure->what, ending->how);
    if (ending->last_line[0])
        snprintf(failure->detail, sizeof failure->detail, "its last words were \"%s\"",
                 ending->last_line);
    make_printable(failure->detail);
    w->job->may_be_kernels = !deadline || w->stage > STAGE_ALLOCATE;
}

static keel_status attend(watch *w, double unit, const char *helper, keel_error *err) {
    /* Asked first, so that all that an ended child sent is read below. */
    bool has_ended = process_has_ended(&w->child);
    probe_report report;
    while (!w->has_finished && process_receive(&w->child, &report, sizeof report))
        take_report(w, &report);
    double deadline = unit * allowances[w->stage];
    if (!w->has_finished && !has_ended && w->waited < deadline) return KEEL_OK;

    process_ending ending = process_stop(&w->child);
    w->running = false;
    w->job->failure.stage = w->stage;
    if (has_ended && !w->has_answered)
        return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_HELPER,
                    "cannot probe drivers: %s %s without answering", helper, ending.how);
    if (!w->has_finished) note_ending(w, &ending, has_ended ? 0 : deadline);
    return KEEL_OK;
}

static bool show_progress(const watch *w, progress_handler progress) {
    const device_info *subject = &w->job->request.subject;
    char line[160];
    snprintf(line, sizeof line, "probing %s: %s, %.0f s",
             subject->name[0] ? subject->name : subject->driver.name, stage_name(w->stage),
             w->waited);
    return progress_report(progress, line, 0, 0);
}

static keel_status supervise(watch *watches, size_t count, double unit, const char *helper,
                             progress_handler progress, keel_error *err) {
    for (double before = clock_seconds();;) {
        process *running[MAX_PROCESSES];
        size_t running_count = 0;
        const watch *shown = NULL;
        for (watch *w = watches; w < watches + count; w++) {
            if (w->running) TRY(attend(w, unit, helper, err));
            if (!w->running) continue;
            running[running_count++] = &w->child;
            if (!shown) shown = w;
        }
        if (!shown) return KEEL_OK;
        if (!show_progress(shown, progress))
            return FAIL(err, KEEL_ERROR_CANCELLED, "start it again", "the probe was cancelled");
        double waited = processes_tick(running, running_count, &before);
        for (size_t i = 0; i < count; i++) watches[i].waited += waited;
    }
}

static keel_status start(watch *w, probe_job *job, const char *helper, keel_error *err) {
    w->job = job;
    if (process_start(helper, PROBE_ARGUMENT, &w->child, err) != KEEL_OK) {
        error_prefix(err, "cannot probe drivers");
        return err->status = KEEL_ERROR_DEVICE;
    }
    w->running = true;
    process_send(&w->child, &job->request, sizeof job->request);
    return KEEL_OK;
}

keel_status jobs_run(probe_job *jobs, size_t count, const char *helper, progress_handler progress,
                     keel_error *err) {
    double unit;
    TRY(process_deadline(&unit, err));
    watch *watches = NEW_ARRAY(watch, count);
    if (!watches) return FAIL_MEMORY(err, "the probe");
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        status = start(&watches[i], &jobs[i], helper, err);
    if (status == KEEL_OK) status = supervise(watches, count, unit, helper, progress, err);
    for (size_t i = 0; i < count; i++)
        if (watches[i].running) process_stop(&watches[i].child);
    mem_free(watches);
    return status;
}
