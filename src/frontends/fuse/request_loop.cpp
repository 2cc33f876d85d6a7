#include "frontends/fuse/request_loop.h"

#include <unistd.h>

#include "base/log.h"
#include "base/packing.h"
#include "frontends/fuse/kernel/mount_point.h"

namespace feedline::fuse {
namespace {

/// Only requests that are blocked in a system call hold a thread, so this many are reached only if a disk
/// hangs.
constexpr unsigned kMaxThreads = 2048;
constexpr Duration kIdleThreadTimeout = 10s;

/// This many threads, or two for each core, start at once when they are needed. That keeps a disk's queue
/// filled. If all of them are busy, more would mostly wait for a core or a lock. So each further thread
/// starts only once no request has been read for kStallTime.
constexpr unsigned kMinEagerThreads = 32;
constexpr Duration kStallTime = 5ms;

/// After this long without a request, a mount has no thread that wakes.
constexpr Duration kSoleCallerTimeout = 100ms;

/// Writes wait briefly for each other, each with its buffer.
constexpr unsigned kSpareBuffersPerListener = 4;

}  // namespace

RequestLoop::RequestLoop(const Fd& device, Options options)
    : device_(device),
      options_(options),
      max_listening_(std::max(usable_cores(), 2U)),
      has_spare_core_(usable_cores() > 1),
      requests_(device),
      fibers_(max_listening_) {}

Result<> RequestLoop::start(fuse_session* session, Fd memory) {
  session_ = session;
  memory_ = FL_TRY(RequestMemory::open(
      std::move(memory), {.has_writes = options_.writable,
                          .spare_buffers = std::size_t{kSpareBuffersPerListener} * max_listening_}));
  recover();
  wake_listener();
  return {};
}

void RequestLoop::recover() {
  std::vector<Block> left = memory_->recover([&](std::uint64_t id) { return awaits_reply(device_, id); });
  if (!left.empty()) {
    log::info("answering {} that the last worker left", count_of(left.size(), "request"));
  }
  for (Block& block : left) {
    const fuse_in_header header = block.header();
    Block buffer = block.is_buffer() ? std::exchange(block, memory_->take_slot()) : Block();
    const RequestPtr request = block ? std::make_shared<KernelRequest>(requests_, std::move(block)) : nullptr;
    if (request) {
      request->recover(std::move(buffer));
      repeat_interrupt(device_, header.unique);
    }
    if (!request || !fibers_.front().spawn([this, request] { request->run(session_); })) {
      reply_errno(device_, header, ENOMEM);
    }
  }
}

void RequestLoop::listen(FiberGroup& fibers) {
  if (options_.batched) {
    wake_without_preempting();
  }
  Block buffer;
  RequestPtr request;
  do {
    if (!allocate(buffer, request) || !receive(buffer)) {
      end();
      return;
    }
    if (--listening_ == 0 && !(has_watcher_ && sole_caller_.is_present()) && (idle_ > 0 || !has_standby_)) {
      wake_listener();
    }
    request->receive(buffer);
    // Without memory for a fiber, the request holds this thread while it waits.
    if (!fibers.start_here([this, request] { request->run(session_); })) {
      request->run(session_);
    }
    if (!request->leave(buffer)) {
      request = nullptr;
    }
    watch_sole_listener();
  } while (try_to_listen() || wait_until_needed());
}

/// Replaces what a waiting request has kept. Returns false if the mount ends before there is memory.
bool RequestLoop::allocate(Block& buffer, RequestPtr& request) {
  for (;;) {
    if (!buffer) {
      buffer = memory_->take_buffer();
    }
    if (Block slot = request ? Block() : memory_->take_slot()) {
      request = std::make_shared<KernelRequest>(requests_, std::move(slot));
    }
    if (buffer && request) {
      return true;
    }
    if (!sleep_for(kCancelPoll, [&] { return is_unmounted(device_); })) {
      return false;
    }
  }
}

/// Reads until a request comes that needs a handler. Returns false once the mount has ended.
bool RequestLoop::receive(const Block& buffer) {
  for (;;) {
    if (has_watcher_ && has_spare_core_) {
      sole_caller_.poll(device_);
    }
    const ssize_t size = ::read(device_.get(), buffer.bytes().data(), buffer.bytes().size());
    std::string_view request(buffer.bytes().data(), std::max<ssize_t>(size, 0));
    const auto header = unpack<fuse_in_header>(request);
    if (!header) {
      if (errno != EINTR && errno != EAGAIN && errno != ENOENT) {
        return false;
      }
      continue;
    }
    if (seems_stalled_) {
      seems_stalled_ = false;
    }
    sole_caller_.record(*header, request);
    if (header->opcode == FUSE_IOCTL &&
        (unpack<fuse_ioctl_in>(request).value_or(fuse_ioctl_in{}).flags & FUSE_IOCTL_DIR) == 0) {
      // Python asks whether each file that it opens is a terminal. In a warm epoch that is the only request.
      reply_errno(device_, *header, ENOTTY);
    } else if (header->opcode == kStatxOpcode) {
      // A libfuse that was built without statx never replies to it. After ENOSYS the kernel uses getattr.
      reply_errno(device_, *header, ENOSYS);
    } else if (header->opcode == FUSE_INTERRUPT) {
      requests_.interrupts.add(unpack<fuse_interrupt_in>(request).value_or(fuse_interrupt_in{}).unique);
    } else {
      return true;
    }
  }
}

void RequestLoop::end() {
  const MutexLock lock(mutex_);
  requests_.ended = true;
  listener_needed_.notify_all();
}

void RequestLoop::wake_listener() {
  const MutexLock lock(mutex_);
  if (idle_ > pending_wakeups_) {
    ++listening_;
    ++pending_wakeups_;
    listener_needed_.notify_one();
  } else if (thread_count_ < std::max(kMinEagerThreads, 2 * max_listening_)) {
    ++listening_;
    listening_ -= start_thread(&RequestLoop::listen) ? 0 : 1;
  } else if (thread_count_ < kMaxThreads && !has_standby_.exchange(true) &&
             !start_thread(&RequestLoop::stand_by)) {
    has_standby_ = false;
  }
}

bool RequestLoop::start_thread(void (RequestLoop::*run)(FiberGroup&)) {
  FiberGroup& fibers = fibers_[thread_count_ % fibers_.size()];
  const bool started = threads_.spawn([this, run, &fibers] { (this->*run)(fibers); });
  thread_count_ += started ? 1 : 0;
  return started;
}

/// Listens once the other threads have stalled, or have caught up.
void RequestLoop::stand_by(FiberGroup& fibers) {
  do {
    seems_stalled_ = true;
    sleep_until(SteadyClock::now() + kStallTime);
  } while (!seems_stalled_);
  has_standby_ = false;
  if (try_to_listen() || wait_until_needed()) {
    listen(fibers);
  }
}

void RequestLoop::watch_sole_listener() {
  if (!sole_caller_.is_present() || listening_ == 0 || has_watcher_.exchange(true)) {
    return;
  }
  for (Instant last_request = SteadyClock::now(); sole_caller_.is_present() && !has_ended();) {
    seems_stalled_ = true;
    sleep_until(SteadyClock::now() + kStallTime);
    if (!seems_stalled_) {
      last_request = SteadyClock::now();
    } else if (listening_ == 0 || SteadyClock::now() - last_request > kSoleCallerTimeout) {
      sole_caller_.reset();
    }
  }
  has_watcher_ = false;
}

bool RequestLoop::try_to_listen() {
  const unsigned most = sole_caller_.is_present() ? 1 : max_listening_;
  for (unsigned listening = listening_; listening < most;) {
    if (listening_.compare_exchange_weak(listening, listening + 1)) {
      return true;
    }
  }
  return false;
}

bool RequestLoop::wait_until_needed() {
  MutexLock lock(mutex_);
  // The last listener may just have found no idle thread to wake.
  if (try_to_listen()) {
    return true;
  }
  ++idle_;
  listener_needed_.wait_for(lock, kIdleThreadTimeout,
                            [&] FL_REQUIRES(mutex_) { return pending_wakeups_ > 0 || has_ended(); });
  --idle_;
  if (pending_wakeups_ == 0) {
    --thread_count_;
    return false;
  }
  --pending_wakeups_;
  return true;
}

}  // namespace feedline::fuse
