/* What keel uses of HIP's runtime and of hiprtc, beyond gpu/api.h. All of it is the same from ROCm
 * 5.7 to 7.
 *
 * The runtime is libamdhip64.so.N, where N is ROCm's major version. The compiler is libhiprtc.so.N
 * in the same folder. */
#pragma once

#include "backend/gpu/api.h"

/* Later versions than keel knows are tried too, since the probe shows whether they work. */
enum { HIP_OLDEST_MAJOR = 5, HIP_NEWEST_MAJOR = 7, HIP_LAST_MAJOR_TRIED = 15 };

/* hipRuntimeGetVersion gives major * 10000000 + minor * 100000 + patch. */
enum { HIP_MAJOR_UNIT = 10000000, HIP_MINOR_UNIT = 100000 };
enum { HIP_OLDEST_VERSION = 5 * HIP_MAJOR_UNIT + 7 * HIP_MINOR_UNIT };

enum { HIP_ATTRIBUTE_INTEGRATED = 16 }; /* hipDeviceAttributeIntegrated */

/* hipHostMallocMapped and hipHostMallocNonCoherent. The second lets the GPU cache the memory. */
#define HIP_HOST_MAPPED 0x2u
#define HIP_HOST_NON_COHERENT 0x80000000u

/* ROCm 5's hipDeviceProp_t, which later versions keep as hipDeviceProp_tR0000. */
typedef struct {
    char name[256];
    size_t total_bytes; /* totalGlobalMem */
    char unused_1[72];
    int processors; /* multiProcessorCount: from gfx10 on, pairs of compute units */
    char unused_2[56];
    char target[256]; /* gcnArchName: "gfx90a:sramecc+:xnack-" */
    char unused_3[140];
} hip_properties;

/* Fills in that layout. ROCm 5 has only the second name. */
#define HIP_PROPERTIES_NAME "hipGetDevicePropertiesR0000"
#define HIP_OLD_PROPERTIES_NAME "hipGetDeviceProperties"

typedef struct {
    char bytes[16]; /* hex digits as text, where the card has a number of its own */
} hip_uuid;

typedef struct hiprtc_program hiprtc_program;

/* X(result, field, name, parameters) */
/* clang-format off */
#define HIP_CALLS(X) \
    X(int, initialize, hipInit, (unsigned flags)) \
    X(int, version, hipRuntimeGetVersion, (int *version)) \
    X(int, count_devices, hipGetDeviceCount, (int *count)) \
    X(int, set_device, hipSetDevice, (int index)) \
    X(int, attribute, hipDeviceGetAttribute, (int *value, int attribute, int index)) \
    X(int, pci_address, hipDeviceGetPCIBusId, (char *text, int size, int index)) \
    X(int, uuid, hipDeviceGetUuid, (hip_uuid *uuid, int index)) \
    X(int, map_host, hipHostGetDevicePointer, (gpu_pointer *at, void *host, unsigned flags)) \
    X(const char *, error_name, hipGetErrorName, (int code))

/* The options are --offload-arch=TARGET, -O3, -std=c++17, -ffp-contract=off, -DGPU_TIER=N and
 * -DGPU_CONSTANT_VALUES=A,B,... The program is named after its file: "matvec_one.cu". */
#define HIPRTC_CALLS(X) \
    X(int, create, hiprtcCreateProgram, \
      (hiprtc_program **program, const char *source, const char *name, int header_count, \
       const char *const *headers, const char *const *header_names)) \
    X(int, compile, hiprtcCompileProgram, \
      (hiprtc_program *program, int option_count, const char *const *options)) \
    X(int, log_size, hiprtcGetProgramLogSize, (hiprtc_program *program, size_t *size)) \
    X(int, log, hiprtcGetProgramLog, (hiprtc_program *program, char *log)) \
    X(int, code_size, hiprtcGetCodeSize, (hiprtc_program *program, size_t *size)) \
    X(int, code, hiprtcGetCode, (hiprtc_program *program, char *code)) \
    X(int, destroy, hiprtcDestroyProgram, (hiprtc_program **program)) \
    X(const char *, error_name, hiprtcGetErrorString, (int code))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarations */
#define HIP_CALL_FIELD(result, field, name, parameters) result(*field) parameters;

typedef struct {
    HIP_CALLS(HIP_CALL_FIELD)
    int (*properties)(hip_properties *properties, int index);
} hip_api;

typedef struct {
    HIPRTC_CALLS(HIP_CALL_FIELD)
} hiprtc_api;
