// Runs a command with each open of a file trapped, and lets every one go on without a look.
// Folders are not trapped. This is no sandbox: it shows the least that any guard can cost.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Older headers lack the request that makes the kernel wake both sides on one processor.
#define SET_FLAGS _IOW('!', 4, __u64)
enum { SYNC_WAKE_UP = 1 };

static int channel[2];

// Started before the filter is installed, so that this thread is not under it.
static void *answer(void *unused) {
    int listener;
    if (read(channel[0], &listener, sizeof listener) != sizeof listener) err(1, "read");
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return unused;
}

int main(int argc, char **argv) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET, O_DIRECTORY | O_PATH, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    pthread_t thread;
    pid_t child;
    int status;
    if (argc < 2) errx(2, "usage: trap-opens COMMAND...");
    if (pipe2(channel, O_CLOEXEC) || pthread_create(&thread, NULL, answer, NULL)) errx(1, "cannot start the listener");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) err(1, "prctl");
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0 || write(channel[1], &listener, sizeof listener) < 0) err(1, "seccomp");
    if (posix_spawnp(&child, argv[1], NULL, NULL, argv + 1, environ)) errx(1, "cannot run %s", argv[1]);
    if (waitpid(child, &status, 0) < 0) err(1, "waitpid");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
