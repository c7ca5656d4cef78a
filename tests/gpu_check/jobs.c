#include "gpu_check/jobs.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/terminal.h"

enum { MAX_OUTPUT = 32 * KIB };
static const double POLL_SECONDS = 0.01;

static _Noreturn void be_child(const check_job *j) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(j->log, STDOUT_FILENO);
    dup2(j->log, STDERR_FILENO);
    setvbuf(stdout, NULL, _IONBF, 0);
    exit(j->run(j));
}

static void start(check_job *j, const char *folder) {
    char path[1100];
    snprintf(path, sizeof path, "%s/log XXXXXX", folder);
    j->seconds = clock_seconds();
    j->log = mkstemp(path);
    unlink(path);
    fflush(stdout);
    j->id = j->log < 0 ? -1 : fork();
    if (j->id == 0) be_child(j);
    if (j->id > 0) return;
    snprintf(j->failure, sizeof j->failure, "could not start (%s)", strerror(errno));
    if (j->log >= 0) close(j->log);
    j->id = 0;
    j->seconds = 0;
}

static void finish(check_job *j) {
    static char text[MAX_OUTPUT];
    off_t size = lseek(j->log, 0, SEEK_END);
    ssize_t got = pread(j->log, text, sizeof text, MAX(0, size - MAX_OUTPUT));
    strbuf_append(&j->output, text, (size_t)MAX(got, 0));
    close(j->log);
    j->seconds = clock_seconds() - j->seconds;
    j->id = 0;
}

/* A child that is stuck in a driver may never die, so none is waited for once it is killed. */
static void look_at(check_job *j, const char *stop) {
    int status;
    struct rusage used = {0};
    bool ended = wait4(j->id, &status, WNOHANG, &used) == j->id;
    j->cpu_seconds = (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                     1e-6 * (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    if (!ended && !stop) return;
    if (!ended) {
        kill(-j->id, SIGKILL);
        kill(j->id, SIGKILL);
        snprintf(j->failure, sizeof j->failure, "was stopped by %s", stop);
    } else if (WIFSIGNALED(status)) {
        snprintf(j->failure, sizeof j->failure, "crashed (%s)", strsignal(WTERMSIG(status)));
    } else if (WEXITSTATUS(status)) {
        snprintf(j->failure, sizeof j->failure, "exited with status %d", WEXITSTATUS(status));
    }
    finish(j);
}

void run_jobs(check_job *jobs, size_t count, size_t at_once, double deadline, const char *folder) {
    for (size_t next = 0;;) {
        const char *stop = interrupt_pending()          ? "an interrupt"
                           : clock_seconds() > deadline ? "the time limit"
                                                        : NULL;
        size_t running = 0;
        for (check_job *j = jobs; j < jobs + next; j++) {
            if (j->id) look_at(j, stop);
            running += j->id != 0;
        }
        for (; stop && next < count; next++) {
            snprintf(jobs[next].failure, sizeof jobs->failure, "was kept from starting by %s",
                     stop);
            jobs[next].had_no_turn = true;
        }
        if (next == count && !running) return;
        if (next < count && running < at_once)
            start(&jobs[next++], folder);
        else
            clock_sleep(POLL_SECONDS);
    }
}
