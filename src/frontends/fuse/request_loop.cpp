#include "frontends/fuse/request_loop.h"

#include <unistd.h>

#include "base/packing.h"
#include "frontends/fuse/wire.h"

namespace feedline::fuse {
namespace {

constexpr unsigned kMaxListening = 8;
constexpr unsigned kMaxThreads = kMaxBackground + 512;
constexpr Duration kRestLimit = 10s;

/// Only a listener or a large write holds a whole buffer. Past this many, requests wait in the kernel.
constexpr unsigned kMaxBuffers = 64;
constexpr std::size_t kMaxCopiedBytes = 8 * kKiB;

}  // namespace

RequestLoop::RequestLoop(const Fd& device, bool batched, Handler handler)
    : device_(device),
      batched_(batched),
      handler_(std::move(handler)),
      max_listening_(std::clamp(std::thread::hardware_concurrency(), 2U, kMaxListening)) {}

void RequestLoop::start() {
  const MutexLock lock(mutex_);
  call_listener();
}

void RequestLoop::work() {
  if (batched_) {
    wake_without_preempting();
  }
  Buffer small;
  do {
    Buffer buffer = take_buffer();
    std::span<char> request = receive(buffer);
    if (request.size() <= kMaxCopiedBytes) {
      small.assign(request.begin(), request.end());
      request = small;
      give_back(std::exchange(buffer, {}));
    }
    {
      const MutexLock lock(mutex_);
      if (request.empty()) {
        ended_ = true;
        called_.notify_all();
        return;
      }
      if (--listening_ == 0) {
        call_listener();
      }
    }
    handler_(request);
    if (!buffer.empty()) {
      give_back(std::move(buffer));
    }
  } while (return_to_listening());
}

/// Its pages are all present. If the kernel had to fault one in while we are being killed, it would fail the
/// request and not send it again.
RequestLoop::Buffer RequestLoop::take_buffer() {
  MutexLock lock(mutex_);
  given_back_.wait(lock, [&] { return taken_ < kMaxBuffers; });
  ++taken_;
  if (spare_.empty()) {
    lock.unlock();
    return Buffer(kRequestBufferBytes, 1);
  }
  Buffer buffer = std::move(spare_.back());
  spare_.pop_back();
  return buffer;
}

void RequestLoop::give_back(Buffer buffer) {
  const MutexLock lock(mutex_);
  if (spare_.size() < max_listening_) {
    spare_.push_back(std::move(buffer));
  }
  --taken_;
  given_back_.notify_one();
}

/// Empty once the mount has ended.
std::span<char> RequestLoop::receive(std::span<char> buffer) {
  for (;;) {
    const ssize_t size = ::read(device_.get(), buffer.data(), buffer.size());
    std::string_view request(buffer.data(), std::max<ssize_t>(size, 0));
    const auto header = unpack<fuse_in_header>(request);
    if (!header) {
      if (errno != EINTR && errno != EAGAIN && errno != ENOENT) {
        return {};
      }
    } else if (header->opcode == FUSE_IOCTL) {
      // Python asks of each file that it opens whether it is a terminal. In a warm epoch that is all we hear.
      answer(device_, *header, ENOTTY);
    } else if (header->opcode == kStatxOpcode) {
      // A libfuse that was built without statx never answers it. After this the kernel makes do with getattr.
      answer(device_, *header, ENOSYS);
    } else {
      return buffer.first(size);
    }
  }
}

void RequestLoop::call_listener() {
  if (resting_ > calls_) {
    ++calls_;
    ++listening_;
    called_.notify_one();
  } else if (count_ < kMaxThreads && threads_.spawn([this] { work(); })) {
    ++count_;
    ++listening_;
  }
}

bool RequestLoop::return_to_listening() {
  MutexLock lock(mutex_);
  if (listening_ < max_listening_) {
    ++listening_;
    return true;
  }
  ++resting_;
  called_.wait_for(lock, kRestLimit, [&] { return calls_ > 0 || ended_; });
  --resting_;
  if (calls_ == 0) {
    --count_;
    return false;
  }
  --calls_;
  return true;
}

}  // namespace feedline::fuse
