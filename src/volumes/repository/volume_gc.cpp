#include "volumes/repository/volume_gc.h"

#include <fcntl.h>
#include <unistd.h>

#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

constexpr std::size_t kMaxConcurrentRemovals = 32;

/// The parts of a segment that live indexes use.
struct LiveData {
  std::vector<bool> blocks;
  std::set<std::string> packs;
};

class GarbageCollector {
 public:
  GarbageCollector(const VolumeStorage& storage, const Cancel& cancel)
      : storage_(storage), repository_(storage.repository()), cancel_(cancel) {}

  Result<GcResult> run(const std::set<BuildId>& mounted, const OpenIndex& open) {
    const std::vector<std::string> segments = FL_TRY(storage_.list("data/", cancel_));
    const std::vector<std::string> indexes = FL_TRY(storage_.list("indexes/", cancel_));
    FL_TRY(read_holds());
    for (const VersionRecord& version : FL_TRY(storage_.versions(cancel_))) {
      live_.insert(version.build);
    }
    FL_TRY(read_holds());  // For a build whose base was deleted while the versions were being read.

    GcResult gc;
    for (const std::string& name : indexes) {
      const BuildId build = parse_build_id(name).value_or(0);
      if (!live_.contains(build) && !building_.contains(build) &&
          (mounted.contains(build) || !FL_TRY(remove_index(name))) && name == name_of(build)) {
        live_.insert(build);
        gc.has_mounted = true;
      }
    }
    for (const BuildId build : live_) {
      FL_TRY(mark_live_data(build, open));
    }
    for (const std::string& name : segments) {
      const std::optional<BuildId> segment = parse_build_id(trim(name, "/"));
      FL_TRY(segment && !building_.contains(*segment) ? trim_segment(*segment) : Result<>());
    }
    gc.is_empty = live_.empty() && building_.empty();
    if (gc.is_empty && repository_.is_folder()) {
      for (const char* folder : {"data", "indexes", "holds", "versions", ""}) {
        ::rmdir(repository_.path_of(storage_.prefix() + folder).c_str());
      }
    }
    return gc;
  }

 private:
  Result<> read_holds() {
    for (const BuildHold& hold : FL_TRY(storage_.holds(cancel_))) {
      if (hold.has_expired()) {
        FL_TRY(storage_.release_hold(hold, cancel_));
      } else {
        building_.insert(hold.build);
        held_.insert({hold.build, hold.base});
        live_.insert({hold.build, hold.base});
      }
    }
    return {};
  }

  Result<bool> remove_index(const std::string& name) {
    const std::string key = storage_.prefix() + "indexes/" + name;
    if (repository_.is_in_place()) {
      return remove_unless_open(repository_.path_of(key));
    }
    return repository_.remove(key, cancel_).transform([] { return true; });
  }

  Result<> mark_live_data(BuildId build, const OpenIndex& open) {
    if (held_.contains(build) && !FL_TRY(repository_.has(storage_.index_key(build), cancel_))) {
      return {};
    }
    const IndexPtr index = FL_TRY(open(build));
    for (const Pack& pack : index->packs()) {
      LiveData& needed = live_data_[index->segments()[pack.segment]];
      needed.packs.insert(repository_.is_folder() ? "" : name_of(pack.hash));
      for (const Piece& piece :
           repository_.is_in_place() ? index->pieces_in(pack) : std::span<const Piece>()) {
        needed.blocks.resize(std::max(needed.blocks.size(), piece.end() / kBlockBytes));
        std::fill_n(needed.blocks.begin() + piece.block, divide_up(piece.bytes, kBlockBytes), true);
      }
    }
    return {};
  }

  Result<> trim_segment(BuildId segment) {
    const LiveData& needed = live_data_[segment];
    const std::string key = storage_.segment_key(segment);
    if (!repository_.is_folder()) {
      const std::vector<std::string> packs = FL_TRY(repository_.list(key + '/', cancel_));
      return parallel_for(packs.size(), kMaxConcurrentRemovals, [&](std::size_t index) {
        return needed.packs.contains(packs[index]) ? Result<>()
                                                   : repository_.remove(key + '/' + packs[index], cancel_);
      });
    }
    if (needed.packs.empty()) {
      return repository_.remove(key, cancel_);
    }
    // Holes are punched only on a local disk. Another machine's mount would read them as zeros, and we can't
    // see such mounts.
    return repository_.is_in_place()
               ? punch_holes(FL_TRY(open_plain_file(repository_.path_of(key), O_WRONLY)), needed.blocks)
               : Result<>();
  }

  static Result<> punch_holes(const Fd& file, std::vector<bool> needed) {
    needed.resize(divide_up(size_of(file), kBlockBytes));
    for (auto to = needed.begin(); to != needed.end();) {
      const auto from = std::find(to, needed.end(), false);
      to = std::find(from, needed.end(), true);
      if (from != to &&
          ::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (from - needed.begin()) * off_t{kBlockBytes}, (to - from) * off_t{kBlockBytes}) != 0) {
        return fail_errno("cannot free a part of a data file");
      }
    }
    return {};
  }

  const VolumeStorage& storage_;
  Repository& repository_;
  const Cancel& cancel_;
  std::set<BuildId> building_;             // Unfinished builds, whose segments are left alone.
  std::set<BuildId> held_;                 // Those builds and their bases, which may have no index.
  std::set<BuildId> live_;                 // All builds whose indexes must stay usable.
  std::map<BuildId, LiveData> live_data_;  // By segment.
};

}  // namespace

Result<GcResult> collect_garbage(const VolumeStorage& storage, const std::set<BuildId>& mounted,
                                 const OpenIndex& open, const Cancel& cancel) {
  return GarbageCollector(storage, cancel).run(mounted, open);
}

}  // namespace feedline::volume
