#include "backend/cuda/ptx.h"

#include <stdlib.h>

#include "backend/cuda/ptx_files.h"

/* Graphs keep the overlap of their kernels only from CUDA 12.3. */
static const ptx_variant variants[] = {
    {"wgmma", TIER_MATRIX, 90, 12030, true, true},
    {"mma-overlap", TIER_MATRIX, 90, 12030, true, false},
    {"mma", TIER_MATRIX, 80, 11000, false, false},
    {"dp4a", TIER_DOT, 61, 9000, false, false},
    {"plain", TIER_PLAIN, 50, 9000, false, false},
};

const ptx_variant *ptx_variant_at(size_t index) {
    return index < COUNT_OF(variants) ? &variants[index] : NULL;
}

gpu_traits ptx_traits(const ptx_variant *variant, size_t processors) {
    bool has_mma = variant->tier == TIER_MATRIX;
    return (gpu_traits){.tier = variant->tier,
                        .processors = processors,
                        .tiled_head_size = has_mma ? MAX_TILED_HEAD : 0,
                        .has_mma = has_mma,
                        .has_tasks = !has_mma,
                        .never_tiles_attention = variant->tier == TIER_PLAIN,
                        .has_wgmma = variant->has_wgmma,
                        .overlaps = variant->overlaps};
}

/* Copies the text up to the next marker that kernels/platform_ptx.h left, and then what that stands
 * for. Returns the rest, or NULL at the end. */
static const char *write_through_marker(const ptx_variant *variant, const gpu_kernel_key *key,
                                        const char *source, strbuf *text) {
    static const char constant[] = "KEEL_CONSTANT_", overlap[] = "KEEL_OVERLAP";
    const char *marker = strstr(source, "KEEL_");
    strbuf_append(text, source, marker ? (size_t)(marker - source) : strlen(source));
    if (!marker) return NULL;
    if (strncmp(marker, constant, strlen(constant)) != 0) {
        /* It starts a comment, which a new line ends. */
        if (variant->overlaps) strbuf_putc(text, '\n');
        return marker + strlen(overlap);
    }
    char *rest;
    strbuf_printf(text, "%u", key->constants[strtoul(marker + strlen(constant), &rest, 10)]);
    return rest;
}

void ptx_write(const ptx_variant *variant, const gpu_kernel_key *key, strbuf *text) {
    const ptx_file *file = ptx_files;
    while (strcmp(file->name, gpu_kernel_name(key->id)) != 0) file++;
    strbuf_printf(text, "// keel %s %s", file->name, variant->name);
    for (size_t i = 0; i < GPU_CONSTANTS; i++) strbuf_printf(text, " %u", key->constants[i]);
    strbuf_putc(text, '\n');
    static const char last_heading[] = ".address_size 64\n";
    const char *heading = strstr(file->texts[variant->tier], ".version");
    const char *source = strstr(heading, last_heading);
    if (variant->has_wgmma)
        strbuf_puts(text, ".version 8.0\n.target sm_90a\n");
    else if (variant->overlaps)
        strbuf_puts(text, ".version 8.0\n.target sm_90\n");
    else
        strbuf_append(text, heading, (size_t)(source - heading));
    strbuf_printf(text, "%s.extern .shared .align %d .b8 keel_shared[];\n", last_heading,
                  key->id == KERNEL_TILES_WGMMA ? 1024 : 16);
    source += strlen(last_heading);
    while (source) source = write_through_marker(variant, key, source, text);
}
