#include "sources/file/local_paths.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::local_paths {

std::unexpected<Error> fail_path(int code, std::string_view path) {
  std::unexpected<Error> failure = fail_system(code, printable(format_text("/{}", path)));
  if (path.size() + 1 >= PATH_MAX) {
    failure.error().kind = ErrorKind::too_large;
  } else if (code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG) {
    failure.error().kind = ErrorKind::not_found;
  }
  return failure;
}

Result<Fd> open_path(std::string_view path, int flags) {
  if (std::ranges::contains(split(path, '/'), "..") || path.contains('\0')) {
    return fail_path(ENOENT, path);
  }
  const open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC), .resolve = RESOLVE_NO_SYMLINKS};
  Fd file(
      static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, format_text("/{}", path).c_str(), &how, sizeof how)));
  if (!file) {
    return fail_path(errno, path);
  }
  return file;
}

ObjectInfo describe(std::string key, const struct stat& status) {
  // The ctime reveals a rewrite that has the same size and restored the mtime.
  const std::uint64_t stamp = hash64(pack(status.st_ino, status.st_size, status.st_mtim, status.st_ctim));
  return {.key = std::move(key),
          .version = format_text("{:016x}", stamp),
          .size = static_cast<std::uint64_t>(status.st_size),
          .modified = from_timespec(status.st_mtim),
          .mode = static_cast<std::uint16_t>((status.st_mode & kPermissionBits) | kModeGiven),
          .owner = Owner::of(status.st_uid, status.st_gid)};
}

}  // namespace feedline::local_paths
