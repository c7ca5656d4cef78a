/* What the rules for each vendor's code share. */
#include <stdio.h>

#include "doctor/checks/checks.h"

/* A large library other than ggml's may have bundles for particular GPUs, and choose among them. */
enum { FEW_BUNDLES = 16 };

static size_t bundles_in(const gpu_code *code, bool is_cuda) {
    return is_cuda ? code->cuda_bundles : code->hip_bundles;
}

static bool is_specialised(const gpu_code *code, const code_group *group) {
    for (size_t i = 0; i < code->target_count; i++)
        if ((group->targets >> i & 1) && !code->targets[i].suffix) return false;
    return true;
}

size_t bundles_lacking(const program_file *file, bool is_cuda, target_set usable) {
    const gpu_code *code = file->code;
    if (!code) return 0;
    size_t lacking = 0, kernels = 0, served_kernels = 0, served = 0;
    for (const code_group *group = code->groups; group < code->groups + code->group_count;
         group++) {
        if (group->is_cuda != is_cuda) continue;
        size_t count = group->is_empty ? 0 : group->count;
        kernels += count;
        if (group->targets & usable) {
            served += group->count;
            served_kernels += count;
        } else if (!is_specialised(code, group)) {
            lacking += count;
        }
    }
    if (!(kernels ? served_kernels : served)) return bundles_in(code, is_cuda);
    bool chooses = file_is_named(file, GPU_LIBRARIES) ||
                   (bundles_in(code, is_cuda) > FEW_BUNDLES && !file_is_named(file, "libggml"));
    return chooses ? 0 : lacking;
}

long_text targets_text(const gpu_code *code) {
    long_text list = {""};
    size_t size = 0;
    for (size_t i = 0; i < code->target_count && size < sizeof list.text; i++) {
        const code_target *target = &code->targets[i];
        char ptx[40] = "";
        if (target->kind == CODE_PTX)
            snprintf(ptx, sizeof ptx, " (PTX %d.%d)", target->ptx_version / 10,
                     target->ptx_version % 10);
        size += (size_t)snprintf(list.text + size, sizeof list.text - size, "%s%s%s", i ? ", " : "",
                                 target->name, ptx);
    }
    return list;
}

void show_targets(const exam *e, const program_file *file, bool is_cuda, size_t lacking) {
    evidence(e->out, "%s has code for %s", file->path, targets_text(file->code).text);
    size_t all = bundles_in(file->code, is_cuda);
    if (lacking < all)
        evidence(e->out,
                 "%zu of its %zu %s lack the target, as when a build mixes old and new "
                 "objects",
                 lacking, all, is_cuda ? "fat binaries" : "bundles");
}

bool part_is_ggml(const program_part *part) {
    for (size_t i = 0; part && i < part->count; i++)
        if (starts_with_any(slice_of(part->entries[i].name), "libggml libllama llama- whisper-"))
            return true;
    return false;
}

int part_cuda_release(const program_part *part, long_text *why) {
    int release = 0;
    FOR_EACH_ENTRY (entry, part) {
        slice name = slice_of(entry->name);
        const gpu_code *code = entry->file ? entry->file->code : NULL;
        int number;
        if (take_text(&name, "libcudart.so.") && take_number(&name, &number) && number > release) {
            release = number;
            snprintf(why->text, sizeof why->text, "it links %.200s", entry->name);
        }
        if (code && code->cuda_release > release) {
            release = code->cuda_release;
            snprintf(why->text, sizeof why->text,
                     "the cubins in %.200s say that CUDA %d built them", name_of(entry->file),
                     release);
        }
    }
    return release;
}

void report_hidden_gpus(const exam *e, const char *vendor, const char *variable) {
    found(e->out, error_if_used(e), "no-visible-device", "%s hides every %s GPU", variable, vendor);
    evidence(e->out, "%s=\"%.200s\"", variable, host_variable(variable, e->host));
    evidence(e->out, "GPUs count from 0, and the first item that names none ends the list");
    advise(e->out, "Remove the variable:");
    command(e->out, "unset %s", variable);
}

void advise_vulkan_build(findings *out) {
    advise(out, "Use a Vulkan build, which needs no code for a particular GPU:");
    command(out, "cmake -B build-vulkan -DGGML_VULKAN=ON && cmake --build build-vulkan");
}
