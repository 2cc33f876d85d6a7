#include "write/file_ops.h"

#include <fcntl.h>

namespace feedline::writing {
namespace {

/// Up to this, a commit's writes lie in the journal. Beyond it, a file of their own is worth its two flushes.
constexpr std::uint64_t kMaxInlineBytes = 256 * kKiB;
constexpr std::size_t kMaxInlineExtents = 64;

/// An object up to this size is fetched when it is opened to be changed, so that our version is whole even if
/// someone replaces theirs.
constexpr std::uint64_t kMaxFetchedBase = 64 * kMiB;

/// The disk works through a large file in steps of this size, so that little is left for its commit.
constexpr std::uint64_t kFlushStep = 8 * kMiB;

constexpr unsigned kFlushWeight = 8;

/// What other writers may have reserved and not yet written.
constexpr std::uint64_t kMaxBytesBeingWritten = 64 * kMiB;

constexpr Duration kRoomPoll = 20ms;
constexpr Duration kReopenTime = 2s;

}  // namespace

Result<bool> FileOps::open(InodeId inode, OpenMode access, const RequestContext& context) {
  Lock lock(ledger_.mutex);
  std::optional<Inode> node = ledger_.nodes.find(inode);
  if (node && node->is_linked && access != OpenMode::read && !ledger_.file_of(inode)) {
    lock.unlock();
    const Result<> prepared = prepare(*node, access, context.cancel);
    lock.lock();
    if (!prepared &&
        (prepared.error().kind != ErrorKind::stale || !is_second_refusal(*node, context.process))) {
      return std::unexpected(prepared.error());
    }
    node = ledger_.nodes.find(inode);
  }
  if (!node || (!node->is_linked && !ledger_.file_of(inode))) {
    return fail(ErrorKind::stale, "it has been replaced");
  }
  if (access == OpenMode::read) {
    return ledger_.nodes.count_open(inode, 1) == 1;
  }
  FL_TRY(ledger_.journal.reserve());
  add_handle(*FL_TRY(take_up(inode)), context);
  Result<> outcome = ledger_.save();
  if (outcome && access == OpenMode::overwrite) {
    outcome = lock_open_file(lock, inode).and_then([&](const Exclusive& exclusive) {
      return set_size(*exclusive.file, 0);
    });
  }
  const bool is_alone = ledger_.nodes.count_open(inode, 1) == 1;
  lock.unlock();
  if (!outcome) {
    release(inode, context.request_id, false);  // The kernel won't, since it gets no handle.
  }
  return outcome.transform([&] { return is_alone; });
}

/// The kernel opens a replaced file only once more. Members that take turns under a lock may replace it again
/// by then, and the lock is going to bring the opener up to date.
bool FileOps::is_second_refusal(const Inode& node, int process) {
  const std::string key = format_text("{} {}", process, ledger_.path_of(node));
  const Instant* last = refused_.find(key);
  const bool is_second = last != nullptr && SteadyClock::now() - *last < kReopenTime;
  refused_.put(key, is_second ? Instant() : SteadyClock::now());
  return is_second && ledger_.view.cache().cluster() != nullptr;
}

Result<> FileOps::prepare(const Inode& node, OpenMode access, const Cancel& cancel) {
  View& view = ledger_.view;
  const Object object = object_for(view.origin(), view.root() + node.folder, node.entry);
  const bool fetches =
      access == OpenMode::write && object.size <= kMaxFetchedBase && !view.fetcher().is_fully_cached(object);
  const auto fetch = [&view, object](const Cancel& stop) {
    return view.fetcher().fetch(object, {.count = object.chunks()}, {.wait_for_others = true}, stop);
  };
  if (ledger_.options.write_back) {
    std::ignore = fetches && view.scheduler().try_submit(Priority::requested, 1, [&view, fetch] {
      std::ignore = fetch(view.scheduler().stopping());
    });
    return {};
  }
  if (object.size == 0) {
    return {};
  }
  // A listing may be as old as the TTL, and changing a version that is already replaced makes a conflict.
  const Result<ObjectInfo> current = view.source().stat(object.key, cancel).transform_error(missing_as_stale);
  if (current ? current->version != object.version : current.error().kind == ErrorKind::stale) {
    view.cache().listings().expire(view.origin(), parent_prefix(object.key), ListingCache::Scope::folder);
    return fail(ErrorKind::stale, "it has been replaced");
  }
  FL_TRY(current);
  return fetches ? fetch(cancel).transform([](Fetcher::FetchStatus) {}) : Result<>();
}

Result<std::uint64_t> FileOps::read(InodeId inode, std::uint64_t offset, std::span<char> out,
                                    const Cancel& cancel) {
  std::optional<std::string> gone;
  Error failure;
  for (Lock lock(ledger_.mutex);; lock.lock()) {
    // While a change is on its way, the source may have neither the old object nor the ledger the new.
    const bool settled = wait_for(ledger_.progress, lock, cancel, [&] {
      const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
      return !file || !(file->arriving || (gone && failure.kind == ErrorKind::stale &&
                                           !file->changes.empty() && file->changes.front()->running));
    });
    if (!settled) {
      return cancelled();
    }
    const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode);
    const std::optional<Inode> node = file ? std::nullopt : ledger_.nodes.find(inode);
    const FileContent listed{
        .base = node ? object_for(ledger_.view.origin(), ledger_.view.root() + node->folder, node->entry)
                     : Object()};
    const ContentSnapshot snapshot =
        (file ? file->content : listed).snapshot(FileContent::kLatest, offset, out.size());
    if (gone == snapshot.base.id()) {
      return std::unexpected(failure);
    }
    lock.unlock();

    const Result<> read =
        ContentReader(ledger_.view, snapshot, cancel).read(offset, out.first(snapshot.size));
    // If the bytes were sent meanwhile, their blob belongs to the store, which may have changed it.
    const bool may_have_moved =
        !read && read.error().kind == ErrorKind::failed && snapshot.reads_from(ContentSpan::Backing::staged);
    if (read || (read.error().kind != ErrorKind::stale && !may_have_moved)) {
      return read.transform([&] { return snapshot.size; });
    }
    failure = read.error();
    gone = snapshot.base.id();
  }
}

Result<> FileOps::write(InodeId inode, std::uint64_t offset, std::string_view bytes,
                        const RequestContext& context) {
  if (bytes.empty()) {
    return {};
  }
  bool had_room = false;
  const auto attempt = [&]() -> Result<> {
    if (offset + bytes.size() > PartUploader::kMaxFileBytes) {
      return fail(ErrorKind::too_large, "a file has at most {}", format_size(PartUploader::kMaxFileBytes));
    }
    const DiskSpace::ReservationPtr room = FL_TRY(make_room(bytes.size(), context.cancel));
    had_room = true;
    return store(inode, offset, bytes, context.process);
  };
  Result<> outcome = attempt();
  // If the disk is full before the cache is, cached bytes can still give way.
  if (had_room && !outcome && outcome.error().kind == ErrorKind::no_space) {
    ledger_.view.cache().disk_cache().on_disk_full();
    outcome = attempt();
  }
  if (!outcome) {
    const Lock lock(ledger_.mutex);
    if (const std::shared_ptr<OverlayFile> file = ledger_.file_of(inode); file && !file->handles.empty()) {
      note_writer(*file, context.process);
      note_failed_write(*file, offset, offset + bytes.size());
    }
  }
  return outcome;
}

Result<> FileOps::store(InodeId inode, std::uint64_t offset, std::string_view bytes, int process) {
  Lock lock(ledger_.mutex);
  const Exclusive exclusive = FL_TRY(lock_open_file(lock, inode));
  OverlayFile& file = *exclusive.file;
  FL_TRY(ledger_.journal.reserve());
  note_writer(file, process);
  WriteLayer& layer = draft_of(file);
  const bool fits_journal = !layer.staged && layer.extents.size() < kMaxInlineExtents &&
                            layer.written_bytes() + bytes.size() <= kMaxInlineBytes;
  FL_TRY(fits_journal ? ledger_.save_write(file, layer, offset, bytes)
                      : store_in_blob(lock, file, offset, bytes));
  if (file.failed.remove(offset, offset + bytes.size())) {
    ledger_.rows.record(file);
  }
  return ledger_.save();
}

/// The caller holds `file.writing`.
Result<> FileOps::store_in_blob(Lock& lock, OverlayFile& file, std::uint64_t offset, std::string_view bytes) {
  FL_TRY(give_blob(file));
  const std::shared_ptr<StagingFile> staged = file.content.layers.back().staged;
  const StagingFile::SharedFd opened = file.open_blob;
  const std::uint64_t end = offset + bytes.size();
  lock.unlock();
  Result<ChecksummedRanges> ranges = staged->prepare_write(*opened, offset, end);
  if (ranges && !ranges->empty()) {
    lock.lock();
    ledger_.rows.record(*staged, *ranges);
    FL_TRY(ledger_.save());
    lock.unlock();
  }
  if (ranges) {
    ranges = staged->write(*opened, offset, bytes);
  }
  if (const std::uint64_t step = end / kFlushStep; step > offset / kFlushStep) {
    // On another thread, since even starting the flush waits for a busy disk.
    std::ignore = ledger_.view.scheduler().try_submit(Priority::prefetch, kFlushWeight, [opened, step] {
      ::sync_file_range(opened->get(), static_cast<off_t>((step - 1) * kFlushStep), kFlushStep,
                        SYNC_FILE_RANGE_WRITE);
    });
  }
  lock.lock();
  PartUploader::spoil(file, offset, end);
  ledger_.rows.record(*staged, FL_TRY(ranges));
  if (!file.is_dirty()) {
    return fail(ErrorKind::stale, "its mount is gone");
  }

  const StagedExtent extent{.length = bytes.size(), .staged = staged, .position = offset};
  file.content.layers.back().add(offset, extent);
  ledger_.rows.record(file, file.content.layers.back(), offset, extent);
  uploads_.note_write(file, offset, bytes.size());
  return {};
}

/// Moves what the draft has in the journal to a file of its own, so that the store can take that whole.
Result<> FileOps::give_blob(OverlayFile& file) {
  WriteLayer& layer = file.content.layers.back();
  if (!layer.staged) {
    const std::shared_ptr<StagingFile> staged = FL_TRY(ledger_.staging.create(StagingArea::Purpose::bytes));
    file.open_blob = FL_TRY(staged->open());
    const std::map<std::uint64_t, StagedExtent> inlined = layer.extents;
    for (const auto& [offset, extent] : inlined) {
      std::string bytes(extent.length, '\0');
      FL_TRY(extent.staged->read(*FL_TRY(extent.staged->open()), extent.position, bytes));
      FL_TRY(staged->write(*file.open_blob, offset, bytes));
    }
    layer.staged = staged;
    ledger_.rows.record(file, layer);
    ledger_.rows.record(*staged, staged->ranges_within(0, UINT64_MAX));
    for (const auto& [offset, extent] : inlined) {
      const StagedExtent moved{.length = extent.length, .staged = staged, .position = offset};
      layer.add(offset, moved);
      ledger_.rows.record(file, layer, offset, moved);
    }
  }
  file.open_blob = FL_TRY(layer.staged->open());
  return {};
}

Result<> FileOps::resize(InodeId inode, std::uint64_t size, const RequestContext& context) {
  if (size > PartUploader::kMaxFileBytes) {
    return fail(ErrorKind::too_large, "a file has at most {}", format_size(PartUploader::kMaxFileBytes));
  }
  Lock lock(ledger_.mutex);
  const Exclusive exclusive = FL_TRY(lock_open_file(lock, inode));
  FL_TRY(ledger_.journal.reserve());
  if (size != exclusive.file->content.size()) {
    note_writer(*exclusive.file, context.process);
  }
  return set_size(*exclusive.file, size);
}

Result<> FileOps::set_size(OverlayFile& file, std::uint64_t size) {
  const std::uint64_t before = file.content.size();
  file.failed.remove(size, UINT64_MAX);
  if (size != before) {
    WriteLayer& layer = draft_of(file);
    PartUploader::spoil(file, std::min(size, before), UINT64_MAX);
    layer.resize(size);
    if (size == 0) {
      layer.staged.reset();
      file.open_blob.reset();
      file.upload.reset();
    }
    file.modified = WallClock::now();
    file.mode &= ~kTimeGiven;
    ledger_.rows.record(file, layer);
  }
  ledger_.rows.record(file);
  Result<> saved = ledger_.save();
  if (!saved && size != before) {
    note_failed_write(file, std::min(size, before), std::max(size, before));
  }
  return saved;
}

void FileOps::note_failed_write(OverlayFile& file, std::uint64_t start, std::uint64_t end) {
  if (file.failed.add(start, end)) {
    ledger_.rows.record(file);
  }
  std::ignore = ledger_.save();
}

Result<std::shared_ptr<OverlayFile>> FileOps::take_up(InodeId inode) {
  if (std::shared_ptr<OverlayFile> file = ledger_.file_of(inode)) {
    return file;
  }
  const std::optional<Inode> node = ledger_.nodes.find(inode);
  if (!node || !node->is_linked) {
    return fail(ErrorKind::stale, "it has been replaced");
  }
  const std::string path = ledger_.path_of(*node);
  if (const OverlayEntry* name = ledger_.find_entry(path)) {
    if (name->file && name->file->kind == EntryKind::folder && node->entry.kind == EntryKind::folder) {
      return name->file;
    }
    return fail(ErrorKind::stale, "it has been replaced");
  }
  return ledger_.take_up(path, node->entry, inode);
}

FileOps::Exclusive FileOps::lock_file(Lock& lock, InodeId inode) {
  // The inode may pass to a partial file while this waits.
  while (std::shared_ptr<OverlayFile> file = ledger_.file_of(inode)) {
    lock.unlock();
    Lock writing(file->writing);
    lock.lock();
    if (ledger_.file_of(inode) == file) {
      return {.file = std::move(file), .writing = std::move(writing)};
    }
  }
  return {};
}

Result<FileOps::Exclusive> FileOps::lock_open_file(Lock& lock, InodeId inode) {
  Exclusive exclusive = lock_file(lock, inode);
  if (!exclusive.file || exclusive.file->handles.empty()) {
    return fail(ErrorKind::stale, "it is not open for writing");
  }
  if (exclusive.file->veto == CommitVeto::base_gone) {
    return fail(ErrorKind::stale, "someone else has replaced it");
  }
  return exclusive;
}

void FileOps::add_handle(OverlayFile& file, const RequestContext& context) {
  if (!std::ranges::contains(file.handles, context.request_id)) {
    file.handles.push_back(context.request_id);
  }
  file.opener = context.process;
  file.opener_session = context.session;
  ledger_.rows.record(file);
}

WriteLayer& FileOps::draft_of(OverlayFile& file) {
  if (!file.is_dirty()) {
    const std::uint64_t size = file.content.size();
    ledger_.rows.record(file, file.content.layers.emplace_back(WriteLayer{
                                  .generation = file.committed + 1, .size = size, .lower_limit = size}));
  }
  return file.content.layers.back();
}

void FileOps::note_writer(OverlayFile& file, int process) {
  file.modified = WallClock::now();
  process = process == kOpener ? file.opener : process;
  const bool is_known = std::ranges::contains(file.writers, process);
  if (!is_known || (file.mode & kTimeGiven) != 0) {
    file.closed_by_kill = false;
    file.writers.insert(file.writers.end(), is_known ? 0 : 1, process);
    file.mode &= ~kTimeGiven;
    ledger_.rows.record(file);
  }
}

Result<DiskSpace::ReservationPtr> FileOps::make_room(std::uint64_t bytes, const Cancel& cancel) {
  Cache& cache = ledger_.view.cache();
  const Instant deadline = SteadyClock::now() + ledger_.options.wait_timeout;
  for (bool hopeful = true;;) {
    if (DiskSpace::ReservationPtr room = cache.disk_cache().reserve(bytes, {.may_evict_active = true})) {
      return room;
    }
    if (!hopeful || SteadyClock::now() > deadline) {
      // The store goes on refusing for a while after the disk was full. The disk itself may have room again.
      if (cache.disk_cache().totals().used + bytes + kMaxBytesBeingWritten <=
          cache.disk_cache().usable_bytes()) {
        return DiskSpace::ReservationPtr();
      }
      return fail(ErrorKind::no_space, "unsent and pinned bytes fill the cache. Raise --cache-size");
    }
    {
      Lock lock(ledger_.mutex);
      const bool has_failures = !order_.failed().empty();
      hopeful = order_.can_move(has_failures ? UINT64_MAX : order_.hurry(false)) ||
                cache.counters().active_uploads > 0;
      if (hopeful) {
        ledger_.progress.wait_for(lock, kRoomPoll);
      }
    }
    if (cancel()) {
      return cancelled();
    }
    ledger_.collect_garbage();
  }
}

}  // namespace feedline::writing
