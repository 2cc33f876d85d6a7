#include "volumes/repository/open_version.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

/// The leading pieces that are adjacent and together fit kPieceBytes.
std::span<const Piece> first_run(std::span<const Piece> pieces) {
  std::size_t count = std::min<std::size_t>(1, pieces.size());
  while (count < pieces.size() && pieces[count].offset() == pieces[count - 1].end() &&
         pieces[count].end() - pieces.front().offset() <= kPieceBytes) {
    ++count;
  }
  return pieces.first(count);
}

WallTime time_of_last_change(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? from_timespec(status.st_ctim) : WallTime::max();
}

}  // namespace

KernelFiles OpenVersion::kernel_files() const {
  KernelFiles files{.index = local.index_path(version.build)};
  for (const BuildId segment : index->segments()) {
    files.data.push_back(local.segment_path(segment));
  }
  return files;
}

Result<> OpenVersion::check_complete() const {
  if (is_copied() && FL_TRY(local.version(version.number, never_cancel)).build != version.build) {
    return fail(ErrorKind::not_found, "the copy is of an earlier volume of this name");
  }
  for (std::uint32_t segment = 0; segment < index->segments().size(); ++segment) {
    const std::string path = local.segment_path(index->segments()[segment]);
    if (size_of(FL_TRY(open_plain_file(path, O_RDONLY))) < index->end_of(segment)) {
      return fail(ErrorKind::failed, "its data file {} is cut short", path);
    }
  }
  return {};
}

/// A version's record is written after its bytes were checked, so the record's ctime is the time of the last
/// check. On a read-only disk the check is skipped, since the files don't change and that time can't be
/// renewed.
Result<> OpenVersion::check_changed_files(const Cancel& cancel) const {
  const std::string record = local.repository().path_of(local.version_key(version.number));
  if (::access(record.c_str(), W_OK) != 0) {
    return {};
  }
  const WallTime checked = time_of_last_change(record);
  std::vector<bool> has_changed;
  for (const std::string& path : kernel_files().data) {
    has_changed.push_back(time_of_last_change(path) > checked);
  }
  if (!std::ranges::contains(has_changed, true)) {
    return {};
  }
  const PieceRunSink check = [](std::span<const Piece> run, std::string_view blocks) {
    return is_run_intact(run, blocks) ? Result<>() : fail(ErrorKind::failed, "a data file is damaged");
  };
  Result<> intact = parallel_for(index->packs().size(), kMaxConcurrentPacks, [&](std::size_t number) {
    const Pack& pack = index->packs()[number];
    return has_changed[pack.segment] ? read_pieces(local, *index, pack, index->pieces_in(pack),
                                                   Repository::ReadFrom::repository, check, cancel)
                                     : Result<>();
  });
  if (intact) {
    ::utimensat(AT_FDCWD, record.c_str(), nullptr, 0);
    wait_for_later_ctime();
  } else if (intact.error().kind != ErrorKind::cancelled) {
    log::warning("the kernel is not given {}: {}", local.repository().path_of(local.prefix()),
                 intact.error().message);
  }
  return intact;
}

bool is_run_intact(std::span<const Piece> run, std::string_view blocks) {
  return std::ranges::all_of(
      run, [&](const Piece& piece) { return is_intact(piece, bytes_in_run(piece, run, blocks)); });
}

std::uint64_t padded_bytes_of(std::span<const Piece> pieces) {
  return std::ranges::fold_left(pieces, std::uint64_t{0}, [](std::uint64_t sum, const Piece& piece) {
    return sum + piece.end() - piece.offset();
  });
}

Result<> read_pieces(const VolumeStorage& storage, const VolumeIndex& index, const Pack& pack,
                     std::span<const Piece> pieces, Repository::ReadFrom from, const PieceRunSink& sink,
                     const Cancel& cancel) {
  const BlockBuffer buffer(kPieceBytes);
  std::uint64_t position = pieces.front().offset();
  std::span<const Piece> run = first_run(pieces);
  const std::uint64_t length = pieces.back().end() - position;
  // Collects each run in the buffer, and skips the bytes between runs.
  const auto split_into_runs = [&](std::string_view bytes) -> Result<> {
    while (!bytes.empty() && !run.empty()) {
      const std::uint64_t start = run.front().offset();
      const std::uint64_t size = std::min(run.back().end() - start, kPieceBytes);
      const std::uint64_t count = position < start ? std::min(start - position, bytes.size())
                                                   : bytes.copy(buffer.data() + (position - start),
                                                                size - std::min(size, position - start));
      bytes.remove_prefix(count);
      position += count;
      if (position >= start + size) {
        FL_TRY(sink(run, {buffer.data(), size}));
        pieces = pieces.subspan(run.size());
        run = first_run(pieces);
      }
    }
    return {};
  };
  return storage.repository().stream(storage.pack_key(index.segments()[pack.segment], pack),
                                     position - (storage.repository().is_folder() ? 0 : pack.offset()),
                                     length, from, split_into_runs, cancel);
}

}  // namespace feedline::volume
