#include "doctor/formats/binary.h"

#include <gelf.h>

/* In place of "HIPF", in the wrapper that registers a bundle. */
#define EXTERNAL_HIP_MAGIC 0x4b504948

typedef struct {
    slice bytes;
    Elf *elf;
    size_t segment_count;
    keel_error *err;
} reader;

static keel_status cut_short(const reader *r, const char *part) {
    return FAIL_DAMAGED(r->err, "it is cut short or corrupt: %s not within its %s", part,
                        format_size(r->bytes.size).text);
}

static bool part_at(slice whole, uint64_t offset, uint64_t size, slice *part) {
    if (offset > whole.size || size > whole.size - offset) return false;
    *part = (slice){whole.data + offset, size};
    return true;
}

static const char *string_at(slice table, uint64_t offset) {
    slice rest = slice_from(table, offset);
    return memchr(rest.data, 0, rest.size) ? rest.data : NULL;
}

/* From an address to the end of its segment. */
static slice loaded_at(const reader *r, uint64_t address) {
    GElf_Phdr segment;
    slice part;
    for (size_t i = 0; i < r->segment_count && gelf_getphdr(r->elf, (int)i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz &&
            part_at(r->bytes, segment.p_offset, segment.p_filesz, &part))
            return slice_from(part, address - segment.p_vaddr);
    return slice_of("");
}

static const char **place_for(int64_t tag, binary *file) {
    if (tag == DT_NEEDED) return &file->needed[file->needed_count++];
    if (tag == DT_SONAME) return &file->soname;
    if (tag == DT_RPATH) return &file->rpath;
    return tag == DT_RUNPATH ? &file->runpath : NULL;
}

static keel_status read_dynamic(const reader *r, const GElf_Phdr *segment, binary *file) {
    Elf_Data *data =
        elf_getdata_rawchunk(r->elf, (int64_t)segment->p_offset, segment->p_filesz, ELF_T_DYN);
    GElf_Dyn item;
    slice strings = slice_of("");
    for (int i = 0; gelf_getdyn(data, i, &item) && item.d_tag != DT_NULL; i++)
        if (item.d_tag == DT_STRTAB && !strings.size) strings = loaded_at(r, item.d_un.d_ptr);
    for (int i = 0; gelf_getdyn(data, i, &item) && item.d_tag != DT_NULL; i++) {
        if (item.d_tag == DT_FLAGS_1) file->skips_default_folders = item.d_un.d_val & DF_1_NODEFLIB;
        if (item.d_tag == DT_NEEDED && file->needed_count == MAX_NEEDED)
            return FAIL(r->err, KEEL_ERROR_LIMIT, "list them with `readelf -d`",
                        "it needs more libraries than the limit of %d", MAX_NEEDED);
        const char **place = place_for(item.d_tag, file);
        if (place && !(*place = string_at(strings, item.d_un.d_val)))
            return cut_short(r, "the name of a library is");
    }
    if (file->runpath) file->rpath = NULL;
    return KEEL_OK;
}

static keel_status read_segments(const reader *r, binary *file) {
    GElf_Phdr dynamic = {0};
    for (size_t i = 0; i < r->segment_count; i++) {
        GElf_Phdr segment;
        slice part;
        if (!gelf_getphdr(r->elf, (int)i, &segment)) return cut_short(r, "its segments are");
        if (!segment.p_filesz) continue;
        if (!part_at(r->bytes, segment.p_offset, segment.p_filesz, &part))
            return cut_short(r, "a segment is");
        if (segment.p_type == PT_INTERP) file->interpreter = string_at(part, 0);
        if (segment.p_type == PT_DYNAMIC) dynamic = segment;
    }
    return dynamic.p_filesz ? read_dynamic(r, &dynamic, file) : KEEL_OK;
}

static keel_status read_sections(const reader *r, binary *file) {
    size_t names;
    if (elf_getshdrstrndx(r->elf, &names) != 0) return cut_short(r, "its sections are");
    for (Elf_Scn *section = NULL; (section = elf_nextscn(r->elf, section));) {
        GElf_Shdr header;
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(r->elf, names, header.sh_name) : NULL;
        slice part = {0};
        if (!name || (header.sh_type != SHT_NOBITS &&
                      !part_at(r->bytes, header.sh_offset, header.sh_size, &part)))
            return cut_short(r, "a section is");
        if (strcmp(name, ".hip_fatbin") == 0) file->hip_code = part;
        if (strcmp(name, ".nv_fatbin") == 0) file->cuda_code = part;
        if (strcmp(name, ".rodata") == 0) file->constants = part;
        file->has_external_code |= strcmp(name, ".rocm_kpack_ref") == 0 ||
                                   (strcmp(name, ".hipFatBinSegment") == 0 &&
                                    little_endian(part, 0, 4) == EXTERNAL_HIP_MAGIC);
    }
    if (file->has_external_code) file->hip_code = (slice){0};
    return KEEL_OK;
}

static keel_status read_elf(reader *r, binary *file) {
    GElf_Ehdr header;
    slice table;
    if (!r->elf || !gelf_getehdr(r->elf, &header)) return cut_short(r, "its header is");
    /* libelf would take a table that is cut off for an empty one. */
    if (!part_at(r->bytes, header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, &table) ||
        !part_at(r->bytes, header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, &table))
        return cut_short(r, "its tables are");
    r->segment_count = header.e_phnum;
    file->machine = elf_machine(r->bytes);
    file->has_no_sections = !header.e_shoff;
    TRY(read_segments(r, file));
    file->is_program = header.e_type == ET_EXEC || (file->interpreter && !file->soname);
    return file->has_no_sections ? KEEL_OK : read_sections(r, file);
}

keel_status binary_read(slice bytes, binary *file, keel_error *err) {
    *file = (binary){0};
    if (is_hip_bundle(bytes)) file->hip_code = bytes;
    if (is_cuda_fatbin(bytes)) file->cuda_code = bytes;
    if (file->hip_code.size || file->cuda_code.size) return KEEL_OK;
    if (!is_elf(bytes)) return FAIL_DAMAGED(err, "it is no ELF file");
    elf_version(EV_CURRENT);
    /* libelf only reads the bytes, since nothing here updates the file. */
    reader r = {bytes, elf_memory((char *)bytes.data, bytes.size), .err = err};
    keel_status status = read_elf(&r, file);
    elf_end(r.elf);
    if (status != KEEL_OK) *file = (binary){0};
    return status;
}
