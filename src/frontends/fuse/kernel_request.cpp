#include "frontends/fuse/kernel_request.h"

#include "base/packing.h"
#include "base/text.h"

namespace feedline::fuse {
namespace {

/// That is up to 4 GiB on its way, which is more than any link needs.
constexpr unsigned kMaxWaitingReadahead = 4096;

/// An ordinary read through the page cache asks for one page, so a larger one is readahead.
constexpr std::uint32_t kPageCacheReadBytes = 4 * kKiB;

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
thread_local KernelRequest* request_of_thread = nullptr;

}  // namespace

unsigned max_waiting_readahead() {
  // The kernel lowers the limit of a daemon that isn't root to this, which follows the machine's memory.
  static const unsigned limit_of_users =
      parse_number<unsigned>(trim(read_file("/sys/module/fuse/parameters/max_user_bgreq", kKiB).value_or("")))
          .value_or(kMaxBackground);
  return std::min(kMaxWaitingReadahead, limit_of_users / 2);
}

KernelRequest& KernelRequest::current() {
  return *request_of_thread;
}

void KernelRequest::release_write_bytes() {
  Block released;
  const MutexLock lock(mutex_);
  if (std::exchange(needs_buffer_, false)) {
    slot_.store(bytes_.first(kWriteHeaderBytes));
    released = is_waiting_ ? std::move(buffer_) : Block();
  }
}

void KernelRequest::receive(Block& buffer) {
  const bool fits_slot = buffer.request().size() <= RequestMemory::kSlotBytes;
  if (fits_slot) {
    slot_.store(buffer.request());
  }
  begin(fits_slot ? slot_ : buffer);
  const MutexLock lock(mutex_);
  buffer_ = fits_slot ? Block() : std::move(buffer);
  needs_buffer_ = !fits_slot;
  is_finished_ = false;
}

void KernelRequest::recover(Block buffer) {
  if (buffer) {
    receive(buffer);
  } else {
    begin(slot_);
  }
  is_resent_ = true;
  leave(buffer);
}

void KernelRequest::run(fuse_session* session) {
  request_of_thread = this;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flag means plain memory.
  const fuse_buf buffer{.size = bytes_.size(), .mem = bytes_.data()};
  fuse_session_process_buf(session, &buffer);
  mount_.interrupts.remove(header_.unique);

  const MutexLock lock(mutex_);
  is_finished_ = true;
  needs_buffer_ = false;
  if (is_waiting_ && kind_ == Kind::readahead) {
    --mount_.waiting_readahead;
  }
}

bool KernelRequest::leave(Block& buffer) {
  {
    const MutexLock lock(mutex_);
    if (buffer_ && !needs_buffer_) {
      buffer = std::move(buffer_);
    }
    if (is_finished_) {
      return true;
    }
    is_waiting_ = true;
    mount_.waiting_readahead += kind_ == Kind::readahead ? 1 : 0;
    // Most waits of a write are short, and refilling a buffer's pages costs more than the write.
    shrink_at_ = buffer_ ? SteadyClock::now() + kCancelPoll : Instant::max();
  }
  // The thread that has submitted asynchronous I/O may exit at any time, while its process goes on.
  if (kind_ == Kind::direct_io) {
    process_ = mount_.callers.process_of(thread());
  }
  return false;
}

void KernelRequest::begin(const Block& block) {
  bytes_ = block.request();
  header_ = block.header();
  kind_ = kind();
  is_resent_ = (header_.unique & kResentBit) != 0;
}

/// The kernel names a lock owner in exactly those reads and writes that bypass its page cache.
KernelRequest::Kind KernelRequest::kind() const {
  std::string_view body = std::string_view(bytes_).substr(sizeof(fuse_in_header));
  if (header_.opcode == FUSE_READ) {
    const fuse_read_in read = unpack<fuse_read_in>(body).value_or(fuse_read_in{});
    if ((read.read_flags & FUSE_READ_LOCKOWNER) != 0) {
      return Kind::direct_io;
    }
    return read.size > kPageCacheReadBytes ? Kind::readahead : Kind::ordinary;
  }
  if (header_.opcode == FUSE_WRITE) {
    const fuse_write_in write = unpack<fuse_write_in>(body).value_or(fuse_write_in{});
    return (write.write_flags & FUSE_WRITE_LOCKOWNER) != 0 ? Kind::direct_io : Kind::ordinary;
  }
  return Kind::ordinary;
}

bool KernelRequest::is_cancelled() {
  if (mount_.ended || (is_interrupted() && has_fatal_signal(thread()))) {
    return true;
  }
  if (const pid_t process = process_; process != 0 && mount_.callers.is_ending(process)) {
    return true;
  }
  const MutexLock lock(mutex_);
  if (buffer_ && SteadyClock::now() > shrink_at_) {
    buffer_.shrink_to_fit();
    shrink_at_ = Instant::max();
  }
  return is_waiting_ && kind_ == Kind::readahead && mount_.waiting_readahead > max_waiting_readahead();
}

}  // namespace feedline::fuse
