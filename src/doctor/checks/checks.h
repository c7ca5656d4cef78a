/* The rules that turn facts into findings. docs/guides/doctor.md lists their ids. */
#pragma once

#include "doctor/findings.h"
#include "doctor/formats/log.h"
#include "doctor/host/visible.h"
#include "doctor/program/program.h"

/* `prog` may be NULL. */
void check_host_and_program(findings *out, const host_facts *host, const program *prog);

/* True if the log shows a GPU that failed or was not used. */
bool check_log(findings *out, const log_facts *log);

/* The back ends whose drivers matter to `prog`, which may be NULL, as words. */
void backends_used(const program *prog, char *list, size_t capacity);

typedef struct {
    char text[1024];
} long_text;

/* "gfx1030, gfx1100", or "sm_86, sm_80 (PTX 9.0)" */
long_text targets_text(const gpu_code *code);

/* "AMD GPU 0 (gfx1032)", numbered as the host lists them. */
long_text amd_label(const host_facts *host, const amd_gpu *gpu);

/* The rest is for the files in this folder. */

typedef struct {
    findings *out;
    const host_facts *host;
    const program_part *part; /* NULL if the host is examined for any program */
} exam;

static inline bool exam_uses(const exam *e, unsigned uses) {
    return !e->part || (e->part->uses & uses);
}

/* A fault of the host that no program is known to meet is only a warning. */
static inline severity error_if_used(const exam *e) {
    return e->part ? SEVERITY_ERROR : SEVERITY_WARNING;
}

static inline const char *name_of(const program_file *file) {
    return base_name(file->path);
}

void check_libraries(const exam *e);
void check_device_nodes(const exam *e);
void check_probe(const exam *e);
void check_wsl(const exam *e);
void check_cpu(const exam *e, const program *prog);
void check_overrides(const exam *e);
void check_amd(const exam *e);
void check_nvidia(const exam *e);
void check_zluda(const exam *e);
void check_windows_host(const exam *e);

/* Rewrites the findings from `first` on, whose fixes are for Linux. */
void translate_for_windows(findings *out, size_t first);

#define ADVICE_WINDOWS_DRIVER "Install the GPU's driver afresh from its maker's site, and restart."

/* How many of a file's bundles have no target in `usable`, where that would stop it. */
size_t bundles_lacking(const program_file *file, bool is_cuda, target_set usable);
void show_targets(const exam *e, const program_file *file, bool is_cuda, size_t lacking);
bool part_is_ggml(const program_part *part);

/* The major release of CUDA that the part was built with, or zero. `why` gets the evidence. */
int part_cuda_release(const program_part *part, long_text *why);

void report_hidden_gpus(const exam *e, const char *vendor, const char *variable);

/* For all the files of a part, and for its rocBLAS. */
bool has_hip_code_for(const exam *e, const amd_gpu *gpu, gfx_version target);
bool has_rocblas_for(const exam *e, gfx_version target);

enum { FIRST_DRIVER_WITH_ZSTD = 550 };

/* Each gives the ways out for the finding that is open. */
void advise_on_amd_gpu(const exam *e, const amd_gpu *gpu);
void advise_on_library(const exam *e, const char *name, const program_file *needed_by);
void advise_on_permission(const exam *e, int group);
void advise_on_software_vulkan(findings *out, bool is_wsl);
void advise_on_zluda(findings *out, bool is_ggml, bool is_outdated);
void advise_newer_driver(findings *out, int series);
void advise_cuda_build(findings *out, bool is_ggml, int capability);
void advise_vulkan_build(findings *out);
