// Preloaded into a node. After each sync it notes, in an attribute of the file, how much of it is on the disk.
// The stores write each file from its start to its end, so one number says it all.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

static int sync_and_note(long call, int fd) {
  struct stat file;
  if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode)) return syscall(call, fd);

  // A file whose room was reserved is written only as far as its offset.
  int flags = fcntl(fd, F_GETFL);
  int64_t written = (flags & O_APPEND) || (flags & O_ACCMODE) == O_RDONLY ? file.st_size : lseek(fd, 0, SEEK_CUR);
  int64_t earlier = 0;
  fgetxattr(fd, "user.synced", &earlier, sizeof earlier);
  if (written < earlier) written = earlier;
  if (written > file.st_size) written = file.st_size;

  int result = syscall(call, fd);
  if (result == 0 && fsetxattr(fd, "user.synced", &written, sizeof written, 0) != 0) abort();
  return result;
}

int fsync(int fd) { return sync_and_note(SYS_fsync, fd); }
int fdatasync(int fd) { return sync_and_note(SYS_fdatasync, fd); }
