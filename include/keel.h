/* keel: an inference engine for GGUF models. */
#ifndef KEEL_H
#define KEEL_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum keel_status {
    KEEL_OK = 0,
    KEEL_ERROR_ARGUMENT = 1,    /* a value that the caller chose is not allowed */
    KEEL_ERROR_IO = 2,          /* a file could not be read or written */
    KEEL_ERROR_FORMAT = 3,      /* an input is damaged, or is not what it should be */
    KEEL_ERROR_UNSUPPORTED = 4, /* an input is sound, but keel cannot run it */
    KEEL_ERROR_LIMIT = 5,       /* an input is past a stated limit */
    KEEL_ERROR_MEMORY = 6,
    KEEL_ERROR_DEVICE = 7,
    KEEL_ERROR_NUMERIC = 8, /* a NaN or an infinity */
    KEEL_ERROR_NETWORK = 9,
    KEEL_ERROR_CANCELLED = 10,
    KEEL_ERROR_INTERNAL = 11 /* a fault in keel */
} keel_status;

/* Owned by the caller, and filled by a function that fails. */
typedef struct keel_error {
    keel_status status;
    char cause[1020]; /* what failed, and why */
    char remedy[512]; /* what to do about it */
} keel_error;

/* "MAJOR.MINOR.PATCH" */
const char *keel_version(void);

#ifdef __cplusplus
}
#endif

#endif
