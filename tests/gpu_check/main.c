/* gpu-check: docs/guides/gpu-check.md describes it. This process loads no driver; its jobs do. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "device/devices.h"
#include "device/probe/survey.h"
#include "gpu_check/options.h"
#include "gpu_check/parts.h"
#include "gpu_check/programs.h"
#include "gpu_check/report.h"
#include "os/clock.h"
#include "os/cpu_features.h"
#include "os/file.h"
#include "os/resources.h"
#include "os/terminal.h"
#include "os/tree.h"
#include "support/unit.h"

/* Each share repeats a little work, so there are only enough for the long suites to fill the cores.
 */
enum { LONG_SUITES = 3, MAX_SHARES = 8, TINY_SHARES = 400, EXIT_USAGE = 2 };

/* A driver may take this much of a card for each process. */
#define JOB_BYTES (768 * MIB)

static check_options options;
static report findings;
static test_path folder;
static bench_files files;
static server_check serving;
static music_check song;
static device_info devices[MAX_CANDIDATES];
static size_t device_count;
static target targets[MAX_CANDIDATES * MAX_VARIANTS];
static size_t target_count;
static double bench_deadline;

static void print_log(void *user, log_level level, const char *line) {
    (void)user;
    if (level != LOG_DEBUG) printf("%s%s\n", level == LOG_WARNING ? "warning: " : "", line);
}

static int exit_status(keel_status status, const keel_error *err) {
    if (status == KEEL_OK) return 0;
    fprintf(stderr, "gpu-check: error: %s\n  %s\n", err->cause, err->remedy);
    return status == KEEL_ERROR_ARGUMENT ? EXIT_USAGE : 1;
}

static bool is_wanted(const device_info *info) {
    return options.devices ? is_listed(options.devices, info->name) : info->kind != DEVICE_SOFTWARE;
}

static int run_probe(const check_job *j) {
    (void)j;
    keel_error err;
    device_report *reports;
    size_t count;
    keel_status status =
        devices_report(&(device_request){.helper = own_program()}, &reports, &count, &err);
    if (status != KEEL_OK) return exit_status(status, &err);
    bool failed = false;
    for (const device_report *r = reports; r < reports + count; r++) {
        printf("%s: %s; %s\n", r->info.name, r->verdict, r->why.cause);
        if (r->is_usable && r->failed_stage)
            printf("%s: uses %s kernels, as faster ones failed at the %s stage\n", r->info.name,
                   r->info.variants[r->variant], r->failed_stage);
        failed |= is_wanted(&r->info) && (!r->is_usable || r->failed_stage || r->info.wrong_ops);
    }
    mem_free(reports);
    return failed;
}

static int run_suite(const check_job *j) {
    char share[48];
    snprintf(share, sizeof share, "%zu/%zu", j->share, options.tiny ? TINY_SHARES : j->shares);
    setenv("KEEL_TEST_SHARE", share, 1);
    setenv("KEEL_TEST_DEVICE", ((const target *)j->subject)->name, 1);
    return suites[j->index].main();
}

static int run_preparation(const check_job *j) {
    (void)j;
    keel_error err;
    return exit_status(bench_prepare(&files, &err), &err);
}

static int run_bench(const check_job *j) {
    keel_error err;
    return exit_status(bench_target(&files, j->subject, bench_deadline, &err), &err);
}

static int run_cpu(const check_job *j) {
    (void)j;
    keel_error err;
    return exit_status(bench_cpu(&files, bench_deadline, &err), &err);
}

static int run_llama_bench(const check_job *j) {
    (void)j;
    keel_error err;
    const char *prompt = options.tiny ? "32" : "512", *generation = options.tiny ? "2" : "128";
    return exit_status(
        program_run((const char *[]){options.llama_bench, "-m", files.model, "-fa", "1", "-p",
                                     prompt, "-n", generation, "-r", "3", NULL},
                    &err),
        &err);
}

/* For these two, a job's subject is a device's name, or NULL for the CPU's results. */

static int run_server(const check_job *j) {
    keel_error err;
    return exit_status(j->subject ? server_on_device(&serving, j->subject, j->index, &err)
                                  : server_prepare(&serving, &err),
                       &err);
}

static int run_music(const check_job *j) {
    keel_error err;
    return exit_status(
        j->subject ? music_on_device(&song, j->subject, &err) : music_prepare(&song, &err), &err);
}

static keel_status run_alone(check_job j, double deadline, keel_error *err) {
    run_jobs(&j, 1, 1, deadline, folder.text);
    report_job(&findings, &j);
    strbuf_free(&j.output);
    return report_save(&findings, err);
}

static size_t jobs_at_once(void) {
    size_t count = (size_t)usable_cores();
    for (size_t i = 0; i < target_count; i++)
        count = MIN(count, targets[i].info->free_bytes / JOB_BYTES);
    return options.jobs ? options.jobs : MAX(count, 1);
}

/* One line for each target, and more for each job that failed. */
static void report_conformance(const target *t, const check_job *jobs, size_t count) {
    size_t passed = 0, total = 0, unstarted = 0;
    double seconds = 0, cpu_seconds = 0;
    for (const check_job *j = jobs; j < jobs + count; j++) {
        if (j->subject != t) continue;
        total++;
        passed += !j->failure[0];
        unstarted += j->had_no_turn;
        seconds += j->seconds;
        cpu_seconds += j->cpu_seconds;
        if (j->failure[0] && !j->had_no_turn) report_job(&findings, j);
    }
    strbuf_printf(&findings.text,
                  "conformance of %s: %zu of %zu jobs passed (%.0f s in all, %.0f s of CPU time)\n",
                  t->name, passed, total, seconds, cpu_seconds);
    if (unstarted) strbuf_printf(&findings.text, "    FAILED: %zu never started\n", unstarted);
    findings.failures += unstarted;
}

static keel_status check_conformance(check_job *preparation, keel_error *err) {
    size_t at_once = jobs_at_once(), count = 0;
    size_t shares =
        options.tiny ? 1 : MIN(ceil_div(at_once, LONG_SUITES * target_count), MAX_SHARES);
    check_job *jobs = NEW_ARRAY(check_job, 1 + suite_count * shares * target_count);
    if (!jobs) return FAIL_MEMORY(err, "the jobs");
    if (preparation) jobs[count++] = *preparation;
    for (size_t i = 0; i < suite_count * shares * target_count; i++) {
        const target *t = &targets[i % target_count];
        check_job *j = &jobs[count++];
        *j = (check_job){"",     run_suite, t, i / target_count / shares, i / target_count % shares,
                         shares, .id = 0};
        snprintf(j->label, sizeof j->label, "%s on %s, share %zu of %zu", suites[j->index].name,
                 t->name, j->share + 1, shares);
    }
    run_jobs(jobs, count, at_once, clock_seconds() + options.limit, folder.text);
    for (size_t i = 0; i < target_count; i++) report_conformance(&targets[i], jobs, count);
    if (preparation) report_job(&findings, jobs);
    for (size_t i = 0; i < count; i++) strbuf_free(&jobs[i].output);
    mem_free(jobs);
    return report_save(&findings, err);
}

static keel_status time_llama_cpp(keel_error *err) {
    if (!options.llama_bench || !file_exists(files.model)) return KEEL_OK;
    return run_alone((check_job){"llama.cpp on the same model", .run = run_llama_bench},
                     clock_seconds() + options.limit / 2, err);
}

static bool is_first_of_device(const target *t) {
    return t == targets || t[-1].info != t->info;
}

/* One at a time, each with an equal part of the time that is left. */
static keel_status run_benchmarks(double deadline, keel_error *err) {
    for (size_t i = 0; i < target_count && file_exists(files.logits); i++) {
        check_job j = {.run = run_bench, .subject = &targets[i]};
        snprintf(j.label, sizeof j.label, "bench of %s", targets[i].name);
        double now = clock_seconds(), seconds = (deadline - now) / (double)(target_count - i);
        bench_deadline = now + 0.9 * seconds;
        TRY(run_alone(j, now + seconds, err));
    }
    return time_llama_cpp(err);
}

/* Each device's first target runs a model of another kind, in half the usual time. */
static keel_status check_model(const char *part, model_kind kind, keel_error *err) {
    if (!is_listed(options.parts, part)) return KEEL_OK;
    static test_path path;
    bench_files usual = files;
    snprintf(path.text, sizeof path.text, "%.1000s/%s.gguf", folder.text, part);
    files = (bench_files){.tiny = options.tiny, .model = path.text, .kind = kind};
    snprintf(files.logits, sizeof files.logits, "%s/%s-logits", folder.text, part);
    check_job j = {.run = run_preparation};
    snprintf(j.label, sizeof j.label, "the %s model, and the CPU's logits", part);
    TRY(run_alone(j, clock_seconds() + options.limit, err));
    static const char *const ways[] = {"", ", held to 12 GiB", ", held so, with no expert cache"};
    for (size_t i = 0; i < COUNT_OF(ways) * target_count && file_exists(files.logits); i++) {
        const target *t = &targets[i / COUNT_OF(ways)];
        size_t way = i % COUNT_OF(ways);
        files.small_card = way > 0;
        files.no_expert_cache = way == 2;
        if (!is_first_of_device(t) || (files.small_card && kind != MODEL_EXPERTS)) continue;
        j = (check_job){.run = run_bench, .subject = t};
        snprintf(j.label, sizeof j.label, "%s on %s%s", part, t->name, ways[way]);
        bench_deadline = clock_seconds() + 0.45 * options.limit;
        TRY(run_alone(j, clock_seconds() + options.limit / 2, err));
    }
    TRY(time_llama_cpp(err));
    remove(path.text);
    files = usual;
    return KEEL_OK;
}

/* These parts run `keel` itself, which takes the variant that its probe chooses. */
static keel_status run_on_devices(const char *part, check_job j, keel_error *err) {
    for (const target *t = targets; t < targets + target_count; t++) {
        if (!is_first_of_device(t)) continue;
        j.subject = t->info->name;
        snprintf(j.label, sizeof j.label, "%.80s on %s", part, t->info->name);
        TRY(run_alone(j, clock_seconds() + options.limit / 2, err));
    }
    return KEEL_OK;
}

static keel_status check_server(keel_error *err) {
    bool plain = is_listed(options.parts, "server"),
         drafts = is_listed(options.parts, "speculation");
    if (!plain && !drafts) return KEEL_OK;
    serving = (server_check){
        .tiny = options.tiny, .model = options.chat_model, .draft_model = options.draft_model};
    snprintf(serving.answer, sizeof serving.answer, "%s/answer", folder.text);
    check_job j = {"the CPU's answer", .run = run_server};
    TRY(run_alone(j, clock_seconds() + options.limit, err));
    if (!file_exists(serving.answer)) return KEEL_OK;
    if (plain) TRY(run_on_devices("server", j, err));
    j.index = true;
    return drafts ? run_on_devices("speculation", j, err) : KEEL_OK;
}

static keel_status check_music(keel_error *err) {
    if (!is_listed(options.parts, "music")) return KEEL_OK;
    const char *keel = keel_program();
    static test_path tiny;
    snprintf(tiny.text, sizeof tiny.text, "%.*sfixtures/minimax", (int)(base_name(keel) - keel),
             keel);
    song = (music_check){.is_brief = options.tiny && !options.music_models,
                         .models = options.music_models ? options.music_models : tiny.text,
                         .folder = folder.text};
    check_job j = {"the CPU's song", .run = run_music};
    size_t failures = findings.failures;
    TRY(run_alone(j, clock_seconds() + options.limit, err));
    return findings.failures == failures ? run_on_devices("music", j, err) : KEEL_OK;
}

static keel_status run_parts(keel_error *err) {
    bool conformance = is_listed(options.parts, "conformance"),
         bench = is_listed(options.parts, "bench");
    if (is_listed(options.parts, "probe"))
        TRY(run_alone((check_job){"probe", .run = run_probe}, clock_seconds() + options.limit / 5,
                      err));
    if (is_listed(options.parts, "cpu")) {
        bench_deadline = clock_seconds() + 0.9 * options.limit;
        TRY(run_alone((check_job){"the CPU's scaling", .run = run_cpu},
                      clock_seconds() + options.limit, err));
        if (strcmp(options.parts, "cpu") == 0) return KEEL_OK;
    }
    double end = clock_seconds() + 1.5 * options.limit;
    if (!target_count) {
        strbuf_puts(&findings.text, "FAILED: there is no GPU to check\n");
        findings.failures++;
        return KEEL_OK;
    }
    check_job preparation = {"the model, and the CPU's logits", .run = run_preparation};
    if (conformance) TRY(check_conformance(bench ? &preparation : NULL, err));
    double deadline = MIN(clock_seconds() + options.limit, end);
    if (bench && !conformance) TRY(run_alone(preparation, deadline, err));
    if (bench) TRY(run_benchmarks(deadline, err));
    TRY(check_model("hybrid", MODEL_HYBRID, err));
    TRY(check_model("experts", MODEL_EXPERTS, err));
    TRY(check_server(err));
    return check_music(err);
}

static void add_targets(const device_info *info) {
    strbuf_printf(&findings.text,
                  "%s: %s, %s free of %s\n    driver: %s (%s)\n    variants:", info->name,
                  info->description, format_size(info->free_bytes).text,
                  format_size(info->total_bytes).text, info->driver_version, info->driver.library);
    for (int v = 0; v < MAX(info->variant_count, 1); v++) {
        const char *variant = info->variants[v];
        strbuf_printf(&findings.text, " %s", variant);
        if (!is_wanted(info) || !is_listed(options.variants, variant)) continue;
        target *t = &targets[target_count++];
        *t = (target){info, info->variant_count ? variant : NULL, ""};
        snprintf(t->name, sizeof t->name, "%s%s%s", info->name, t->variant ? ":" : "", variant);
    }
    strbuf_printf(&findings.text, "%s%s\n", info->absent_variants[0] ? "; not in this build: " : "",
                  info->absent_variants);
}

static bool is_device(const void *user, const char *name) {
    (void)user;
    for (size_t i = 0; i < device_count; i++)
        if (strcmp(devices[i].name, name) == 0) return true;
    return false;
}

static bool is_variant(const void *user, const char *name) {
    (void)user;
    for (size_t i = 0; i < target_count; i++)
        if (targets[i].variant && strcmp(targets[i].variant, name) == 0) return true;
    return false;
}

static keel_status find_targets(keel_error *err) {
    char cpu[64];
    cpu_model_name(cpu, sizeof cpu);
    strbuf_printf(&findings.text, "keel %s gpu-check%s\nhost: %s, %d cores, %s free\n",
                  keel_version(), options.tiny ? " --tiny, which is no full check" : "", cpu,
                  usable_cores(), format_size(usable_memory()).text);
    TRY(devices_list(&(device_request){.helper = own_program()}, devices, COUNT_OF(devices),
                     &device_count, err));
    for (size_t i = 0; i < device_count; i++) add_targets(&devices[i]);
    TRY(report_save(&findings, err));
    if (check_list(options.devices, "device", is_device, NULL, err) == KEEL_OK &&
        check_list(options.variants, "variant", is_variant, NULL, err) == KEEL_OK)
        return KEEL_OK;
    return KEEL_ERROR_DEVICE;
}

static keel_status check(keel_error *err) {
    double start = clock_seconds();
    static test_path model;
    snprintf(model.text, sizeof model.text, "%.1000s/model.gguf", folder.text);
    files =
        (bench_files){.tiny = options.tiny, .model = options.model ? options.model : model.text};
    snprintf(files.logits, sizeof files.logits, "%s/logits", folder.text);
    TRY(output_file_check(options.report, options.force, err));
    findings.path = options.report;
    findings.may_replace = options.force;
    TRY(find_targets(err));
    TRY(run_parts(err));
    strbuf_printf(&findings.text, "%s after %.0f s\n", findings.failures ? "FAILED" : "PASSED",
                  clock_seconds() - start);
    return report_save(&findings, err);
}

int main(int argc, char **argv) {
    keel_error err;
    if (argc == 2 && strcmp(argv[1], PROBE_ARGUMENT) == 0)
        return exit_status(devices_serve_probe(&err), &err);
    keel_status status = parse_check_options(argv + 1, &options, &err);
    if (status == KEEL_OK && options.help) fputs(check_usage, stdout);
    if (status != KEEL_OK || options.help) return exit_status(status, &err);

    const char *temporary = getenv("TMPDIR");
    if (!temporary) temporary = "/tmp";
    if (access(temporary, W_OK) != 0)
        return exit_status(FAIL_FILE(&err, "write in", temporary), &err);
    signals_prepare("gpu-check: the model's file shrank, or its disk failed\n");
    interrupts_hold();
    log_set_handler(print_log, NULL);
    folder = scratch_path("");
    setenv("KEEL_TEST_CACHE", folder.text, 0);
    redirect_caches();
    status = check(&err);
    strbuf_free(&findings.text);
    return status == KEEL_OK ? findings.failures > 0 : exit_status(status, &err);
}
