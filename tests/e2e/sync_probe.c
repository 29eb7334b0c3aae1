/* Preloaded into a program, it adds a line to the file SYNC_PROBE after each fdatasync: the inode that was
 * synced, and its size. That much of it would outlast a power cut. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int fdatasync(int fildes)
{
    const char *path = getenv("SYNC_PROBE");
    struct stat status;
    if (!path || fstat(fildes, &status) != 0)
        return -1;
    const int log = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    dprintf(log, "%ju %jd\n", (uintmax_t)status.st_ino, (intmax_t)status.st_size);
    return close(log);
}
