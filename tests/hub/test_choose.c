#include "support/unit.h"

#include "hub/choose.h"

/* `paths` are separated by spaces. Gives the wanted ones likewise, or the error's cause. */
static path_text chosen(const char *paths, const char *quant, const char *file) {
    keel_error err;
    hub_listing listing = {0};
    path_text copy = format_path("%s", paths), out = {""};
    for (char *rest = copy.text, *path; (path = strsep(&rest, " "));)
        CHECK_OK(listing_add(&listing, path, (hub_file){0}, &err));
    listing_sort(&listing);
    hub_choice choice;
    keel_status status = choose_files(&listing, quant, file, &choice, &err);
    for (size_t i = 0; i < listing.count; i++)
        if (listing.files[i].wanted)
            out = format_path("%s%s%s", out.text, out.text[0] ? " " : "", listing.files[i].path);
    if (status != KEEL_OK)
        out = format_path("%s", err.cause);
    else if (choice.type)
        out = format_path("%s to %s", out.text, choice.type);
    listing_free(&listing);
    return out;
}

#define CHOOSES(paths, quant, wanted) assert_string_equal(chosen(paths, quant, NULL).text, wanted)
#define SHARDS "Q6_K/m-00001-of-00002.gguf Q6_K/m-00002-of-00002.gguf"
#define SAFETENSORS "config.json model.safetensors tokenizer.json"

TEST(the_default_is_q4_k_m_then_the_next_best) {
    CHOOSES("a-Q8_0.gguf b.q4_k_m.gguf a-Q4_K_S.gguf", NULL, "b.q4_k_m.gguf");
    CHOOSES("a-F16.gguf a-Q2_K.gguf a-Q8_0.gguf", NULL, "a-Q8_0.gguf");
    CHOOSES("a-BF16.gguf a-IQ1_S.gguf a-Q4_0.gguf", NULL, "a-Q4_0.gguf");
    CHOOSES("README.md model.gguf " SAFETENSORS, NULL, "model.gguf");
}

TEST(a_tag_is_a_whole_word_in_any_case) {
    CHOOSES("a-BF16.gguf long-f16.gguf", "F16", "long-f16.gguf");
    CHOOSES("a-Q4_K_M.gguf long_Q4_K.gguf", "q4_k", "long_Q4_K.gguf");
    CHOOSES("a-IQ4_0.gguf a-Q4_0_4_4.gguf longer-Q4_0.gguf", "Q4_0", "longer-Q4_0.gguf");
    CHOOSES("a-UD-Q4_K_M.gguf a.Q4_K_M.gguf", "Q4_K_M", "a.Q4_K_M.gguf");
    CHOOSES("a-UD-Q4_K_M.gguf a.Q4_K_M.gguf", "ud-q4_k_m", "a-UD-Q4_K_M.gguf");
    CHOOSES("F16/a.gguf longer-F16.gguf", "F16", "longer-F16.gguf");
}

TEST(companion_files_are_never_the_model) {
    CHOOSES("mmproj-F16.gguf imatrix.gguf mtp-F16.gguf the-longest-F16.gguf", "F16",
            "the-longest-F16.gguf");
    CHOOSES("a-MMPROJ-Q8_0.gguf " SAFETENSORS, NULL, SAFETENSORS " to Q8_0");
}

TEST(the_larger_mixes_come_before_types_that_keel_lacks) {
    CHOOSES("a-UD-IQ1_S.gguf a-UD-Q5_K_XL.gguf", NULL, "a-UD-Q5_K_XL.gguf");
    CHOOSES("a-F16.gguf a-IQ2_M.gguf a-Q6_K_L.gguf", NULL, "a-Q6_K_L.gguf");
    CHOOSES("a-Q6_K.gguf a-Q6_K_L.gguf", "Q6_K_L", "a-Q6_K_L.gguf");
    CHOOSES("a-Q4_K_M.gguf a-UD-Q4_K_XL.gguf", "Q4_K_XL", "a-UD-Q4_K_XL.gguf");
    CHOOSES("a-Q4_K_XL.gguf UD-Q4_K_XL/a.gguf", "UD-Q4_K_XL", "UD-Q4_K_XL/a.gguf");
}

TEST(a_model_may_have_imatrix_in_its_name) {
    static const char *const MODELS[] = {"m-IMATRIX-MAX-Q4_K_M.gguf", "m-IQ2XXS-chat-imatrix.gguf",
                                         "m_q8_0_imatrix.gguf", "m-imatrix-F16.gguf"};
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) CHOOSES(MODELS[i], NULL, MODELS[i]);
    CHOOSES("m-Q4_K_M.gguf m_Q8_0_imat.gguf", "Q8_0", "m_Q8_0_imat.gguf");
    CHOOSES("Qwen3-imatrix.gguf imatrix-m-Q8_0.gguf m-BF16-imatrix.gguf "
            "m-Q8_0.imatrix.gguf " SAFETENSORS,
            NULL, SAFETENSORS " to Q8_0");
}

TEST(a_split_model_needs_all_its_shards) {
    CHOOSES(SHARDS " Q6_K/m-00002-of-00003.gguf", "Q6_K", SHARDS);
    CHOOSES(SHARDS " m-Q4_K_M-00001-of-00002.gguf", NULL, SHARDS);
    CHOOSES("m-00001-of-00002.gguf", NULL, "the shard m-00002-of-00002.gguf is missing");
    assert_string_equal(chosen(SHARDS, "F16", "Q6_K/m-00002-of-00002.gguf").text, SHARDS);
}

TEST(what_is_absent_lists_what_is_present) {
    CHOOSES("Qwen2.5-Q8_0.gguf b.Q8_0.gguf mmproj-F16.gguf plain.gguf x-IQ4_XS-00001-of-00002.gguf",
            "F16", "there is no GGUF file of type \"F16\"; present: Q8_0, plain.gguf, IQ4_XS");
    assert_string_equal(chosen("a-F16.gguf README.md", NULL, "README.md").text,
                        "there is no GGUF file named \"README.md\"; present: a-F16.gguf");
    assert_string_equal(chosen(SAFETENSORS, NULL, "a.gguf").text,
                        "there is no GGUF file named \"a.gguf\"; present: none");
}

TEST(safetensors_are_converted_where_there_is_no_gguf) {
    CHOOSES(SAFETENSORS " README.md pytorch_model.bin onnx/model.onnx", "q4_k_m",
            SAFETENSORS " to Q4_K_M");
    assert_string_equal(chosen(SAFETENSORS, NULL, "model.safetensors").text,
                        SAFETENSORS " to Q8_0");
    CHECK(strstr(chosen(SAFETENSORS, "Q9_9", NULL).text, "Q9_9"));
    CHECK(strstr(chosen("config.json model-00001-of-00002.safetensors", NULL, NULL).text, "whole"));
    CHOOSES("config.json m-00001-of-00002.safetensors m-00002-of-00002.safetensors", NULL,
            "config.json m-00001-of-00002.safetensors m-00002-of-00002.safetensors to Q8_0");
    CHECK(strstr(chosen("config.json pytorch_model.bin", NULL, NULL).text, "no GGUF model"));
}

TEST(paths_that_could_leave_the_snapshot_are_unsafe) {
    static const char *const UNSAFE[] = {"",       "/a",   "a/",  "a//b", "..",   "../a",
                                         "a/../b", "a/..", "./a", "a\\b", "a\nb", NULL};
    for (size_t i = 0; i < COUNT_OF(UNSAFE); i++) CHECK_THAT(!is_safe_path(UNSAFE[i]), "%zu", i);
    CHECK(is_safe_path(".gitattributes") && is_safe_path("a b/..c/d..gguf"));
    CHECK(is_safe_path(format_path("%*s", HUB_PATH_LIMIT, "a").text));
    CHECK(!is_safe_path(format_path("%*s", HUB_PATH_LIMIT + 1, "a").text));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_q4_k_m_then_the_next_best),
        cmocka_unit_test(a_tag_is_a_whole_word_in_any_case),
        cmocka_unit_test(companion_files_are_never_the_model),
        cmocka_unit_test(the_larger_mixes_come_before_types_that_keel_lacks),
        cmocka_unit_test(a_model_may_have_imatrix_in_its_name),
        cmocka_unit_test(a_split_model_needs_all_its_shards),
        cmocka_unit_test(what_is_absent_lists_what_is_present),
        cmocka_unit_test(safetensors_are_converted_where_there_is_no_gguf),
        cmocka_unit_test(paths_that_could_leave_the_snapshot_are_unsafe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
