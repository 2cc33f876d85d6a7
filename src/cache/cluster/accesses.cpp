#include "cache/cluster/accesses.h"

#include "sources/escaped_names.h"
#include "sources/rest.h"

namespace feedline::cluster {
namespace {

constexpr std::uint64_t kMaxBorrowedIdentities = 64;

/// The asker may have a better way to the source than this member, and has its own patience.
constexpr Duration kBorrowedPatience = 2s;

bool is_readers(View& view, const Reader& reader) {
  return view.origin() == reader.origin && view.identity().principal == reader.principal;
}

}  // namespace

Accesses::Accesses(Cache& cache) : cache_(cache), borrowed_(kMaxBorrowedIdentities) {}

void Accesses::add(const std::shared_ptr<View>& view) {
  const MutexLock lock(mutex_);
  views_.remove_if(std::mem_fn(&std::weak_ptr<View>::expired));
  views_.push_back(view);
}

Accesses::Access Accesses::to_read(const Reader& reader, const Object& object,
                                   const std::optional<Presigned>& request) {
  const auto shows_it = [&](View& view) {
    return view.origin() == reader.origin && object.key.starts_with(view.root());
  };
  if (std::shared_ptr<View> same =
          find([&](View& view) { return shows_it(view) && is_readers(view, reader); })) {
    return {.view = std::move(same)};
  }
  if (std::shared_ptr<View> other = request ? nullptr : find(shows_it)) {
    return {.view = std::move(other), .is_foreign = true};
  }
  Borrowed borrowed = borrow(reader);
  return {.view = std::move(borrowed.view),
          .loan = request
                      ? borrowed.source->lend(
                            {.key = key_of_path(object.key), .version = object.version, .size = object.size},
                            *request)
                      : nullptr,
          .reaches_source = request.has_value()};
}

std::shared_ptr<View> Accesses::to_list(const Reader& reader, const std::string& prefix) {
  return find([&](View& view) {
    return is_readers(view, reader) && prefix.starts_with(view.root()) && view.catalog().shares_listings();
  });
}

std::shared_ptr<View> Accesses::find(const std::function<bool(View&)>& suits) {
  MutexLock lock(mutex_);
  const std::list<std::weak_ptr<View>> views = views_;
  lock.unlock();  // This may turn out to be a view's last user, and its end takes a moment.
  for (const std::weak_ptr<View>& weak : views) {
    if (std::shared_ptr<View> view = weak.lock();
        view && view->peers() != nullptr && suits(*view) && !view->source().health().in_outage()) {
      return view;
    }
  }
  return nullptr;
}

Accesses::Borrowed Accesses::borrow(const Reader& reader) {
  const std::string key = reader.origin + '\0' + reader.principal;
  const MutexLock lock(mutex_);
  if (const Borrowed* known = borrowed_.find(key)) {
    return *known;
  }
  const Environment environment = current_environment();
  const std::string ca_file = variable(environment, {"AWS_CA_BUNDLE"});
  auto source = std::make_unique<PresignedSource>(HttpClient::Options{
      .ca_file = ca_file.empty() ? ca_file_in(environment) : ca_file, .environment = environment});
  Borrowed borrowed{.source = source.get()};
  borrowed.view = std::make_shared<View>(
      cache_,
      OpenedSource{.identity = {.origin = reader.origin, .principal = reader.principal},
                   .source = std::move(source)},
      View::Options{.resilience = {.patience = kBorrowedPatience}});
  return borrowed_.put(key, std::move(borrowed));
}

}  // namespace feedline::cluster
