// Turns a source's pages of keys into listings. Prefixes are paths, so the source must come from
// `with_escaped_names`.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "metadata/listing.h"

namespace feedline {

/// A larger folder can't be listed. Its entries can still be opened by name.
inline constexpr std::size_t kMaxFolderEntries = 5'000'000;

/// Lists one folder. A huge folder is split into ranges of names, which are listed in parallel.
/// `on_multiple_pages` is called when the folder turns out to have more than one page.
Result<Listing> list_folder(Source& source, const std::string& prefix,
                            const std::function<void()>& on_multiple_pages, const Cancel& cancel);

/// Lists the folder `first` and as many of its later siblings, with all beneath them, as fit one recursive
/// page. The result has, by prefix, the folders that the page showed whole.
Result<std::map<std::string, Listing>> list_siblings(Source& source, const std::string& first,
                                                     const Cancel& cancel);

/// Returns the entry that a listing would have for `name`, without listing the folder.
Result<std::optional<ListingEntry>> probe_entry(Source& source, const std::string& prefix,
                                                const std::string& name, const Cancel& cancel);

}  // namespace feedline
