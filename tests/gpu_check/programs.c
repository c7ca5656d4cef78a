#include "gpu_check/programs.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/file.h"
#include "os/process.h"
#include "os/tree.h"

/* In the bundle it is two folders up, and in a build tree one. */
const char *keel_program(void) {
    static char path[1100];
    char own[1024] = "";
    own_module(own, sizeof own);
    int folder = (int)(base_name(own) - own);
    snprintf(path, sizeof path, "%.*s../keel", folder, own);
    if (file_is_folder(path)) snprintf(path, sizeof path, "%.*s../../keel", folder, own);
    return path;
}

keel_status program_start(const char *const *words, int errors, int *id, keel_error *err) {
    *id = fork();
    if (*id < 0) return FAIL_FILE(err, "start", words[0]);
    if (*id) return KEEL_OK;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(errors, STDERR_FILENO);
    execvp(words[0], (char *const *)words);
    perror(words[0]);
    _exit(1);
}

keel_status program_wait(int id, const char *name, keel_error *err) {
    int status;
    if (waitpid(id, &status, 0) == id && status == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, "see its messages above", "%s failed", base_name(name));
}

keel_status program_run(const char *const *words, keel_error *err) {
    int id;
    TRY(program_start(words, STDERR_FILENO, &id, err));
    return program_wait(id, words[0], err);
}
