// This folder shows the whole Hugging Face Hub in the layout of its clients' cache (here), so that they find
// every file already there:
//
//   models--OWNER--NAME/refs/REF                a branch or a tag, whose content is its commit
//                       snapshots/COMMIT/PATH   the repository's files
//                       .no_exist/COMMIT/PATH   an empty file for each that the commit lacks
//                       trees/COMMIT.json       the commit's listing
//
// Repositories finds the commits, and opens a view for each snapshot. All other names are in a ScratchTree,
// where they are generated as they are looked up, and where the clients may write their own.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace feedline::hub_cache {

inline constexpr const char* kRefsFolder = "refs";
inline constexpr const char* kSnapshotsFolder = "snapshots";
inline constexpr const char* kAbsentFolder = ".no_exist";
inline constexpr const char* kTreesFolder = "trees";

/// A client makes the folder `blobs` even if it downloads nothing, which a read-only volume would refuse.
inline constexpr std::array kRepositoryFolders{kRefsFolder, kSnapshotsFolder, kAbsentFolder, kTreesFolder,
                                               "blobs"};

/// What a path below the top of the mount stands for.
struct CachePath {
  enum class Kind : std::uint8_t {
    other,       ///< Only a client can have made it.
    repository,  ///< A repository's own folder.
    folder,      ///< One of kRepositoryFolders, which `rest` names.
    ref,         ///< `rest` is a branch or a tag, or its first parts.
    snapshot,    ///< `rest` is a path in the commit, or empty.
    absence,     ///< The same beneath `.no_exist`.
    tree,
  };

  Kind kind = Kind::other;
  std::string repository;  ///< As in an hf:// address.
  std::string commit;
  std::string rest;
};

CachePath parse_cache_path(std::string_view path);

}  // namespace feedline::hub_cache
