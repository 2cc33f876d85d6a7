#include "cluster/notices/changed_keys.h"

#include <algorithm>
#include <map>

namespace feedline::cluster {

void limit_keys(ChangedKeys& keys, std::size_t limit) {
  if (keys.size() <= limit) {
    return;
  }
  std::map<std::string, std::string> prefixes;  // By origin.
  for (const Invalidation::ChangedKey& changed : keys) {
    const std::string key = changed.is_tree ? as_prefix(changed.key) : changed.key;
    std::string& prefix = prefixes.try_emplace(changed.origin, key).first->second;
    prefix.erase(std::ranges::mismatch(prefix, key).in1, prefix.end());
  }
  keys.clear();
  for (const auto& [origin, prefix] : prefixes) {
    const std::size_t slash = prefix.rfind('/');
    keys.push_back({.origin = origin,
                    .key = prefix.substr(0, slash == std::string::npos ? 0 : slash),
                    .with_folders = true,
                    .is_tree = true});
  }
}

bool concerns(const Invalidation::ChangedKey& changed, const Topic& topic) {
  return changed.origin == topic.origin &&
         (changed.key.starts_with(topic.prefix) ||
          (changed.is_tree && topic.prefix.starts_with(as_prefix(changed.key))));
}

}  // namespace feedline::cluster
