#include "write/overlay/open_files.h"

namespace feedline::writing {
namespace {

/// Up to these limits, a commit's writes lie in the journal. Beyond them, a staging file is worth its two
/// extra syncs.
constexpr std::uint64_t kMaxInlineBytes = 256 * kKiB;
constexpr std::size_t kMaxInlineExtents = 64;

/// A large file is flushed in the background in steps of this size, so that little is left for a commit that
/// flushes it, and so that its pages can be freed once they are uploaded.
constexpr std::uint64_t kFlushStep = 8 * kMiB;

/// For the moment after the state lock was released. Only an unmount discards the writes of a locked file.
Result<> check_still_dirty(const OverlayFile& file) {
  return file.is_dirty() ? Result<>() : fail(ErrorKind::stale, "its mount is gone");
}

}  // namespace

LockedFile OpenFiles::lock_file(InodeId inode) {
  return *lock_file(inode, never_cancel);
}

Result<LockedFile> OpenFiles::lock_file(InodeId inode, const Cancel& cancel) {
  // The inode may pass to a partial file while this waits.
  while (FilePtr file = overlay_.file_of(inode)) {
    AsyncMutex& write_mutex = file->write_mutex;
    if (!write_mutex.try_lock() && !mutex_.unlocked([&] { return write_mutex.lock(cancel); })) {
      return cancelled();
    }
    std::unique_lock lock(write_mutex, std::adopt_lock);
    if (overlay_.file_of(inode) == file) {
      return LockedFile{.file = std::move(file), .lock = std::move(lock)};
    }
  }
  return LockedFile();
}

Result<LockedFile> OpenFiles::lock_writable_file(InodeId inode, const Cancel& cancel) {
  LockedFile locked = FL_TRY(lock_file(inode, cancel));
  if (!locked.file || locked.file->handles.empty()) {
    return fail(ErrorKind::stale, "it is not open for writing");
  }
  if (locked.file->veto == CommitVeto::base_gone) {
    return fail(ErrorKind::stale, "someone else has replaced it");
  }
  return locked;
}

FilePtr OpenFiles::create_file(const std::string& path, const ListingEntry& attributes,
                               const RequestContext& context) {
  FilePtr file = overlay_.add_file(attributes);
  Overlay::edit(*file).commit_state = CommitState::never;
  add_handle(*file, context);
  dirty_layer_of(Overlay::edit(*file));
  overlay_.set_file(overlay_.entry_at(path), file);
  return file;
}

FilePtr OpenFiles::create_link(const std::string& path, const ListingEntry& attributes,
                               const StagedExtent& target) {
  FilePtr file = overlay_.add_file(attributes);
  journal_.rows().record(*file);
  WriteLayer& layer = dirty_layer_of(Overlay::edit(*file));
  layer.add(0, target);
  journal_.rows().record_with_checksums(*file, layer, 0, target);
  overlay_.set_file(overlay_.entry_at(path), file);
  commit(*file);
  return file;
}

void OpenFiles::add_handle(const OverlayFile& file, const RequestContext& context) {
  OverlayFile& edited = Overlay::edit(file);
  if (!std::ranges::contains(file.handles, context.request_id)) {
    edited.handles.push_back(context.request_id);
    ++overlay_.write_handles_;
  }
  edited.opener = context.process;
  edited.opener_session = context.session;
  journal_.rows().record(file);
}

void OpenFiles::remove_handle(const OverlayFile& file, std::uint64_t handle) {
  overlay_.write_handles_ -= std::erase(Overlay::edit(file).handles, handle);
  journal_.rows().record(file);
}

void OpenFiles::end_partial(const OverlayFile& file) {
  if (std::exchange(Overlay::edit(file).is_partial, false)) {
    journal_.rows().record(file);
  }
}

void OpenFiles::set_closed_by_kill(const OverlayFile& file, bool value) {
  if (std::exchange(Overlay::edit(file).closed_by_kill, value) != value) {
    journal_.rows().record(file);
  }
}

void OpenFiles::record_writer(const OverlayFile& file, int process) {
  OverlayFile& edited = Overlay::edit(file);
  edited.modified = WallClock::now();
  const bool is_known = std::ranges::contains(file.writers, process);
  if (!is_known || (file.mode & kTimeGiven) != 0 || file.changed != WallTime()) {
    edited.changed = {};
    edited.closed_by_kill = false;
    edited.writers.insert(file.writers.end(), is_known ? 0 : 1, process);
    edited.mode &= ~kTimeGiven;
    journal_.rows().record(file);
  }
}

Result<bool> OpenFiles::write(const LockedFile& locked, std::uint64_t offset, std::string_view bytes) {
  OverlayFile& file = Overlay::edit(*locked.file);
  const WriteLayer& layer = dirty_layer_of(file);
  file.first_write = layer.extents.empty() ? SteadyClock::now() : file.first_write;
  // An append that is resent after a crash ends where the file does.
  file.has_written_in_place = file.has_written_in_place || offset + bytes.size() < layer.size;
  const bool fits_journal = !layer.staged && layer.extents.size() < kMaxInlineExtents &&
                            layer.written_bytes() + bytes.size() <= kMaxInlineBytes;
  FL_TRY(fits_journal ? write_to_journal(file, offset, bytes) : write_to_staging_file(file, offset, bytes));
  clear_failed_writes(file, offset, offset + bytes.size());
  return !fits_journal;
}

Result<> OpenFiles::write_to_journal(OverlayFile& file, std::uint64_t offset, std::string_view bytes) {
  const StagedExtent extent = FL_TRY(journal_.save_bytes(bytes));
  FL_TRY(check_still_dirty(file));
  file.content.layers.back().add(offset, extent);
  journal_.rows().record_with_checksums(file, file.content.layers.back(), offset, extent);
  return {};
}

Result<> OpenFiles::write_to_staging_file(OverlayFile& file, std::uint64_t offset, std::string_view bytes) {
  FL_TRY(open_staging_file(file));
  const std::shared_ptr<StagingFile> staged = file.content.layers.back().staged;
  const StagingFile::SharedFd fd = file.staged_fd;
  const std::uint64_t end = offset + bytes.size();
  std::unique_lock changing(staged->change_mutex(), std::defer_lock);
  const Result<ChecksummedRanges> ranges = mutex_.unlocked([&]() -> Result<ChecksummedRanges> {
    changing.lock();
    if (const ChecksummedRanges split = FL_TRY(staged->prepare_write(*fd, offset, end)); !split.empty()) {
      const StateLock lock(mutex_);
      journal_.rows().record(*staged, split);
      FL_TRY(journal_.save());
    }
    Result<ChecksummedRanges> written = staged->write(*fd, offset, bytes);
    if (const std::uint64_t step = end / kFlushStep; step > offset / kFlushStep) {
      staging_.start_flush(staged, (step - 1) * kFlushStep, kFlushStep);
    }
    return written;
  });
  if (file.upload) {
    file.upload->mark_outdated(offset, end);
  }
  journal_.rows().record(*staged, FL_TRY(ranges));
  FL_TRY(check_still_dirty(file));

  const StagedExtent extent{.length = bytes.size(), .staged = staged, .position = offset};
  file.content.layers.back().add(offset, extent);
  journal_.rows().record(file, file.content.layers.back(), offset, extent);
  return {};
}

Result<> OpenFiles::open_staging_file(OverlayFile& file) {
  const std::shared_ptr<StagingFile> staged = file.content.layers.back().staged;
  if (!staged) {
    return move_to_staging_file(file);
  }
  if (!file.staged_fd) {
    StagingFile::SharedFd fd = FL_TRY(mutex_.unlocked([&] { return staged->open(); }));
    FL_TRY(check_still_dirty(file));
    file.staged_fd = std::move(fd);
  }
  return {};
}

/// Gives the layer a staging file, and moves its bytes there from the journal, so that the disk cache can
/// adopt that file whole after the upload.
Result<> OpenFiles::move_to_staging_file(OverlayFile& file) {
  const std::map<std::uint64_t, StagedExtent> inlined = file.content.layers.back().extents;
  std::shared_ptr<StagingFile> staged;
  StagingFile::SharedFd fd;
  const auto copy_bytes = [&]() -> Result<> {
    staged = FL_TRY(staging_.create(StagingArea::Purpose::bytes));
    fd = FL_TRY(staged->open());
    for (const auto& [offset, extent] : inlined) {
      std::string bytes(extent.length, '\0');
      FL_TRY(extent.staged->read(*FL_TRY(extent.staged->open()), extent.position, bytes));
      FL_TRY(staged->write(*fd, offset, bytes));
    }
    return {};
  };
  FL_TRY(mutex_.unlocked(copy_bytes));
  FL_TRY(check_still_dirty(file));

  WriteLayer& layer = file.content.layers.back();
  layer.staged = staged;
  file.staged_fd = std::move(fd);
  journal_.rows().record(file, layer);
  journal_.rows().record(*staged, staged->ranges_within(0, UINT64_MAX));
  for (const auto& [offset, extent] : inlined) {
    const StagedExtent moved{.length = extent.length, .staged = staged, .position = offset};
    layer.add(offset, moved);
    journal_.rows().record(file, layer, offset, moved);
  }
  return {};
}

Result<> OpenFiles::resize(const LockedFile& locked, std::uint64_t size) {
  OverlayFile& file = Overlay::edit(*locked.file);
  const std::uint64_t before = file.content.size();
  file.failed_writes.remove(size, UINT64_MAX);
  if (size != before) {
    WriteLayer& layer = dirty_layer_of(file);
    if (file.upload) {
      file.upload->mark_outdated(std::min(size, before), UINT64_MAX);
    }
    layer.resize(size);
    if (size == 0) {
      layer.staged.reset();
      file.staged_fd.reset();
      file.upload.reset();
    }
    file.modified = WallClock::now();
    file.changed = {};
    file.mode &= ~kTimeGiven;
    journal_.rows().record(file, layer);
  }
  journal_.rows().record(file);
  Result<> saved = journal_.save();
  if (!saved && size != before && file.is_dirty()) {
    record_failed_write(file, std::min(size, before), std::max(size, before));
  }
  return saved;
}

void OpenFiles::record_failed_write(const OverlayFile& file, std::uint64_t start, std::uint64_t end) {
  if (Overlay::edit(file).failed_writes.add(start, end)) {
    journal_.rows().record(file);
  }
  std::ignore = journal_.save();
}

void OpenFiles::clear_failed_writes(const OverlayFile& file, std::uint64_t start, std::uint64_t end) {
  if (Overlay::edit(file).failed_writes.remove(start, end)) {
    journal_.rows().record(file);
  }
}

Result<> OpenFiles::sync_staging_file(const LockedFile& locked) {
  OverlayFile& file = Overlay::edit(*locked.file);
  if (!file.is_dirty() || !file.content.layers.back().staged || file.path.empty()) {
    return {};
  }
  file.content.layers.back().staged->is_durable = true;
  Result<> synced = mutex_.unlocked([&, staged = file.content.layers.back().staged]() -> Result<> {
    FL_TRY(staging_.sync(*FL_TRY(staged->open())));
    return staging_.sync_folder();
  });
  // Any of the bytes may be lost, and a second sync would succeed without writing them.
  if (!synced && file.is_dirty()) {
    for (const auto& [offset, extent] : file.content.layers.back().extents) {
      file.failed_writes.add(offset, offset + extent.length);
    }
    journal_.rows().record(file);
    std::ignore = journal_.save();
  }
  return synced;
}

void OpenFiles::commit(const OverlayFile& file) {
  Overlay::edit(file).commit();
  journal_.rows().record(file);
}

void OpenFiles::commit_for_writers(const OverlayFile& file) {
  std::vector<int> writers = file.writers;
  Overlay::edit(file).commit();
  Overlay::edit(file).writers = std::move(writers);
  journal_.rows().record(file);
}

WriteLayer& OpenFiles::dirty_layer_of(OverlayFile& file) {
  if (!file.is_dirty()) {
    const std::uint64_t size = file.content.size();
    file.content.layers.push_back({.generation = file.committed + 1, .size = size, .lower_limit = size});
    journal_.rows().record(file, file.content.layers.back());
  }
  return file.content.layers.back();
}

}  // namespace feedline::writing
