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

/// Where a range of a file lies. While an upload is being moved into the disk cache, its bytes are still read
/// from their staging files. Nothing if the reader has to wait for that move.
std::optional<ContentSnapshot> snapshot_for_reading(const OverlayFile& file, std::uint64_t offset,
                                                    std::uint64_t length) {
  ContentSnapshot snapshot = file.content.snapshot(FileContent::kLatest, offset, length);
  if (!file.is_being_cached() || !snapshot.reads_from(Backing::base)) {
    return snapshot;
  }
  if (!snapshot.is_all_base()) {
    return std::nullopt;
  }
  snapshot = file.being_cached->slice(offset, snapshot.size);
  return snapshot.reads_from(Backing::base) ? std::nullopt : std::optional(std::move(snapshot));
}

}  // namespace

Result<bool> FileOps::open(InodeId inode, OpenMode mode, const RequestContext& context) {
  const StateLock lock(mutex_);
  const Result<> reserved = mode == OpenMode::read ? Result<>() : journal_.reserve();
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
  FL_TRY(check_no_passthrough(inode, *node));
  if (mode == OpenMode::read) {
    return inodes_.count_open(inode, 1) == 1;
  }
  FL_TRY(reserved);
  open_files_.add_handle(*FL_TRY(overlay_.get_or_add_file(inode)), context);
  Result<> outcome = journal_.save();
  if (outcome && mode == OpenMode::overwrite) {
    const Result<LockedFile> locked = open_files_.lock_writable_file(inode, context.cancel);
    outcome = locked ? open_files_.resize(*locked, 0) : std::unexpected(locked.error());
  }
  const bool is_alone = inodes_.count_open(inode, 1) == 1;
  if (!outcome) {
    // The kernel gets no handle, so it will release none.
    mutex_.unlocked([&] { release(inode, context.request_id, false); });
  }
  return outcome.transform([&] { return is_alone; });
}

std::optional<Object> FileOps::unchanged_object(InodeId inode) {
  const StateLock lock(mutex_);
  return unchanged_object_of(inode);
}

Result<bool> FileOps::open_unchanged(InodeId inode, const Object& object,
                                     const std::function<Result<>()>& count_open) {
  const StateLock lock(mutex_);
  if (const std::optional<Object> current = unchanged_object_of(inode);
      !current || current->id() != object.id()) {
    return false;
  }
  // The next worker finds the object of an open file by its inode.
  if (const FilePtr file = overlay_.file_of(inode)) {
    overlay_.update_inode(*file);
  }
  const Result<> counted = count_open();
  if (!counted) {
    overlay_.detach_inode(inode);
    std::ignore = journal_.save();
  }
  return counted.transform([] { return true; });
}

std::optional<Object> FileOps::unchanged_object_of(InodeId inode) {
  const std::optional<Inode> node = inodes_.find(inode);
  const FilePtr file = overlay_.file_of(inode);
  if (!node || !node->is_linked || (file && (!file->is_settled() || file->path.empty()))) {
    return std::nullopt;
  }
  // Whoever follows a log expects to see it grow.
  const std::string path = overlay_.path_of(*node);
  const Instant* reopened = reopened_.find(path);
  if (has_name_of_log(path) || (reopened != nullptr && SteadyClock::now() - *reopened < kReopenTime)) {
    return std::nullopt;
  }
  return file ? file->content.base : overlay_.object_of(*node);
}

/// The kernel allows no other kind of open beside one with passthrough. At ESTALE it looks the name up again,
/// and opens the new inode.
Result<> FileOps::check_no_passthrough(InodeId inode, const Inode& node) {
  if (node.opens.passthrough == 0) {
    return {};
  }
  reopened_.put(overlay_.path_of(node), SteadyClock::now());
  overlay_.detach_inode(inode);
  std::ignore = journal_.save();
  return fail(ErrorKind::stale, "it is open with passthrough");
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
  std::uint64_t count = 0;
  FL_TRY(read_with(inode, offset, out.size(), cancel, [&](const ContentSnapshot& snapshot) {
    count = snapshot.size;
    return ContentReader(access_, snapshot, cancel).read(offset, out.first(count));
  }));
  return count;
}

Result<std::vector<Slice>> FileOps::read_slices(InodeId inode, std::uint64_t offset, std::uint64_t length,
                                                const Cancel& cancel) {
  std::vector<Slice> slices;
  FL_TRY(read_with(inode, offset, length, cancel, [&](const ContentSnapshot& snapshot) -> Result<> {
    if (snapshot.size == 0) {
      return {};
    }
    if (snapshot.is_all_base()) {
      slices = FL_TRY(access_.read_slices(snapshot.base, offset, snapshot.size, cancel));
      return {};
    }
    const auto buffer = std::make_shared<Buffer>(snapshot.size);
    FL_TRY(ContentReader(access_, snapshot, cancel).read(offset, buffer->span()));
    slices.push_back({.buffer = buffer, .bytes = buffer->view()});
    return {};
  }));
  return slices;
}

Result<> FileOps::read_with(InodeId inode, std::uint64_t offset, std::uint64_t length, const Cancel& cancel,
                            const std::function<Result<>(const ContentSnapshot&)>& read) {
  std::optional<std::string> failed_base;
  Error failure;
  std::optional<ContentSnapshot> taken;
  const auto try_snapshot = [&] FL_REQUIRES(kStateLock) {
    const FilePtr file = overlay_.file_of(inode);
    if (!file) {
      const std::optional<Inode> node = inodes_.find(inode);
      const FileContent listed{.base = node ? overlay_.object_of(*node) : Object()};
      taken = listed.snapshot(FileContent::kLatest, offset, length);
      return true;
    }
    // While a change is running, the source may have lost the old object before the overlay knows the new
    // one.
    const bool is_unsettled =
        failed_base && (file->is_being_cached() ||
                        (failure.kind == ErrorKind::stale && !file->changes.empty() &&
                         (file->changes.front()->is_running() || file->changes.front()->moved_version)));
    taken = is_unsettled ? std::nullopt : snapshot_for_reading(*file, offset, length);
    return taken.has_value();
  };
  const auto take_snapshot = [&]() -> Result<ContentSnapshot> {
    const StateLock lock(mutex_);
    if (!mutex_.wait_for_progress(cancel, try_snapshot) || !taken) {
      return cancelled();
    }
    return *std::exchange(taken, std::nullopt);
  };
  for (;;) {
    const ContentSnapshot snapshot = FL_TRY(take_snapshot());
    if (failed_base == snapshot.base.id()) {
      return std::unexpected(failure);
    }
    Result<> outcome = read(snapshot);
    // If the bytes were uploaded meanwhile, their staging file belongs to the disk cache, which may have
    // changed it.
    const bool may_have_moved = failed_as(outcome, ErrorKind::failed) && snapshot.reads_from(Backing::staged);
    if (!failed_as(outcome, ErrorKind::stale) && !may_have_moved) {
      return outcome;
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
  const auto attempt = [&] { return write_once(inode, offset, bytes, context); };
  Result<> outcome = check_growth(inode, offset + bytes.size(), context.cancel).and_then([&] {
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

Result<> FileOps::check_growth(InodeId inode, std::uint64_t size, const Cancel& cancel) {
  FL_TRY(check_file_size(size));
  if (size_limit_ == nullptr) {
    return {};
  }
  const std::uint64_t before = [&] {
    const StateLock lock(mutex_);
    const FilePtr file = overlay_.file_of(inode);
    return file ? file->content.size() : inodes_.find(inode).value_or(Inode()).entry.size;
  }();
  return size > before ? size_limit_->grow(size - before, cancel) : Result<>();
}

Result<> FileOps::write_once(InodeId inode, std::uint64_t offset, std::string_view bytes,
                             const RequestContext& context) {
  const StateLock lock(mutex_);
  FL_TRY(journal_.reserve());
  const LockedFile locked = FL_TRY(open_files_.lock_writable_file(inode, context.cancel));
  record_writer(*locked.file, context.process);
  queue_.on_write(locked.file->path);
  if (FL_TRY(open_files_.write(locked, offset, bytes))) {
    parts_.on_write(*locked.file, offset, bytes.size());
  }
  return journal_.save();
}

Result<> FileOps::resize(InodeId inode, std::uint64_t size, const RequestContext& context) {
  FL_TRY(check_growth(inode, size, context.cancel));
  const StateLock lock(mutex_);
  FL_TRY(journal_.reserve());
  const LockedFile locked = FL_TRY(open_files_.lock_writable_file(inode, context.cancel));
  if (size != locked.file->content.size()) {
    record_writer(*locked.file, context.process);
  }
  return open_files_.resize(locked, size);
}

}  // namespace feedline::writing
