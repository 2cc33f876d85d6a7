#include "volumes/repository/repositories.h"

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "volumes/repository/download_version.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

/// A window is an eighth of the daemon's memory, so two builds with two windows each take half.
constexpr std::uint64_t kMaxConcurrentBuilds = 2;
constexpr std::uint64_t kWindowsPerMemory = 8;

/// The timeout for a repository when there is a copy to fall back on.
constexpr Duration kTimeoutWithCopy = 1s;

/// A download looks for shared pieces in only this many recent versions, where nearly all sharing is found.
constexpr std::size_t kVersionsCompared = 4;

/// The local indexes that no version record and no hold refers to.
Result<std::set<BuildId>> unreferenced_indexes(const VolumeStorage& local) {
  std::set<BuildId> builds;
  for (const std::string& name : FL_TRY(local.list("indexes/", never_cancel))) {
    builds.insert(parse_build_id(name).value_or(0));
  }
  for (const VersionRecord& version : FL_TRY(local.versions(never_cancel))) {
    builds.erase(version.build);
  }
  for (const BuildHold& hold : FL_TRY(local.holds(never_cancel))) {
    builds.erase(hold.build);
    builds.erase(hold.base);
  }
  return builds;
}

std::vector<std::filesystem::path> children_of(const std::string& folder) {
  std::error_code missing;
  return std::filesystem::directory_iterator(folder, missing) |
         std::ranges::to<std::vector<std::filesystem::path>>();
}

}  // namespace

Repositories::Repositories(Cache& cache, std::uint64_t memory, OpenView open_view)
    : folder_(cache.folder() + "/volumes"),
      window_bytes_(std::max(memory / kWindowsPerMemory, kPackBytes)),
      open_view_(std::move(open_view)),
      quota_(folder_, {.disk_cache = cache.disk_cache(),
                       .used_bytes = cache.counters().volume_bytes,
                       .available_bytes = [&cache] { return cache.room_for_pins(); }}),
      build_slots_(kMaxConcurrentBuilds) {
  defer_gc_of_local_volumes();
}

Result<std::shared_ptr<Repository>> Repositories::open(const StorageLocation& location) {
  if (location.is_local()) {
    return open_folder(folder_ + "/local");
  }
  return std::make_shared<Repository>(location.address, FL_TRY(open_view_(location)));
}

std::vector<std::string> Repositories::local_folders() const {
  std::vector<std::string> folders{folder_ + "/local"};
  folders.append_range(children_of(folder_ + "/copies"));
  return folders;
}

VolumeStorage Repositories::local_of(const VolumeStorage& storage) {
  return storage.repository().is_in_place()
             ? storage
             : VolumeStorage(open_folder(folder_ + "/copies/" + storage.repository().id()), storage.prefix());
}

Result<VersionRecord> Repositories::find_version(const VolumeStorage& storage, std::uint32_t number,
                                                 const Cancel& cancel) {
  const auto request = [&](const Cancel& stop) { return storage.version(number, stop); };
  if (storage.repository().is_in_place()) {
    return with_short_timeout(cancel, request);
  }
  const VolumeStorage copy = local_of(storage);
  // An empty object in the copy records that the repository has accepted this principal.
  const std::string accepted_key =
      "readers/" + name_of(hash_content(storage.prefix() + storage.repository().identity().principal));
  const bool is_accepted = FL_TRY(copy.repository().has(accepted_key, cancel));
  Result<VersionRecord> copied = copy.version(number, cancel);
  Result<VersionRecord> found = is_accepted && copied ? with_short_timeout(cancel, request, kTimeoutWithCopy)
                                                      : with_short_timeout(cancel, request);
  if (found && !is_accepted) {
    FL_TRY(copy.repository().replace(accepted_key, "", cancel));
  }
  return !found && is_outage(found.error()) && is_accepted && copied ? copied : found;
}

Result<OpenVersion> Repositories::open(const VolumeStorage& storage, const VersionRecord& version,
                                       const Cancel& cancel) {
  const VolumeStorage local = local_of(storage);
  return OpenVersion{.primary = storage,
                     .local = local,
                     .version = version,
                     .index = FL_TRY(index_loader_.open(storage, local, version, cancel))};
}

Result<OpenVersion> Repositories::open_verified(const VolumeStorage& storage, const VersionRecord& version,
                                                const Cancel& cancel) {
  Digest digest(Digest::Algorithm::sha256);
  const auto add = [&](std::string_view bytes) {
    digest.add(bytes);
    return Result<>();
  };
  FL_TRY(storage.repository().stream(storage.index_key(version.build), 0, version.index_bytes,
                                     Repository::ReadFrom::repository, add, cancel));
  if (to_hex(digest.finish()) != version.index_digest) {
    return damaged_index("its SHA-256 is not the one that was published");
  }
  return open(storage, version, cancel);
}

Result<std::uint64_t> Repositories::download(const OpenVersion& opened, JobProgress& progress,
                                             const Cancel& cancel, Trust trust) {
  if (!opened.is_copied()) {
    return opened.check_complete().transform([] { return std::uint64_t{0}; });
  }
  const auto lock = FL_TRY(lock_volume(opened.local, cancel));
  std::vector<IndexPtr> complete;
  if (trust == Trust::complete_copies) {
    if (opened.check_complete() && opened.check_changed_files(cancel)) {
      return 0;
    }
    const std::vector<VersionRecord> copied = opened.local.versions(cancel).value_or({});
    for (const VersionRecord& version : copied | std::views::reverse | std::views::take(kVersionsCompared)) {
      const Result<OpenVersion> other = open(opened.local, version, cancel);
      if (other && other->check_complete() && other->check_changed_files(cancel)) {
        complete.push_back(other->index);
      }
    }
  }
  Result<std::uint64_t> fetched = download_version(opened, complete, quota_, progress, cancel);
  quota_.recount();
  return fetched;
}

Result<GcResult> Repositories::drop_copy(const VolumeStorage& storage, std::uint32_t number,
                                         const Cancel& cancel) {
  if (storage.repository().is_in_place()) {
    return GcResult();
  }
  storage.repository().evict(std::string(trim(storage.prefix(), "/")));
  return drop_from_copy(local_of(storage), number, cancel);
}

Result<GcResult> Repositories::drop_from_copy(const VolumeStorage& copy, std::uint32_t number,
                                              const Cancel& cancel) {
  {
    const auto lock = FL_TRY(lock_volume(copy, cancel));
    for (const std::uint32_t copied : FL_TRY(copy.version_numbers(cancel)).existing) {
      FL_TRY(number == 0 || number == copied ? copy.repository().remove(copy.version_key(copied), cancel)
                                             : Result<>());
    }
    FL_TRY(copy.release_holds(std::nullopt, cancel));
  }
  const GcResult gc = FL_TRY(collect_in_copy(copy, cancel));
  update_deferred_gc(copy, gc);
  return GcResult(gc);
}

Result<GcResult> Repositories::collect_garbage(const VolumeStorage& storage, const Cancel& cancel) {
  const VolumeStorage local = local_of(storage);
  const bool is_copied = !storage.repository().is_in_place();
  // After GC of the copy, its unreferenced indexes are exactly the mounted ones.
  FL_TRY(is_copied ? collect_in_copy(local, cancel) : GcResult());
  const GcResult gc = FL_TRY(
      collect_in(storage, is_copied ? FL_TRY(unreferenced_indexes(local)) : std::set<BuildId>(), cancel));
  FL_TRY(is_copied ? collect_in_copy(local, cancel) : GcResult());  // Frees the indexes that GC downloaded.
  update_deferred_gc(storage, gc);
  return GcResult(gc);
}

Result<GcResult> Repositories::collect_in_copy(const VolumeStorage& copy, const Cancel& cancel) {
  const auto lock = FL_TRY(lock_volume(copy, cancel));
  return collect_in(copy, {}, cancel);
}

Result<GcResult> Repositories::collect_in(const VolumeStorage& storage, const std::set<BuildId>& mounted,
                                          const Cancel& cancel) {
  const std::vector<VersionRecord> versions = FL_TRY(storage.versions(cancel));
  const auto open_index = [&](BuildId build) {
    const auto version = std::ranges::find(versions, build, &VersionRecord::build);
    return index_loader_.open(storage, local_of(storage),
                              version != versions.end() ? *version : VersionRecord{.build = build}, cancel);
  };
  Result<GcResult> gc = volume::collect_garbage(storage, mounted, open_index, cancel);
  quota_.recount();
  return gc;
}

void Repositories::update_deferred_gc(const VolumeStorage& storage, GcResult gc) {
  const MutexLock lock(mutex_);
  if (gc.has_mounted) {
    deferred_gc_.insert_or_assign(storage.id(), storage);
  } else {
    deferred_gc_.erase(storage.id());
  }
}

void Repositories::collect_deferred_garbage(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::map<std::string, VolumeStorage> deferred = deferred_gc_;
  lock.unlock();
  for (const auto& [id, storage] : deferred) {
    const VolumeStorage local = local_of(storage);
    const std::set<BuildId> unreferenced = unreferenced_indexes(local).value_or({});
    if (!unreferenced.empty() &&
        std::ranges::all_of(unreferenced, [&](BuildId build) { return is_open(local.index_path(build)); })) {
      continue;
    }
    const Result<GcResult> gc = unreferenced.empty() && storage.repository().is_in_place() ? GcResult()
                                : is_copy(storage) ? collect_in_copy(storage, cancel)
                                                   : collect_garbage(storage, cancel);
    if (!gc) {
      log::warning("cannot free what is left of {}: {}", storage.prefix(), gc.error().message);
    }
    update_deferred_gc(storage, gc.value_or({}));
  }
}

/// The previous worker may have deferred GC of any local volume until a mount ended.
void Repositories::defer_gc_of_local_volumes() {
  for (const std::string& path : local_folders()) {
    const auto repository = open_folder(path);
    for (const char* kind : {"volumes", "layers"}) {
      for (const std::filesystem::path& name : children_of(path + '/' + kind)) {
        update_deferred_gc(VolumeStorage(repository, format_text("{}/{}/", kind, name.filename().native())),
                           {.has_mounted = true});
      }
    }
  }
}

}  // namespace feedline::volume
