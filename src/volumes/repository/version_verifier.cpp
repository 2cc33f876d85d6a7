#include "volumes/repository/version_verifier.h"

#include <ranges>

namespace feedline::volume {
namespace {

constexpr std::size_t kMaxFilesNamed = 5;

/// The paths of the files that have a piece which is not `intact`.
Result<std::vector<std::string>> damaged_files(const VolumeIndex& index, const std::vector<char>& intact) {
  std::vector<std::string> paths;
  for (std::vector<std::pair<Nid, std::string>> pending{{index.root(), ""}}; !pending.empty();) {
    const auto [id, path] = std::move(pending.back());
    pending.pop_back();
    const VolumeIndex::InodeView inode = FL_TRY(index.read_inode(id));
    const auto add_child = [&](const VolumeIndex::FolderEntry& entry) {
      if (entry.name != "." && entry.name != "..") {
        pending.emplace_back(entry.id, join_path(path, entry.name));
      }
      return true;
    };
    FL_TRY(inode.is_folder() ? index.list(inode, 0, add_child) : Result<>());
    for (std::uint64_t chunk = 0; chunk < inode.piece_count(); ++chunk) {
      if (intact[FL_TRY(index.piece_of(inode, chunk))] == 0) {
        paths.push_back(path);
        break;
      }
    }
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

Result<> VersionVerifier::check(const OpenVersion& opened, JobProgress& progress, const Cancel& cancel) {
  const VolumeIndex& index = *opened.index;
  progress.bytes += padded_bytes_of(index.pieces());
  progress.totals_known = true;
  std::vector<char> intact(index.pieces().size());
  const PieceRunSink compare = [&](std::span<const Piece> run, std::string_view blocks) {
    for (const Piece& piece : run) {
      const std::string_view bytes = bytes_in_run(piece, run, blocks);
      intact[&piece - index.pieces().data()] =
          is_intact(piece, bytes) && hash_content(bytes) == piece.hash ? 1 : 0;
    }
    return Result<>();
  };
  FL_TRY(parallel_for(index.packs().size(), kMaxConcurrentPacks, [&](std::size_t number) {
    const Pack& pack = index.packs()[number];
    const std::span<const Piece> pieces = index.pieces_in(pack);
    Result<> read;
    if (last_intact_ && std::ranges::all_of(pieces, [&](const Piece& piece) {
          return last_intact_->has_piece(index.segments()[pack.segment], piece);
        })) {
      std::fill_n(&intact[pack.first_piece], pieces.size(), 1);
    } else {
      read =
          read_pieces(opened.primary, index, pack, pieces, Repository::ReadFrom::repository, compare, cancel);
    }
    progress.done_bytes += padded_bytes_of(pieces);
    // The pieces of a pack that is missing or cut short stay marked as damaged.
    return failed_as(read, ErrorKind::not_found) || failed_as(read, ErrorKind::stale) ? Result<>() : read;
  }));
  if (!std::ranges::contains(intact, 0)) {
    last_intact_ = opened.index;
    return {};
  }
  const std::vector<std::string> paths = FL_TRY(damaged_files(index, intact));
  std::string names;
  for (const std::string& path : paths | std::views::take(kMaxFilesNamed)) {
    names += (names.empty() ? "" : ", ") + printable(path);
  }
  return fail(ErrorKind::failed,
              "a damaged or missing pack has spoilt {}: {}{}. Restore the store, or delete the volume and "
              "create it again",
              count_of(paths.size(), "file"), names, paths.size() > kMaxFilesNamed ? ", ..." : "");
}

}  // namespace feedline::volume
