#include "runtime/fit.h"
#include "support/unit.h"

#define AUTO .layers = LAYERS_AUTO
#define ALL .layers = LAYERS_ALL

/* Four layers of 100, an output of 50, an embedding of 50, and buffers of 10: 510 in all. */
typedef enum { TIED = 1, EXPERTS = 2, SPREAD = 4, INTEGRATED = 8, TOO_LARGE = 16 } trait;

typedef struct {
    int line;
    uint64_t rooms[3]; /* a zero ends them */
    offload_options asked;
    struct {
        size_t layers[MAX_GPUS], cpu_experts;
        bool embedding;
    } wanted;
    unsigned traits;
    uint64_t host_room;
} row;

static void check_row(const row *r) {
    fit_problem problem = {.layer_count = 5,
                           .layers[4] = {50, 0},
                           .embedding = 50,
                           .tied = r->traits & TIED,
                           .host_room = r->host_room,
                           .spread = r->traits & SPREAD};
    for (size_t i = 0; i < 4; i++)
        problem.layers[i] = (layer_size){100, r->traits & EXPERTS ? 80 : 0};
    for (size_t g = 0; g < COUNT_OF(r->rooms) && r->rooms[g]; g++)
        problem.gpus[problem.gpu_count++] = (gpu_room){.room = r->rooms[g], .buffers = 10};
    problem.gpus[problem.gpu_count - 1].in_host = r->traits & INTEGRATED;
    offload got;
    bool fits = fit_layers(&problem, &r->asked, &got);
    CHECK_THAT(fits == !(r->traits & TOO_LARGE) &&
                   !memcmp(got.layers, r->wanted.layers, sizeof got.layers) &&
                   got.cpu_experts == r->wanted.cpu_experts && got.embedding == r->wanted.embedding,
               "line %d: fits %d, layers %zu %zu %zu, experts %zu, embedding %d", r->line, fits,
               got.layers[0], got.layers[1], got.layers[2], got.cpu_experts, got.embedding);
}

#define ROW(...) check_row(&(row){.line = __LINE__, __VA_ARGS__})

TEST(one_gpu_takes_the_last_layers_that_fit) {
    ROW({510}, {AUTO}, {{5}, 0, true});
    ROW({509}, {AUTO}, {{5}, 0, false});
    ROW({460}, {AUTO}, {{5}, 0, false});
    ROW({460}, {AUTO}, {{5}, 0, true}, TIED);
    ROW({459}, {AUTO}, {{4}, 0, false}, TIED);
    ROW({160}, {AUTO}, {{2}, 0, false});
    ROW({159}, {AUTO}, {{1}, 0, false});
    ROW({60}, {AUTO}, {{1}, 0, false});
    ROW({59}, {AUTO}, {{1}, 0, false}, TOO_LARGE);
}

TEST(a_number_of_layers_is_never_lowered) {
    ROW({999}, {.layers = 1}, {{1}, 0, false});
    ROW({999}, {.layers = 4}, {{4}, 0, false});
    ROW({999}, {.layers = 5}, {{5}, 0, true});
    ROW({999}, {.layers = 99}, {{5}, 0, true});
    ROW({460}, {ALL}, {{5}, 0, false});
    ROW({459}, {ALL}, {{5}, 0, false}, TOO_LARGE);
    ROW({459}, {ALL}, {{5}, 0, false}, TOO_LARGE | EXPERTS);
    ROW({100, 100}, {.layers = 4}, {{2, 2}, 0, false}, TOO_LARGE);
}

TEST(gpus_are_filled_in_turn_unless_they_were_named) {
    ROW({600, 900}, {AUTO}, {{5, 0}, 0, true});
    ROW({600, 900}, {AUTO}, {{2, 3}, 0, true}, SPREAD);
    ROW({360, 900}, {AUTO}, {{3, 2}, 0, true});
    ROW({360, 900}, {AUTO}, {{3, 2}, 0, true}, TIED);
    ROW({50, 900}, {AUTO}, {{0, 5}, 0, true}, SPREAD);
    ROW({110, 110, 160}, {AUTO}, {{1, 1, 2}, 0, false}, SPREAD);
    ROW({210, 60}, {AUTO}, {{2, 1}, 0, false});
}

TEST(a_split_is_followed) {
    ROW({999, 999}, {AUTO, .split = {1, 1}}, {{3, 2}, 0, true});
    ROW({999, 999}, {.layers = 4, .split = {1, 1}}, {{2, 2}, 0, false});
    ROW({999, 999}, {.layers = 4, .split = {0.75, 0.25}}, {{3, 1}, 0, false});
    ROW({999, 999}, {AUTO, .split = {0, 1}}, {{0, 5}, 0, true});
    ROW({999, 999, 999}, {AUTO, .split = {2, 0, 3}}, {{2, 0, 3}, 0, true});
    ROW({999, 999}, {AUTO, .split = {1, 4, 100}}, {{1, 4}, 0, true});
    ROW({999}, {AUTO, .split = {0, 1}}, {{5}, 0, true});
    ROW({999, 60}, {AUTO, .split = {1, 1}}, {{2, 1}, 0, false});
    ROW({999, 60}, {ALL, .split = {1, 1}}, {{3, 2}, 0, false}, TOO_LARGE);
}

TEST(experts_leave_before_layers_do) {
    ROW({510}, {AUTO}, {{5}, 0, true}, EXPERTS);
    ROW({459}, {AUTO}, {{5}, 1, true}, EXPERTS);
    ROW({300}, {AUTO}, {{5}, 2, false}, EXPERTS);
    ROW({140}, {AUTO}, {{5}, 4, false}, EXPERTS);
    ROW({139}, {AUTO}, {{4}, 4, false}, EXPERTS);
    ROW({379}, {AUTO, .cpu_experts = 1}, {{4}, 1, false}, EXPERTS);
    ROW({999}, {AUTO, .cpu_experts = LAYERS_ALL}, {{5}, 4, true}, EXPERTS);
    ROW({999}, {AUTO, .cpu_experts = LAYERS_ALL}, {{5}, 0, true});
}

TEST(an_integrated_gpu_adds_no_memory) {
    ROW({999}, {AUTO}, {{5}, 0, true}, INTEGRATED, 510);
    ROW({300}, {AUTO}, {{3}, 0, false}, INTEGRATED, 510);
    ROW({300}, {AUTO}, {{1}, 0, false}, INTEGRATED | TOO_LARGE, 509);
    ROW({300}, {AUTO}, {{3}, 0, false}, 0, 1);
    ROW({260, 999}, {AUTO}, {{2, 3}, 0, true}, INTEGRATED, 260);
    ROW({260, 999}, {AUTO}, {{3, 0}, 0, false}, INTEGRATED, 259);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_gpu_takes_the_last_layers_that_fit),
        cmocka_unit_test(a_number_of_layers_is_never_lowered),
        cmocka_unit_test(gpus_are_filled_in_turn_unless_they_were_named),
        cmocka_unit_test(a_split_is_followed),
        cmocka_unit_test(experts_leave_before_layers_do),
        cmocka_unit_test(an_integrated_gpu_adds_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
