#include "app/worker/hub_targets.h"

#include "hub_cache/cache_layout.h"

namespace feedline {

Result<HubTarget> resolve_hub_path(const Target& path, ViewFactory& views, const Cancel& cancel) {
  using Kind = hub_cache::CachePath::Kind;
  const hub_cache::CachePath parsed = hub_cache::parse_cache_path(path.address.path);
  if (parsed.kind != Kind::repository && parsed.kind != Kind::snapshot) {
    return fail(ErrorKind::usage, "{} is neither a repository's folder nor in one of its snapshots",
                printable(path.address.path));
  }
  const std::unique_ptr<hub_cache::Repositories> repositories = views.open_hub({.source = path});
  SourceAddress address{.scheme = "hf", .bucket = parsed.repository, .path = parsed.rest};
  if (parsed.kind == Kind::snapshot) {
    const auto snapshot = FL_TRY(repositories->find_snapshot(parsed.repository, parsed.commit, cancel));
    if (!snapshot) {
      return fail(ErrorKind::not_found, "{} has no commit {} that this mount may read", address.text(),
                  parsed.commit);
    }
    address.bucket += '@' + snapshot->revision;
  }
  return HubTarget{
      .target = {.address = address, .caller = path.caller, .identity = repositories->identity_of(address)},
      .commit = parsed.commit};
}

Result<std::vector<Target>> recently_loaded_from(Target hub, ViewFactory& views, const Cancel& cancel) {
  hub.identity = FL_TRY(views.identify_hub(hub));
  const std::unique_ptr<hub_cache::Repositories> repositories = views.open_hub({.source = hub});
  std::vector<Target> loaded;
  for (const SourceAddress& address : repositories->recently_loaded(cancel)) {
    loaded.push_back(
        {.address = address, .caller = hub.caller, .identity = repositories->identity_of(address)});
  }
  return loaded;
}

}  // namespace feedline
