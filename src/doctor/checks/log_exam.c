/* How much a logged failure matters, by what the program did next. */
#include "doctor/checks/log_exam.h"

void show_line(const log_exam *x, const log_quote *line) {
    if (line->number) evidence(x->e.out, "log line %zu: %s", line->number, line->text);
}

typedef struct {
    severity level;
    const log_quote *line;
    const char *sequel; /* NULL if the program did not go on */
} outcome;

static size_t last_place(const log_facts *log, log_sign first, log_sign end) {
    size_t last = 0;
    for (log_sign sign = first; sign < end; sign++)
        for (logged_backend b = 0; b < LOGGED_BACKENDS; b++)
            last = MAX(last, log->latest[sign][b].place);
    return last;
}

static bool ended_after(const log_facts *log, size_t place) {
    return last_place(log, FIRST_SIGN_OF_ENDING, FIRST_SIGN_OF_NO_FAILURE) >= place;
}

/* A GPU that is only listed before a crash may be from another try in the same paste. */
static bool found_gpu_after(const log_facts *log, logged_backend kind, size_t place) {
    return log->taken[kind] > place || (log->listed[kind] > place && !ended_after(log, place));
}

static bool names_later_gpu(const log_facts *log, const log_quote *line) {
    for (const logged_gpu *gpu = log->gpus; gpu < log->gpus + log->gpu_count; gpu++)
        if (gpu->name[0] && gpu->line.place > line->place && strstr(line->text, gpu->name))
            return true;
    return false;
}

static outcome judge_start(const log_facts *log, log_sign sign, logged_backend kind) {
    const log_quote *line = &log->latest[sign][kind];
    /* A back end that is linked in lists its GPUs, and then fails to load a second time. */
    bool has_same = sign == SIGN_BACKEND && log->listed[kind] > log->taken[kind], has_other = false;
    for (logged_backend b = 0; b < LOGGED_BACKENDS; b++) {
        bool is_same = b == kind || kind == LOGGED_OTHER;
        /* Back ends start in any order, so another's list may have come first. */
        bool is_beside = !is_same && !log->listed[kind] && log->listed[b] > log->taken[b];
        if (found_gpu_after(log, b, line->place) || (is_beside && !ended_after(log, line->place)))
            *(is_same ? &has_same : &has_other) = true;
    }
    if (!has_same && !has_other) return (outcome){SEVERITY_ERROR, line, NULL};
    /* Ollama tries each GPU with two versions of CUDA, and one may crash. */
    bool is_second_cuda = sign >= FIRST_SIGN_OF_ALLOCATION && kind == LOGGED_CUDA && has_same;
    bool is_gpu_left = sign >= FIRST_SIGN_OF_ONE_GPU
                           ? !names_later_gpu(log, line) && !is_second_cuda
                           : sign >= FIRST_SIGN_WITH_GPU && !has_same;
    return is_gpu_left ? (outcome){SEVERITY_WARNING, line,
                                   "the program went on with another GPU or back end"}
                       : (outcome){SEVERITY_INFO, line, "the program went on, and found a GPU"};
}

static outcome judge_allocation(const log_facts *log, const log_quote *line) {
    if (last_place(log, SIGN_WENT_ON, SIGN_WENT_ON + 1) <= line->place)
        return (outcome){SEVERITY_ERROR, line, NULL};
    return ended_after(log, line->place)
               ? (outcome){SEVERITY_WARNING, line, "a later try got further"}
               : (outcome){SEVERITY_INFO, line, "the program went on without that memory"};
}

static outcome judge_line(const log_facts *log, log_sign sign, logged_backend kind) {
    const log_quote *line = &log->latest[sign][kind];
    if (sign < FIRST_SIGN_OF_ALLOCATION ||
        (line->is_from_discovery && sign < FIRST_SIGN_OF_NO_FAILURE))
        return judge_start(log, sign, kind);
    if (sign < FIRST_SIGN_OF_ENDING) return judge_allocation(log, line);
    /* Of a crash, the first line is nearest to the cause. */
    return (outcome){SEVERITY_ERROR, log->signs[sign].is_from_discovery ? line : &log->signs[sign],
                     NULL};
}

/* The worst among the back ends. Only the last line of each counts, since a failure may recur. */
static outcome judge(const log_facts *log, log_sign sign) {
    outcome worst = {0};
    for (logged_backend b = 0; b < LOGGED_BACKENDS; b++) {
        if (!log->latest[sign][b].number) continue;
        outcome each = judge_line(log, sign, b);
        if (!worst.line || each.level < worst.level) worst = each;
    }
    return worst;
}

bool is_unresolved(const log_exam *x, log_sign sign) {
    outcome result = judge(x->log, sign);
    return result.line && !result.sequel;
}

bool report(log_exam *x, log_sign sign, severity level, const char *id, const char *summary) {
    findings *out = x->e.out;
    outcome result = judge(x->log, sign);
    if (!result.line) return false;
    bool is_known = level == SEVERITY_ERROR && reopen_error(out, id) &&
                    (size_t)(out->open - out->items) < x->first_finding;
    bool is_cause = level == SEVERITY_ERROR && sign >= FIRST_SIGN_OF_ALLOCATION;
    level = MAX(level, result.level);
    if (!is_known) found(out, level, id, "%s", summary);
    show_line(x, result.line);
    if (result.sequel) evidence(out, "%s", result.sequel);
    x->is_explained |= level == SEVERITY_ERROR ||
                       (is_cause && level == SEVERITY_WARNING && !result.line->is_from_discovery);
    x->has_failure |= level != SEVERITY_INFO;
    return !is_known;
}

void report_plain_errors(log_exam *x, const plain_error *errors, size_t count) {
    for (const plain_error *error = errors; error < errors + count; error++) {
        if (!report(x, error->sign, SEVERITY_ERROR, error->id, error->summary)) continue;
        advise(x->e.out, "%s", error->advice);
        if (error->command) command(x->e.out, "%s", error->command);
    }
}

void advise_checking(findings *out, const char *what) {
    advise(out, "To see %s, run this on that machine, in the same shell:", what);
    command(out, "keel doctor PROGRAM");
}
