#include "frontends/fuse/source_session.h"

#include "frontends/fuse/kernel/kernel_messages.h"

namespace feedline::fuse {
namespace {

Router::Features features_for(Router::Features wanted, std::string_view init) {
  wanted.expire_only = can_expire_only(init);
  return wanted;
}

}  // namespace

SourceSession::SourceSession(ConnectionHandles handles, std::shared_ptr<InodeTable> inodes, Cache& cache,
                             const Options& options)
    : inodes_(std::move(inodes)),
      notifier_(std::move(handles.notifications)),
      router_({.disk_cache = cache.disk_cache(),
               .cluster = options.cluster,
               .inodes = *inodes_,
               .notifier = notifier_},
              options.layout, features_for(options.features, handles.init)),
      sub_mounts_(router_, *inodes_, notifier_),
      session_(std::move(handles),
               {.resend = options.resend,
                .loop = {.writable = options.features.writable, .batched = options.features.skip_opens}}) {}

}  // namespace feedline::fuse
