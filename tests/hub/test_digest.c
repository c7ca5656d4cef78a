#include "support/unit.h"

#include <string.h>

#include "hub/digest.h"

static hex_digest hash_in_pieces(digest hash, const char *text, size_t size, size_t piece) {
    for (size_t at = 0; at < size; at += piece) digest_add(&hash, text + at, MIN(piece, size - at));
    return digest_finish(hash);
}

TEST(sha256_gives_the_standards_examples) {
    static char million[1000000];
    memset(million, 'a', sizeof million);
    assert_string_equal(digest_finish(digest_sha256()).text,
                        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    assert_string_equal(hash_in_pieces(digest_sha256(), "abc", 3, 1).text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_string_equal(hash_in_pieces(digest_sha256(), million, sizeof million, 4099).text,
                        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

/* The expected value is hashlib's: the SHA-256 of both hashes, in hexadecimal, of each prefix. */
TEST(every_length_across_the_padding_edges_in_any_pieces) {
    char bytes[200];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (char)(255 - i);
    static const size_t PIECES[] = {1, 7, 63, 64, 65, 200};
    for (size_t i = 0; i < COUNT_OF(PIECES); i++) {
        digest all = digest_sha256();
        for (size_t size = 0; size <= sizeof bytes; size++) {
            digest_add(&all, hash_in_pieces(digest_sha256(), bytes, size, PIECES[i]).text,
                       SHA256_DIGITS);
            digest_add(&all, hash_in_pieces(digest_git_blob(size), bytes, size, PIECES[i]).text,
                       SHA1_DIGITS);
        }
        assert_string_equal(digest_finish(all).text,
                            "7e619f6eca1750d430197f975f5a15baf4d5d8cd6f268cba3da1b23c672f9c5d");
    }
}

TEST(a_digest_has_its_length_and_only_lower_case_digits) {
    CHECK(is_hex_digest("09af", 4));
    CHECK(!is_hex_digest("09a", 4) && !is_hex_digest("09aff", 4) && !is_hex_digest("09af/", 4));
    CHECK(!is_hex_digest("09AF", 4) && !is_hex_digest(NULL, 4));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sha256_gives_the_standards_examples),
        cmocka_unit_test(every_length_across_the_padding_edges_in_any_pieces),
        cmocka_unit_test(a_digest_has_its_length_and_only_lower_case_digits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
