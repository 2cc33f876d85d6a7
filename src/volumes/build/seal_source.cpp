#include "volumes/build/seal_source.h"

#include <climits>
#include <numeric>

#include "base/packing.h"
#include "crypto/hash.h"
#include "metadata/folder_attributes.h"
#include "read/bulk_fetch.h"

namespace feedline::volume {
namespace {

/// Enough queued small files to occupy every connection.
constexpr std::size_t kMaxSteps = 4096;

std::uint64_t fingerprint_of(const std::string& path, const ListingEntry& entry) {
  // A folder's time is left out, since even a temporary file changes it.
  const bool is_folder = entry.kind == EntryKind::folder;
  return hash64(path + '\0' + (is_folder ? "" : entry.version) +
                pack(entry.kind, entry.mode, is_folder ? 0 : entry.modified.time_since_epoch().count()));
}

InodeStat inode_of(const ListingEntry& entry) {
  const bool is_folder = entry.kind == EntryKind::folder;
  const mode_t default_mode = is_folder ? kDefaultFolderMode : kRegularFileMode;
  const mode_t permissions = (entry.mode & kModeGiven) != 0 ? entry.mode & ACCESSPERMS : default_mode;
  const timespec time =
      as_timespec(is_folder && entry.modified == WallTime() ? WallClock::now() : entry.modified);
  return {.mode = entry.kind == EntryKind::link ? S_IFLNK | ACCESSPERMS
                                                : (is_folder ? S_IFDIR : S_IFREG) | permissions,
          .nanoseconds = static_cast<std::uint32_t>(time.tv_nsec),
          .seconds = time.tv_sec,
          .size = is_folder ? 0 : entry.size};
}

/// The response to one request, cut into pieces.
struct FetchedPieces {
  std::vector<std::string> bytes;
  std::vector<Piece> pieces;
  Promise<Result<>> result;
};

class Sealer {
 public:
  Sealer(const SealJob& job, const Cancel& cancel) : job_(job), cancel_(cancel) {}
  Sealer(Sealer&&) = delete;
  ~Sealer() { *ended_ = true; }

  Result<std::uint64_t> run() {
    std::optional<VolumeIndex::InodeView> base_root;
    if (job_.base != nullptr) {
      base_root = FL_TRY(job_.base->read_inode(job_.base->root()));
    }
    FL_TRY(add_folder("", {.kind = EntryKind::folder}, base_root));
    while (!steps_.empty()) {
      FL_TRY(run_next_step());
    }
    return std::uint64_t{fingerprint_};
  }

 private:
  /// A deferred write to the packer or the index. Steps run in the order of the walk, which is ahead of them.
  /// Many requests are therefore in flight while the oldest step waits for its bytes.
  struct Step {
    std::uint64_t bytes = 0;  // The memory that it holds until it has run.
    std::move_only_function<Result<>()> run;
  };

  Result<> add_folder(const std::string& prefix, const ListingEntry& folder,
                      const std::optional<VolumeIndex::InodeView>& in_base) {
    const ListingPage listing = FL_TRY(job_.walker.visit_and_read(job_.root + prefix, cancel_));
    std::vector<std::uint32_t> order(listing.size());
    std::ranges::iota(order, 0);
    std::ranges::sort(order, {}, [&](std::uint32_t index) { return listing.name_at(index); });
    std::vector<IndexWriter::Child> children;
    children.reserve(order.size());
    for (const std::uint32_t index : order) {
      const ListingEntry entry = listing.at(index);
      children.push_back({.name = entry.name, .type = inode_of(entry).type()});
    }
    const std::uint64_t names_bytes = children.size() * sizeof(IndexWriter::Child);
    FL_TRY(
        enqueue_step(names_bytes, [this, inode = inode_of(folder), children = std::move(children)] mutable {
          return job_.writer.enter_folder(inode, "", std::move(children));
        }));
    for (const std::uint32_t index : order) {
      const ListingEntry entry = listing.at(index);
      const auto child_in_base = in_base ? FL_TRY(job_.base->find(*in_base, entry.name)) : std::nullopt;
      fingerprint_ += fingerprint_of(prefix + entry.name, entry);
      FL_TRY(entry.kind == EntryKind::folder ? add_folder(prefix + entry.name + '/', entry, child_in_base)
                                             : add_file(prefix, entry, child_in_base));
    }
    return enqueue_step(0, [this] { return job_.writer.leave_folder(); });
  }

  Result<> add_file(const std::string& prefix, const ListingEntry& entry,
                    std::optional<VolumeIndex::InodeView> in_base) {
    const Object object = object_for(job_.origin, job_.root + prefix, entry);
    const InodeStat inode = inode_of(entry);
    const std::uint64_t stamp = hash64(object.id());
    if (in_base && (job_.base->stamp_of(in_base->id) != stamp || in_base->size != entry.size)) {
      in_base.reset();
    }
    if (entry.kind == EntryKind::link || entry.size <= kInlineBytes) {
      return add_inline(object, inode, stamp, in_base);
    }
    const auto find_piece = [&](std::uint64_t chunk) {
      return (in_base ? job_.packer.find_in_base(*in_base, chunk) : std::nullopt).or_else([&] {
        return job_.packer.find_resumed(hash64(pack(chunk), stamp));
      });
    };
    for (std::uint64_t chunk = 0; chunk < object.chunks();) {
      if (const std::optional<std::uint32_t> number = find_piece(chunk)) {
        FL_TRY(reuse_piece(*number, object.bytes_in(chunk++)));
        continue;
      }
      ChunkRange run{.first = chunk++, .count = 1};
      for (; chunk < object.chunks() && run.count < kChunksPerGroup && !find_piece(chunk); ++chunk) {
        ++run.count;
      }
      FL_TRY(add_pieces(object, run, stamp));
    }
    return enqueue_step(0, [this, inode, stamp] -> Result<> {
      return job_.writer.add_stamp(FL_TRY(job_.writer.add(inode, "", std::exchange(chunks_, {}))), stamp);
    });
  }

  Result<> add_inline(const Object& object, const InodeStat& inode, std::uint64_t stamp,
                      const std::optional<VolumeIndex::InodeView>& in_base) {
    if (inode.type() == S_IFLNK && (object.size == 0 || object.size >= PATH_MAX)) {
      return fail(ErrorKind::failed, "the link {} has no target, or too long a one", printable(object.key));
    }
    const bool is_known = in_base || object.size == 0;
    const std::shared_ptr<FetchedPieces> fetched = is_known ? nullptr : FL_TRY(fetch(object, {.count = 1}));
    const std::string_view reused = in_base ? in_base->content : "";
    return enqueue_step(object.size, [this, inode, stamp, fetched, reused] -> Result<> {
      FL_TRY(fetched ? await(*fetched) : Result<>());
      job_.progress.done_bytes += inode.size;
      const Nid id = FL_TRY(job_.writer.add(inode, "", fetched ? fetched->bytes.front() : reused));
      return job_.writer.add_stamp(id, stamp);
    });
  }

  Result<> reuse_piece(std::uint32_t number, std::uint64_t bytes) {
    return enqueue_step(0, [this, number, bytes] -> Result<> {
      chunks_.push_back(FL_TRY(job_.packer.reuse(number)));
      job_.progress.done_bytes += bytes;
      return {};
    });
  }

  Result<> add_pieces(const Object& object, ChunkRange run, std::uint64_t stamp) {
    const std::shared_ptr<FetchedPieces> fetched = FL_TRY(fetch(object, run));
    return enqueue_step(object.bytes_in(run.first, run.count), [this, run, stamp, fetched] -> Result<> {
      FL_TRY(await(*fetched));
      for (std::uint64_t index = 0; index < run.count; ++index) {
        chunks_.push_back(FL_TRY(job_.packer.add(fetched->pieces[index], fetched->bytes[index],
                                                 hash64(pack(run.first + index), stamp))));
        job_.progress.done_bytes += fetched->bytes[index].size();
      }
      return {};
    });
  }

  /// Starts a request, which may outlive this sealer and so must not refer to it.
  Result<std::shared_ptr<FetchedPieces>> fetch(const Object& object, ChunkRange run) {
    auto fetched = std::make_shared<FetchedPieces>();
    const auto request = [&source = job_.source, &counters = job_.counters, object, run, fetched,
                          ended = ended_] {
      fetched->result.set_value(
          read_chunks(source, counters, object, run, *fetched, [&] { return ended->load(); }));
    };
    if (!job_.scheduler.submit(Priority::requested, request_weight(object.bytes_in(run.first, run.count)),
                               request, cancel_)) {
      return cancelled();
    }
    return fetched;
  }

  static Result<> read_chunks(Source& source, CacheCounters& counters, const Object& object, ChunkRange run,
                              FetchedPieces& out, const Cancel& cancel) {
    const auto cut_into_pieces = [&](std::string_view bytes) {
      counters.fetched_bytes += bytes.size();
      while (!bytes.empty()) {
        const std::uint64_t size = object.bytes_in(run.first + out.pieces.size());
        out.bytes.resize(out.pieces.size() + 1);
        std::string& piece = out.bytes.back();
        piece.reserve(size);
        const std::string_view part = bytes.substr(0, size - piece.size());
        bytes.remove_prefix(part.size());
        if (piece.append(part).size() == size) {
          out.pieces.push_back(describe_piece(piece));
        }
      }
      return Result<>();
    };
    const ReadRequest request{.key = object.key,
                              .version = object.version,
                              .size = object.size,
                              .offset = run.first * kPieceBytes,
                              .length = object.bytes_in(run.first, run.count)};
    FL_TRY(cancel() ? cancelled() : Result<>());
    return source.read(request, cut_into_pieces, cancel).transform_error(with_context(printable(object.key)));
  }

  Result<> await(FetchedPieces& fetched) { return fetched.result.wait(cancel_).value_or(cancelled()); }

  Result<> enqueue_step(std::uint64_t bytes, std::move_only_function<Result<>()> step) {
    steps_.push_back({.bytes = bytes, .run = std::move(step)});
    queued_bytes_ += bytes;
    while (steps_.size() > kMaxSteps || queued_bytes_ > job_.window) {
      FL_TRY(run_next_step());
    }
    return {};
  }

  Result<> run_next_step() {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    queued_bytes_ -= step.bytes;
    return step.run();
  }

  static_assert(kPieceBytes == kChunkBytes);

  const SealJob job_;
  const Cancel& cancel_;
  const std::shared_ptr<std::atomic<bool>> ended_ = std::make_shared<std::atomic<bool>>();
  std::deque<Step> steps_;
  std::uint64_t queued_bytes_ = 0;
  std::vector<erofs::ChunkIndex> chunks_;  // Of the file whose steps are running.
  std::uint64_t fingerprint_ = 0;
};

}  // namespace

Result<std::uint64_t> scan_source(TreeWalker& walker, const std::string& root, JobProgress& progress,
                                  const Cancel& cancel) {
  std::uint64_t fingerprint = 0;
  for (std::vector<std::string> folders{""}; !folders.empty();) {
    const std::string prefix = std::move(folders.back());
    folders.pop_back();
    const ListingPage listing = FL_TRY(walker.visit_and_read(root + prefix, cancel));
    for (std::size_t index = 0; index < listing.size(); ++index) {
      const ListingEntry entry = listing.at(index);
      fingerprint += fingerprint_of(prefix + entry.name, entry);
      if (entry.kind == EntryKind::folder) {
        folders.push_back(prefix + entry.name + '/');
      } else {
        ++progress.files;
        progress.bytes += entry.size;
      }
    }
  }
  progress.totals_known = true;
  return fingerprint;
}

Result<std::uint64_t> seal_source(const SealJob& job, const Cancel& cancel) {
  return Sealer(job, cancel).run();
}

}  // namespace feedline::volume
