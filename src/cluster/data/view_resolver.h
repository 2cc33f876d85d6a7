#pragma once

#include <list>

#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"
#include "sources/rest/presigned_source.h"
#include "view/view.h"

namespace feedline::cluster {

/// The ways in which this member can reach a source for another. Thread-safe.
class ViewResolver {
 public:
  struct ResolvedView {
    std::shared_ptr<View> view;
    std::shared_ptr<void> presigned_registration;
    bool reaches_source = true;  ///< Otherwise it gets only what other members have.
    bool has_other_credentials =
        false;  ///< Its credentials are not the asker's, who has to prove its own right.
  };

  explicit ViewResolver(Cache& cache);

  /// A view that the owner of this machine has opened serves the other members too, while it lives.
  void add(const std::shared_ptr<View>& view);

  /// By preference a view of the asker's identity, then its request, then any other view that shows the
  /// object.
  ResolvedView resolve_for_read(const WireIdentity& identity, const Object& object,
                                const std::optional<PresignedRequest>& presigned);

  /// Null if there is none.
  std::shared_ptr<View> resolve_for_listing(const WireIdentity& identity, const std::string& prefix);

 private:
  struct PresignedView {
    std::shared_ptr<View> view;
    PresignedSource* source = nullptr;
  };

  std::shared_ptr<View> find(const std::function<bool(View&)>& suits);
  PresignedView presigned_view_for(const WireIdentity& identity);

  Cache& cache_;
  Mutex mutex_;  // Guards all of the below.
  std::list<std::weak_ptr<View>> views_;
  Lru<PresignedView> presigned_views_;
};

}  // namespace feedline::cluster
