/* What each function of keel.h does with its caller's arguments. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Lets the rest of a function fill `err`, though the caller gave none. */
#define ALLOW_NO_ERROR(err) \
    keel_error unwanted;    \
    if (!(err)) (err) = &unwanted

#define REQUIRE(pointer, err)                                                               \
    if (!(pointer))                                                                         \
    return FAIL(err, KEEL_ERROR_ARGUMENT, "see keel.h for what it takes", "%s: %s is NULL", \
                __func__, #pointer)

/* The size of a struct in the release in which `last_field` ended it. */
#define SIZE_THROUGH(type, last_field) (offsetof(type, last_field) + sizeof(void *))

/* Copies a struct that starts with its size, from a program that may be older or newer than this
 * library. Fields that it lacks are zero, as all are for NULL. One that we lack must be zero. */
keel_status copy_sized(void *own, size_t own_size, size_t first_size, const void *given,
                       const char *name, keel_error *err);
#define COPY_SIZED(type, own, given, first_end, err) \
    copy_sized(own, sizeof(type), SIZE_THROUGH(type, first_end), given, #type, err)

keel_status parse_json(const char *text, const char *name, json_t **value, keel_error *err);
