#include "device/probe/policy.h"

#include <math.h>

#include "base/strbuf.h"
#include "support/unit.h"

enum { MAX_ROW = 8 };

static const backend vulkan = {.name = "vulkan", .has_rival_drivers = true},
                     cuda = {.name = "cuda"};

static void apply_mark(candidate *c, char mark) {
    if (mark == '+') c->proof = PROOF_PASSED;
    if (mark == '!') c->proof = PROOF_FAILED;
    if (mark == '/') c->speed.speedup = 0.5;
    if (mark >= '1' && mark <= '9') c->speed.speedup = mark - '0';
    if (mark == '~') c->info.standing = DRIVER_LAYERED;
    if (mark == '-') c->info.standing = DRIVER_ALTERNATIVE, c->info.driver_version[0] = '-';
    if (mark == '?') c->info.first_may_be_slower = true;
    if (mark == '<') c->speed.cost = 1;
    if (mark == '.') c->speed.cost = 1.05;
    if (mark == '>') c->speed.cost = 2;
    if (mark == '#') c->speed.cost = INFINITY;
    if (mark == '@') c->info.backend = &cuda;
    if (mark == '=') c->info.driver = c[-1].info.driver, c->info.index = c[-1].info.index + 1;
    if (mark >= 'a' && mark <= 'm') c->info.uuid[0] = mark;
    if (mark >= 'n' && mark <= 'z') c->info.pci_address[0] = mark;
}

/* Each word is a device: Discrete, Integrated, Software or Unknown. Then + passed, ! failed, a
 * digit for its speedup or / for a half, @ through CUDA, = in the driver before, a to m its UUID,
 * and n to z its PCI address. ~ is a layered driver, and - another maker's. ? has two variants to
 * time. Once timed, < is fast, . about as fast, and > slow; # failed at an earlier start. */
static size_t parse(const char *words, candidate *all) {
    size_t count = 0;
    for (const char *at = words; *at; at++) {
        if (!strchr("DISU", *at)) {
            apply_mark(&all[count - 1], *at);
            continue;
        }
        candidate *c = &all[count++];
        *c = (candidate){.info.backend = &vulkan, .is_unknown = *at == 'U'};
        if (c->is_unknown) c->proof = PROOF_FAILED;
        if (*at == 'D') c->info.kind = DEVICE_DISCRETE;
        if (*at == 'I') c->info.kind = DEVICE_INTEGRATED;
        if (*at == 'S') c->info.kind = DEVICE_SOFTWARE;
        c->info.driver.library[0] = (char)('0' + count);
        c->info.total_bytes = count;
    }
    return count;
}

/* `wanted` has a name or a verdict for each device, in the order of `words`. */
static void check_row(const char *words, const char *wanted, bool of_names) {
    static candidate all[MAX_ROW];
    size_t count = parse(words, all);
    policy_arrange(all, count);
    policy_judge(all, count);
    strbuf got = {0};
    for (size_t place = 1; place <= count; place++)
        for (const candidate *c = all; c < all + count; c++)
            if (c->info.total_bytes == place)
                strbuf_printf(&got, "%s%s", place > 1 ? " " : "",
                              of_names ? c->info.name : verdict_name(c->verdict));
    CHECK_THAT(slice_is(strbuf_slice(&got), wanted), "%s gives \"%s\"", words, strbuf_string(&got));
    strbuf_free(&got);
}

TEST(verdicts) {
    static const char *const rows[][2] = {
        {"", ""},
        {"D", "unproven"},
        {"D+ D+ D!", "chosen chosen failed"},
        {"S", "software"},
        {"S+9 D!", "software failed"},
        {"U D+", "failed chosen"},
        {"I", "unproven"},
        {"I+", "unmeasured"},
        {"I+/", "slower"},
        {"I+1", "slower"},
        {"I+2", "chosen"},
        {"I+2 I+3 I+/", "spare chosen slower"},
        {"I+3 I+", "chosen unmeasured"},
        {"I+9 D+", "spare chosen"},
        {"I D", "spare unproven"},
        {"I+ D+", "spare chosen"},
        {"I D!", "unproven failed"},
        {"I+2 D! U", "chosen failed failed"},
        {"Da+ Da", "chosen duplicate"},
        {"Da Da+", "unproven duplicate"},
        {"Da! Da Da", "failed unproven duplicate"},
        {"Dan+@ Dbn+", "chosen duplicate"},
        {"In+2@ Dn+", "chosen duplicate"},
        {"Dan+ Dbo+", "chosen chosen"},
        {"Da+ Da+=", "chosen chosen"},
        {"Ia+/ Ia", "slower duplicate"},
        {"Da! Da+ I+9", "failed chosen spare"},
        {"Dn~@ Dn", "duplicate unproven"},
        {"Dn+~@ Dn! Dn+", "duplicate failed chosen"},
        {"Dn+~@ Dn!", "chosen failed"},
        {"Dn+~@ In+2", "duplicate chosen"},
        {"Da+@ Db+~", "chosen spare"},
        {"Da@ Db~", "unproven spare"},
        {"Da!@ Db+~ Dc+~=", "failed chosen chosen"},
        {"Da+~@ Db+~", "chosen spare"},
        {"I+2@ D+~", "spare chosen"},
        {"I+2@ I+3~", "chosen spare"},
        {"Dn- Dn", "unproven unproven"},
        {"Dn+- Dn+", "unmeasured unmeasured"},
        {"Dn+-< Dn+.", "duplicate chosen"},
        {"Dn+-< Dn+>", "chosen duplicate"},
        {"Dn+- Dn!", "chosen failed"},
        {"Dn-# Dn+", "duplicate chosen"},
        {"Dn-# Dn!", "unproven failed"},
        {"Dn+@ Dn- Dn", "chosen duplicate duplicate"},
        {"Dn+@ Dn-@", "chosen duplicate"},
        {"D+?", "unmeasured"},
        {"D+?>", "chosen"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) check_row(rows[i][0], rows[i][1], false);
}

TEST(names) {
    static const char *const rows[][2] = {
        {"S I D", "vulkan2 vulkan1 vulkan0"},
        {"S+ I+9 D!", "vulkan2 vulkan1 vulkan0"},
        {"S U", "vulkan1 vulkan0"},
        {"I U D", "vulkan2 vulkan1 vulkan0"},
        {"Da Da Db I", "vulkan0 vulkan3 vulkan1 vulkan2"},
        {"Da@ Db@ I Da Db", "cuda0 cuda1 vulkan2 vulkan0 vulkan1"},
        {"Dn- Do- Dn Do", "vulkan2 vulkan3 vulkan0 vulkan1"},
        {"U@ I@", "cuda1 cuda0"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) check_row(rows[i][0], rows[i][1], true);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(verdicts), cmocka_unit_test(names)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
