#pragma once

#include <list>

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"
#include "sources/rest/presigned_source.h"
#include "view/view.h"

namespace feedline::cluster {

/// A peer that is refused may reach the source better than this member, so its request doesn't wait out an
/// outage.
inline Cancel cancel_on_outage(View& view, const Cancel& cancel) {
  return [&] { return view.in_outage() || cancel(); };
}

/// Chooses the view, and so the credentials, with which this member reaches a source on a peer's behalf.
/// Thread-safe.
class ViewResolver {
 public:
  struct ResolvedView {
    std::shared_ptr<View> view;
    std::shared_ptr<void> presigned_registration;  ///< The presigned request is usable while this lives.
    bool reaches_source = true;                    ///< If false, it can fetch only from other members.
    bool has_other_credentials = false;  ///< If true, the source must have authorized the requester too.
  };

  explicit ViewResolver(Cache& cache);

  /// Lets a view that was opened on this machine serve peers too, for as long as the view lives.
  void add(const std::shared_ptr<View>& view);

  /// Prefers a view with the requester's identity, then the requester's presigned request, then any other
  /// view that contains the object.
  ResolvedView resolve_for_read(const WireIdentity& identity, const Object& object,
                                const std::optional<PresignedRequest>& presigned);

  /// Returns a view with the requester's identity that contains the folder, or null.
  std::shared_ptr<View> resolve_for_listing(const WireIdentity& identity, const std::string& prefix);

 private:
  /// A view without credentials, which fetches with the presigned requests of peers.
  struct PresignedView {
    std::shared_ptr<View> view;
    PresignedSource* source = nullptr;
  };

  std::shared_ptr<View> find(const std::function<bool(View&)>& is_suitable);
  PresignedView presigned_view_for(const WireIdentity& identity);

  Cache& cache_;  // Only for making views.
  Mutex mutex_;
  std::list<std::weak_ptr<View>> views_ FL_GUARDED_BY(mutex_);
  Lru<PresignedView> presigned_views_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
