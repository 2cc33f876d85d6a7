#include "write/staging/upload_reader.h"

namespace feedline::writing {

Payload UploadReader::payload() {
  return {.size = snapshot_.size,
          .read = [this](std::uint64_t offset, std::span<char> out) { return read(offset, out); }};
}

Result<> UploadReader::read(std::uint64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const std::uint64_t skip = offset % kBlockBytes;
    const bool reaches_end = offset + out.size() == snapshot_.size;
    std::uint64_t count = reaches_end ? out.size() : out.size() - (out.size() % kBlockBytes);
    if (skip == 0 && count > 0) {
      FL_TRY(read_blocks(offset, out.first(count)));
    } else {
      if (const std::uint64_t start = offset - skip; split_block_offset_ != start) {
        split_block_offset_.reset();
        split_block_.resize(std::min(kBlockBytes, snapshot_.size - start));
        FL_TRY(read_blocks(start, split_block_));
        split_block_offset_ = start;
      }
      count = split_block_.copy(out.data(), out.size(), skip);
    }
    bytes_read_ += count;
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

Result<> UploadReader::read_blocks(std::uint64_t offset, std::span<char> out) {
  FL_TRY(content_.read(snapshot_.offset + offset, out));
  if (const std::uint64_t known = checksums_.size() * kBlockBytes;
      offset <= known && known < offset + out.size()) {
    checksums_.append_range(checksums_of(std::string_view(out).substr(known - offset)));
  }
  return {};
}

}  // namespace feedline::writing
