#pragma once

#include "base/thread_group.h"
#include "control/control_channel.h"

namespace feedline {

/// Sends a command's progress to its client at intervals, and once more when it is destroyed.
class ProgressReporter {
 public:
  ProgressReporter(const ControlChannel& channel, std::function<Progress()> read)
      : channel_(channel), read_(std::move(read)) {
    task_.emplace(kInterval, [this] { hung_up_ = !channel_.send(read_()); });
  }
  ~ProgressReporter() {
    task_.reset();
    channel_.try_send(read_());
  }

  /// Cancels the command once its client has disconnected.
  const Cancel cancel = [this] { return hung_up_.load(); };

 private:
  static constexpr Duration kInterval = 100ms;

  const ControlChannel& channel_;
  const std::function<Progress()> read_;
  std::atomic<bool> hung_up_ = false;
  std::optional<PeriodicTask> task_;
};

}  // namespace feedline
