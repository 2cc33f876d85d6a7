#include "frontends/fuse/session.h"

#include "frontends/fuse/wire.h"

namespace feedline::fuse {
namespace {

Router::Features features_for(Router::Features wanted, std::string_view init) {
  wanted.expire_only = can_expire_only(init);
  return wanted;
}

}  // namespace

Session::Session(Handover handover, std::shared_ptr<NodeTable> nodes, Cache& cache, const Options& options)
    : nodes_(std::move(nodes)),
      notices_(std::move(handover.notices)),
      router_({.cache = cache,
               .cluster = options.cluster,
               .nodes = *nodes_,
               .notices = notices_,
               .ended = [this] { return takeover_.has_ended(); }},
              options.layout, features_for(options.features, handover.init)),
      grafts_(router_, *nodes_, notices_),
      takeover_(std::move(handover.device), std::move(handover.init),
                {.resend = options.resend, .batched = options.features.skip_opens}) {}

}  // namespace feedline::fuse
