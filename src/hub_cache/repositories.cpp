#include "hub_cache/repositories.h"

#include "base/log.h"
#include "crypto/hash.h"
#include "sources/huggingface/hub_source.h"
#include "view/branch_checkout.h"

namespace feedline::hub_cache {
namespace {

/// A view has a few threads, and opening one again takes no request.
constexpr std::uint64_t kMaxRefViews = 64;

/// A client that finds nothing looks for the same name many times while it downloads.
constexpr Duration kAbsenceLifetime = 3s;
constexpr std::uint64_t kMaxAbsences = 4096;

/// This many of a commit's files show under which revision it is cached.
constexpr std::size_t kMaxSampledEntries = 2000;

/// The inode table stores a snapshot's revision in the place of a version.
constexpr std::size_t kMaxRevisionBytes = 255;

SourceAddress address_of(const std::string& repository, const std::string& revision) {
  return {.scheme = "hf", .bucket = repository + '@' + revision};
}

/// From the listings that this machine has. Nothing if it has none.
std::optional<std::uint64_t> cached_bytes_of(View& view) {
  if (!view.catalog().last_listing("").listing) {
    return std::nullopt;
  }
  std::uint64_t bytes = 0;
  std::size_t sampled = 0;
  for (std::deque<std::string> folders{""}; !folders.empty(); folders.pop_front()) {
    const TimedListing listed = view.catalog().last_listing(folders.front());
    if (!listed.listing) {
      continue;
    }
    for (Listing::Cursor cursor(*listed.listing);
         ++sampled < kMaxSampledEntries && cursor.advance().value_or(false);) {
      const ListingEntry entry = cursor.entry();
      if (entry.kind == EntryKind::folder) {
        folders.push_back(folders.front() + entry.name + '/');
      } else if (const auto record =
                     view.cache().disk_cache().find(object_for(view.origin(), folders.front(), entry))) {
        bytes += record->cached_bytes;
      }
    }
  }
  return bytes;
}

/// The branches and tags by their escaped names. None if the server doesn't list them, as a mirror may not.
Result<std::vector<ObjectInfo>> list_refs(View& view, const Cancel& cancel) {
  Result<ListPage> page = view.source().list({.prefix = BranchSource::kRefsPrefix}, cancel);
  if (!page) {
    return is_temporary(page.error()) ? std::unexpected(page.error()) : Result<std::vector<ObjectInfo>>();
  }
  for (ObjectInfo& ref : page->objects) {
    ref.key.erase(0, std::string_view(BranchSource::kRefsPrefix).size());
  }
  return std::move(page->objects);
}

std::vector<SourceAddress> addresses_in(const replay::Recordings& history) {
  std::vector<SourceAddress> addresses;
  for (const replay::Recording& load : history) {
    for (const replay::Step& step : load.steps) {
      if (const auto address = parse_address("hf://" + step.path); address && address->bucket.contains('@')) {
        addresses.push_back(*address);
      }
    }
  }
  return addresses;
}

}  // namespace

Repositories::Repositories(Cache& cache, SourceIdentity hub, OpenView open_view)
    : cache_(cache),
      hub_(std::move(hub)),
      history_key_(replay::RecordingKey::of(hub_, "")),
      open_view_(std::move(open_view)),
      absent_(kMaxAbsences),
      ref_views_(kMaxRefViews) {}

void Repositories::follow(std::string name, std::function<bool(const std::string&)> has_open_files) {
  follower_ = std::move(name);
  has_open_files_ = std::move(has_open_files);
}

Result<bool> Repositories::may_exist(const std::string& repository, const Cancel& cancel) {
  const auto ask = [&]() -> Result<std::string> {
    const std::shared_ptr<View> view = FL_TRY(view_of_ref(repository, hub::kDefaultBranch));
    const Result<> head = view->checkout()->update([&] { return view->in_outage() || cancel(); });
    if (failed_as(head, ErrorKind::denied)) {
      return std::unexpected(head.error());
    }
    return cancel() ? cancelled() : Result<std::string>(repository);
  };
  return !FL_TRY(unless_absent(repository, ask)).empty();
}

Result<std::string> Repositories::resolve_ref(const std::string& repository, const std::string& ref,
                                              const Cancel& cancel) {
  return unless_absent(repository + '@' + ref, [&]() -> Result<std::string> {
    const std::shared_ptr<View> view = FL_TRY(view_of_ref(repository, percent_encode(ref)));
    FL_TRY(view->checkout()->update(cancel));
    view->checkout()->record_read();
    return view->checkout()->commit();
  });
}

Result<bool> Repositories::has_refs_in(const std::string& repository, const std::string& folder,
                                       const Cancel& cancel) {
  const std::string start = percent_encode(folder + '/');
  const auto ask = [&]() -> Result<std::string> {
    const std::vector<ObjectInfo> refs =
        FL_TRY(list_refs(*FL_TRY(view_of_ref(repository, hub::kDefaultBranch)), cancel));
    const auto is_inside = [&](const ObjectInfo& ref) { return ref.key.starts_with(start); };
    return std::ranges::any_of(refs, is_inside) ? start : "";
  };
  return !FL_TRY(unless_absent(repository + '@' + folder + '/', ask)).empty();
}

void Repositories::refresh_ref(const std::string& repository, const std::string& ref) {
  if (const Result<std::shared_ptr<View>> view = view_of_ref(repository, percent_encode(ref))) {
    cache_.listings().expire((*view)->origin(), "", ListingCache::Scope::folder);
    (*view)->checkout()->release();
  }
}

Result<std::optional<Repositories::Snapshot>> Repositories::find_snapshot(const std::string& repository,
                                                                          const std::string& commit,
                                                                          const Cancel& cancel) {
  std::optional<Snapshot> snapshot;
  const auto ask = [&]() -> Result<std::string> {
    snapshot = FL_TRY(find_cached(repository, commit));
    if (!snapshot) {
      const std::string revision = FL_TRY(ask_for_revision(repository, commit, cancel));
      snapshot = {.revision = revision, .view = FL_TRY(open_snapshot(repository, revision, commit))};
    }
    FL_TRY(snapshot->view->catalog().list("", cancel));
    return commit;
  };
  return FL_TRY(unless_absent(repository + '@' + commit, ask)).empty() ? std::nullopt : snapshot;
}

Result<std::shared_ptr<View>> Repositories::open_snapshot(const std::string& repository,
                                                          const std::string& revision,
                                                          const std::string& commit) {
  const SourceAddress address = address_of(repository, revision);
  return open_view_(address, identity_of(address), commit);
}

/// Each revision is a recording of one step, so the recordings' limits and sharing apply.
void Repositories::record_load(const std::string& repository, const std::string& revision) {
  const std::string name = address_of(repository, revision).bucket;
  const replay::Recording load{.id = hash64(name),
                               .used = WallClock::now(),
                               .steps = {{.kind = replay::StepKind::listing, .path = name}}};
  if (cache_.recordings().add(history_key_.name, {load}) && cache_.cluster() != nullptr) {
    sharing_.spawn([this] { cache_.recordings().share(history_key_, never_cancel); });
  }
}

std::vector<SourceAddress> Repositories::recently_loaded(const Cancel& cancel) {
  return addresses_in(cache_.recordings().load_shared(history_key_, cancel));
}

SourceIdentity Repositories::identity_of(const SourceAddress& address) const {
  const auto [repository, revision] = split_revision(address.bucket);
  return {.origin = origin_of_revision(hub_.origin, repository, revision), .principal = hub_.principal};
}

Result<std::shared_ptr<View>> Repositories::view_of_ref(const std::string& repository,
                                                        const std::string& revision) {
  const SourceAddress address = address_of(repository, revision);
  const std::unique_lock lock(mutex_);
  if (const RefView* known = ref_views_.find(address.bucket)) {
    return known->view;
  }
  std::shared_ptr<View> view = FL_TRY(open_view_(address, identity_of(address), ""));
  if (has_open_files_) {
    view->checkout()->follow(follower_, std::bind_front(has_open_files_, repository));
  }
  return ref_views_.put(address.bucket, {.revision = revision, .view = std::move(view)}).view;
}

Result<std::optional<Repositories::Snapshot>> Repositories::find_cached(const std::string& repository,
                                                                        const std::string& commit) {
  std::vector<std::string> revisions{hub::kDefaultBranch};
  const auto add = [&](const std::string& revision) {
    if (!hub::is_commit_id(revision) && !std::ranges::contains(revisions, revision)) {
      revisions.push_back(revision);
    }
  };
  {
    const std::unique_lock lock(mutex_);
    ref_views_.for_each(repository + '@', [&](const RefView& ref) { add(ref.revision); });
  }
  for (const SourceAddress& address : addresses_in(cache_.recordings().load(history_key_.name))) {
    if (const auto [loaded, revision] = split_revision(address.bucket); loaded == repository) {
      add(revision);
    }
  }
  revisions.push_back(commit);

  std::optional<Snapshot> best;
  std::optional<std::uint64_t> most_bytes;
  for (const std::string& revision : revisions) {
    std::shared_ptr<View> view = FL_TRY(open_snapshot(repository, revision, commit));
    if (const auto bytes = cached_bytes_of(*view);
        bytes > most_bytes && revision.size() <= kMaxRevisionBytes) {
      best = {.revision = revision, .view = std::move(view)};
      most_bytes = bytes;
    }
  }
  return best;
}

Result<std::string> Repositories::ask_for_revision(const std::string& repository, const std::string& commit,
                                                   const Cancel& cancel) {
  const std::shared_ptr<View> main = FL_TRY(view_of_ref(repository, hub::kDefaultBranch));
  if (main->checkout()->commit() == commit) {
    return hub::kDefaultBranch;
  }
  // The client has just asked the Hub, so the branch may have moved since we did.
  const Result<ObjectInfo> head = main->source().stat(BranchSource::kHeadKey, cancel);
  if (head && head->version == commit) {
    return hub::kDefaultBranch;
  }
  if (!head && head.error().kind != ErrorKind::failed) {
    return std::unexpected(head.error());
  }
  for (const ObjectInfo& ref : FL_TRY(list_refs(*main, cancel))) {
    if (ref.version == commit && ref.key.size() <= kMaxRevisionBytes && !ref.key.starts_with('.')) {
      return ref.key;
    }
  }
  return commit;
}

Result<std::string> Repositories::unless_absent(const std::string& question,
                                                const std::function<Result<std::string>()>& ask) {
  if (absent_.find(question, kAbsenceLifetime)) {
    return "";
  }
  Result<std::string> answer = ask();
  if (!answer && !is_temporary(answer.error())) {
    log::info("{} is not shown: {}", printable("hf://" + question), answer.error().message);
    answer = "";
  }
  if (answer == "") {
    absent_.put(question, true);
  }
  return answer;
}

}  // namespace feedline::hub_cache
