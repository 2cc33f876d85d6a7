#include "scout/tracer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "scout/newer_calls.h"
#include "scout/system_call.h"

namespace feedline::scout {
namespace {

/// A stack pointer further from the base than this belongs to another thread.
constexpr std::int64_t kMaxStackBytes = 8 << 20;

constexpr std::uint64_t kMappedPageBytes = 4096;

/// The bit of a page fault's error code that says that it was a write.
constexpr long kWriteFault = 2;

}  // namespace

Tracer::Lock::Lock(Tracer& tracer) : flag_(tracer.is_locked_) {
  while (flag_.test_and_set()) {
    system_call(SYS_sched_yield);
  }
}

long Tracer::Call::run() const {
  return system_call(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                     arguments[5]);
}

std::uint64_t Tracer::Call::transferred_bytes() const {
  if (number == SYS_read || number == SYS_pread64 || number == SYS_write || number == SYS_pwrite64) {
    return arguments[2];
  }
  std::uint64_t bytes = 0;
  for (const iovec& part :
       std::span(as_pointer<const iovec>(arguments[1]), static_cast<unsigned>(arguments[2]))) {
    bytes += part.iov_len;
  }
  return bytes;
}

long Tracer::on_system_call(long number, const mcontext_t& registers) {
  const auto& values = registers.gregs;
  const Call call{.number = number,
                  .arguments = {values[REG_RDI], values[REG_RSI], values[REG_RDX], values[REG_R10],
                                values[REG_R8], values[REG_R9]},
                  .site = site_of(registers)};
  const auto [first, second, third, fourth, fifth, sixth] = call.arguments;
  long refusal = 0;
  switch (number) {
    case SYS_open:
      return open(AT_FDCWD, first, second, call.site);
    case SYS_openat:
      return open(static_cast<int>(first), second, third, call.site);
    case SYS_mmap:
      return map(call);
    case SYS_munmap: {
      const Lock lock(*this);
      mappings.remove(first, second);
      break;
    }
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
      refusal = admit_path(AT_FDCWD, first, call.site);
      break;
    case SYS_newfstatat:
    case SYS_faccessat:
    case kStatx:
      refusal = admit_path(static_cast<int>(first), second, call.site);
      break;
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev: {
      // A file that the job has open for updating is read-only here. A sample that logs to it should go on.
      const long written = call.run();
      return written == -EBADF ? static_cast<long>(call.transferred_bytes()) : written;
    }
    default:
      return read(call);
  }
  return refusal != 0 ? refusal : call.run();
}

bool Tracer::on_fault(std::uintptr_t address, const mcontext_t& registers) {
  Mappings::Mapping mapping;
  {
    const Lock lock(*this);
    const Mappings::Mapping* found = mappings.find(address);
    if (found == nullptr ||
        ((registers.gregs[REG_ERR] & kWriteFault) != 0 && (found->protection & PROT_WRITE) == 0)) {
      return false;
    }
    if (found->file < 0) {
      Mappings::copy_shared_page(*found, address);
      return true;
    }
    mapping = *found;
  }
  const std::uint64_t block =
      (mapping.offset + (address - mapping.start)) / Trace::kBlockBytes * Trace::kBlockBytes;
  const std::uint64_t offset = std::max(block, mapping.offset);
  const std::uint64_t length = std::min(block + Trace::kBlockBytes, mapping.offset + mapping.length) - offset;
  Access access{.kind = Access::Kind::fault, .site = site_of(registers), .offset = offset, .length = length};
  Path path;
  const bool has_bytes = !mounts.identify(mapping.file, path, access.file_size) || admit(access, path) == 0;
  const Lock lock(*this);
  if (Mappings::Mapping* found = mappings.find(address)) {
    mappings.open(*found, mapping.start + (offset - mapping.offset), length, has_bytes);
  }
  return true;
}

bool Tracer::trace_mapping(Mappings::Mapping mapping) {
  Path path;
  std::uint64_t size = 0;
  if (!mounts.identify(mapping.file, path, size)) {
    return false;
  }
  mapping.length = (mapping.length + kMappedPageBytes - 1) / kMappedPageBytes * kMappedPageBytes;
  mapping.file = static_cast<int>(system_call(SYS_fcntl, mapping.file, F_DUPFD_CLOEXEC, 0));
  const Lock lock(*this);
  const bool is_traced = mapping.file >= 0 && mappings.add(mapping);
  if (!is_traced) {
    system_call(SYS_close, mapping.file);
  }
  return is_traced;
}

std::int32_t Tracer::site_of(const mcontext_t& registers) const {
  const std::int64_t depth = static_cast<std::int64_t>(stack_base) - registers.gregs[REG_RSP];
  return std::abs(depth) < kMaxStackBytes ? static_cast<std::int32_t>(depth) : 0;
}

/// At EINTR, Python runs its signal handlers and raises their exception from the call itself. Code in C tries
/// again, and then gets an error that it has to return.
long Tracer::admit(const Access& access, const Path& path) {
  {
    const Lock lock(*this);
    if (!trace.is_running() || trace.admit(access, path.view())) {
      return 0;
    }
  }
  system_call(SYS_kill, system_call(SYS_getpid), stop_signal);
  return trace.refusals() == 1 ? -EINTR : -EIO;
}

long Tracer::admit_path(int folder, long path, std::int32_t site, bool is_listed) {
  Path resolved;
  const bool is_traced = trace.is_running() &&
                         mounts.resolve(folder, as_pointer<const char>(path), resolved) &&
                         (!is_listed || resolved.append("/"));
  return is_traced ? admit({.site = site}, resolved) : 0;
}

/// A file that would be created or replaced is /dev/null instead. One that would be updated is only read.
long Tracer::open(int folder, long path, long flags, std::int32_t site) {
  const bool is_created = (flags & O_TMPFILE) == O_TMPFILE ||
                          ((flags & O_CREAT) != 0 &&
                           ((flags & O_EXCL) != 0 || system_call(SYS_faccessat, folder, path, F_OK) != 0));
  if ((flags & O_ACCMODE) == O_WRONLY || (flags & O_TRUNC) != 0 || is_created) {
    return system_call(SYS_open, "/dev/null", O_RDWR | O_CLOEXEC);
  }
  if (const long refusal = admit_path(folder, path, site, (flags & O_DIRECTORY) != 0); refusal != 0) {
    return refusal;
  }
  // Reading a pipe or a terminal would take bytes from the job, and a device may change when it is opened.
  constexpr unsigned kMemoryDevices = 1;  // The major number of /dev/null, /dev/zero and /dev/urandom.
  struct stat status{};
  if (system_call(SYS_newfstatat, folder, path, &status, 0) == 0 && !S_ISREG(status.st_mode) &&
      !S_ISDIR(status.st_mode) && !(S_ISCHR(status.st_mode) && status.st_rdev >> 8U == kMemoryDevices)) {
    return -EACCES;
  }
  const long file = system_call(SYS_openat, folder, path, flags & ~(O_ACCMODE | O_CREAT));
  // The kernel's readahead would ask for bytes that are not ready.
  Path opened;
  std::uint64_t size = 0;
  if (file >= 0 && trace.is_running() && mounts.identify(static_cast<int>(file), opened, size) &&
      !trace.is_wholly_ready(opened.view())) {
    system_call(SYS_fadvise64, file, 0, 0, POSIX_FADV_RANDOM);
  }
  return file;
}

long Tracer::read(const Call& call) {
  const auto [file, buffer, count, position, fifth, sixth] = call.arguments;
  Access access{.kind = Access::Kind::read, .site = call.site};
  Path path;
  if (!trace.is_running() || !mounts.identify(static_cast<int>(file), path, access.file_size)) {
    return call.run();
  }
  const bool has_position = call.number != SYS_read && call.number != SYS_readv && position >= 0;
  access.offset = has_position ? position : system_call(SYS_lseek, file, 0, SEEK_CUR);
  access.length =
      std::min(call.transferred_bytes(), access.file_size - std::min(access.offset, access.file_size));
  const long refusal = access.length > 0 ? admit(access, path) : 0;
  return refusal != 0 ? refusal : call.run();
}

/// Every mapping of a file is private here, so that it can be written though its descriptor can't.
long Tracer::map(const Call& call) {
  const auto [address, length, protection, flags, file, offset] = call.arguments;
  const long start =
      system_call(SYS_mmap, address, length, protection,
                  (flags & ~(MAP_TYPE | MAP_POPULATE)) | MAP_PRIVATE | MAP_NORESERVE, file, offset);
  // A library is mapped in pieces, which replace one another.
  if (start > 0 && (flags & (MAP_DENYWRITE | MAP_FIXED)) == 0 && (protection & PROT_READ) != 0) {
    trace_mapping({.start = static_cast<std::uintptr_t>(start),
                   .length = static_cast<std::uint64_t>(length),
                   .protection = static_cast<int>(protection),
                   .file = static_cast<int>(file),
                   .offset = static_cast<std::uint64_t>(offset)});
  }
  return start;
}

}  // namespace feedline::scout
