/* Child processes. */
#pragma once

/* A path that starts this very program, even if its file has since been replaced. */
const char *own_program(void);
