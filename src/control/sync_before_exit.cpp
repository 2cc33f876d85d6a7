#include "control/sync_before_exit.h"

#include "base/log.h"
#include "control/control_channel.h"

namespace feedline {
namespace {

/// Writers get their own signals at about the same time, and may save once more. Each further round uploads
/// the files that were closed during the previous one. The limit lets the daemon exit even if a writer never
/// stops.
constexpr unsigned kMaxSyncRounds = 3;

}  // namespace

void sync_before_exit(const std::function<Result<Message>(const Message& command)>& send) {
  for (unsigned round = 0; round < kMaxSyncRounds; ++round) {
    if (const Result<Done> sent = expect<Done>(send(Sync())); !sent) {
      log::warning("{}", sent.error().message);
    }
    const Result<DaemonStatus> status = expect<DaemonStatus>(send(GetStatus()));
    if (!status || !status->problem.empty()) {
      break;
    }
    if (!has_unsent(status->uploads)) {
      return;
    }
  }
  log::error("what is still unsent stays in the cache, and is sent once the daemon runs again");
}

}  // namespace feedline
