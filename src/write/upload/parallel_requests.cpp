#include "write/upload/parallel_requests.h"

#include "core/scheduler.h"

namespace feedline {

Result<> send_in_parallel(const CongestionControl& congestion, std::size_t count, std::uint64_t bytes,
                          const std::function<Result<>(std::size_t index)>& send) {
  std::atomic<bool> has_failed = false;
  Result<> outcome;  // Written only by the job that sets `has_failed`.
  Scheduler scheduler([&] { return congestion.upload_window(); });
  for (std::size_t index = 0; index < count; ++index) {
    const auto job = [&, index] {
      if (Result<> sent = has_failed ? Result<>() : send(index); !sent && !has_failed.exchange(true)) {
        outcome = std::move(sent);
      }
    };
    if (has_failed || !scheduler.submit(Priority::requested, request_weight(bytes), job, never_cancel)) {
      break;
    }
  }
  scheduler.stop();
  return outcome;
}

}  // namespace feedline
