#include "write/file_ops.h"

namespace feedline::writing {
namespace {

/// An object up to this size is fetched when it is opened to be changed, so that our version is whole even if
/// someone replaces theirs.
constexpr std::uint64_t kMaxFetchedBase = 64 * kMiB;

/// After an open has failed as stale, the kernel looks the name up and opens it again within this time.
constexpr Duration kReopenTime = 2s;

Result<> check_file_size(std::uint64_t size) {
  return size <= PartUploader::kMaxFileBytes
             ? Result<>()
             : fail(ErrorKind::too_large, "a file has at most {}", format_size(PartUploader::kMaxFileBytes));
}

}  // namespace

Result<bool> FileOps::open(InodeId inode, OpenMode mode, const RequestContext& context) {
  const StateLock lock(mutex_);
  std::optional<Inode> node = inodes_.find(inode);
  if (node && node->is_linked && mode != OpenMode::read && !overlay_.file_of(inode)) {
    const Result<> prepared =
        mutex_.unlocked([&] { return prepare_base(overlay_.object_of(*node), mode, context.cancel); });
    const bool is_tolerated = failed_as(prepared, ErrorKind::stale) &&
                              is_second_stale_open(overlay_.path_of(*node), context.process);
    FL_TRY(is_tolerated ? Result<>() : prepared);
    node = inodes_.find(inode);
  }
  if (!node || (!node->is_linked && !overlay_.file_of(inode))) {
    return fail(ErrorKind::stale, "it has been replaced");
  }
  if (mode == OpenMode::read) {
    return inodes_.count_open(inode, 1) == 1;
  }
  FL_TRY(journal_.reserve());
  open_files_.add_handle(*FL_TRY(overlay_.get_or_add_file(inode)), context);
  Result<> outcome = journal_.save();
  if (outcome && mode == OpenMode::overwrite) {
    const Result<LockedFile> locked = open_files_.lock_writable_file(inode);
    outcome = locked ? open_files_.resize(*locked, 0) : std::unexpected(locked.error());
  }
  const bool is_alone = inodes_.count_open(inode, 1) == 1;
  if (!outcome) {
    // The kernel gets no handle, so it will release none.
    mutex_.unlocked([&] { release(inode, context.request_id, false); });
  }
  return outcome.transform([&] { return is_alone; });
}

/// The kernel opens a replaced file only once more. Members that write in succession under a cluster lock may
/// have replaced it again by then, so that second open succeeds, and the lock brings the opener up to date.
bool FileOps::is_second_stale_open(const std::string& path, int process) {
  const std::string key = format_text("{} {}", process, path);
  const Instant* last = stale_opens_.find(key);
  const bool is_second = last != nullptr && SteadyClock::now() - *last < kReopenTime;
  stale_opens_.put(key, is_second ? Instant() : SteadyClock::now());
  return is_second && is_in_cluster_;
}

/// Fetches the object that is about to be changed. Without write-back, it first checks that the object is
/// current.
Result<> FileOps::prepare_base(const Object& object, OpenMode mode, const Cancel& cancel) {
  const bool fetches =
      mode == OpenMode::write && object.size <= kMaxFetchedBase && !access_.fetcher.is_fully_cached(object);
  const auto fetch = [&fetcher = access_.fetcher, object](const Cancel& stop) {
    return fetcher.fetch(object, {.count = object.chunks()}, {.wait_for_others = true}, stop);
  };
  if (write_back_) {
    std::ignore = fetches && scheduler_.try_submit(Priority::requested, 1, [&scheduler = scheduler_, fetch] {
      std::ignore = fetch(scheduler.stopping());
    });
    return {};
  }
  if (object.size == 0) {
    return {};
  }
  // A listing may be as old as the TTL, and changing a version that is already replaced makes a conflict.
  const Result<ObjectInfo> current =
      access_.source.stat(object.key, cancel).transform_error(missing_as_stale);
  if (current ? current->version != object.version : current.error().kind == ErrorKind::stale) {
    overlay_.expire_listing(parent_prefix(object.key));
    return fail(ErrorKind::stale, "it has been replaced");
  }
  FL_TRY(current);
  return fetches ? fetch(cancel).transform([](auto) {}) : Result<>();
}

Result<std::uint64_t> FileOps::read(InodeId inode, std::uint64_t offset, std::span<char> out,
                                    const Cancel& cancel) {
  std::optional<std::string> failed_base;
  Error failure;
  // While a change is running, the source may have lost the old object before the overlay knows the new one.
  const auto is_settled = [&] FL_REQUIRES(kStateLock) {
    const FilePtr file = overlay_.file_of(inode);
    return !file ||
           !(file->is_being_cached || (failed_base && failure.kind == ErrorKind::stale &&
                                       !file->changes.empty() && file->changes.front()->is_running()));
  };
  const auto take_snapshot = [&]() -> Result<ContentSnapshot> {
    const StateLock lock(mutex_);
    if (!mutex_.wait_for_progress(cancel, is_settled)) {
      return cancelled();
    }
    const FilePtr file = overlay_.file_of(inode);
    const std::optional<Inode> node = file ? std::nullopt : inodes_.find(inode);
    const FileContent listed{.base = node ? overlay_.object_of(*node) : Object()};
    return (file ? file->content : listed).snapshot(FileContent::kLatest, offset, out.size());
  };
  for (;;) {
    const ContentSnapshot snapshot = FL_TRY(take_snapshot());
    if (failed_base == snapshot.base.id()) {
      return std::unexpected(failure);
    }
    const Result<> outcome = ContentReader(access_, snapshot, cancel).read(offset, out.first(snapshot.size));
    // If the bytes were uploaded meanwhile, their staging file belongs to the disk cache, which may have
    // changed it.
    const bool may_have_moved = failed_as(outcome, ErrorKind::failed) && snapshot.reads_from(Backing::staged);
    if (!failed_as(outcome, ErrorKind::stale) && !may_have_moved) {
      return outcome.transform([&] { return snapshot.size; });
    }
    failure = outcome.error();
    failed_base = snapshot.base.id();
  }
}

Result<> FileOps::write(InodeId inode, std::uint64_t offset, std::string_view bytes,
                        const RequestContext& context) {
  if (bytes.empty()) {
    return {};
  }
  const auto attempt = [&] { return write_once(inode, offset, bytes, context.process); };
  Result<> outcome = check_file_size(offset + bytes.size()).and_then([&] {
    return backpressure_.with_space_for(bytes.size(), context.cancel, std::ref(attempt));
  });
  if (!outcome) {
    const StateLock lock(mutex_);
    if (const FilePtr file = overlay_.file_of(inode); file && !file->handles.empty()) {
      record_writer(*file, context.process);
      open_files_.record_failed_write(*file, offset, offset + bytes.size());
    }
  }
  return outcome;
}

Result<> FileOps::write_once(InodeId inode, std::uint64_t offset, std::string_view bytes, int process) {
  const StateLock lock(mutex_);
  const LockedFile locked = FL_TRY(open_files_.lock_writable_file(inode));
  FL_TRY(journal_.reserve());
  record_writer(*locked.file, process);
  if (FL_TRY(open_files_.write(locked, offset, bytes))) {
    parts_.on_write(*locked.file, offset, bytes.size());
  }
  return journal_.save();
}

Result<> FileOps::resize(InodeId inode, std::uint64_t size, const RequestContext& context) {
  FL_TRY(check_file_size(size));
  const StateLock lock(mutex_);
  const LockedFile locked = FL_TRY(open_files_.lock_writable_file(inode));
  FL_TRY(journal_.reserve());
  if (size != locked.file->content.size()) {
    record_writer(*locked.file, context.process);
  }
  return open_files_.resize(locked, size);
}

}  // namespace feedline::writing
