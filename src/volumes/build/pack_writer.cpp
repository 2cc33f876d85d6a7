#include "volumes/build/pack_writer.h"

#include <cstring>

#include "base/packing.h"

namespace feedline::volume {

PackWriter::PackWriter(VolumeStorage storage, BuildId segment, ResumeLog& resume_log, std::uint64_t window,
                       Cancel cancel)
    : storage_(std::move(storage)),
      segment_(segment),
      resume_log_(resume_log),
      max_uploads_(window / kPackBytes),
      cancel_(std::move(cancel)),
      current_pack_{.block = resume_log.end_block(), .first_piece = resume_log.size()} {}

Result<std::uint32_t> PackWriter::add(ResumeLog::PieceRow row, std::string_view bytes) {
  const auto blocks = static_cast<std::uint32_t>(divide_up(bytes.size(), kBlockBytes));
  if (current_pack_.bytes() + (blocks * kBlockBytes) > kPackBytes) {
    FL_TRY(start_upload());
  }
  if (current_pack_.block > UINT32_MAX - (2 * kPackBytes / kBlockBytes)) {
    return fail(ErrorKind::too_large, "one version adds at most 16 TiB. Seal the source in parts");
  }
  if (buffers_.empty()) {
    buffers_.emplace_back(kPackBytes);
  }
  char* const start = buffers_.back().data() + current_pack_.bytes();
  std::memset(start + bytes.copy(start, bytes.size()), 0, (blocks * kBlockBytes) - bytes.size());
  row.piece.block = current_pack_.block + current_pack_.blocks;
  current_pack_.blocks += blocks;
  hashes_.add(bytes_of(row.piece.hash));
  FL_TRY(resume_log_.add(row));
  return row.piece.block;
}

Result<> PackWriter::finish() {
  FL_TRY(current_pack_.blocks > 0 ? start_upload() : Result<>());
  return await_uploads(0);
}

Result<> PackWriter::start_upload() {
  if (storage_.repository().is_folder() && !file_) {
    file_ = FL_TRY(open_for_direct_writes(storage_.segment_path(segment_)));
  }
  hashes_.finish().copy(current_pack_.hash.data(), current_pack_.hash.size());
  const std::shared_ptr<PackUpload> upload = uploads_.emplace_back(
      std::make_shared<PackUpload>(current_pack_, resume_log_.size(), std::move(buffers_.back())));
  buffers_.pop_back();
  current_pack_ = {.block = current_pack_.block + current_pack_.blocks, .first_piece = resume_log_.size()};
  const auto run_upload = [this, upload] { upload->result.set_value(upload_pack(*upload)); };
  if (!upload_threads_.spawn(run_upload)) {
    run_upload();
  }
  return await_uploads(max_uploads_);
}

Result<> PackWriter::upload_pack(const PackUpload& upload) {
  const std::string_view bytes(upload.buffer.data(), upload.pack.bytes());
  if (storage_.repository().is_folder()) {
    FL_TRY(storage_.repository().reserve(bytes.size()));
    FL_TRY(write_blocks(file_, bytes, upload.pack.offset())
               .transform_error(with_context(storage_.segment_path(segment_))));
    return sync_to_disk(file_);
  }
  // A pack is named by its content, so an existing pack of this name is identical.
  return storage_.repository().add_if_missing(storage_.pack_key(segment_, upload.pack), payload_of(bytes),
                                              segment_, cancel_);
}

Result<> PackWriter::await_uploads(std::size_t max_in_flight) {
  while (!uploads_.empty()) {
    PackUpload& oldest = *uploads_.front();
    const bool must_wait = uploads_.size() > max_in_flight;
    const std::optional<Result<>> uploaded = oldest.result.wait([&] { return !must_wait; });
    if (!uploaded) {
      break;
    }
    FL_TRY(*uploaded);
    FL_TRY(resume_log_.add(oldest.pack, oldest.end));
    buffers_.push_back(std::move(oldest.buffer));
    uploads_.pop_front();
  }
  return {};
}

}  // namespace feedline::volume
