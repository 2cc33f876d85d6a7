#include "volumes/repository/repository.h"

#include "base/random.h"
#include "read/bulk_fetch.h"
#include "sources/file/file_source.h"
#include "volumes/erofs/index_tables.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

/// An image's record has a line for each of its layers.
constexpr std::uint64_t kMaxRecordBytes = 256 * kKiB;

ChunkRange chunks_covering(std::uint64_t offset, std::uint64_t length) {
  const std::uint64_t first = offset / kChunkBytes;
  return {.first = first, .count = divide_up(offset + length, kChunkBytes) - first};
}

}  // namespace

Repository::Repository(const SourceAddress& address, std::shared_ptr<View> view)
    : root_(view->root()),
      identity_(view->identity()),
      is_folder_(address.scheme == "file"),
      is_in_place_(is_folder_ && is_on_local_disk('/' + address.path)),
      view_(std::move(view)),
      cache_(&view_->cache()),
      disk_cache_(&cache_->disk_cache()),
      counters_(&cache_->counters()),
      source_(view_, &view_->source()) {}

Repository::Repository(const std::string& folder, DiskQuota& quota)
    : root_(as_prefix(trim(folder, "/"))),
      is_folder_(true),
      is_in_place_(true),
      source_(std::make_shared<FileSource>()),
      quota_(&quota) {}

Result<std::vector<std::string>> Repository::list(const std::string& folder, const Cancel& cancel) {
  std::vector<std::string> names;
  ListRequest request{.prefix = root_ + folder};
  do {
    ListPage page = FL_TRY(source_->list(request, cancel));
    for (const ObjectInfo& object : page.objects) {
      page.folders.push_back(object.key);
    }
    for (const std::string& key : page.folders) {
      if (key.size() > request.prefix.size()) {
        names.push_back(key.substr(request.prefix.size()));
      }
    }
    request.token = page.next_token;
  } while (!request.token.empty());
  std::ranges::sort(names);
  return names;
}

Result<bool> Repository::has(const std::string& key, const Cancel& cancel) {
  return !FL_TRY(current_version(*source_, root_ + key, cancel)).empty();
}

Result<ObjectMetadata> Repository::metadata_of(const std::string& key, const Cancel& cancel) {
  return FL_TRY(source_->stat(root_ + key, cancel)).metadata;
}

Result<std::uint64_t> Repository::size_of(const std::string& key, const Cancel& cancel) {
  return FL_TRY(object_of(key, cancel)).size;
}

Result<std::string> Repository::get(const std::string& key, const Cancel& cancel) {
  const ObjectInfo object = FL_TRY(source_->stat(root_ + key, cancel));
  if (object.size == 0 || object.size > kMaxRecordBytes) {
    return fail(ErrorKind::failed, "the record {} is damaged", printable(key));
  }
  std::string bytes;
  FL_TRY(source_->read(
      {.key = object.key, .version = object.version, .size = object.size, .length = object.size},
      append_to(bytes), cancel));
  return bytes;
}

Result<> Repository::add(const std::string& key, const Payload& bytes, std::uint64_t write_id,
                         const Cancel& cancel) {
  FL_TRY(reserve(bytes.size));
  const auto put = source_->writer().put({.key = root_ + key, .write_id = write_id}, bytes, cancel);
  if (failed_as(put, ErrorKind::stale)) {
    return fail(ErrorKind::exists, "{} exists already", printable(key));
  }
  return put.transform([](const std::string&) {});
}

Result<> Repository::add_if_missing(const std::string& key, const Payload& bytes, std::uint64_t write_id,
                                    const Cancel& cancel) {
  const Result<> added = add(key, bytes, write_id, cancel);
  return failed_as(added, ErrorKind::exists) ? Result<>() : added;
}

Result<> Repository::replace(const std::string& key, std::string_view bytes, const Cancel& cancel) {
  for (;;) {
    const Destination to{.key = root_ + key,
                         .replaces = FL_TRY(current_version(*source_, root_ + key, cancel)),
                         .write_id = random_id()};
    const Result<std::string> put = source_->writer().put(to, payload_of(bytes), cancel);
    if (!failed_as(put, ErrorKind::stale) || cancel()) {
      return put.transform([](const std::string&) {});
    }
  }
}

Result<> Repository::remove(const std::string& key, const Cancel& cancel) {
  return source_->writer().remove(root_ + key, "", cancel);
}

Result<> Repository::stream(const std::string& key, std::uint64_t offset, std::uint64_t length, ReadFrom from,
                            const ByteSink& sink, const Cancel& cancel) {
  std::uint64_t done = 0;
  const auto forward = [&](std::string_view bytes) {
    return sink(bytes).transform([&] { done += bytes.size(); });
  };
  return with_object(key, cancel, [&](const Object& object) -> Result<> {
    if (length > object.size || offset > object.size - length) {
      return fail(ErrorKind::stale, "{} is cut short", printable(key));
    }
    return stream_object(object, offset + done, length - done, from, forward, cancel);
  });
}

Result<> Repository::stream_object(const Object& object, std::uint64_t offset, std::uint64_t length,
                                   ReadFrom from, const ByteSink& sink, const Cancel& cancel) {
  if (from == ReadFrom::anywhere && !is_folder_ &&
      (view_->peers() != nullptr || view_->fetcher().is_fully_cached(object))) {
    return stream_cached(object, offset, length, sink, cancel);
  }
  const auto count_and_forward = [&](std::string_view bytes) {
    if (!is_in_place_) {
      counters_->fetched_bytes += bytes.size();
    }
    return sink(bytes);
  };
  return source_->read(
      {.key = object.key, .version = object.version, .size = object.size, .offset = offset, .length = length},
      count_and_forward, cancel);
}

Result<> Repository::stream_cached(const Object& object, std::uint64_t offset, std::uint64_t length,
                                   const ByteSink& sink, const Cancel& cancel) {
  FL_TRY(view_->fetcher().fetch(object, chunks_covering(offset, length), {.allow_overflow = true}, cancel));
  std::string bytes;
  for (const std::uint64_t end = offset + length; offset < end; offset += bytes.size()) {
    bytes.resize(std::min(end - offset, kChunkBytes - (offset % kChunkBytes)));
    FL_TRY(view_->read(object, offset, bytes, cancel, View::Prefetching::off));
    FL_TRY(sink(bytes));
  }
  return {};
}

Result<Buffer> Repository::read(const std::string& key, std::uint64_t offset, std::uint64_t length,
                                const Cancel& cancel) {
  Buffer bytes;
  FL_TRY(with_object(key, cancel, [&](const Object& object) -> Result<> {
    // A piece usually spans two chunks, so fetch both with one request.
    if (const ChunkRange chunks = chunks_covering(offset, length); chunks.count > 1) {
      FL_TRY(view_->fetcher().fetch(object, chunks, {}, cancel));
    }
    const std::vector<Slice> slices =
        FL_TRY(view_->read_slices(object, offset, length, cancel, View::Prefetching::off));
    bytes = Buffer(length);
    std::span<char> rest = bytes.span();
    for (const Slice& slice : slices) {
      rest = rest.subspan(slice.bytes.copy(rest.data(), rest.size()));
    }
    std::ranges::fill(rest, 0);  // The pack is cut short, which the piece's hash shows.
    return {};
  }));
  return bytes;
}

std::unique_ptr<replay::StartTracker> Repository::track_starts(const std::string& prefix) {
  return is_folder_ ? nullptr : std::make_unique<replay::StartTracker>(view_->start_context(root_ + prefix));
}

bool Repository::record_read(replay::StartTracker& starts, const std::string& key, ByteRange range) const {
  bool is_covered = true;
  const ChunkRange chunks = range.chunks();
  for (std::uint64_t chunk = chunks.first; chunk < chunks.first + chunks.count; ++chunk) {
    is_covered = starts.record_read(root_ + key, chunk, true) && is_covered;
  }
  return is_covered;
}

bool Repository::prefetch(const std::string& key) {
  // The job captures the view, which waits for its jobs when it is destroyed. This repository may be
  // destroyed sooner.
  const auto job = [&view = *view_, key = root_ + key] {
    const Cancel& stopping = view.scheduler().stopping();
    const std::string folder(parent_prefix(key));
    const auto found = view.catalog().look_up(folder, key.substr(folder.size()), stopping);
    if (found && found->entry) {
      const Object object = object_for(view.origin(), folder, *found->entry);
      std::ignore = view.fetcher().fetch(object, {.count = object.chunks()}, {}, stopping);
    }
  };
  return view_->scheduler().try_submit(Priority::readahead, request_weight(kPackBytes), job);
}

void Repository::evict(const std::string& key) {
  cache_->evict(view_->origin(), root_ + key);
}

std::string Repository::id() const {
  return name_of(hash_content(identity_.origin + '/' + root_));
}

/// Retries once with a fresh listing, since a restored or repaired object has another version than the cached
/// listing says.
Result<> Repository::with_object(const std::string& key, const Cancel& cancel,
                                 const std::function<Result<>(const Object&)>& use) {
  Result<> used = object_of(key, cancel).and_then(use);
  if (!failed_as(used, ErrorKind::stale) || is_folder_) {
    return used;
  }
  cache_->refresh(view_->origin(), std::string(trim(parent_prefix(root_ + key), "/")));
  return object_of(key, cancel).and_then(use);
}

Result<Object> Repository::object_of(const std::string& key, const Cancel& cancel) {
  if (is_folder_) {
    const ObjectInfo file = FL_TRY(source_->stat(root_ + key, cancel));
    return Object{.key = file.key, .version = file.version, .size = file.size};
  }
  const std::string folder(parent_prefix(root_ + key));
  const std::string name = key.substr(key.rfind('/') + 1);
  if (const auto listed = FL_TRY(view_->catalog().look_up(folder, name, cancel)).entry) {
    return object_for(view_->origin(), folder, *listed);
  }
  // The object may be newer than the listing.
  const Result<ObjectInfo> object = view_->source().stat(root_ + key, cancel);
  if (failed_as(object, ErrorKind::not_found)) {
    return fail(ErrorKind::not_found, "{} is missing", printable(key));
  }
  return object_for(view_->origin(), folder, entry_for(name, FL_TRY(object)));
}

}  // namespace feedline::volume
