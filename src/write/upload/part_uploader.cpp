#include "write/upload/part_uploader.h"

#include "base/log.h"
#include "base/random.h"
#include "write/order/file_names.h"
#include "write/staging/upload_reader.h"
#include "write/upload/multipart_upload.h"
#include "write/upload/spill_folder.h"
#include "write/upload/staging_space.h"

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

/// The range of an object of the source that has exactly the part's bytes, if there is one.
std::optional<ReadRequest> original_of(const ContentSnapshot& part, BaseAccess base_access) {
  if (part.is_all_base()) {
    return base_access == BaseAccess::copy ? std::optional(range_of(part.base, part.offset, part.size))
                                           : std::nullopt;
  }
  const std::optional<StagedExtent> extent = part.only_extent();
  if (!extent) {
    return std::nullopt;
  }
  const StagedRun run = extent->staged->locate(extent->position, extent->position + part.size).front();
  if (!run.spilled || run.length < part.size) {
    return std::nullopt;
  }
  return range_of(run.spilled->object, run.position - run.spilled->position, part.size);
}

}  // namespace

std::optional<PartLayout> layout_for_append(const ContentSnapshot& snapshot, const WriterTraits& traits) {
  const std::uint64_t size = snapshot.base.size;
  if (!traits.copies_parts || traits.stores_attributes || size < kStreamedLayout.first_part_bytes ||
      snapshot.size <= size || snapshot.size - size > PartUploader::kMaxSingleBytes ||
      !snapshot.slice(0, size).is_all_base()) {
    return std::nullopt;
  }
  // The parts have one size, so up to one byte for each is left over, and is sent with the appended ones.
  const unsigned max_parts = traits.parts.max_parts;
  const std::uint64_t parts = std::min<std::uint64_t>(1 + ((size - 1) / traits.max_copy_size), max_parts / 2);
  return PartLayout{.first_part_bytes = size / parts, .equal_parts = max_parts};
}

PartLayout layout_for(const ContentSnapshot& snapshot, const PartLimits& limits) {
  return snapshot.has_spilled() && kStreamedLayout.fits(snapshot.size, limits)
             ? kStreamedLayout
             : PartLayout::even(snapshot.size, limits);
}

PartUploader::PartUploader(StateMutex& mutex, UploadTable& uploads, StateJournal& journal,
                           StagingArea& staging, Overlay& overlay, SourceAccessPtr access,
                           DiskCache& disk_cache, CacheCounters& counters, bool write_back,
                           bool expects_renames)
    : mutex_(mutex),
      uploads_(uploads),
      journal_(journal),
      staging_(staging),
      overlay_(overlay),
      access_(std::move(access)),
      disk_cache_(disk_cache),
      counters_(counters),
      expects_renames_(expects_renames),
      min_streamed_bytes_(write_back ? kMinStreamedWriteBackBytes : kMinStreamedBytes),
      scheduler_([this] { return access_->source.congestion().upload_window(); }) {}

void PartUploader::recover() {
  std::map<std::string, StagingFile*, std::less<>> by_spill_folder;
  for (const OverlayFile& file : overlay_.files()) {
    for (const WriteLayer& layer : file.content.layers) {
      if (layer.staged && layer.staged->has_spilled()) {
        by_spill_folder.emplace(parent_prefix(layer.staged->spilled_ranges().front().object.key),
                                layer.staged.get());
      }
    }
  }
  for (const auto& [write_id, upload] : uploads_) {
    upload->may_exist_in_source = true;
    set_access(*upload, access_);
    if (const auto staged = by_spill_folder.find(upload->to.key); staged != by_spill_folder.end()) {
      adopt_spill_folder(*staged->second, upload);
    } else {
      upload->is_abandoned = true;
    }
  }
}

std::string PartUploader::upload_key_for(const std::string& path) const {
  return expects_renames_ && access_->source.writer().traits().hides_uploads
             ? expected_final_path(path, overlay_.root_prefix())
             : path;
}

void PartUploader::on_write(const OverlayFile& file, std::uint64_t offset, std::uint64_t length) {
  const WriteLayer& layer = file.content.layers.back();
  if (!file.upload && (file.path.empty() || layer.size <= min_streamed_bytes_)) {
    return;
  }
  const PartLimits limits = part_limits();
  const PartLayout layout = file.upload ? file.upload->layout : PartLayout::streamed(limits);
  if (!layout.fits(layer.size, limits)) {
    return;  // The commit begins another upload.
  }
  const unsigned last = layout.part_at(offset + length - 1);
  const auto is_written = [&](unsigned index) {
    return layer.covers(layout.offset_of(index), layout.size_of(index));
  };
  unsigned index = layout.part_at(offset);
  if (!file.upload) {
    if (!is_written(index) && !(index > 0 && is_written(index - 1))) {
      return;
    }
    file.upload =
        add_upload(access_, upload_key_for(file.path), file.content.snapshot(FileContent::kLatest), layout);
    index = 0;
  }
  for (; index <= last && !file.upload->failure; ++index) {
    if (!file.upload->parts.contains(index) && is_written(index)) {
      start_part(file.upload, index,
                 file.content.snapshot(FileContent::kLatest, layout.offset_of(index), layout.size_of(index)),
                 layout == kStreamedLayout);
    }
  }
}

void PartUploader::send_ahead(const Change& put) {
  const ContentSnapshot snapshot = put.file->content.snapshot(put.generation);
  const std::string key = put.is_held ? upload_key_for(put.path) : put.path;
  // A file that is held under a name which tells nothing of the final one would be sent in vain.
  if (snapshot.size <= kMaxSingleBytes || snapshot.reads_from(Backing::base) || put.original ||
      (put.is_held && key == put.path)) {
    return;
  }
  if (!put.upload || put.upload->to.key != key) {
    put.upload = add_upload(access_, key, snapshot, layout_for(snapshot, part_limits()));
  }
  const PartLayout& layout = put.upload->layout;
  if (!layout.fits(snapshot.size, part_limits())) {
    return;
  }
  for (unsigned index = 0; layout.offset_of(index) < snapshot.size && !put.upload->failure; ++index) {
    if (!put.upload->parts.contains(index)) {
      start_part(put.upload, index, snapshot.slice(layout.offset_of(index), layout.size_of(index)), false);
    }
  }
}

/// If too many parts are queued already, this one is left for `send_parts`.
void PartUploader::start_part(const UploadHandle& upload, unsigned index, ContentSnapshot part,
                              bool may_spill) {
  Scheduler::Job job =
      job_for(upload.get_deleter().shared, index, std::move(part), BaseAccess::copy, may_spill);
  if (scheduler_.try_submit(Priority::readahead, kLargeRequestWeight, std::move(job))) {
    spill_jobs_ += may_spill ? 1 : 0;
  } else {
    upload->parts.erase(index);
    --upload->jobs;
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
                                              const PartLayout& new_layout, BaseAccess base_access,
                                              const Cancel& cancel) {
  const StateLock lock(mutex_);
  const bool resumes = begun && !begun->failure && begun->to.key == key &&
                       &begun->access->source == &access->source &&
                       begun->layout.fits(snapshot.size, access->source.writer().traits().parts);
  UploadHandle handle = resumes ? std::move(begun) : add_upload(access, key, snapshot, new_layout);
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
  // Parts that can't be deleted now are tried again once the upload's handle has gone.
  const bool is_clean = !upload.access->source.writer().traits().leaves_parts ||
                        upload.requests->abort([&, timed_out = cancel_after(kAbortRetryDelay)] {
                          return timed_out() || cancel();
                        });
  const StateLock lock(mutex_);
  if (is_clean) {
    erase_upload(upload);
  }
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

UploadHandle PartUploader::add_upload(const SourceAccessPtr& access, const std::string& key,
                                      const ContentSnapshot& snapshot, const PartLayout& layout) {
  UploadHandle upload = add_upload(access, key);
  upload->layout = layout;
  upload->base = snapshot.base;
  upload->base_use = snapshot.base_use();
  return upload;
}

void PartUploader::erase_upload(const PendingUpload& upload) {
  journal_.rows().record_removal(upload);
  uploads_.erase(upload.to.write_id);
}

Scheduler::Job PartUploader::job_for(const std::shared_ptr<PendingUpload>& upload, unsigned index,
                                     ContentSnapshot part, BaseAccess base_access, bool may_spill) {
  upload->parts[index] = {.is_pending = true};
  ++upload->jobs;
  return [this, upload, index, part = std::move(part), base_access, may_spill] {
    if (const std::optional<StagedExtent> extent = part.only_extent();
        may_spill && extent && !upload->is_abandoned &&
        must_spill(disk_cache_, counters_.staged_bytes, access_->fetcher.tenant())) {
      std::ignore = spill(extent->staged, index);  // After a failure the part is sent from the local disk.
    }
    Result<Checksums> sent = send_part(*upload, index, part, base_access);
    const StateLock lock(mutex_);
    spill_jobs_ -= may_spill ? 1 : 0;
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
  if (const std::optional<ReadRequest> original = original_of(part, base_access)) {
    Result<> copied = upload.requests->copy_part(index, part.offset, *original, cancel);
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
  if (const std::optional<StagedExtent> extent = part.only_extent()) {
    staging_.drop_page_cache(extent->staged, extent->position, extent->length);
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
    return mutex_.unlocked([&]() -> Result<std::string> {
      const Cancel& cancel = scheduler_.stopping();
      upload.requests->inherit(
          FL_TRY(inherited_.find(upload.access->source, upload.base, upload.base_use, cancel)));
      return upload.requests->begin(cancel);
    });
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
  const StateLock lock(mutex_);
  Result<> aborted;
  if (upload->is_spill_folder()) {
    // A power cut must not bring back a file that needs these objects.
    const auto remove = [&] {
      return remove_spill_folder(access_->source, upload->to.key, scheduler_.stopping());
    };
    aborted = journal_.save() && journal_.sync() ? mutex_.unlocked(remove) : cancelled();
  } else if (upload->may_exist_in_source) {
    aborted = mutex_.unlocked([&] { return upload->requests->abort(scheduler_.stopping()); });
  }
  --upload->jobs;
  upload->next_abort = SteadyClock::now() + kAbortRetryDelay;
  if (aborted || !is_temporary(aborted.error())) {
    if (!aborted) {
      log::warning("{}", aborted.error().message);
    }
    erase_upload(*upload);
    std::ignore = journal_.save();
  }
  mutex_.notify_progress();
}

}  // namespace feedline::writing
