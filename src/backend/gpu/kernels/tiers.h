/* The sets of instructions that the kernels can be built on. */
#pragma once

#define TIER_PLAIN 0
#define TIER_DOT 1    /* dot products of four bytes */
#define TIER_MATRIX 2 /* and matrix instructions */
