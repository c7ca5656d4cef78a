#include "os/process_parts.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/tree.h"

enum { CHILD_CHANNEL = 3 };

/* A child that is stuck inside the kernel cannot be reaped, however long we wait. */
static const double REAP_SECONDS = 3, REAP_INTERVAL = 0.001;

const char *own_program(void) {
    return "/proc/self/exe";
}

bool own_module(char *path, size_t capacity) {
    Dl_info symbol;
    const struct link_map *module;
    bool in_library = dladdr1(&REAP_SECONDS, &symbol, (void **)&module, RTLD_DL_LINKMAP) &&
                      module->l_name[0] != '\0';
    if (in_library) return (size_t)snprintf(path, capacity, "%s", module->l_name) < capacity;
    return link_read(own_program(), path, capacity);
}

static void close_once(os_handle *descriptor) {
    handle_close(*descriptor);
    *descriptor = NO_HANDLE;
}

/* In a host whose standard streams are closed, a new descriptor may be one that the child's
 * redirections would overwrite. */
static bool move_up(int *descriptor) {
    int moved = fcntl(*descriptor, F_DUPFD_CLOEXEC, CHILD_CHANNEL + 1);
    if (moved < 0) return false;
    close(*descriptor);
    *descriptor = moved;
    return true;
}

/* These two return an errno value. */
static int spawn_with(const posix_spawn_file_actions_t *actions, const char *program,
                      const char *argument, pid_t *id) {
    posix_spawnattr_t attributes;
    int failure = posix_spawnattr_init(&attributes);
    if (failure) return failure;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    char *words[] = {"keel", (char *)argument, NULL};
    failure = posix_spawn(id, program, actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int spawn(const char *program, const char *argument, int channel, int output, pid_t *id) {
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure) return failure;
    if (posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO) ||
        posix_spawn_file_actions_adddup2(&actions, channel, CHILD_CHANNEL))
        failure = ENOMEM;
    else
        failure = spawn_with(&actions, program, argument, id);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

keel_status process_start(const char *program, const char *argument, process *child,
                          keel_error *err) {
    int channel[2] = {-1, -1}, output[2] = {-1, -1};
    pid_t id = 0;
    bool ready = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0 &&
                 pipe2(output, O_CLOEXEC) == 0 && fcntl(output[0], F_SETFL, O_NONBLOCK) == 0 &&
                 move_up(&channel[1]) && move_up(&output[1]);
    int failure = ready ? spawn(program, argument, channel[1], output[1], &id) : errno;
    handle_close(channel[1]);
    handle_close(output[1]);
    *child = (process){.id = id, .channel = channel[0], .output = output[0]};
    if (ready && !failure) return KEEL_OK;
    close_once(&child->channel);
    close_once(&child->output);
    return FAIL(err, KEEL_ERROR_IO, "check that it is there, and that keel may start processes",
                "cannot start %s: %s", program, strerror(failure));
}

static void send_on(int channel, const void *message, size_t size) {
    while (send(channel, message, size, MSG_NOSIGNAL) < 0 && errno == EINTR) continue;
}

void process_send(const process *child, const void *message, size_t size) {
    send_on((int)child->channel, message, size);
}

/* One read, of all that a pipe holds, so that a child that prints for ever cannot hold us. */
static void take_output(process *child) {
    char text[64 * KIB];
    ssize_t got = read((int)child->output, text, sizeof text);
    if (got == 0) close_once(&child->output);
    if (got > 0) process_note_output(child, text, (size_t)got);
}

void processes_wait(process *const *children, size_t count, double seconds) {
    struct pollfd watched[2 * MAX_PROCESSES];
    for (size_t i = 0; i < count; i++) {
        watched[2 * i] = (struct pollfd){(int)children[i]->channel, POLLIN, 0};
        watched[2 * i + 1] = (struct pollfd){(int)children[i]->output, POLLIN, 0};
    }
    if (poll(watched, 2 * count, (int)(seconds * 1000)) <= 0) return;
    for (size_t i = 0; i < count; i++)
        if (watched[2 * i + 1].revents) take_output(children[i]);
}

bool process_receive(process *child, void *message, size_t size) {
    ssize_t got = recv((int)child->channel, message, size, MSG_DONTWAIT | MSG_TRUNC);
    if (got == 0) close_once(&child->channel);
    return got == (ssize_t)size;
}

/* The child stays unreaped, so its number cannot pass to another process. False if the host has
 * reaped it, as one that ignores SIGCHLD does. */
static bool look_at(const process *child, siginfo_t *info) {
    *info = (siginfo_t){0};
    return waitid(P_PID, (id_t)child->id, info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

bool process_has_ended(const process *child) {
    siginfo_t info;
    return !look_at(child, &info) || info.si_pid != 0;
}

process_ending process_stop(process *child) {
    process_ending ending = {.how = "ended"};
    siginfo_t info;
    if (look_at(child, &info)) {
        kill(-(int)child->id, SIGKILL);
        double limit = clock_seconds() + REAP_SECONDS;
        while (waitpid((int)child->id, NULL, WNOHANG) == 0 && clock_seconds() < limit)
            clock_sleep(REAP_INTERVAL);
    }
    if (info.si_pid && info.si_code == CLD_EXITED)
        snprintf(ending.how, sizeof ending.how, "exited with status %d", info.si_status);
    else if (info.si_pid)
        snprintf(ending.how, sizeof ending.how, "crashed (%s)", strsignal(info.si_status));
    take_output(child);
    process_last_line(child, ending.last_line);
    close_once(&child->channel);
    close_once(&child->output);
    return ending;
}

static void *die_with_parent(void *unused) {
    char byte;
    while (recv(CHILD_CHANNEL, &byte, 1, 0) < 0 && errno == EINTR) continue;
    kill(-getpid(), SIGKILL);
    return unused;
}

bool parent_attach(void *message, size_t size) {
    if (recv(CHILD_CHANNEL, message, size, MSG_TRUNC | MSG_PEEK) != (ssize_t)size ||
        recv(CHILD_CHANNEL, message, size, 0) != (ssize_t)size)
        return false;
    fcntl(CHILD_CHANNEL, F_SETFD, FD_CLOEXEC);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* A driver's cache that cannot grow must not pass for a crash. */
    signal(SIGXFSZ, SIG_IGN);
    pthread_t watcher;
    return pthread_create(&watcher, NULL, die_with_parent, NULL) == 0 &&
           pthread_detach(watcher) == 0;
}

void parent_send(const void *message, size_t size) {
    send_on(CHILD_CHANNEL, message, size);
}
