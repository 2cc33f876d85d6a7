#pragma once

#include "app/worker/view_factory.h"

namespace feedline {

/// One revision of a repository, or a path in it.
struct HubTarget {
  Target target;
  std::string commit;  ///< Empty for the revision's newest.
};

/// What a path in a mount of the whole Hub stands for. A repository's own folder is its default branch.
Result<HubTarget> resolve_hub_path(const Target& path, ViewFactory& views, const Cancel& cancel);

/// The revisions that jobs with the target's credentials have loaded from mounts of the whole Hub.
Result<std::vector<Target>> recently_loaded_from(Target hub, ViewFactory& views, const Cancel& cancel);

}  // namespace feedline
