#include "cluster/preload/preload_plan.h"

#include <algorithm>
#include <map>

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxExpandedFolders = 16;

/// The paths of a list are only looked up, so few are not worth a part.
constexpr std::size_t kMinPathsInPart = 1024;

}  // namespace

Result<> expand_trees(Catalog& catalog, PreloadSelection& selection, std::size_t wanted,
                      const Cancel& cancel) {
  std::vector<std::string>& trees = selection.trees;
  while (!trees.empty() && trees.size() < wanted &&
         selection.folders.size() + trees.size() <= kMaxExpandedFolders) {
    std::vector<std::vector<std::string>> subfolders(trees.size());
    FL_TRY(parallel_for(trees.size(), trees.size(), [&](std::size_t index) -> Result<> {
      const std::string& prefix = trees[index];
      const TimedListing listed =
          FL_TRY(catalog.list(prefix, cancel).transform_error(with_context(printable(prefix))));
      const auto take = [&](const ListingEntry& entry, std::uint64_t) {
        if (entry.kind == EntryKind::folder) {
          subfolders[index].push_back(prefix + entry.name + '/');
        }
        return true;
      };
      return listed.listing->folders() > 0 ? catalog.for_each(prefix, listed, 0, take, cancel) : Result<>();
    }));
    selection.folders.append_range(std::exchange(trees, {}));
    std::ranges::for_each(subfolders, [&](const auto& prefixes) { trees.append_range(prefixes); });
    std::ranges::sort(trees);
  }
  return {};
}

std::vector<PreloadSelection> divide_selection(const PreloadSelection& selection, std::size_t count) {
  count = std::clamp<std::size_t>(
      std::max({selection.trees.size(), selection.folders.size(), selection.paths.size() / kMinPathsInPart}),
      1, count);
  std::vector<PreloadSelection> parts(count);
  std::map<std::string_view, std::size_t> part_of_folder;
  for (const auto list : {&PreloadSelection::paths, &PreloadSelection::trees, &PreloadSelection::folders}) {
    const std::vector<std::string>& all = selection.*list;
    for (std::size_t index = 0; index < all.size(); ++index) {
      const std::size_t part = index * count / all.size();
      (parts[part].*list).push_back(all[index]);
      if (!selection.recorded.empty()) {
        part_of_folder[all[index]] = part;
      }
    }
  }
  // A recorded file goes to the part that would find it anyway.
  for (const std::string& key : selection.recorded) {
    std::string_view folder = parent_prefix(key);
    while (!folder.empty() && !part_of_folder.contains(folder)) {
      folder = parent_prefix(folder);
    }
    parts[part_of_folder[folder]].recorded.push_back(key);
  }
  return parts;
}

}  // namespace feedline::cluster
