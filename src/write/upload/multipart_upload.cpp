#include "write/upload/multipart_upload.h"

namespace feedline {

Result<> MultipartUpload::put_part(unsigned index, std::uint64_t offset, const Payload& bytes,
                                   const Cancel& cancel) {
  return record_tag(
      index, writer_.put_part(to_, {.upload = id_, .number = index + 1, .offset = offset}, bytes, cancel));
}

Result<> MultipartUpload::copy_part(unsigned index, std::uint64_t offset, const ReadRequest& original,
                                    const Cancel& cancel) {
  const UploadPart part{.upload = id_, .number = index + 1, .offset = offset};
  return record_tag(index, writer_.copy_part(to_, part, original, cancel));
}

Result<std::string> MultipartUpload::finish(Destination to, unsigned parts, std::uint64_t size,
                                            const Cancel& cancel) {
  std::vector<std::string> tags;
  for (const MutexLock lock(mutex_); tags.size() < parts;) {
    tags.push_back(tags_.at(static_cast<unsigned>(tags.size())));
  }
  to.write_id = to_.write_id;
  return writer_.finish_upload(to, id_, tags, size, cancel);
}

Result<> MultipartUpload::abort(const Cancel& cancel) {
  return writer_.abort_upload(to_, id_, cancel)
      .transform_error(with_context("cannot remove an unfinished upload of " + printable(to_.key)));
}

Result<> MultipartUpload::record_tag(unsigned index, Result<std::string> tag) {
  const MutexLock lock(mutex_);
  tags_[index] = FL_TRY(std::move(tag));
  return {};
}

}  // namespace feedline
