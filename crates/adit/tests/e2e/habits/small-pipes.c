// Preloaded, this gives every new pipe the 8 KiB that Linux gives a user who is past fs.pipe-user-pages-soft.
// Going past that limit for real would shrink the pipes of every other test that the same user runs.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int pipe2(int ends[2], int flags) {
    int result = syscall(SYS_pipe2, ends, flags);
    if (result == 0) fcntl(ends[0], F_SETPIPE_SZ, 8192);
    return result;
}

int pipe(int ends[2]) { return pipe2(ends, 0); }
