#pragma once

#include <list>

#include "cluster/preload/part_runner.h"
#include "cluster/rpc/peer_response_writer.h"

namespace feedline::cluster {

/// What a member has room for, and has cached, in the view's folder.
PreloadRoom room_for_preload(View& view);

/// Serves the requests of peers that preload. Thread-safe. Its calls fail only if the response can't be sent.
class PreloadServer {
 public:
  PreloadServer(MemberList& members, PreloadJobs& jobs) : members_(members), jobs_(jobs) {}

  Result<> handle(const PreparePreload& request, PeerResponseWriter& writer);
  Result<> handle(const PreloadPart& request, PeerResponseWriter& writer);
  Result<> handle(const PreloadShare& request, PeerResponseWriter& writer);
  Result<> handle(const EndPreload& request, PeerResponseWriter& writer);

  /// The name and the progress of each part that this member is working on.
  std::vector<std::pair<std::string, PreloadProgress>> running_parts();

 private:
  MemberList& members_;
  PreloadJobs& jobs_;

  Mutex mutex_;
  std::list<const PartRunner*> running_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
