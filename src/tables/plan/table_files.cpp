#include "tables/plan/table_files.h"

#include <ranges>

#include "read/bulk_fetch.h"

namespace feedline::table {
namespace {

/// What a file is allowed of the memory while its table is planned. A smaller memory than the default doesn't
/// lower the limit, since the plan is no buffer that could be drained.
constexpr std::uint64_t kPlanningBytesPerFile = 2 * kKiB;
constexpr std::size_t kMinMaxFiles = 200'000;

constexpr std::size_t kMinConcurrentFiles = 32;
constexpr std::size_t kConcurrentFilesPerCore = 2;

constexpr std::uint64_t kMaxMetadataBytes = 256 * kMiB;

/// Each bucket needs a view, and each view has threads of its own.
constexpr std::size_t kMaxBuckets = 16;

/// Enough to get past the checksum files and the temporary files that are listed first.
constexpr unsigned kFirstKeys = 100;

Object object_of(const View& view, const TableFile& file) {
  return {.origin = view.origin(), .key = file.key, .version = file.version, .size = file.size};
}

}  // namespace

TableFiles::TableFiles(Cache& cache, Decoders decoders, SourceAddress address, Caller caller,
                       Duration retry_timeout)
    : cache_(cache),
      decoders_(decoders),
      address_(std::move(address)),
      caller_(std::move(caller)),
      retry_timeout_(retry_timeout) {}

std::size_t TableFiles::max_files() const {
  return std::max(cache_.limits().memory / kPlanningBytesPerFile, kMinMaxFiles);
}

std::unexpected<Error> TableFiles::too_many_files() const {
  return fail(ErrorKind::too_large, "it has more than {} files. Compact it, or raise --memory", max_files());
}

std::size_t TableFiles::max_concurrent_files() const {
  return std::max(cache_.limits().cores * kConcurrentFilesPerCore, kMinConcurrentFiles);
}

std::string TableFiles::name_of(const TableFile& file) const {
  return printable(SourceAddress{.scheme = address_.scheme, .bucket = file.bucket, .path = file.key}.text());
}

Result<std::vector<ListingEntry>> TableFiles::list(const std::string& folder, const Cancel& cancel) {
  Catalog& catalog = FL_TRY(view_of(address_.bucket, cancel))->catalog();
  const std::string prefix = as_prefix(folder);
  std::vector<ListingEntry> entries;
  const auto add = [&](ListingEntry& entry, std::uint64_t) {
    entries.push_back(std::move(entry));
    return true;
  };
  FL_TRY(catalog.for_each(prefix, FL_TRY(catalog.list(prefix, cancel)), 0, add, cancel));
  return entries;
}

Result<> TableFiles::walk(const std::function<Result<>(TableFile)>& visit, const Cancel& cancel) {
  View& view = *FL_TRY(view_of(address_.bucket, cancel));
  const auto visit_entry = [&](const std::string& prefix, const ListingEntry& entry) {
    const Object object = object_for(view.origin(), prefix, entry);
    return visit(
        {.bucket = address_.bucket, .key = object.key, .version = object.version, .size = object.size});
  };
  const auto give_up = [](Error error) { return Result<>(std::unexpect, std::move(error)); };
  return view.walker().walk(as_prefix(address_.path), visit_entry, give_up, cancel);
}

Result<std::vector<std::string>> TableFiles::first_keys(const std::string& prefix, const Cancel& cancel) {
  View& view = *FL_TRY(view_of(address_.bucket, cancel));
  ListRequest request{.prefix = prefix, .limit = kFirstKeys};
  ListPage page;
  // An object store may return empty pages before the first name.
  do {
    page = FL_TRY(view.source().list(request, cancel));
    request.token = page.next_token;
  } while (page.objects.empty() && page.folders.empty() && !page.next_token.empty());
  return page.objects | std::views::transform(&ObjectInfo::key) | std::ranges::to<std::vector>();
}

Result<TableFile> TableFiles::stat(TableFile file, const Cancel& cancel) {
  const Result<ObjectInfo> found = view_of(file.bucket, cancel).and_then([&](View* view) {
    return view->source().stat(file.key, cancel);
  });
  if (failed_as(found, ErrorKind::not_found)) {
    return fail(ErrorKind::not_found, "{} is missing", name_of(file));
  }
  const ObjectInfo info = FL_TRY(found.transform_error(with_context(name_of(file))));
  file.version = info.version;
  file.size = info.size;
  return file;
}

Result<std::string> TableFiles::read_whole(const TableFile& unversioned, const Cancel& cancel) {
  const TableFile file = FL_TRY(stat(unversioned, cancel));
  if (file.size > kMaxMetadataBytes) {
    return fail(ErrorKind::too_large, "{} is larger than the limit of {}", name_of(file),
                format_size(kMaxMetadataBytes));
  }
  std::string bytes(file.size, '\0');
  prefetch(file, std::array{ByteRange{.length = file.size}}, cancel);
  FL_TRY(read(file, 0, bytes, cancel).transform_error(with_context(name_of(file))));
  return bytes;
}

Result<> TableFiles::read(const TableFile& file, std::uint64_t offset, std::span<char> out,
                          const Cancel& cancel) {
  if (offset > file.size || out.size() > file.size - offset) {
    return fail(ErrorKind::failed, "it is cut short");
  }
  View& view = *FL_TRY(view_of(file.bucket, cancel));
  FL_TRY(view.read(object_of(view, file), offset, out, cancel, View::Prefetching::off));
  return {};
}

void TableFiles::prefetch(const TableFile& file, std::span<const ByteRange> ranges, const Cancel& cancel) {
  View* view = view_of(file.bucket, cancel).value_or(nullptr);
  if (view == nullptr) {
    return;
  }
  const Object object = object_of(*view, file);
  std::vector<bool> is_wanted(object.chunks());
  for (const auto& [offset, length] : ranges) {
    if (offset < file.size && length > 0) {
      const std::uint64_t end = divide_up(offset + std::min(length, file.size - offset), kChunkBytes);
      std::fill(is_wanted.begin() + static_cast<std::ptrdiff_t>(offset / kChunkBytes),
                is_wanted.begin() + static_cast<std::ptrdiff_t>(end), true);
    }
  }
  BulkFetch bulk_fetch(view->fetcher(), view->scheduler(),
                       {.priority = Priority::requested, .cancel = cancel});
  ChunkRange run;
  for (std::uint64_t chunk = 0; chunk <= is_wanted.size(); ++chunk) {
    const bool extends_run = chunk < is_wanted.size() && is_wanted[chunk];
    if (run.count > 0 && (!extends_run || chunk % kChunksPerGroup == 0) &&
        !bulk_fetch.add_range(object, std::exchange(run, {}))) {
      return;
    }
    if (extends_run) {
      run = {.first = chunk - run.count, .count = run.count + 1};
    }
  }
}

Result<View*> TableFiles::view_of(const std::string& bucket, const Cancel& cancel) {
  const MutexLock lock(mutex_);
  if (const auto open = views_.find(bucket); open != views_.end()) {
    return open->second.get();
  }
  if (views_.size() >= kMaxBuckets) {
    return fail(ErrorKind::too_large, "the table's files lie in more than {} buckets", kMaxBuckets);
  }
  SourceAddress address = address_;
  address.bucket = bucket;
  const auto view = std::make_shared<View>(
      cache_, FL_TRY(open_source(address, caller_, std::nullopt, cache_.source_state(), cancel)),
      View::Options{.not_before = WallClock::now(), .retry_policy = {.timeout = retry_timeout_}});
  if (cache_.cluster() != nullptr) {
    cache_.cluster()->add_view(view);
  }
  return (views_[bucket] = view).get();
}

}  // namespace feedline::table
