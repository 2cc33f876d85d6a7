// Turns a source's pages of keys into listings. Prefixes are paths, so the source must come from
// `with_escaped_names`.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "metadata/listing.h"

namespace feedline {

/// A larger folder can't be listed. Its entries can still be opened by name.
inline constexpr std::size_t kMaxFolderEntries = 100'000'000;

struct FolderListOptions {
  /// Takes the pages of a large listing. If null, they stay in memory.
  ListingFiles* files = nullptr;

  /// A huge folder is split into up to this many ranges of names, which are listed in parallel.
  std::size_t max_ranges = 32;

  /// Called after each page but the last. The listing is abandoned once it has as many entries as this
  /// returns.
  std::function<std::uint64_t()> entry_limit = [] { return kMaxFolderEntries + 1; };
};

/// Lists one folder. Nothing if the listing was abandoned.
Result<std::optional<Listing>> list_folder(Source& source, const std::string& prefix,
                                           const FolderListOptions& options, const Cancel& cancel);

/// Lists the folder `first` and as many of its later siblings, with all beneath them, as fit one recursive
/// page. The result has, by prefix, the folders that the page showed whole.
Result<std::map<std::string, ListingPage>> list_siblings(Source& source, const std::string& first,
                                                         const Cancel& cancel);

/// The folder's entries whose keys begin with `start`, from one request, and without their stored modes and
/// times. Nothing if there are more than `limit`, or if the source can't list them by themselves.
Result<std::optional<ListingPage>> list_names_starting_with(Source& source, const std::string& prefix,
                                                            const std::string& start, unsigned limit,
                                                            const Cancel& cancel);

}  // namespace feedline
