#pragma once

#include "control/control_messages.h"

namespace feedline {

/// Whether anything is waiting, was refused, or can't be opened to be sent.
inline bool has_unsent(const UploadStatus& uploads) {
  return uploads.files > 0 || !uploads.failed.empty();
}

/// Sends what is unsent before the daemon ends, since its disk may go with the machine. `ask` has the worker
/// carry out a command. It waits through an outage, and returns when all is sent, when only refused changes
/// remain, or when `ask` gives up. What remains is logged.
void final_sync(const std::function<Result<Message>(const Message& command)>& ask);

}  // namespace feedline
