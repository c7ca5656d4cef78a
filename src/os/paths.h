/* How this system writes paths. A '/' parts folders on all of them. */
#pragma once

#ifdef _WIN32
#define PATH_SEPARATORS "/\\"
#define PATH_LIST_SEPARATOR ';'
#define PROGRAM_SUFFIX ".exe"
#define ON_WINDOWS 1
#else
#define PATH_SEPARATORS "/"
#define PATH_LIST_SEPARATOR ':'
#define PROGRAM_SUFFIX ""
#define ON_WINDOWS 0
#endif
