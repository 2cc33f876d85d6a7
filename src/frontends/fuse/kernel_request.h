// One request of the kernel, from its arrival to its reply: where its bytes are, and when to stop waiting for
// it.
//
// How a caller's death shows depends on the request:
// - The kernel interrupts a request in which a thread waits, at any signal.
// - It never interrupts direct I/O that runs in the background, though the process can't exit before that
//   ends. So the process is watched.
// - A thread that waits for readahead can be killed, and the request stays. It counts against the kernel's
//   limit of background requests, at which even reads of cached files would wait. So readahead is given up
//   when much of it waits. The kernel then asks for each page that a reader needs with an ordinary request.
#pragma once

#include "base/cancel.h"
#include "frontends/fuse/interrupts.h"
#include "frontends/fuse/kernel/callers.h"
#include "frontends/fuse/kernel/request_memory.h"
#include "frontends/fuse/libfuse.h"

namespace feedline::fuse {

/// How many requests for readahead may wait in a mount, well below the kernel's limit of background requests.
unsigned max_waiting_readahead();

/// What the requests of one mount share.
struct MountRequests {
  explicit MountRequests(const Fd& device) : interrupts(device) {}

  std::atomic<bool> ended = false;
  Interrupts interrupts;
  RecentCallers callers;
  std::atomic<unsigned> waiting_readahead = 0;
};

/// A listener reuses one object for all requests that it finishes without a wait. Thread-safe.
class KernelRequest {
 public:
  using Block = RequestMemory::Block;

  KernelRequest(MountRequests& mount, Block slot) : mount_(mount), slot_(std::move(slot)) {}

  /// The request that libfuse is passing to a handler. Call it before the handler's first wait.
  static KernelRequest& current();

  /// The same when a later worker handles the request again.
  [[nodiscard]] std::uint64_t number() const { return header_.unique & ~kResentBit; }

  /// Whether an earlier worker may have carried the request out, in whole or in part.
  [[nodiscard]] bool is_resent() const { return is_resent_; }
  [[nodiscard]] pid_t thread() const { return static_cast<pid_t>(header_.pid); }

  /// Whether the caller has received any signal.
  bool is_interrupted() { return mount_.interrupts.contains(header_.unique); }

  /// The kernel forwards every signal, but few programs expect EINTR from a file. So only a fatal one
  /// cancels.
  Cancel cancel() {
    return [this] { return is_cancelled(); };
  }

  /// Says that a write's bytes are stored where they survive a kill. Its buffer is then used for other
  /// requests.
  void release_write_bytes();

  /// False for a write whose bytes an earlier worker has stored and released.
  [[nodiscard]] bool has_write_bytes() const { return bytes_.size() > kWriteHeaderBytes; }

  // The rest is for RequestLoop.

  /// Takes the request in `buffer`, and also the buffer itself unless the request fits the slot.
  void receive(Block& buffer);

  /// Takes the request that an earlier worker left in `buffer`, or in the slot if `buffer` is empty.
  void recover(Block buffer);

  /// Has libfuse call the handler.
  void run(fuse_session* session);

  /// Call it when the listener is done with the request. It gives `buffer` back unless the request still
  /// needs it. Returns false if the request is waiting, and so this object can't be reused.
  bool leave(Block& buffer);

 private:
  enum class Kind : std::uint8_t { ordinary, readahead, direct_io };

  void begin(const Block& block);
  [[nodiscard]] Kind kind() const;
  bool is_cancelled();

  MountRequests& mount_;
  Block slot_;

  // These don't change while the request runs.
  std::span<char> bytes_;
  fuse_in_header header_{};
  Kind kind_ = Kind::ordinary;
  bool is_resent_ = false;

  std::atomic<pid_t> process_ = 0;  // Only for direct I/O that waits.

  Mutex mutex_;  // Only this request's listener and handler take it.
  Block buffer_ FL_GUARDED_BY(mutex_);
  bool needs_buffer_ FL_GUARDED_BY(mutex_) = false;
  bool is_finished_ FL_GUARDED_BY(mutex_) = false;
  bool is_waiting_ FL_GUARDED_BY(mutex_) = false;
  Instant shrink_at_ FL_GUARDED_BY(mutex_) = Instant::max();
};

}  // namespace feedline::fuse
