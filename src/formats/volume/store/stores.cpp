#include "formats/volume/store/stores.h"

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "formats/volume/store/arrival.h"
#include "formats/volume/store/disk.h"

namespace feedline::volume {
namespace {

/// Two builds, with two windows each, take half of the daemon's memory.
constexpr std::uint64_t kBuildsAtOnce = 2;
constexpr std::uint64_t kWindowShare = 8;

/// With a copy to fall back on, a store is given only so long.
constexpr Duration kCopyAnswersAfter = 1s;

/// A new version shares nearly all that it shares at all with the last few.
constexpr std::size_t kVersionsCompared = 4;

/// The indexes of a folder that no version or hold names.
Result<std::set<BuildId>> unnamed_indexes(const Shelf& local) {
  std::set<BuildId> builds;
  for (const std::string& name : FL_TRY(local.depot().list(local.prefix() + "indexes/", never_cancel))) {
    builds.insert(parse_build(name).value_or(0));
  }
  for (const Version& version : FL_TRY(local.versions(never_cancel))) {
    builds.erase(version.build);
  }
  for (const Hold& hold : FL_TRY(local.holds(never_cancel))) {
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

Stores::Stores(Cache& cache, std::uint64_t memory, OpenView open_view)
    : folder_(cache.folder() + "/volumes"),
      window_(std::max(memory / kWindowShare, kPackBytes)),
      open_view_(std::move(open_view)),
      allowance_(cache, folder_),
      builders_(kBuildsAtOnce) {
  note_leftovers();
}

Result<std::shared_ptr<Depot>> Stores::open(const Place& store) {
  if (store.is_own()) {
    return open_folder(folder_ + "/local");
  }
  return std::make_shared<Depot>(store.address, FL_TRY(open_view_(store)));
}

std::vector<std::string> Stores::own_folders() const {
  std::vector<std::string> folders{folder_ + "/local"};
  folders.append_range(children_of(folder_ + "/copies"));
  return folders;
}

Shelf Stores::local_of(const Shelf& shelf) {
  return shelf.depot().is_in_place()
             ? shelf
             : Shelf(open_folder(folder_ + "/copies/" + shelf.depot().id()), shelf.prefix());
}

Result<Version> Stores::find(const Shelf& shelf, std::uint32_t number, const Cancel& cancel) {
  const auto ask = [&](const Cancel& stop) { return shelf.version(number, stop); };
  if (shelf.depot().is_in_place()) {
    return promptly(cancel, ask);
  }
  const Shelf copy = local_of(shelf);
  const std::string mark =
      "readers/" + name_of(hash_content(shelf.prefix() + shelf.depot().identity().principal));
  const bool is_accepted = FL_TRY(copy.depot().has(mark, cancel));
  Result<Version> copied = copy.version(number, cancel);
  Result<Version> found =
      is_accepted && copied ? promptly(cancel, ask, kCopyAnswersAfter) : promptly(cancel, ask);
  if (found && !is_accepted) {
    FL_TRY(copy.depot().replace(mark, "", cancel));
  }
  return !found && is_outage(found.error()) && is_accepted && copied ? copied : found;
}

Result<Edition> Stores::open(const Shelf& shelf, const Version& version, const Cancel& cancel) {
  const Shelf local = local_of(shelf);
  return Edition{.home = shelf,
                 .local = local,
                 .version = version,
                 .index = FL_TRY(indexes_.open(shelf, local, version, cancel))};
}

Result<Edition> Stores::open_afresh(const Shelf& shelf, const Version& version, const Cancel& cancel) {
  Digest digest(Digest::Kind::sha256);
  const auto add = [&](std::string_view bytes) {
    digest.add(bytes);
    return Result<>();
  };
  FL_TRY(shelf.depot().stream(shelf.index_key(version.build), 0, version.index_bytes, Depot::Via::store, add,
                              cancel));
  if (to_hex(digest.finish()) != version.index_digest) {
    return damaged_index("its SHA-256 is not the one that was published");
  }
  return open(shelf, version, cancel);
}

Result<std::uint64_t> Stores::bring(const Edition& edition, Trust trust, Tally& tally, const Cancel& cancel) {
  if (!edition.is_copied()) {
    return edition.check_here().transform([] { return std::uint64_t{0}; });
  }
  const Turns::Turn turn = FL_TRY(turns_.take(edition.local.id(), cancel));
  std::vector<Indexes::Handle> whole;
  if (trust == Trust::what_is_whole) {
    if (edition.check_here() && edition.check_changed_files(cancel)) {
      return 0;
    }
    const std::vector<Version> copied = edition.local.versions(cancel).value_or({});
    for (const Version& version : copied | std::views::reverse | std::views::take(kVersionsCompared)) {
      const Result<Edition> other = open(edition.local, version, cancel);
      if (other && other->check_here() && other->check_changed_files(cancel)) {
        whole.push_back(other->index);
      }
    }
  }
  Result<std::uint64_t> fetched = volume::bring(edition, whole, allowance_, tally, cancel);
  allowance_.measure();
  return fetched;
}

Result<Swept> Stores::drop_copy(const Shelf& shelf, std::uint32_t number, const Cancel& cancel) {
  if (shelf.depot().is_in_place()) {
    return Swept();
  }
  const Shelf copy = local_of(shelf);
  {
    const Turns::Turn turn = FL_TRY(turns_.take(copy.id(), cancel));
    for (const std::uint32_t copied : FL_TRY(copy.numbers(cancel)).published) {
      FL_TRY(number == 0 || number == copied ? copy.depot().remove(copy.version_key(copied), cancel)
                                             : Result<>());
    }
    for (const Hold& hold : FL_TRY(copy.holds(cancel))) {
      FL_TRY(copy.release(hold, cancel));
    }
  }
  shelf.depot().forget(std::string(trim(shelf.prefix(), "/")));
  const Swept swept = FL_TRY(sweep_copy(copy, cancel));
  sweep_later(copy, swept);
  return Swept(swept);
}

Result<Swept> Stores::sweep(const Shelf& shelf, const Cancel& cancel) {
  const Shelf local = local_of(shelf);
  const bool is_copied = !shelf.depot().is_in_place();
  FL_TRY(is_copied ? sweep_copy(local, cancel) : Swept());
  const Swept swept =
      FL_TRY(sweep_one(shelf, is_copied ? FL_TRY(unnamed_indexes(local)) : std::set<BuildId>(), cancel));
  FL_TRY(is_copied ? sweep_copy(local, cancel) : Swept());  // Of the indexes that were fetched to be read.
  sweep_later(shelf, swept);
  return Swept(swept);
}

Result<Swept> Stores::sweep_copy(const Shelf& copy, const Cancel& cancel) {
  const Turns::Turn turn = FL_TRY(turns_.take(copy.id(), cancel));
  return sweep_one(copy, {}, cancel);
}

Result<Swept> Stores::sweep_one(const Shelf& shelf, const std::set<BuildId>& mounted, const Cancel& cancel) {
  const std::vector<Version> versions = FL_TRY(shelf.versions(cancel));
  const auto open_index = [&](BuildId build) {
    const auto version = std::ranges::find(versions, build, &Version::build);
    return indexes_.open(shelf, local_of(shelf),
                         version != versions.end() ? *version : Version{.build = build}, cancel);
  };
  Result<Swept> swept = volume::sweep(shelf, mounted, open_index, cancel);
  allowance_.measure();
  return swept;
}

void Stores::sweep_later(const Shelf& shelf, Swept swept) {
  const MutexLock lock(mutex_);
  if (swept.has_mounted) {
    untidy_.insert_or_assign(shelf.id(), shelf);
  } else {
    untidy_.erase(shelf.id());
  }
}

void Stores::tidy(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const std::map<std::string, Shelf> shelves = untidy_;
  lock.unlock();
  for (const auto& [id, shelf] : shelves) {
    const Shelf local = local_of(shelf);
    const std::set<BuildId> kept = unnamed_indexes(local).value_or({});
    if (!kept.empty() &&
        std::ranges::all_of(kept, [&](BuildId build) { return is_open(local.index_path(build)); })) {
      continue;
    }
    const Result<Swept> swept = kept.empty() && shelf.depot().is_in_place() ? Swept()
                                : is_copy(shelf)                            ? sweep_copy(shelf, cancel)
                                                                            : sweep(shelf, cancel);
    if (!swept) {
      log::warning("cannot free what is left of {}: {}", shelf.prefix(), swept.error().message);
    }
    sweep_later(shelf, swept.value_or({}));
  }
}

/// The last worker may have been waiting for a mount to end.
void Stores::note_leftovers() {
  for (const std::string& path : own_folders()) {
    const auto depot = open_folder(path);
    for (const char* kind : {"volumes", "layers"}) {
      for (const std::filesystem::path& name : children_of(path + '/' + kind)) {
        sweep_later(Shelf(depot, format_text("{}/{}/", kind, name.filename().native())),
                    {.has_mounted = true});
      }
    }
  }
}

}  // namespace feedline::volume
