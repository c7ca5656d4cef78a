#include "doctor/formats/zluda_ptx.h"

/* From ZLUDA's parser and its library of helper functions, on ZLUDA_TABLE_DATE. */
#define ABSENT                                                                               \
    "movmatrix. stmatrix. wmma. wgmma. tcgen05. mbarrier. cp.async.bulk. lop3. red. fence. " \
    "isspacep."
#define MATRIX_FORMS                                       \
    "mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 "   \
    "mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 " \
    "mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32"

/* ZLUDA turns a matrix instruction into a call of a function with this prefix and its name. */
#define HELPER_PREFIX "__zluda_ptx_impl_"
#define OPCODE_LETTERS LETTERS DIGITS "._:"

enum { MAX_OPCODE = 96 };

/* The names lie end to end in an LLVM string table, so a word may run on past its name. */
void zluda_matrix_forms(slice library, char *forms, size_t capacity) {
    forms[0] = '\0';
    if (!slice_has(library, HELPER_PREFIX "activemask")) return;
    add_word(forms, capacity, slice_of("activemask"));
    for (slice rest = library; slice_after(rest, HELPER_PREFIX "mma_", &rest);) {
        slice name = slice_while((slice){rest.data - 4, MIN(rest.size + 4, MAX_OPCODE)},
                                 LETTERS DIGITS "_"),
              next;
        if (slice_after(name, "__", &next)) name.size -= next.size + 2;
        add_word(forms, capacity, name);
    }
}

static bool has_form(const char *forms, slice instruction) {
    char name[MAX_OPCODE];
    COPY(name, instruction);
    for (char *at = name; (at = strchr(at, '.'));) *at = '_';
    return strstr(forms[0] ? forms : MATRIX_FORMS, name);
}

bool zluda_lacks(slice instruction, const char *forms) {
    if (slice_starts_with(instruction, slice_of("mma."))) return !has_form(forms, instruction);
    if (!slice_starts_with(instruction, slice_of("ldmatrix.")))
        return starts_with_any(instruction, ABSENT);
    bool has_count = slice_has(instruction, ".x4") ||
                     (slice_has(instruction, ".x2") && !slice_has(instruction, ".trans"));
    return !has_count || !slice_has(instruction, ".m8n8") || !slice_has(instruction, ".b16");
}

/* Past a comment or a string, if one starts at `at`. */
static size_t skip_remark(slice ptx, size_t at) {
    slice rest = slice_from(ptx, at);
    const char *end = take_text(&rest, "//")   ? "\n"
                      : take_text(&rest, "/*") ? "*/"
                      : take_text(&rest, "\"") ? "\""
                                               : NULL;
    if (!end) return at + 1;
    return slice_after(rest, end, &rest) ? ptx.size - rest.size : ptx.size;
}

static bool ends_word(char byte) {
    return (unsigned char)byte <= ' ' || byte == ';' || byte == '{' || byte == '}' || byte == '/' ||
           byte == '"';
}

/* No operand is spelled as these opcodes are, so it is enough to look at each word. */
size_t zluda_scan_ptx(slice ptx, const char *forms, char *list, size_t capacity) {
    size_t count = 0;
    for (size_t at = 0; at < ptx.size;) {
        char first = ptx.data[at];
        if (ends_word(first)) {
            at = first == '/' || first == '"' ? skip_remark(ptx, at) : at + 1;
            continue;
        }
        slice word = {ptx.data + at, 0};
        while (at < ptx.size && !ends_word(ptx.data[at])) at++;
        word.size = MIN((size_t)(ptx.data + at - word.data), MAX_OPCODE - 1);
        if (first < 'a' || first > 'z' || !zluda_lacks(word, forms)) continue;
        add_word(list, capacity, slice_while(word, OPCODE_LETTERS));
        count++;
    }
    return count;
}

/* Of a fat binary's pieces of PTX, ZLUDA takes the one that gives it the least trouble. */
typedef struct {
    const char *forms;
    zluda_gaps *gaps, best;
    size_t bundle, fewest;
} fatbin_scan;

static void finish_bundle(fatbin_scan *scan) {
    scan->gaps->bundles += scan->best.instructions[0] != 0;
    for (slice rest = slice_of(scan->best.instructions), word; take_part(&rest, ' ', &word);)
        ADD_WORD(scan->gaps->instructions, word);
    scan->best.instructions[0] = '\0';
    scan->fewest = SIZE_MAX;
}

static void scan_piece(void *context, size_t bundle, slice ptx) {
    fatbin_scan *scan = context;
    if (bundle != scan->bundle) finish_bundle(scan);
    scan->bundle = bundle;
    zluda_gaps found = {0};
    size_t count = zluda_scan_ptx(ptx, scan->forms, found.instructions, sizeof found.instructions);
    if (count > scan->fewest) return;
    scan->best = found;
    scan->fewest = count;
}

keel_status zluda_scan_fatbins(slice bytes, const char *forms, zluda_gaps *gaps, keel_error *err) {
    *gaps = (zluda_gaps){0};
    fatbin_scan scan = {forms, gaps, .fewest = SIZE_MAX};
    TRY(cuda_fatbins_visit_ptx(bytes, scan_piece, &scan, err));
    finish_bundle(&scan);
    return KEEL_OK;
}
