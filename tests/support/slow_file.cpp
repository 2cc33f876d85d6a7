// feedline-slow-file FILE MOUNT_POINT: shows a file on another, and takes its time for each read and write.
// A loop device on that is a slow disk.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#define FUSE_USE_VERSION 35
#include <fuse.h>

namespace {

constexpr std::chrono::milliseconds kSeekTime(10);

int backing() {
  return *static_cast<int*>(fuse_get_context()->private_data);
}

int after_a_seek(ssize_t result) {
  const int status = result < 0 ? -errno : static_cast<int>(result);
  std::this_thread::sleep_for(kSeekTime);
  return status;
}

}  // namespace

int main(int count, char** arguments) {
  int file = count == 3 ? ::open(arguments[1], O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) {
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
                 fuse_file_info*) { return after_a_seek(::pread(backing(), out, size, offset)); },
      .write = [](const char*, const char* bytes, std::size_t size, off_t offset,
                  fuse_file_info*) { return after_a_seek(::pwrite(backing(), bytes, size, offset)); }};
  std::array words{arguments[0], arguments[2]};
  return fuse_main(static_cast<int>(words.size()), words.data(), &operations, &file);
}
