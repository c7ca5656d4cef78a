/* Debian 12 has no driver that takes cooperative matrices, so this checks what the build's compiler
 * and the translation make together, by the numbers in SPV_KHR_cooperative_matrix. */
#include <string.h>

#include "backend/vulkan/matrix_spirv.h"
#include "base/alloc.h"
#include "support/unit.h"

enum { CONSTANT = 43, SPEC_CONSTANT_OP = 52, FUNCTION = 54, CAPABILITY = 17 };
enum { TYPE = 4456, LOAD, STORE, MUL_ADD, LENGTH, FIRST_NV = 5357, LAST_NV = 5362 };

TEST(the_matrix_shader_ends_in_the_form_that_all_vendors_take) {
    const shader_code *code = &vulkan_shaders[SHADER_MATMUL_MATRIX];
    if (!code->words) skip();
    size_t bytes, functions = 0, products = 0, loads[2] = {0};
    uint32_t *words = matrix_spirv_translate(code, &bytes);
    CHECK(words);
    CHECK(memmem(words, bytes, "SPV_KHR_coop", 12) && !memmem(words, bytes, "SPV_NV", 6));

    /* For each id: a constant's value, or the use of a matrix type. */
    uint32_t *meaning = NEW_ARRAY(uint32_t, words[3]), *at = words + 5;
    CHECK(meaning);
    for (; at < words + bytes / 4; at += *at >> 16) {
        uint32_t opcode = *at & 0xffff, length = *at >> 16;
        uint32_t named = opcode == CAPABILITY ? at[1] : opcode == SPEC_CONSTANT_OP ? at[3] : opcode;
        CHECK(length && (named < FIRST_NV || named > LAST_NV));
        functions += opcode == FUNCTION;
        if (opcode == CONSTANT) meaning[at[2]] = at[3];
        if (opcode == TYPE) meaning[at[1]] = meaning[at[6]];
        if (opcode == MUL_ADD) CHECK(length == 7 && at[6] == 0xf && meaning[at[1]] == 2);
        products += opcode == MUL_ADD;
        if (opcode != LOAD || meaning[at[1]] == 2) continue;
        /* x, use 0, is loaded by rows, layout 0; and the weights, use 1, by columns. */
        CHECK(meaning[at[4]] == meaning[at[1]]);
        loads[meaning[at[1]] != 0]++;
    }
    CHECK(at == words + bytes / 4 && functions == 1 && products && loads[0] && loads[1]);
    mem_free(meaning);
    mem_free(words);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_matrix_shader_ends_in_the_form_that_all_vendors_take),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
