#include "doctor/formats/log.h"

#include "backend/amd_topology.h"
#include "doctor/formats/log_lines.h"

enum { QUOTE_LEAD = 110 };

#define TARGET_LETTERS LETTERS DIGITS ":+-"
#define LIBRARY_LETTERS LETTERS DIGITS "._+-"

typedef struct {
    log_facts *facts;
    slice line;
    size_t number, place;
    bool lists_amd; /* the runtime's list that is being read is ROCm's */
    bool is_discovering;
    gfx_version agent;    /* in rocminfo's list, whose marketing name is still to come */
    log_quote empty_list; /* the heading of --list-devices, until a device follows it */
    /* Of the model that is being loaded. */
    log_quote cpu_buffer;
    bool has_gpu_buffer;
    bool is_trial; /* llama.cpp's --fit loads a model several times, with empty buffers */
} parser;

/* Of a long line, the part around `at`. */
static log_quote quote(const parser *p, const char *at) {
    log_quote made = {p->number, p->place, .is_from_discovery = p->is_discovering};
    size_t lead = (size_t)(at - p->line.data);
    bool is_cut = p->line.size >= sizeof made.text && lead > QUOTE_LEAD;
    COPY(made.text, slice_from(p->line, is_cut ? lead - QUOTE_LEAD : 0));
    return made;
}

static void note_quote(log_facts *facts, log_sign sign, logged_backend backend, log_quote line) {
    if (!facts->signs[sign].number) facts->signs[sign] = line;
    facts->latest[sign][backend] = line;
}

static void note(parser *p, log_sign sign, const char *at) {
    note_quote(p->facts, sign, backend_named_in(p->line.data), quote(p, at));
}

static logged_gpu *add_gpu(parser *p, slice name, bool is_from_runtime) {
    log_facts *facts = p->facts;
    if (facts->gpu_count && facts->gpus[0].is_from_runtime != is_from_runtime) facts->gpu_count = 0;
    if (facts->gpu_count == MAX_LOGGED_GPUS) return NULL;
    logged_gpu *gpu = &facts->gpus[facts->gpu_count++];
    *gpu = (logged_gpu){.is_from_runtime = is_from_runtime, .line = quote(p, p->line.data)};
    COPY(gpu->name, name);
    return gpu;
}

static int capability_at(slice text) {
    int major, minor;
    return take_number(&text, &major) && take_text(&text, ".") && take_number(&text, &minor) &&
                   major < 100 && minor < 10
               ? major * 10 + minor
               : 0;
}

/* "Device 0: AMD Radeon RX 6600 XT, gfx1030 (0x1030), ..." or ", compute capability 8.6, ..." */
static void read_runtime_gpu(parser *p) {
    slice rest, detail;
    int index;
    if (slice_has(p->line, "found ") && slice_has(p->line, " devices"))
        p->lists_amd = slice_has(p->line, "ROCm devices");
    if (!slice_after(p->line, "Device ", &rest) || !take_number(&rest, &index) ||
        !take_text(&rest, ": "))
        return;
    slice name = slice_until(rest, ",");
    detail = slice_from(rest, name.size + 2);
    gfx_version target = {0};
    bool has_target = gfx_parse_name(slice_while(detail, LETTERS DIGITS), &target);
    if (!has_target && !take_text(&detail, "compute capability ")) return;
    if (index == 0) p->facts->gpu_count = 0;
    logged_gpu *gpu = add_gpu(p, name, true);
    if (!gpu) return;
    gpu->target = target;
    gpu->is_amd = has_target || p->lists_amd || slice_has(name, "Radeon");
    if (!gpu->is_amd) gpu->capability = capability_at(detail);
    p->facts->listed[gpu->is_amd && !slice_has(name, "[ZLUDA]") ? LOGGED_ROCM : LOGGED_CUDA] =
        p->place;
}

/* From Ollama's key=value or key="a value". */
static slice value_of(slice line, const char *key) {
    slice rest;
    if (!slice_after(line, key, &rest)) return slice_of("");
    return take_text(&rest, "\"") ? slice_until(rest, "\"") : slice_until(rest, " ");
}

static void add_targets(slice list, char *words, size_t capacity) {
    while (list.size) {
        slice target = slice_while(list, TARGET_LETTERS);
        list = slice_from(list, target.size + 1);
        if (slice_ends_with(target, slice_of(":true")))
            target.size -= strlen(":true"); /* Go's map */
        if (target.size > 3 && (target.data[0] == 'g' || slice_is(target, "amdgcnspirv")))
            add_word(words, capacity, target);
    }
}

static void read_ollama(parser *p) {
    log_facts *facts = p->facts;
    slice rest, name = value_of(p->line, " description=");
    if (slice_has(p->line, "server config")) facts->gpu_count = facts->override_count = 0;
    if (slice_has(p->line, "discovering available GPUs")) p->is_discovering = true;
    if (slice_has(p->line, "amdgpu is not supported") || slice_has(p->line, "no rocblas support")) {
        slice target = value_of(p->line, " gfx_target=");
        gfx_parse_name(target.size ? target : value_of(p->line, " gpu_type="),
                       &facts->rocblas_target);
        if (slice_after(p->line, "types", &rest) || slice_after(p->line, " supported=", &rest))
            add_targets(slice_until(rest, "]"), facts->rocblas_targets,
                        sizeof facts->rocblas_targets);
    }
    if (!slice_has(p->line, "inference compute")) return;
    p->is_discovering = false;
    char library[32];
    COPY(library, value_of(p->line, " library="));
    if (!library[0] || strcmp(library, "cpu") == 0) return;
    facts->listed[backend_named_in(library)] = facts->taken[backend_named_in(library)] = p->place;
    slice compute = value_of(p->line, " compute=");
    gfx_version target = {0};
    bool is_amd = gfx_parse_name(compute, &target);
    if (!is_amd && !capability_at(compute)) return;
    logged_gpu *gpu = add_gpu(p, name.size ? name : value_of(p->line, " name="), false);
    if (!gpu) return;
    gpu->is_amd = is_amd;
    gpu->target = target;
    gpu->capability = capability_at(compute);
}

static void set_override(parser *p, slice variable, slice value, bool is_set) {
    log_facts *facts = p->facts;
    size_t at = 0;
    while (at < facts->override_count && !slice_is(variable, facts->overrides[at].variable)) at++;
    if (!is_set && at < facts->override_count)
        facts->overrides[at] = facts->overrides[--facts->override_count];
    if (!is_set || at == MAX_LOGGED_OVERRIDES) return;
    facts->override_count = MAX(facts->override_count, at + 1);
    COPY(facts->overrides[at].variable, variable);
    COPY(facts->overrides[at].value, value);
    facts->overrides[at].line = quote(p, variable.data);
}

/* As a shell, a service file or Ollama's map shows it, or as ROCm refuses it. Ollama lists a
 * variable that is not set with no value. */
static void read_overrides(parser *p) {
    for (slice rest = p->line; slice_after(rest, AMD_OVERRIDE, &rest);) {
        slice node = slice_while(rest, "_" DIGITS),
              variable = {rest.data - strlen(AMD_OVERRIDE), strlen(AMD_OVERRIDE) + node.size},
              before = {p->line.data, (size_t)(variable.data - p->line.data)},
              value = slice_from(rest, node.size);
        if (slice_ends_with(before, slice_of("unset "))) {
            set_override(p, variable, value, false);
        } else if (take_text(&value, "=") || take_text(&value, ":")) {
            value = slice_until(slice_from(value, slice_while(value, "\\\"'").size), " \\\"'`;,])");
            while (slice_ends_with(value, slice_of("."))) value.size--;
            if (value.size && value.data[0] != '$' && value.data[0] != '<')
                set_override(p, variable, value, true);
        } else if (slice_ends_with(value, slice_of(" is invalid"))) {
            value.size -= strlen(" is invalid");
            set_override(p, variable, slice_from(value, 1), true);
        }
    }
}

static void read_build_targets(parser *p) {
    static const char *const markers[] = {"GPU_TARGETS=", "HIP_ARCHITECTURES=", "--offload-arch="};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        for (slice rest = p->line; slice_after(rest, markers[i], &rest);) {
            if (slice_while(rest, "\"'").size) rest = slice_from(rest, 1);
            add_targets(slice_until(rest, " \"'"), p->facts->build_targets,
                        sizeof p->facts->build_targets);
            if (p->facts->build_targets[0]) note(p, SIGN_BUILD_TARGETS, rest.data);
        }
    }
}

static void read_missing_library(parser *p) {
    slice rest;
    const char *marker =
        slice_has(p->line, " => not found") ? " => not found" : ": cannot open shared object file";
    if (!slice_after(p->line, marker, &rest)) return;
    size_t end = p->line.size - rest.size - strlen(marker), start = end;
    while (start && strchr(LIBRARY_LETTERS, p->line.data[start - 1])) start--;
    bool is_fatal = marker[0] == ' ' || slice_has(p->line, "error while loading") ||
                    slice_has(p->line, "Error: ");
    log_facts *facts = p->facts;
    if (is_fatal && !facts->signs[SIGN_LIBRARY].number) facts->missing_libraries[0] = '\0';
    if (is_fatal || !facts->signs[SIGN_LIBRARY].number)
        ADD_WORD(facts->missing_libraries, ((slice){p->line.data + start, end - start}));
    note(p, is_fatal ? SIGN_LIBRARY : SIGN_OPTIONAL_LIBRARY, p->line.data + start);
}

static void read_details(parser *p) {
    log_facts *facts = p->facts;
    slice rest;
    int number;
    if (slice_after(p->line, "current device: ", &rest) && facts->failed_gpu < 0)
        take_number(&rest, &facts->failed_gpu);
    if (slice_after(p->line, "Driver Version: ", &rest))
        COPY(facts->nvidia_driver, slice_while(rest, DIGITS "."));
    if (slice_after(p->line, "for GPU arch : ", &rest))
        gfx_parse_name(slice_while(rest, LETTERS DIGITS), &facts->rocblas_target);
    else if (slice_after(p->line, "TensileLibrary_lazy_", &rest) && !slice_has(p->line, "Cannot"))
        ADD_WORD(facts->rocblas_targets, slice_while(rest, LETTERS DIGITS));
    if (slice_after(p->line, "Unrecognized statement", &rest) && !facts->instruction[0])
        COPY(facts->instruction,
             slice_while(slice_from(rest, slice_until(rest, LETTERS).size), LETTERS DIGITS "._:"));
    if (slice_has(p->line, "llvmpipe")) return;
    bool is_listed = slice_after(p->line, "ggml_vulkan: ", &rest) && take_number(&rest, &number) &&
                     take_text(&rest, " = ");
    if (is_listed) facts->listed[LOGGED_VULKAN] = p->place;
    if (is_listed || slice_has(p->line, "deviceName")) note(p, SIGN_VULKAN_GPU, p->line.data);
}

/* "Name: gfx1103", then "Marketing Name: AMD Radeon 780M". The program's own list outweighs it. */
static void read_rocminfo(parser *p) {
    slice rest;
    gfx_version target;
    if (!slice_after(p->line, "Name: ", &rest)) return;
    if (gfx_parse_name(slice_while(rest, LETTERS DIGITS), &target)) p->agent = target;
    if (!p->agent.major || !slice_after(p->line, "Marketing Name: ", &rest)) return;
    bool is_listed = p->facts->listed[LOGGED_ROCM] || p->facts->listed[LOGGED_CUDA];
    logged_gpu *gpu = is_listed ? NULL : add_gpu(p, rest, false);
    if (gpu) gpu->is_amd = true, gpu->target = p->agent;
    p->agent = (gfx_version){0};
}

static void end_load(parser *p) {
    if (p->cpu_buffer.number && !p->has_gpu_buffer && !p->is_trial)
        note_quote(p->facts, SIGN_CPU_ONLY, LOGGED_OTHER, p->cpu_buffer);
    p->cpu_buffer.number = 0;
    p->has_gpu_buffer = p->is_trial = false;
}

/* Where the weights went: "load_tensors: CUDA0 model buffer size", or Ollama's "buffer=CUDA0". The
 * count of offloaded layers matters only if it is zero, since it is printed with no GPU too. */
static void read_buffers(parser *p) {
    log_facts *facts = p->facts;
    slice rest;
    if (slice_has(p->line, "loaded meta data") || slice_has(p->line, "starting runner"))
        end_load(p);
    if (slice_after(p->line, "offloaded ", &rest) && slice_has(rest, " layers to GPU")) {
        end_load(p);
        if (take_text(&rest, "0/")) p->cpu_buffer = quote(p, p->line.data);
    }
    bool is_chosen = slice_after(p->line, ": using device ", &rest);
    if (!is_chosen && !slice_after(p->line, "\"model weights\" buffer=", &rest) &&
        !(slice_has(p->line, " buffer size =") && slice_after(p->line, "load_tensors: ", &rest)))
        return;
    p->is_trial = slice_has(rest, "= 0.00 MiB");
    char name[32];
    COPY(name, slice_until(rest, " "));
    if (strstr(name, "_Host") || starts_with_any(rest, "CPU AMX BLAS")) {
        if (!p->cpu_buffer.number) p->cpu_buffer = quote(p, p->line.data);
        return;
    }
    logged_backend backend = backend_named_in(name);
    if (backend == LOGGED_VULKAN && facts->signs[SIGN_LLVMPIPE].number && !facts->listed[backend])
        return;
    facts->listed[backend] = facts->taken[backend] = p->place;
    p->has_gpu_buffer |= !is_chosen;
}

/* llama.cpp's --list-devices: a heading, then "CUDA0: NAME (22563 MiB, 22369 MiB free)". */
static void read_device_list(parser *p) {
    if (slice_has(p->line, "Available devices:")) p->empty_list = quote(p, p->line.data);
    if (slice_has(p->line, "MiB free)") && !slice_has(p->line, "BLAS: ")) p->empty_list.number = 0;
}

static void read_line(void *user, slice line, size_t number) {
    parser *p = user;
    p->line = line;
    p->number = number;
    p->place++;
    const char *at[SIGN_COUNT];
    find_signs(line, at);
    for (log_sign sign = 0; sign < SIGN_COUNT; sign++)
        if (at[sign]) note(p, sign, at[sign]);
    read_runtime_gpu(p);
    read_rocminfo(p);
    read_ollama(p);
    read_overrides(p);
    read_build_targets(p);
    read_missing_library(p);
    read_details(p);
    read_buffers(p);
    read_device_list(p);
}

void log_parse(slice text, log_facts *facts) {
    *facts = (log_facts){.failed_gpu = -1};
    parser p = {.facts = facts};
    log_read_lines(text, read_line, &p);
    end_load(&p);
    if (p.empty_list.number) note_quote(facts, SIGN_NO_DEVICE, LOGGED_OTHER, p.empty_list);
}
