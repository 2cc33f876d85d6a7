#include "sources/huggingface/commit_tree.h"

#include <algorithm>

namespace feedline::hub {
namespace {

/// The lowest key that follows all keys in a folder.
std::string end_of(std::string folder) {
  ++folder.back();
  return folder;
}

}  // namespace

void CommitTree::add(ListPage page) {
  for (ObjectInfo& object : page.objects) {
    files_[std::move(object.key)] = {.version = std::move(object.version), .size = object.size};
  }
  folders_.append_range(page.folders);
  next_token_ = std::move(page.next_token);
  if (std::max(files_.size(), folders_.size()) > kMaxFiles) {
    abandon();
  } else if (next_token_.empty()) {
    // Git has no empty folders.
    const bool is_recursive = std::ranges::all_of(folders_, std::bind_front(&CommitTree::has_files_in, this));
    folders_ = {};
    state_ = State::complete;
    if (!is_recursive) {
      abandon();
    }
  }
}

void CommitTree::abandon() {
  *this = {};
  state_ = State::abandoned;
}

ListPage CommitTree::list(const ListRequest& request, const std::string& after, WallTime modified) const {
  ListPage page;
  std::string last = after;
  const auto following = [&] {
    return last.ends_with('/') ? files_.lower_bound(end_of(last)) : files_.upper_bound(last);
  };
  for (auto file = after.empty() ? files_.lower_bound(request.prefix) : following();
       file != files_.end() && file->first.starts_with(request.prefix); file = following()) {
    if (page.objects.size() + page.folders.size() >= request.limit) {
      page.next_token = last;
      break;
    }
    const auto& [key, content] = *file;
    if (const std::size_t slash = key.find('/', request.prefix.size());
        slash != std::string::npos && !request.recursive) {
      last = page.folders.emplace_back(key.substr(0, slash + 1));
    } else {
      page.objects.push_back(
          {.key = key, .version = content.version, .size = content.size, .modified = modified});
      last = key;
    }
  }
  return page;
}

bool CommitTree::has_files_in(const std::string& folder) const {
  const auto first = files_.lower_bound(folder);
  return first != files_.end() && first->first.starts_with(folder);
}

}  // namespace feedline::hub
