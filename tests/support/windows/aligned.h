/* For kernel_check, all of whose memory is aligned. Windows frees such memory by another call. */
#pragma once

#include <malloc.h>
#include <stdlib.h>

#define posix_memalign(memory, alignment, size) (!(*(memory) = _aligned_malloc(size, alignment)))
#define free _aligned_free
