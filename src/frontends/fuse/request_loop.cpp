#include "frontends/fuse/request_loop.h"

#include <unistd.h>

#include "base/packing.h"
#include "frontends/fuse/kernel/kernel_messages.h"

namespace feedline::fuse {
namespace {

constexpr unsigned kMaxListening = 8;
constexpr unsigned kMaxThreads = kMaxBackground + 512;
constexpr Duration kIdleThreadTimeout = 10s;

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
  wake_listener();
}

void RequestLoop::serve() {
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
      return_buffer(std::exchange(buffer, {}));
    }
    {
      const MutexLock lock(mutex_);
      if (request.empty()) {
        ended_ = true;
        listener_needed_.notify_all();
        return;
      }
      if (--listening_ == 0) {
        wake_listener();
      }
    }
    handler_(request);
    if (!buffer.empty()) {
      return_buffer(std::move(buffer));
    }
  } while (return_to_listening());
}

/// All of a buffer's pages are present. If the kernel had to fault one in while the worker is being killed,
/// it would fail the request and not resend it.
RequestLoop::Buffer RequestLoop::take_buffer() {
  MutexLock lock(mutex_);
  buffer_returned_.wait(lock, [&] FL_REQUIRES(mutex_) { return buffers_in_use_ < kMaxBuffers; });
  ++buffers_in_use_;
  if (spare_buffers_.empty()) {
    lock.unlock();
    return Buffer(kRequestBufferBytes, 1);
  }
  Buffer buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  return buffer;
}

void RequestLoop::return_buffer(Buffer buffer) {
  const MutexLock lock(mutex_);
  if (spare_buffers_.size() < max_listening_) {
    spare_buffers_.push_back(std::move(buffer));
  }
  --buffers_in_use_;
  buffer_returned_.notify_one();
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
      // Python asks whether each file that it opens is a terminal. In a warm epoch that is the only request.
      reply_errno(device_, *header, ENOTTY);
    } else if (header->opcode == kStatxOpcode) {
      // A libfuse that was built without statx never replies to it. After ENOSYS the kernel uses getattr.
      reply_errno(device_, *header, ENOSYS);
    } else {
      return buffer.first(size);
    }
  }
}

void RequestLoop::wake_listener() {
  if (idle_ > pending_wakeups_) {
    ++pending_wakeups_;
    ++listening_;
    listener_needed_.notify_one();
  } else if (thread_count_ < kMaxThreads && threads_.spawn([this] { serve(); })) {
    ++thread_count_;
    ++listening_;
  }
}

bool RequestLoop::return_to_listening() {
  MutexLock lock(mutex_);
  if (listening_ < max_listening_) {
    ++listening_;
    return true;
  }
  ++idle_;
  listener_needed_.wait_for(lock, kIdleThreadTimeout,
                            [&] FL_REQUIRES(mutex_) { return pending_wakeups_ > 0 || ended_; });
  --idle_;
  if (pending_wakeups_ == 0) {
    --thread_count_;
    return false;
  }
  --pending_wakeups_;
  return true;
}

}  // namespace feedline::fuse
