/* Comes before a kernel's source, to build it for the fiber machine. */
#pragma once

#define GPU_PLATFORM_HEADER "drivers/machine/platform.h"

#if defined(BUILD_FOR_PLAIN)
#define GPU_TIER TIER_PLAIN
#define MACHINE_TIERS (1u << MACHINE_PLAIN)
#elif defined(BUILD_FOR_DOT)
#define GPU_TIER TIER_DOT
#define MACHINE_TIERS (1u << MACHINE_DOT)
#elif defined(BUILD_FOR_DOT_AND_UP)
#define GPU_TIER TIER_DOT
#define MACHINE_TIERS ((1u << MACHINE_PHASE) - (1u << MACHINE_DOT))
#elif defined(BUILD_FOR_MMA)
#define GPU_TIER TIER_MATRIX
#define MACHINE_TIERS (1u << MACHINE_MMA)
#elif defined(BUILD_FOR_PHASE)
#define GPU_TIER TIER_MATRIX
#define MACHINE_TIERS (1u << MACHINE_PHASE)
#define GPU_PHASE
#elif defined(BUILD_FOR_WMMA11)
#define GPU_TIER TIER_MATRIX
#define MACHINE_TIERS (1u << MACHINE_WMMA11)
#define WMMA_GENERATION 11
#elif defined(BUILD_FOR_WMMA12)
#define GPU_TIER TIER_MATRIX
#define MACHINE_TIERS (1u << MACHINE_WMMA12)
#define WMMA_GENERATION 12
#endif
