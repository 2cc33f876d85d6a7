// The interfaces that a cluster implements, so that the cache needs none of the cluster's code.
#pragma once

#include "core/change_listener.h"
#include "core/workspace_peers.h"
#include "metadata/listing_peers.h"
#include "read/fetcher.h"

namespace feedline {

class View;

/// The other members, as one view needs them. Thread-safe.
class ViewPeers : public ChunkPeers {
 public:
  /// Puts a chunk group on the `options.replicas` members with the best ranks. The first fetches it from the
  /// source, and each of the others from the one before. If the first can't, `fetcher` does and hands it
  /// over.
  virtual Result<Fetcher::FetchStatus> replicate(Fetcher& fetcher, const Object& object, ChunkRange range,
                                                 const AdmissionOptions& admission, PeerFetchOptions options,
                                                 const Cancel& cancel) = 0;
};

/// The cluster, as the cache needs it. Thread-safe.
class ClusterPlugin : public ChangeListener {
 public:
  virtual ListingPeers& listing_peers() = 0;

  /// Null if the identity's origin means something else on other members, as a local folder does.
  virtual std::unique_ptr<ViewPeers> peers_for(const SourceIdentity& identity, Source& source) = 0;

  /// The same for a workspace.
  virtual std::unique_ptr<WorkspacePeers> peers_for_workspace(const std::string& origin,
                                                              const std::string& root, bool write_back) = 0;

  /// Lets other members' requests use the view to reach its source.
  virtual void add_view(const std::shared_ptr<View>& view) = 0;

  /// Has the other members send notices of their changes in the view's folder, for as long as it lives. With
  /// `has_workspace`, they send their write intents too.
  virtual void subscribe(const std::shared_ptr<View>& view, bool has_workspace) = 0;
};

}  // namespace feedline
