#pragma once

#include "control/control_messages.h"

namespace feedline {

/// Whether any write is waiting, was refused, or lies in a workspace that can't be opened.
inline bool has_unsent(const UploadStatus& uploads) {
  return uploads.files > 0 || !uploads.failed.empty();
}

/// Uploads the unsent writes before the daemon exits, since its disk may disappear with the machine. `send`
/// sends a command to the worker. It waits through an outage, and returns when all is uploaded, when only
/// refused changes remain, or when `send` gives up. What remains is logged.
void sync_before_exit(const std::function<Result<Message>(const Message& command)>& send);

}  // namespace feedline
