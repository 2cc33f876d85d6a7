#include "app/worker/view_factory.h"

#include "view/branch_checkout.h"
#include "view/cluster_plugin.h"

namespace feedline {
namespace {

/// With write-back, a writer waits no longer than this for a listing to be refreshed.
constexpr Duration kWriteBackListingTimeout = 300ms;

}  // namespace

Result<> ViewFactory::check_not_own_endpoint(const Target& target) const {
  const std::string key = variable(target.caller.environment, {"AWS_ACCESS_KEY_ID"});
  if (target.address.scheme == "s3" && !key.empty() && key == own_access_key_) {
    return fail(ErrorKind::failed,
                "{}: this shell's AWS variables are those of `feedline env`. Use a shell without them, or "
                "for a named source write feedline://NAME",
                target.address.text());
  }
  return {};
}

Result<Inspection> ViewFactory::inspect(const Target& target, const Cancel& cancel, bool writable) {
  if (writable && !target.address.can_be_written()) {
    return fail(ErrorKind::usage, "{}:// is read-only. Leave out --read-write and --write-back",
                target.address.scheme);
  }
  FL_TRY(check_not_own_endpoint(target));
  Inspection inspection = FL_TRY(feedline::inspect(target.address, target.caller, cache_.source_state(),
                                                   cancel, writable ? IfEmpty::accept : IfEmpty::fail));
  if (writable && inspection.single_object) {
    return fail(ErrorKind::usage, "{} is one object. To write, name its folder", target.address.text());
  }
  return inspection;
}

Result<std::string> ViewFactory::origin_of(const Target& target, const Cancel& cancel) {
  if (target.address.is_whole_hub()) {
    return FL_TRY(identify_hub(target)).origin;
  }
  return FL_TRY(open_source(target.address, target.caller, target.identity, cache_.source_state(), cancel)
                    .transform_error(with_context(target.address.text())))
      .identity.origin;
}

Result<std::shared_ptr<View>> ViewFactory::open(const Target& target, View::Options options) {
  options.path = target.address.path;
  options.retry_policy.timeout = retry_timeout_;
  auto view = std::make_shared<View>(cache_,
                                     FL_TRY(open_source(target.address, target.caller, target.identity,
                                                        cache_.source_state(), never_cancel)),
                                     options);
  if (cache_.cluster() != nullptr) {
    cache_.cluster()->add_view(view);
  }
  if (view->checkout() != nullptr) {
    const MutexLock lock(mutex_);
    std::erase_if(branch_views_, std::mem_fn(&std::weak_ptr<View>::expired));
    branch_views_.push_back(view);
  }
  return view;
}

Result<SourceIdentity> ViewFactory::identify_hub(const Target& hub) {
  return hub.identity ? *hub.identity : identify_whole_hub(hub.caller, cache_.source_state());
}

std::unique_ptr<hub_cache::Repositories> ViewFactory::open_hub(const Mount& mount,
                                                               std::shared_ptr<Meter> meter) {
  const auto open_view = [this, caller = mount.source.caller, ttl = mount.ttl, meter = std::move(meter)](
                             const SourceAddress& address, const SourceIdentity& identity,
                             const std::string& commit) {
    const std::shared_ptr<Meter> of_snapshot = commit.empty() ? nullptr : meter;
    return open({.address = address, .caller = caller, .identity = identity},
                {.ttl = ttl, .meter = of_snapshot, .commit = commit});
  };
  return std::make_unique<hub_cache::Repositories>(cache_, mount.source.identity.value_or({}), open_view);
}

void ViewFactory::release_commits(const std::string& origin) {
  MutexLock lock(mutex_);
  const std::vector<std::weak_ptr<View>> branches = branch_views_;
  lock.unlock();
  for (const std::weak_ptr<View>& weak : branches) {
    if (const std::shared_ptr<View> view = weak.lock(); view && is_within(view->origin(), origin)) {
      view->checkout()->release();
    }
  }
}

Result<std::shared_ptr<View>> ViewFactory::open(const Mount& mount, std::shared_ptr<Meter> meter) {
  View::Options options{.single_object = mount.single_object, .ttl = mount.ttl, .meter = std::move(meter)};
  // The previous worker may have died before it had listed its last uploads, so older listings can't be
  // trusted.
  options.not_before = mount.writes == WriteMode::none ? WallTime() : WallClock::now();
  options.outage_after = mount.writes == WriteMode::back ? kWriteBackListingTimeout : options.outage_after;
  return open_subscribed(mount.source, options, mount.writes != WriteMode::none);
}

Result<std::shared_ptr<View>> ViewFactory::open_subscribed(const Target& target, const View::Options& options,
                                                           bool has_workspace) {
  std::shared_ptr<View> view = FL_TRY(open(target, options));
  if (cache_.cluster() != nullptr && target.address.can_be_written()) {
    cache_.cluster()->subscribe(view, has_workspace);
  }
  return view;
}

}  // namespace feedline
