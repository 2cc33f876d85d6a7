#include "write/upload/part_uploader.h"

#include "base/log.h"
#include "base/random.h"

namespace feedline::writing {
namespace {

/// Small parts let an upload end soon after its last write. They double in size after each thousand.
constexpr std::uint64_t kFirstPartBytes = 8 * kMiB;
constexpr unsigned kPartsPerSize = 1000;

/// At a cloud bucket's 80 MB/s on each connection, these carry 20 Gbit/s.
constexpr unsigned kMaxPartsAtOnce = 32;

/// Where writes go back later, a smaller file may well be a temporary one, and there is no hurry.
constexpr std::uint64_t kWriteBackStreamsFrom = 64 * kMiB;

constexpr Duration kAbortPause = 30s;

SourceWriter& writer_of(const PendingUpload& upload) {
  return upload.view->source().writer();
}

std::uint64_t size_of_part(unsigned index) {
  return kFirstPartBytes << (index / kPartsPerSize);
}

std::uint64_t offset_of_part(unsigned index) {
  return ((size_of_part(index) - kFirstPartBytes) * kPartsPerSize) +
         ((index % kPartsPerSize) * size_of_part(index));
}

unsigned part_at(std::uint64_t offset) {
  unsigned first = 0;
  while (offset_of_part(first + kPartsPerSize) <= offset) {
    first += kPartsPerSize;
  }
  return first + static_cast<unsigned>((offset - offset_of_part(first)) / size_of_part(first));
}

}  // namespace

PartUploader::PartUploader(Overlay& ledger, std::shared_ptr<View> view)
    : ledger_(ledger), view_(std::move(view)), scheduler_([&ledger] {
        return std::min(ledger.view.source().congestion().window(), kMaxPartsAtOnce);
      }) {
  for (const auto& [attempt, upload] : ledger_.uploads) {
    upload->view = view_;
  }
}

void PartUploader::note_write(OverlayFile& file, std::uint64_t offset, std::uint64_t length) {
  spoil(file, offset, offset + length);
  const WriteLayer& layer = file.content.layers.back();
  const unsigned last = part_at(offset + length - 1);
  const auto is_written = [&](unsigned index) {
    return layer.covers(offset_of_part(index), size_of_part(index));
  };
  unsigned index = part_at(offset);
  if (!file.upload) {
    if (file.path.empty() ||
        layer.size <= (ledger_.options.write_back ? kWriteBackStreamsFrom : kMaxSingleBytes) ||
        !(is_written(index) || (index > 0 && is_written(index - 1)))) {
      return;
    }
    file.upload = add_upload(view_, file.path);
    index = 0;
  }
  const std::shared_ptr<PendingUpload>& upload = file.upload.get_deleter().kept;
  for (; index <= last && !upload->failure; ++index) {
    if (!upload->parts.contains(index) && is_written(index)) {
      ContentSnapshot part =
          file.content.snapshot(FileContent::kLatest, offset_of_part(index), size_of_part(index));
      if (!scheduler_.try_submit(Priority::readahead, 1,
                                 job_for(upload, index, std::move(part), BaseAccess::copy))) {
        upload->parts.erase(index);
        --upload->jobs;
      }
    }
  }
}

void PartUploader::spoil(OverlayFile& file, std::uint64_t offset, std::uint64_t end) {
  if (file.upload) {
    auto& parts = file.upload->parts;
    for (auto part = parts.lower_bound(part_at(offset));
         part != parts.end() && offset_of_part(part->first) < end; ++part) {
      part->second.spoiled = true;
    }
  }
}

void PartUploader::abort_dropped() {
  const Instant now = SteadyClock::now();
  for (const auto& [attempt, upload] : ledger_.uploads) {
    if (upload->dropped && upload->jobs == 0 && upload->next_abort <= now &&
        scheduler_.try_submit(Priority::requested, 1, [this, upload] { abort(upload); })) {
      ++upload->jobs;
    }
  }
}

Result<UploadHandle> PartUploader::send_parts(const std::shared_ptr<View>& view, const std::string& key,
                                              const ContentSnapshot& snapshot, UploadHandle begun,
                                              BaseAccess access, const Cancel& cancel) {
  Lock lock(ledger_.mutex);
  const bool goes_on = begun && !begun->failure && begun->to.key == key && begun->view == view;
  UploadHandle hold = goes_on ? std::move(begun) : add_upload(view, key);
  const std::shared_ptr<PendingUpload> upload = hold.get_deleter().kept;
  const unsigned count = part_at(snapshot.size - 1) + 1;

  // A spoiled part may still be on its way, so its second sending waits for the second round.
  for (const bool again : {false, true}) {
    for (unsigned index = 0; index < count && !upload->failure; ++index) {
      if (again ? upload->parts.at(index).spoiled : !upload->parts.contains(index)) {
        Scheduler::Job job =
            job_for(upload, index, snapshot.slice(offset_of_part(index), size_of_part(index)), access);
        lock.unlock();
        const bool submitted = scheduler_.submit(Priority::requested, 1, std::move(job), cancel);
        lock.lock();
        if (!submitted) {
          --upload->jobs;
          upload->failure = cancelled().error();
        }
      }
    }
    if (!wait_for(ledger_.progress, lock, cancel, [&] { return upload->jobs == 0; })) {
      return cancelled();
    }
  }
  if (upload->failure) {
    return std::unexpected(*upload->failure);
  }
  return hold;
}

Result<std::string> PartUploader::finish(PendingUpload& upload, Destination to, std::uint64_t size,
                                         const Cancel& cancel) {
  Lock lock(ledger_.mutex);
  std::vector<std::string> tags(part_at(size - 1) + 1);
  for (unsigned index = 0; index < tags.size(); ++index) {
    tags[index] = upload.parts.at(index).tag;
  }
  to.write_id = upload.to.write_id;
  const std::string id = upload.id;
  lock.unlock();

  std::string version = FL_TRY(writer_of(upload).finish_upload(to, id, tags, size, cancel));
  lock.lock();
  ledger_.rows.record_removal(upload);
  ledger_.uploads.erase(to.write_id);
  return version;
}

UploadHandle PartUploader::add_upload(std::shared_ptr<View> view, const std::string& key) {
  const auto upload = std::make_shared<PendingUpload>();
  upload->view = std::move(view);
  upload->to = {.key = key, .write_id = random_id()};
  ledger_.uploads[upload->to.write_id] = upload;
  ledger_.rows.record(*upload);
  return {upload.get(), {.kept = upload}};
}

Scheduler::Job PartUploader::job_for(const std::shared_ptr<PendingUpload>& upload, unsigned index,
                                     ContentSnapshot part, BaseAccess access) {
  upload->parts[index] = {};
  ++upload->jobs;
  return [this, upload, index, part = std::move(part), access] {
    wake_without_preempting();  // The writer comes first.
    Result<std::string> tag = send_part(*upload, index, part, access);
    const Lock lock(ledger_.mutex);
    if (tag) {
      upload->parts[index].tag = *std::move(tag);
    } else if (!upload->failure) {
      upload->failure = tag.error();
      upload->dropped = true;
    }
    if (--upload->jobs == 0) {
      ledger_.progress.notify_all();
    }
  };
}

Result<std::string> PartUploader::send_part(PendingUpload& upload, unsigned index,
                                            const ContentSnapshot& snapshot, BaseAccess access) {
  const Cancel cancel = [&] { return upload.dropped || scheduler_.stopping()(); };
  if (cancel()) {
    return cancelled();
  }
  const UploadPart part{.upload = FL_TRY(begin(upload)), .number = index + 1, .offset = snapshot.offset};
  if (access == BaseAccess::copy && snapshot.is_all_base()) {
    const ReadRequest original{.key = snapshot.base.key,
                               .version = snapshot.base.version,
                               .size = snapshot.base.size,
                               .offset = snapshot.offset,
                               .length = snapshot.size};
    Result<std::string> tag = writer_of(upload).copy_part(upload.to, part, original, cancel);
    if (tag || tag.error().kind != ErrorKind::must_copy) {
      return tag;
    }
  }
  if (snapshot.reads_from(ContentSpan::Backing::base)) {
    // One request ahead of the upload, which would otherwise wait for each chunk. The reader meets any error.
    const ChunkRange run{.first = snapshot.offset / kChunkBytes,
                         .count = divide_up(snapshot.size, kChunkBytes)};
    std::ignore = upload.view->fetcher().fetch(snapshot.base, run, {.allow_overflow = true}, cancel);
  }
  ContentReader reader(*upload.view, snapshot, cancel);
  return writer_of(upload).put_part(upload.to, part, reader.payload(), cancel);
}

Result<std::string> PartUploader::begin(PendingUpload& upload) {
  const std::scoped_lock beginning(upload.beginning);
  Lock lock(ledger_.mutex);
  if (!upload.id.empty()) {
    return upload.id;
  }
  if (upload.dropped) {
    return cancelled();
  }
  FL_TRY(ledger_.save());
  upload.begun = true;
  lock.unlock();
  Result<std::string> id = ledger_.journal.sync().and_then(
      [&] { return writer_of(upload).begin_upload(upload.to, scheduler_.stopping()); });
  lock.lock();
  if (id) {
    upload.id = *id;
    ledger_.rows.record(upload);
    std::ignore = ledger_.save();
  } else {
    upload.failure = id.error();
    upload.dropped = true;
    upload.begun = id.error().kind != ErrorKind::denied;
  }
  return id;
}

void PartUploader::abort(const std::shared_ptr<PendingUpload>& upload) {
  const Result<> aborted =
      upload->begun ? writer_of(*upload).abort_upload(upload->to, upload->id, scheduler_.stopping())
                    : Result<>();
  const Lock lock(ledger_.mutex);
  --upload->jobs;
  upload->next_abort = SteadyClock::now() + kAbortPause;
  if (aborted || !(is_outage(aborted.error()) || aborted.error().kind == ErrorKind::cancelled)) {
    if (!aborted) {
      log::warning("cannot remove an unfinished upload of {}: {}", printable(upload->to.key),
                   aborted.error().message);
    }
    ledger_.rows.record_removal(*upload);
    ledger_.uploads.erase(upload->to.write_id);
    std::ignore = ledger_.save();
  }
  ledger_.progress.notify_all();
}

}  // namespace feedline::writing
