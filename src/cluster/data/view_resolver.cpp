#include "cluster/data/view_resolver.h"

#include "sources/escaped_names.h"
#include "sources/rest/rest.h"

namespace feedline::cluster {
namespace {

constexpr std::uint64_t kMaxPresignedViews = 64;

/// Retries end early, since the requester may reach the source better than this member, and retries by
/// itself.
constexpr Duration kPresignedRetryTimeout = 2s;

bool has_identity(View& view, const WireIdentity& identity) {
  return view.origin() == identity.origin && view.identity().principal == identity.principal;
}

}  // namespace

ViewResolver::ViewResolver(Cache& cache) : cache_(cache), presigned_views_(kMaxPresignedViews) {}

void ViewResolver::add(const std::shared_ptr<View>& view) {
  const MutexLock lock(mutex_);
  views_.remove_if(std::mem_fn(&std::weak_ptr<View>::expired));
  views_.push_back(view);
}

ViewResolver::ResolvedView ViewResolver::resolve_for_read(const WireIdentity& identity, const Object& object,
                                                          const std::optional<PresignedRequest>& presigned) {
  const auto shows_object = [&](View& view) {
    return view.origin() == identity.origin && object.key.starts_with(view.root());
  };
  if (auto same = find([&](View& view) { return shows_object(view) && has_identity(view, identity); })) {
    return {.view = std::move(same)};
  }
  if (std::shared_ptr<View> other = presigned ? nullptr : find(shows_object)) {
    return {.view = std::move(other), .has_other_credentials = true};
  }
  const PresignedView fallback = presigned_view_for(identity);
  if (!presigned) {
    return {.view = fallback.view, .reaches_source = false};
  }
  return {.view = fallback.view,
          .presigned_registration = fallback.source->add_object(
              {.key = key_of_path(object.key), .version = object.version, .size = object.size}, *presigned)};
}

std::shared_ptr<View> ViewResolver::resolve_for_listing(const WireIdentity& identity,
                                                        const std::string& prefix) {
  return find([&](View& view) {
    return has_identity(view, identity) && prefix.starts_with(view.root()) &&
           view.catalog().shares_listings();
  });
}

std::shared_ptr<View> ViewResolver::find(const std::function<bool(View&)>& is_suitable) {
  MutexLock lock(mutex_);
  const std::list<std::weak_ptr<View>> views = views_;
  lock.unlock();  // Unlocked, since this may drop the last reference to a view, which takes a moment.
  for (const std::weak_ptr<View>& weak : views) {
    if (std::shared_ptr<View> view = weak.lock();
        view && view->peers() != nullptr && is_suitable(*view) && !view->in_outage()) {
      return view;
    }
  }
  return nullptr;
}

ViewResolver::PresignedView ViewResolver::presigned_view_for(const WireIdentity& identity) {
  const std::string key = identity.origin + '\0' + identity.principal;
  const MutexLock lock(mutex_);
  if (const PresignedView* known = presigned_views_.find(key)) {
    return *known;
  }
  const Environment environment = current_environment();
  const std::string ca_file = variable(environment, {"AWS_CA_BUNDLE"});
  auto source = std::make_unique<PresignedSource>(HttpClient::Options{
      .ca_file = ca_file.empty() ? ca_file_in(environment) : ca_file, .environment = environment});
  PresignedView presigned_view{.source = source.get()};
  presigned_view.view = std::make_shared<View>(
      cache_,
      OpenedSource{
          .identity = {.origin = identity.origin, .principal = identity.principal, .tenant = identity.tenant},
          .source = std::move(source)},
      View::Options{.retry_policy = {.timeout = kPresignedRetryTimeout}});
  return presigned_views_.put(key, std::move(presigned_view));
}

}  // namespace feedline::cluster
