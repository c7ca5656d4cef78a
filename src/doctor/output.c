/* A diagnosis as text and as JSON: the verdict, the findings from the worst down, then the facts.
 */
#include <stdarg.h>
#include <stdio.h>

#include "doctor/diagnosis.h"
#include "doctor/host/models.h"
#include "text/json_values.h"

static const char *const severities[] = {"error", "warning", "info"};

static bool has_finding(const diagnosis *d, const char *id) {
    for (size_t i = 0; i < d->found.count; i++)
        if (strcmp(d->found.items[i].id, id) == 0) return true;
    return false;
}

static long_text verdict_of(const diagnosis *d) {
    size_t errors = count_findings(&d->found, SEVERITY_ERROR),
           warnings = count_findings(&d->found, SEVERITY_WARNING);
    const char *what = "no error found";
    if (errors && d->prog && !has_finding(d, "no-gpu-code"))
        what = "the program will fail here";
    else if (errors)
        what = d->host ? "GPU programs will fail here" : "the log shows what is wrong";
    else if (has_finding(d, "cause-unknown"))
        what = "the program failed, and the cause is not known";
    else if (has_finding(d, "unknown-error"))
        what = "the log has an error whose meaning is not known";
    else if (d->log_has_failure)
        what = "the log shows that a GPU failed or was not used";
    else if (has_finding(d, "not-checked"))
        what = "no error found in what could be checked";
    long_text verdict;
    snprintf(verdict.text, sizeof verdict.text, "%s (%zu error%s, %zu warning%s)", what, errors,
             errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
    return verdict;
}

static bool is_reached(const program *prog, const program_file *file) {
    for (size_t i = 0; i < prog->part_count; i++)
        FOR_EACH_ENTRY (entry, &prog->parts[i])
            if (entry->file == file) return true;
    return false;
}

PRINTF_LIKE(3, 4) static void row(strbuf *text, const char *label, const char *format, ...) {
    char line[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    strbuf_printf(text, "  %-10s", label);
    append_printable(text, slice_of(line));
    strbuf_putc(text, '\n');
}

static void finding_text(const finding *f, strbuf *text) {
    strbuf_printf(text, "\n%s: %s\n", severities[f->level], f->id);
    row(text, f->level == SEVERITY_INFO ? "note" : "cause", "%s", strbuf_string(&f->summary));
    const char *label = "evidence";
    for (slice rest = strbuf_slice(&f->evidence), line; rest.size && take_part(&rest, '\n', &line);
         label = "")
        row(text, label, "%.*s", (int)line.size, line.data);
    label = "fix";
    for (slice rest = strbuf_slice(&f->fix), line; rest.size && take_part(&rest, '\n', &line);
         label = "") {
        const char *indent = take_text(&line, "# ") ? "" : "    ";
        row(text, label, "%s%.*s", indent, (int)line.size, line.data);
    }
}

static void adapters_text(const host_facts *host, strbuf *text) {
    row(text, "system", "Windows");
    for (const display_adapter *gpu = host->adapters; gpu < host->adapters + host->adapter_count;
         gpu++) {
        gfx_version chip = amd_chip_of(slice_of(gpu->name));
        bool has_chip = gpu->vendor == VENDOR_AMD && chip.major;
        row(text, "GPU", "%s%s%s, %s%s", gpu->name, has_chip ? ", " : "",
            has_chip ? gfx_name(chip).text : "",
            gpu->driver[0] ? "driver " : "no driver of its own", gpu->driver);
    }
    if (!host->adapter_count) row(text, "GPU", "Windows lists no display adapter");
}

static void gpus_text(const host_facts *host, strbuf *text) {
    for (const amd_gpu *gpu = host->amd.gpus; gpu < host->amd.gpus + host->amd.count; gpu++)
        if (gpu->node < 0)
            row(text, "GPU", "%s at %s, out of ROCm's reach", amd_label(host, gpu).text,
                gpu->pci_address);
        else
            row(text, "GPU", "%s at %s, %u compute units, ROCm's node %d",
                amd_label(host, gpu).text, gpu->pci_address, gpu->compute_units, gpu->node);
    for (const nvidia_gpu *gpu = host->nvidia; gpu < host->nvidia + host->nvidia_count; gpu++)
        if (gpu->capability)
            row(text, "GPU", "%s (sm_%d) at %s", gpu->model, gpu->capability, gpu->pci_address);
        else
            row(text, "GPU", "%s at %s", gpu->model, gpu->pci_address);
    if (!host->amd.count && !host->nvidia_count)
        row(text, "GPU", "no AMD or NVIDIA driver lists one");
}

static void drivers_text(const host_facts *host, strbuf *text) {
    static const char *const kinds[] = {"",      "NVIDIA's", "a stub", "forward-compatible",
                                        "WSL's", "ZLUDA's"};
    if (host->nvidia_driver[0]) row(text, "driver", "NVIDIA %s", host->nvidia_driver);
    if (host->libcuda.kind)
        row(text, "libcuda", "%s, %s", host->libcuda.path, kinds[host->libcuda.kind]);
    for (const probed_device *met = host->probed; met < host->probed + host->probed_count; met++)
        row(text, "probed", "%s: %s, %s", met->name, met->description,
            met->has_failed ? met->failure : met->kind);
}

static void host_text(const host_facts *host, strbuf *text) {
    strbuf_printf(text, "\nhost%s\n",
                  host->source == HOST_LIVE    ? ""
                  : host->source == HOST_SAVED ? ", from a saved file"
                                               : ", from a folder");
    if (host->cpu_features[0])
        row(text, "CPU", "%s%s%s", host->cpu, host->cpu[0] ? ": " : "", host->cpu_features);
    if (host->is_wsl) row(text, "system", "WSL");
    if (host->container[0]) row(text, "system", "a %s container", host->container);
    if (host->is_windows)
        adapters_text(host, text);
    else
        gpus_text(host, text);
    drivers_text(host, text);
    FOR_EACH_NAME (variable, &host->variables) row(text, "variable", "%s", variable);
}

static bool is_first_with_its_file(const program *prog, const program_part *part,
                                   const load_entry *entry) {
    for (const program_part *earlier = prog->parts; earlier < part; earlier++)
        FOR_EACH_ENTRY (other, earlier)
            if (other->file == entry->file) return false;
    return true;
}

static void program_text(const program *prog, strbuf *text) {
    strbuf_puts(text, "\nprogram\n");
    row(text, "path", "%s", prog->path);
    for (const program_part *part = prog->parts; part < prog->parts + prog->part_count; part++) {
        FOR_EACH_ENTRY (entry, part) {
            const program_file *file = entry->file;
            if (!file || !is_first_with_its_file(prog, part, entry)) continue;
            if (file->code)
                row(text, "GPU code", "%s: %s (%zu bundle%s)", file->path,
                    targets_text(file->code).text,
                    file->code->hip_bundles + file->code->cuda_bundles,
                    file->code->hip_bundles + file->code->cuda_bundles == 1 ? "" : "s");
            else if (file_is_named(file, GPU_LIBRARIES " libggml-"))
                row(text, "library", "%s%s%s", file->path, entry->source ? ", through " : "",
                    entry->source ? entry->source : "");
        }
    }
}

static void log_text(const log_facts *log, strbuf *text) {
    if (log->gpu_count || log->override_count || log->build_targets[0] || log->nvidia_driver[0])
        strbuf_puts(text, "\nlog\n");
    for (const logged_gpu *gpu = log->gpus; gpu < log->gpus + log->gpu_count; gpu++)
        if (gpu->capability)
            row(text, "GPU", "%s (sm_%d)", gpu->name, gpu->capability);
        else
            row(text, "GPU", "%s%s%s", gpu->name, gpu->target.major ? ", listed as " : "",
                gpu->target.major ? gfx_name(gpu->target).text : "");
    if (log->nvidia_driver[0]) row(text, "driver", "NVIDIA %s", log->nvidia_driver);
    if (log->build_targets[0]) row(text, "built for", "%s", log->build_targets);
    for (size_t i = 0; i < log->override_count; i++)
        row(text, "variable", "%s=%s", log->overrides[i].variable, log->overrides[i].value);
}

void diagnosis_to_text(const diagnosis *d, strbuf *text) {
    strbuf_printf(text, "Verdict: %s\n", verdict_of(d).text);
    for (severity level = SEVERITY_ERROR; level <= SEVERITY_INFO; level++)
        for (size_t i = 0; i < d->found.count; i++)
            if (d->found.items[i].level == level) finding_text(&d->found.items[i], text);
    if (d->host) host_text(d->host, text);
    if (d->prog) program_text(d->prog, text);
    if (d->log) log_text(d->log, text);
}

static json_t *finding_json(const finding *f) {
    return json_pack("{ss ss ss ss ss}", "id", f->id, "severity", severities[f->level], "summary",
                     strbuf_string(&f->summary), "evidence", strbuf_string(&f->evidence), "fix",
                     strbuf_string(&f->fix));
}

static json_t *target_json(const code_target *target) {
    static const char *const kinds[] = {"hip", "cubin", "ptx"};
    char version[32];
    snprintf(version, sizeof version, "%d.%d", target->ptx_version / 10, target->ptx_version % 10);
    return json_pack("{ss ss ss? sI}", "kind", kinds[target->kind], "name", target->name,
                     "ptx_version", target->kind == CODE_PTX ? version : NULL, "count",
                     (json_int_t)target->count);
}

static json_t *file_json(const program_file *file) {
    json_t *targets = json_array();
    const gpu_code *code = file->code;
    for (size_t i = 0; code && i < code->target_count; i++)
        targets = with_item(targets, target_json(&code->targets[i]));
    return json_pack("{so sI so}", "path", json_text(slice_of(file->path)), "bundles",
                     (json_int_t)(code ? code->hip_bundles + code->cuda_bundles : 0), "targets",
                     targets);
}

json_t *diagnosis_to_json(const diagnosis *d) {
    json_t *list = json_array(), *files = json_array();
    for (severity level = SEVERITY_ERROR; level <= SEVERITY_INFO; level++)
        for (size_t i = 0; i < d->found.count; i++)
            if (d->found.items[i].level == level)
                list = with_item(list, finding_json(&d->found.items[i]));
    for (size_t i = 0; d->prog && i < d->prog->file_count; i++)
        if (is_reached(d->prog, d->prog->files[i]))
            files = with_item(files, file_json(d->prog->files[i]));
    return json_pack("{si ss so so so}", "version", 1, "verdict", verdict_of(d).text, "findings",
                     list, "host", d->host ? host_to_json(d->host, NULL) : json_null(), "files",
                     files);
}
