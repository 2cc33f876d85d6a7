// The part of Uploader that deletes objects, one at a time or in bulk.

#include "write/upload/staging_space.h"
#include "write/upload/uploader.h"

namespace feedline::writing {
namespace {

/// A deleted file that is still open is downloaded before its object is removed, up to this size.
constexpr std::uint64_t kMaxOrphanCopyBytes = 4 * kGiB;

/// A removal in bulk takes a listing too, which is slower than a request for one object.
constexpr std::size_t kMinBulkRemovals = 4;

}  // namespace

void Uploader::start_removals(Changes removals) {
  if (removals.size() < kMinBulkRemovals) {
    std::ranges::for_each(removals,
                          [&](const ChangePtr& change) FL_REQUIRES(kStateLock) { start_sender(change); });
  } else if (!senders_.spawn([this, removals] { send_removals(removals); })) {
    std::ranges::for_each(removals,
                          [&](const ChangePtr& change) FL_REQUIRES(kStateLock) { queue_.requeue(*change); });
  }
}

/// Whatever goes wrong here is left to the removal's own attempt, which finds the cause.
void Uploader::send_removals(const Changes& removals) {
  ++counters_.active_uploads;
  const StateLock lock(mutex_);
  const Cancel cancel = [&] {
    return is_stopping_ || std::ranges::any_of(removals, [](const ChangePtr& change) {
             return change->interruption.stop_requested();
           });
  };
  std::vector<const Change*> changes;
  std::vector<std::vector<Removal>> objects;
  for (const ChangePtr& change : removals) {
    changes.push_back(change.get());
    objects.push_back(objects_to_remove(*change, overlay_.entry_at(change->path).in_source));
  }
  std::vector<bool> succeeded(removals.size());
  const auto last_barrier = std::ranges::find_last(changes, Ordering::barrier, &Change::ordering);
  if (sync_journal_for(changes) &&
      (last_barrier.empty() || wait_for_members(*last_barrier.front(), cancel))) {
    for (const Removal& object : objects | std::views::join) {
      copy_for_orphans(object.key);
    }
    succeeded =
        mutex_.unlocked([&] { return ConditionalWriter(access_, parts_, cancel).remove_many(objects); });
  }
  for (std::size_t index = 0; index < removals.size(); ++index) {
    const Change& change = *removals[index];
    if (succeeded[index]) {
      on_uploaded(overlay_.entry_at(change.path), {}, nullptr);
      queue_.finish(change);
      overlay_.drop_if_unused(change.file);
    } else {
      queue_.requeue_alone(change);
    }
  }
  std::ignore = journal_.save();
  --counters_.active_uploads;
}

Result<> Uploader::remove(const Change& change, ConditionalWriter& writer) {
  const SourceObject expected = overlay_.entry_at(change.path).in_source;
  copy_for_orphans(key_for(change.path, expected.kind));
  if (change.action == ChangeAction::remove_folder) {
    FL_TRY(mutex_.unlocked([&] { return writer.remove_folder(change.path); }));
  } else if (!FL_TRY(mutex_.unlocked([&] { return writer.remove(change.path, expected); }))) {
    journal_.add_notice(
        format_text("{} was changed by someone else, so it was not deleted", printable(change.path)));
  }
  on_uploaded(overlay_.entry_at(change.path), {}, nullptr);
  queue_.finish(change);
  return {};
}

/// An orphan stays readable while it is open, so it gets a local copy of the object that is about to go.
void Uploader::copy_for_orphans(const std::string& key) {
  std::vector<FilePtr> files;
  std::ranges::copy_if(overlay_.orphans(), std::back_inserter(files), [&](const FilePtr& file) {
    return file->inode != 0 && file->content.base.key == key &&
           file->content.base.size <= kMaxOrphanCopyBytes && file->changes.empty();
  });
  for (const FilePtr& file : files) {
    overlay_.drop_if_unused(file);
    const Object base = file->content.base;
    if (!overlay_.orphans().contains(file) || base.size == 0) {
      continue;
    }
    const auto copy = mutex_.unlocked([&] { return copy_to_staging(base); });
    if (copy && overlay_.orphans().contains(file) && file->content.base.id() == base.id()) {
      overlay_.replace_base(*file, *copy);
      std::ignore = journal_.save();
    }
  }
}

Result<std::shared_ptr<StagingFile>> Uploader::copy_to_staging(const Object& object) {
  const DiskSpace::ReservationPtr reservation =
      reserve_for_staging(disk_cache_, object.size, access_->fetcher.tenant());
  if (!reservation) {
    return fail(ErrorKind::no_space, "the cache is full");
  }
  std::shared_ptr<StagingFile> staged = FL_TRY(staging_.create(StagingArea::Purpose::bytes));
  const StagingFile::SharedFd fd = FL_TRY(staged->open());
  std::string bytes;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    bytes.resize(object.bytes_in(chunk));
    FL_TRY(access_->read(object, chunk * kChunkBytes, bytes, stopping_));
    FL_TRY(staged->write(*fd, chunk * kChunkBytes, bytes));
  }
  return staged;
}

}  // namespace feedline::writing
