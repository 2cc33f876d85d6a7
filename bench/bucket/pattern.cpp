#include "pattern.h"

#include "base/text.h"
#include "base/units.h"

namespace feedline::bucket {
namespace {

constexpr std::uint64_t kPageBytes = 4 * kKiB;

/// So many random bytes tell a page from all others.
constexpr std::size_t kPageKeyBytes = 16;

}  // namespace

Pattern::Pattern(std::string_view bytes) : bytes_(bytes), file_(in_memory(bytes).file_ranges.front().file) {
  for (std::uint64_t start = 0; start < bytes_.size(); start += kPageBytes) {
    starts_[std::string_view(bytes_).substr(start, kPageKeyBytes)] = start;
  }
}

StoredObject Pattern::repeat(std::uint64_t start, std::uint64_t size) const {
  start %= bytes_.size();
  // The suffix says that the ETag is no MD5.
  StoredObject object{.etag = format_text("{:016x}{:016x}-1", start, size), .size = size};
  for (; size > 0; start = 0) {
    const std::uint64_t length = std::min(size, bytes_.size() - start);
    object.file_ranges.push_back({.file = file_, .offset = start, .size = length});
    size -= length;
  }
  return object;
}

std::optional<StoredObject> Pattern::match(std::string_view bytes) const {
  const auto start = starts_.find(bytes.substr(0, kPageKeyBytes));
  if (start == starts_.end()) {
    return std::nullopt;
  }
  StoredObject object = repeat(start->second, bytes.size());
  for (const FileRange& range : object.file_ranges) {
    if (!bytes.starts_with(std::string_view(bytes_).substr(range.offset, range.size))) {
      return std::nullopt;
    }
    bytes.remove_prefix(range.size);
  }
  return object;
}

}  // namespace feedline::bucket
