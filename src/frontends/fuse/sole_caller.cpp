#include "frontends/fuse/sole_caller.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>

#include "base/packing.h"
#include "base/units.h"

namespace feedline::fuse {
namespace {

/// In a virtual machine, the caller takes up to half of this to wake and to make its next request.
constexpr Duration kPollingTime = 200us;
constexpr int kMaxPromptness = 4;

constexpr std::uint64_t kMaxSmallReadBytes = 128 * kKiB;

/// One thread may have many of these in flight, and each may keep a listener busy.
bool needs_more_listeners(const fuse_in_header& header, std::string_view arguments) {
  const fuse_read_in read = unpack<fuse_read_in>(arguments).value_or(fuse_read_in{});
  return header.opcode == FUSE_WRITE ||
         (header.opcode == FUSE_READ && (read.size > kMaxSmallReadBytes || (read.flags & O_DIRECT) != 0));
}

}  // namespace

void SoleCaller::poll(const Fd& device) {
  if (!is_present()) {
    return;
  }
  const Instant start = SteadyClock::now();
  waiting_since_ = start;
  pollfd request{.fd = device.get(), .events = POLLIN};
  while (promptness_ > 0 && ::poll(&request, 1, 0) == 0 && SteadyClock::now() - start < kPollingTime) {
    ::sched_yield();  // Any other work has the core first.
  }
}

void SoleCaller::record(const fuse_in_header& header, std::string_view arguments) {
  // The kernel sends these in the background, in the name of no thread.
  if (std::ranges::contains(std::array{FUSE_RELEASE, FUSE_RELEASEDIR, FUSE_FORGET, FUSE_BATCH_FORGET},
                            header.opcode)) {
    return;
  }
  // A thread that the daemon can't see has the ID 0, so it can't be told from others.
  if (header.pid == 0 || needs_more_listeners(header, arguments) ||
      thread_.exchange(header.pid, std::memory_order_relaxed) != header.pid) {
    reset();
  } else if (!is_present()) {
    ++streak_;
  } else {
    const bool is_prompt = SteadyClock::now() - waiting_since_.load() < kPollingTime;
    promptness_ = std::clamp(promptness_ + (is_prompt ? 1 : -1), -kMaxPromptness, kMaxPromptness);
  }
}

void SoleCaller::reset() {
  streak_.store(0, std::memory_order_relaxed);
}

}  // namespace feedline::fuse
