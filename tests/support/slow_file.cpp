// feedline-slow-file FILE MOUNT_POINT [BYTES_PER_SECOND]: shows a file on another, and takes its time for
// each read and write: that of a seek, or that of its bytes if a rate is given. A loop device on that is a
// slow disk.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#define FUSE_USE_VERSION 35
#include <fuse.h>

namespace {

constexpr std::chrono::milliseconds kSeekTime(10);

/// An idle disk may catch up by this much, so that the time between requests doesn't lower its rate.
constexpr std::chrono::milliseconds kMaxCatchUp(50);

struct SlowFile {
  int backing = -1;
  double bytes_per_second = 0;
  std::mutex mutex;
  std::chrono::steady_clock::time_point free_at;  // Guarded by mutex.
};

SlowFile& slow_file() {
  return *static_cast<SlowFile*>(fuse_get_context()->private_data);
}

int backing() {
  return slow_file().backing;
}

int after_a_delay(ssize_t result) {
  const int status = result < 0 ? -errno : static_cast<int>(result);
  SlowFile& file = slow_file();
  if (file.bytes_per_second == 0) {
    std::this_thread::sleep_for(kSeekTime);
    return status;
  }
  const std::chrono::duration<double> transfer(std::max(status, 0) / file.bytes_per_second);
  const std::scoped_lock lock(file.mutex);
  file.free_at = std::max(file.free_at, std::chrono::steady_clock::now() - kMaxCatchUp) +
                 std::chrono::duration_cast<std::chrono::nanoseconds>(transfer);
  std::this_thread::sleep_until(file.free_at);
  return status;
}

}  // namespace

int main(int count, char** arguments) {
  SlowFile file{.backing = count == 3 || count == 4 ? ::open(arguments[1], O_RDWR | O_CLOEXEC) : -1,
                .bytes_per_second = count == 4 ? std::strtod(arguments[3], nullptr) : 0};
  if (file.backing < 0) {
    return 2;
  }
  const fuse_operations operations{
      .getattr = [](const char*, struct stat* status, fuse_file_info*) { return ::fstat(backing(), status); },
      .open =
          [](const char*, fuse_file_info* opened) {
            opened->direct_io = 1;
            return 0;
          },
      .read = [](const char*, char* out, std::size_t size, off_t offset,
                 fuse_file_info*) { return after_a_delay(::pread(backing(), out, size, offset)); },
      .write = [](const char*, const char* bytes, std::size_t size, off_t offset,
                  fuse_file_info*) { return after_a_delay(::pwrite(backing(), bytes, size, offset)); }};
  std::array words{arguments[0], arguments[2]};
  return fuse_main(static_cast<int>(words.size()), words.data(), &operations, &file);
}
