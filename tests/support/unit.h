/* What every unit test includes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Fails the test with a message. Unlike cmocka's checks, analyzers know that it does not return. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);

#define CHECK(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_THAT(condition, ...) \
    ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))

/* These two use a keel_error named `err`. */
#define CHECK_OK(call) CHECK_THAT((call) == KEEL_OK, "%s: %s", #call, err.cause)
#define CHECK_FAILS(call, status, words) \
    check_failure(__FILE__, __LINE__, call, &err, status, words)

/* The call gave `wanted`, with `words` in its cause, and a remedy. */
void check_failure(const char *file, int line, keel_status got, const keel_error *err,
                   keel_status wanted, const char *words);

/* Keeps tests out of the user's own caches, in $KEEL_TEST_CACHE or else the build folder. It runs
 * before main. */
void redirect_caches(void);

typedef struct {
    char text[1024];
} test_path;

/* A path in a folder that is removed when the test program ends. */
test_path scratch_path(const char *name);

/* Writes a file there, making its folders. */
test_path scratch_file(const char *name, const void *data, size_t size);

/* A file in the shared folder beside the project. Skips the test if it is absent. */
test_path shared_path(const char *name);
