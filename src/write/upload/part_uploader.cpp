#include "write/upload/part_uploader.h"

#include "base/log.h"
#include "base/random.h"
#include "write/staging/upload_reader.h"
#include "write/upload/multipart_upload.h"

namespace feedline::writing {
namespace {

/// A smaller file is written in less time than a part takes, so it is not sent before its commit.
constexpr std::uint64_t kMinStreamedBytes = 32 * kMiB;

/// With write-back the same holds for a larger one: it may well be temporary, and there is no hurry.
constexpr std::uint64_t kMinStreamedWriteBackBytes = 64 * kMiB;

/// A file with more parts than this leaves the page cache as it is sent. A checkpoint then doesn't displace
/// the dataset, and its later bytes reuse the pages of earlier ones. A smaller file is read back from memory.
constexpr std::size_t kMaxPartsInPageCache = 32;

constexpr Duration kAbortRetryDelay = 30s;

void set_access(PendingUpload& upload, const SourceAccessPtr& access) {
  upload.access = access;
  upload.requests = std::make_shared<MultipartUpload>(access->source.writer(), upload.to, upload.id);
}

}  // namespace

PartUploader::PartUploader(StateMutex& mutex, UploadTable& uploads, StateJournal& journal,
                           StagingArea& staging, SourceAccessPtr access, bool write_back)
    : mutex_(mutex),
      uploads_(uploads),
      journal_(journal),
      staging_(staging),
      access_(std::move(access)),
      min_streamed_bytes_(write_back ? kMinStreamedWriteBackBytes : kMinStreamedBytes),
      scheduler_([this] { return access_->source.congestion().upload_window(); }) {}

void PartUploader::recover() {
  for (const auto& [write_id, upload] : uploads_) {
    upload->is_abandoned = upload->may_exist_in_source = true;
    set_access(*upload, access_);
  }
}

void PartUploader::on_write(const OverlayFile& file, std::uint64_t offset, std::uint64_t length) {
  const WriteLayer& layer = file.content.layers.back();
  const PartLayout& layout = kStreamedLayout;
  const unsigned last = layout.part_at(offset + length - 1);
  const auto is_written = [&](unsigned index) {
    return layer.covers(layout.offset_of(index), layout.size_of(index));
  };
  unsigned index = layout.part_at(offset);
  if (!file.upload) {
    if (file.path.empty() || layer.size <= min_streamed_bytes_ ||
        !(is_written(index) || (index > 0 && is_written(index - 1)))) {
      return;
    }
    file.upload = add_upload(access_, file.path);
    file.upload->layout = layout;
    index = 0;
  }
  const std::shared_ptr<PendingUpload>& upload = file.upload.get_deleter().shared;
  for (; index <= last && !upload->failure; ++index) {
    if (!upload->parts.contains(index) && is_written(index)) {
      ContentSnapshot part =
          file.content.snapshot(FileContent::kLatest, layout.offset_of(index), layout.size_of(index));
      if (!scheduler_.try_submit(Priority::readahead, kLargeRequestWeight,
                                 job_for(upload, index, std::move(part), BaseAccess::copy))) {
        upload->parts.erase(index);
        --upload->jobs;
      }
    }
  }
}

void PartUploader::abort_abandoned() {
  const Instant now = SteadyClock::now();
  for (const auto& [write_id, upload] : uploads_) {
    if (upload->is_abandoned && upload->jobs == 0 && upload->next_abort <= now &&
        scheduler_.try_submit(Priority::requested, 1, [this, upload] { abort(upload); })) {
      ++upload->jobs;
    }
  }
}

bool PartUploader::has_due_aborts() const {
  return std::ranges::any_of(uploads_, [](const auto& upload) {
    return upload.second->is_abandoned && upload.second->next_abort <= SteadyClock::now();
  });
}

Result<UploadHandle> PartUploader::send_parts(const SourceAccessPtr& access, const std::string& key,
                                              const ContentSnapshot& snapshot, UploadHandle begun,
                                              BaseAccess base_access, const Cancel& cancel) {
  const StateLock lock(mutex_);
  const bool resumes =
      begun && !begun->failure && begun->to.key == key && &begun->access->source == &access->source;
  UploadHandle handle = resumes ? std::move(begun) : add_upload(access, key);
  const std::shared_ptr<PendingUpload> upload = handle.get_deleter().shared;
  const PartLayout& layout = upload->layout;
  const unsigned count = layout.part_at(snapshot.size - 1) + 1;

  const auto submit = [&](unsigned index) FL_REQUIRES(kStateLock) {
    Scheduler::Job job =
        job_for(upload, index, snapshot.slice(layout.offset_of(index), layout.size_of(index)), base_access);
    if (!mutex_.unlocked([&] {
          return scheduler_.submit(Priority::requested, kLargeRequestWeight, std::move(job), cancel);
        })) {
      --upload->jobs;
      upload->failure = cancelled().error();
    }
  };

  std::vector<unsigned> outdated;
  for (unsigned index = 0; index < count && !upload->failure; ++index) {
    if (const auto part = upload->parts.find(index); part == upload->parts.end()) {
      submit(index);
    } else if (part->second.is_outdated) {
      outdated.push_back(index);
    }
  }
  for (const unsigned index : outdated) {
    // Otherwise the old bytes could arrive after the new ones.
    if (!mutex_.wait_for_progress(cancel, [&] { return !upload->parts.at(index).is_pending; })) {
      return cancelled();
    }
    if (!upload->failure) {
      submit(index);
    }
  }
  if (!mutex_.wait_for_progress(cancel, [&] { return upload->jobs == 0; })) {
    return cancelled();
  }
  if (upload->failure) {
    return std::unexpected(*upload->failure);
  }
  return handle;
}

Result<std::string> PartUploader::finish(PendingUpload& upload, const Destination& to, std::uint64_t size,
                                         const Cancel& cancel) {
  std::string version =
      FL_TRY(upload.requests->finish(to, upload.layout.part_at(size - 1) + 1, size, cancel));
  const StateLock lock(mutex_);
  erase_upload(upload);
  return version;
}

UploadHandle PartUploader::add_upload(const SourceAccessPtr& access, const std::string& key) {
  const auto upload = std::make_shared<PendingUpload>();
  upload->to = {.key = key, .write_id = random_id()};
  set_access(*upload, access);
  uploads_[upload->to.write_id] = upload;
  journal_.rows().record(*upload);
  return {upload.get(), {.shared = upload}};
}

void PartUploader::erase_upload(const PendingUpload& upload) {
  journal_.rows().record_removal(upload);
  uploads_.erase(upload.to.write_id);
}

Scheduler::Job PartUploader::job_for(const std::shared_ptr<PendingUpload>& upload, unsigned index,
                                     ContentSnapshot part, BaseAccess base_access) {
  upload->parts[index] = {.is_pending = true};
  ++upload->jobs;
  return [this, upload, index, part = std::move(part), base_access] {
    Result<Checksums> sent = send_part(*upload, index, part, base_access);
    const StateLock lock(mutex_);
    PendingUpload::Part& state = upload->parts.at(index);
    state.is_pending = false;
    if (sent) {
      state.checksums = *std::move(sent);
      if (upload->parts.size() > kMaxPartsInPageCache && !state.is_outdated) {
        drop_page_cache(part);
      }
    } else if (!upload->failure) {
      upload->failure = sent.error();
      upload->is_abandoned = true;
    }
    if (--upload->jobs == 0 || state.is_outdated) {
      mutex_.notify_progress();
    }
  };
}

Result<Checksums> PartUploader::send_part(PendingUpload& upload, unsigned index, const ContentSnapshot& part,
                                          BaseAccess base_access) {
  const Cancel cancel = [&] { return upload.is_abandoned || scheduler_.stopping()(); };
  FL_TRY(cancel() ? cancelled() : begin_once(upload));
  if (base_access == BaseAccess::copy && part.is_all_base()) {
    Result<> copied = upload.requests->copy_part(index, range_of(part.base, part.offset, part.size), cancel);
    if (!failed_as(copied, ErrorKind::must_copy)) {
      return copied.transform([] { return Checksums(); });
    }
  }
  if (part.reads_from(Backing::base)) {
    // One request ahead of the upload, which would otherwise wait for each chunk. The reader meets any error.
    const ChunkRange run{.first = part.offset / kChunkBytes, .count = divide_up(part.size, kChunkBytes)};
    std::ignore = upload.access->fetcher.fetch(part.base, run, {.allow_overflow = true}, cancel);
  }
  UploadReader reader(*upload.access, part, cancel);
  FL_TRY(upload.requests->put_part(index, part.offset, reader.payload(), cancel));
  return reader.take_checksums();
}

void PartUploader::drop_page_cache(const ContentSnapshot& part) {
  // Only a part that is one run of written bytes is worth a system call.
  if (const ContentSpan& span = part.spans.front();
      part.spans.size() == 1 && span.backing == Backing::staged) {
    staging_.drop_page_cache(span.extent.staged, span.extent.position + part.offset - span.offset, part.size);
  }
}

Result<> PartUploader::begin_once(PendingUpload& upload) {
  const std::scoped_lock beginning(upload.begin_mutex);
  const StateLock lock(mutex_);
  if (!upload.id.empty() || upload.is_abandoned) {
    return upload.id.empty() ? cancelled() : Result<>();
  }
  FL_TRY(journal_.save());
  upload.may_exist_in_source = true;
  const Result<std::string> id = journal_.sync().and_then([&] FL_REQUIRES(kStateLock) {
    return mutex_.unlocked([&] { return upload.requests->begin(scheduler_.stopping()); });
  });
  if (!id) {
    upload.failure = id.error();
    upload.is_abandoned = true;
    upload.may_exist_in_source = id.error().kind != ErrorKind::denied;
    return std::unexpected(id.error());
  }
  upload.id = *id;
  journal_.rows().record(upload);
  std::ignore = journal_.save();
  return {};
}

void PartUploader::abort(const std::shared_ptr<PendingUpload>& upload) {
  const Result<> aborted =
      upload->may_exist_in_source ? upload->requests->abort(scheduler_.stopping()) : Result<>();
  const StateLock lock(mutex_);
  --upload->jobs;
  upload->next_abort = SteadyClock::now() + kAbortRetryDelay;
  if (aborted || !(is_outage(aborted.error()) || aborted.error().kind == ErrorKind::cancelled)) {
    if (!aborted) {
      log::warning("{}", aborted.error().message);
    }
    erase_upload(*upload);
    std::ignore = journal_.save();
  }
  mutex_.notify_progress();
}

}  // namespace feedline::writing
