#include <stdio.h>

#include "base/alloc.h"
#include "server/responses/store.h"
#include "support/unit.h"

typedef struct {
    char text[16];
} response_id;

static response_id id_of(int number) {
    response_id id;
    snprintf(id.text, sizeof id.text, "r%d", number);
    return id;
}

static void put(response_store *store, uint32_t client, int number, size_t bytes) {
    char *ballast = mem_alloc(bytes + 1, 1);
    memset(ballast, 'x', bytes);
    json_t *input = json_pack("[s]", ballast), *output = json_pack("[i]", number);
    CHECK(store_put(store, client, id_of(number).text, (const json_t *[]){input, output, output}));
    json_decref(input);
    json_decref(output);
    mem_free(ballast);
}

static bool has(response_store *store, uint32_t client, int number) {
    keel_error err;
    json_budget budget = json_usual_budget();
    json_t *output;
    response_id id = id_of(number);
    CHECK_OK(store_get(store, client, slice_of(id.text), PART_OUTPUT, &budget, &output, &err));
    bool found = output;
    CHECK(!found || json_integer_value(json_array_get(output, 0)) == number);
    json_decref(output);
    return found;
}

TEST(a_full_store_drops_the_oldest_of_the_key_that_has_most) {
    keel_error err;
    response_store *store;
    CHECK_OK(store_create(&store, &err));
    put(store, 1, 0, 0);
    for (int i = 1; i <= STORE_MAX_RESPONSES; i++) put(store, 3, i, 0);
    CHECK(has(store, 1, 0) && !has(store, 3, 1) && has(store, 3, 2));
    CHECK(!has(store, 3, 0) && !has(store, 2, 0) && !has(store, 4, 0));
    put(store, 1, -1, 10 * (STORE_MAX_BYTES / STORE_MAX_RESPONSES) - 100);
    CHECK(has(store, 1, 0) && !has(store, 3, 11) && has(store, 3, 12));
    store_free(store);
}

TEST(a_request_cannot_read_more_than_its_budget) {
    keel_error err;
    response_store *store;
    CHECK_OK(store_create(&store, &err));
    put(store, 0, 0, 1000);
    json_budget budget = json_usual_budget();
    budget.most.bytes = 1500;
    json_t *input;
    CHECK_OK(store_get(store, 0, slice_of("r0"), PART_INPUT, &budget, &input, &err));
    json_decref(input);
    CHECK(store_get(store, 0, slice_of("r0"), PART_INPUT, &budget, &input, &err) ==
          KEEL_ERROR_LIMIT);
    store_free(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_store_drops_the_oldest_of_the_key_that_has_most),
        cmocka_unit_test(a_request_cannot_read_more_than_its_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
