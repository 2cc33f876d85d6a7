#include "frontends/fuse/replies.h"

#include <unistd.h>

#include <vector>

#include "base/units.h"

namespace feedline::fuse {

struct stat make_stat(fuse_ino_t number, mode_t mode, nlink_t links, std::uint64_t size, timespec modified) {
  static const uid_t owner = ::geteuid();
  static const gid_t group = ::getegid();
  struct stat attributes{};
  attributes.st_ino = number;
  attributes.st_mode = mode;
  attributes.st_nlink = links;
  attributes.st_uid = owner;
  attributes.st_gid = group;
  attributes.st_size = static_cast<off_t>(size);
  attributes.st_blocks = static_cast<blkcnt_t>(divide_up(size, S_BLKSIZE));
  attributes.st_atim = attributes.st_ctim = attributes.st_mtim = modified;
  return attributes;
}

std::uint64_t reply_bytes(fuse_req_t request, std::span<const Slice> slices) {
  // Nearly every read has one slice, and its reply allocates nothing.
  if (slices.size() == 1) {
    fuse_reply_buf(request, slices.front().bytes.data(), slices.front().bytes.size());
    return slices.front().bytes.size();
  }
  std::vector<iovec> pieces;
  std::uint64_t count = 0;
  for (const Slice& slice : slices) {
    pieces.push_back({.iov_base = const_cast<char*>(slice.bytes.data()), .iov_len = slice.bytes.size()});
    count += slice.bytes.size();
  }
  if (pieces.empty()) {
    fuse_reply_buf(request, nullptr, 0);
  } else {
    fuse_reply_iov(request, pieces.data(), static_cast<int>(pieces.size()));
  }
  return count;
}

int errno_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::not_found:
      return ENOENT;
    case ErrorKind::denied:
    case ErrorKind::expired:
      return EACCES;
    case ErrorKind::stale:
      return ESTALE;
    case ErrorKind::too_large:
      return EOVERFLOW;
    case ErrorKind::cancelled:
      return EINTR;
    case ErrorKind::usage:
      return EINVAL;
    case ErrorKind::exists:
      return EEXIST;
    case ErrorKind::not_empty:
      return ENOTEMPTY;
    case ErrorKind::no_space:
      return ENOSPC;
    case ErrorKind::must_copy:
      return EXDEV;
    default:
      return EIO;
  }
}

}  // namespace feedline::fuse
