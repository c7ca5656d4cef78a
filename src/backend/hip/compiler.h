/* The child process in which hiprtc compiles one kernel. A target that hiprtc does not know crashes
 * it, and it takes hundreds of megabytes. */
#pragma once

#include "backend/gpu/kernel_key.h"
#include "backend/hip/locate.h"
#include "backend/hip/target.h"

typedef struct {
    uint64_t sources; /* a stamp; a child serves only a parent with the same ones */
    char library[sizeof((hip_compiler){0}).library];
    hip_target target;
    int tier;
    gpu_kernel_key key;
} compile_request;

/* A child sends the code in parts and then an end, or else a failure. */
typedef struct {
    enum { REPLY_PART, REPLY_END, REPLY_FAILURE } kind;
    uint32_t size;
    union {
        char code[16 * KIB];
        keel_error error;
    };
} compile_reply;

uint64_t hip_stamp_sources(void);

/* Mixes in the file and the options that the request is compiled with. */
uint64_t hip_stamp_request(uint64_t stamp, const compile_request *request);
