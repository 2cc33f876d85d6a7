#include "objects.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <mutex>

#include "base/packing.h"
#include "base/units.h"
#include "crypto/digest.h"
#include "crypto/hash.h"

namespace feedline::bucket {
namespace {

/// A larger object would have been uploaded in parts, and then its ETag is no MD5.
constexpr std::uint64_t kMaxSinglePart = 16 * kMiB;

std::string md5_of(std::string_view bytes) {
  return to_hex(md5(bytes));
}

}  // namespace

std::vector<FileRange> StoredObject::range(std::uint64_t offset, std::uint64_t length) const {
  if (!file.empty()) {
    return {{.file = std::make_shared<const Fd>(open_file(file, O_RDONLY).value()),
             .offset = offset,
             .size = length}};
  }
  std::vector<FileRange> within;
  for (FileRange file_range : file_ranges) {
    const std::uint64_t skipped = std::min(offset, file_range.size);
    offset -= skipped;
    file_range.offset += skipped;
    file_range.size = std::min(file_range.size - skipped, length);
    length -= file_range.size;
    if (file_range.size > 0) {
      within.push_back(std::move(file_range));
    }
  }
  return within;
}

StoredObject in_memory(std::string_view bytes) {
  const auto file = std::make_shared<const Fd>(::memfd_create("object", MFD_CLOEXEC));
  write_at(*file, bytes, 0).value();
  return {.etag = bytes.size() <= kMiB ? md5_of(bytes) : md5_of(bytes_of(hash64(bytes))) + "-1",
          .size = bytes.size(),
          .file_ranges = {{.file = file, .size = bytes.size()}}};
}

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    escaped +=
        character == '&' || character == '<' ? format_text("&#{};", +character) : std::string(1, character);
  }
  return escaped;
}

void Objects::rescan() {
  const std::scoped_lock lock(mutex_);
  objects_.clear();
  for (const auto& file : std::filesystem::recursive_directory_iterator(
           root_, std::filesystem::directory_options::follow_directory_symlink)) {
    if (file.is_regular_file()) {
      const std::uint64_t size = file.file_size();
      objects_[file.path().lexically_relative(root_)] = std::make_shared<StoredObject>(
          StoredObject{.etag = size <= kMaxSinglePart ? md5_of(read_file(file.path(), size).value())
                                                      : md5_of(file.path().native()) + "-2",
                       .size = size,
                       .file = file.path()});
    }
  }
}

std::optional<StoredObject> Objects::find(const std::string& path) {
  const std::shared_lock lock(mutex_);
  const auto found = objects_.find(path);
  return found == objects_.end() ? std::nullopt : std::optional(*found->second);
}

bool Objects::has_bucket(const std::string& bucket) {
  const std::shared_lock lock(mutex_);
  const auto first = objects_.lower_bound(bucket + '/');
  return (first != objects_.end() && first->first.starts_with(bucket + '/')) ||
         (!bucket.empty() && std::filesystem::is_directory(std::filesystem::path(root_) / bucket));
}

void Objects::put(const std::string& path, StoredObject stored) {
  const std::scoped_lock lock(mutex_);
  objects_[path] = std::make_shared<StoredObject>(std::move(stored));
}

void Objects::erase(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  objects_.erase(path);
}

void Objects::generate(const std::string& prefix, std::uint64_t count, std::uint64_t per_folder) {
  const auto stored = std::make_shared<const StoredObject>(in_memory("x"));
  const std::scoped_lock lock(mutex_);
  auto next = objects_.end();
  for (std::uint64_t number = 0; number < count; ++number) {
    const std::string folder = per_folder > 0 ? format_text("part-{:05}/", number / per_folder) : "";
    next = ++objects_.insert_or_assign(next, format_text("{}{}sample-{:08}.jpg", prefix, folder, number),
                                       stored);
  }
}

ListPage Objects::list(const std::string& bucket, Query query, std::uint64_t limit) {
  const std::string start = bucket + '/' + query["prefix"];
  // If the previous page ended with a folder, skip everything in that folder.
  const auto past = [&](const std::string& name) {
    return name.ends_with('/') && !query["delimiter"].empty() && name > start ? name + '\xFF' : name;
  };
  std::string last =
      bucket + '/' + query["marker"] +
      form_decode(query["continuation-token"]).substr(query["continuation-token"].empty() ? 0 : 1);
  last = last.size() > bucket.size() + 1 ? last : bucket + '/' + query["start-after"];
  limit = std::min(limit, parse_number<std::uint64_t>(query["max-keys"]).value_or(limit));

  ListPage page;
  const std::shared_lock lock(mutex_);
  auto next =
      last < start || last == bucket + '/' ? objects_.lower_bound(start) : objects_.upper_bound(past(last));
  const auto more = [&] { return next != objects_.end() && next->first.starts_with(start); };
  while (more() && page.objects.size() + page.folders.size() < limit) {
    const std::size_t slash =
        query["delimiter"].empty() ? std::string::npos : next->first.find('/', start.size());
    if (slash == std::string::npos) {
      last = next->first;
      page.objects.push_back(
          {.key = last.substr(bucket.size() + 1), .etag = next->second->etag, .size = next->second->size});
      ++next;
    } else {
      last = next->first.substr(0, slash + 1);
      page.folders.push_back(last.substr(bucket.size() + 1));
      next = objects_.upper_bound(past(last));
    }
  }
  if (more()) {
    // The alternating first letter makes the token after an empty page differ from the token before it.
    page.last = last.substr(bucket.size() + 1);
    page.token = (query["continuation-token"].starts_with('a') ? 'b' : 'a') + percent_encode(page.last);
  }
  return page;
}

}  // namespace feedline::bucket
