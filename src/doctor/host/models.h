/* What a GPU's name or a driver's number says about it. */
#pragma once

#include "backend/amd_targets.h"

/* 86 for "NVIDIA GeForce RTX 3090"; zero if the name is not in the table. */
int nvidia_capability_of(slice model);

/* gfx1032 for "AMD Radeon RX 6600 XT"; all zero if the name is not in the table. */
gfx_version amd_chip_of(slice model);

/* The first series of NVIDIA's driver that runs programs of that major release of CUDA, or that
 * compiles that version of PTX (87 for 8.7). Past the tables, it is only a lower bound. */
int nvidia_driver_for_cuda(int release);
int nvidia_driver_for_ptx(int version);

/* The series of a driver that says that it has that version of CUDA (128 for 12.8). */
int nvidia_driver_with_cuda(int version);
