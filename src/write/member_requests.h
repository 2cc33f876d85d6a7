#pragma once

#include "write/upload/upload_queue.h"

namespace feedline::writing {

/// Sends the changes that another member of the cluster is waiting for. Thread-safe.
class MemberRequests final : public UnsentHolder {
 public:
  MemberRequests(StateMutex& mutex, Overlay& overlay, UploadQueue& queue, const CongestionControl& congestion)
      : mutex_(mutex), overlay_(overlay), queue_(queue), congestion_(congestion) {}

  Result<> send_recalled(const Recall& recall, const Cancel& cancel) override;
  Result<> send_earlier(const EarlierChanges& changes, const Cancel& cancel) override;

 private:
  [[nodiscard]] Changes changes_within(const Recall& recall) const FL_REQUIRES(kStateLock);
  [[nodiscard]] Changes moves_touching(const Recall& recall) const FL_REQUIRES(kStateLock);
  Result<> send(const Changes& changes, const Cancel& cancel) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  Overlay& overlay_;
  UploadQueue& queue_;
  const CongestionControl& congestion_;
};

}  // namespace feedline::writing
