#include "images/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <climits>

#include "images/types/image_reference.h"

namespace feedline::image {
namespace {

constexpr std::size_t kStreamBlockBytes = 256 * kKiB;

/// The kernel stores 12 bits of a major number and 20 of a minor one, whose low byte comes first.
constexpr std::uint64_t kMaxMajor = 0xFFF;
constexpr std::uint64_t kMaxMinor = 0xFFFFF;

Result<volume::InodeStat> inode_from(archive_entry* entry) {
  const auto major = static_cast<std::uint64_t>(archive_entry_rdevmajor(entry));
  const auto minor = static_cast<std::uint64_t>(archive_entry_rdevminor(entry));
  const mode_t type = archive_entry_filetype(entry);
  const bool is_device = type == AE_IFCHR || type == AE_IFBLK;
  if (!std::in_range<std::uint32_t>(archive_entry_uid(entry)) ||
      !std::in_range<std::uint32_t>(archive_entry_gid(entry)) ||
      (is_device && (major > kMaxMajor || minor > kMaxMinor))) {
    return fail(ErrorKind::failed, "its owner or its device number is out of range");
  }
  const std::int64_t seconds = archive_entry_mtime(entry);
  const bool has_time = seconds >= 0 && seconds < INT64_MAX / std::nano::den;
  const auto device = static_cast<std::uint32_t>((minor & 0xFFU) | (major << 8U) | ((minor >> 8U) << 20U));
  return volume::InodeStat{
      .mode = archive_entry_mode(entry),
      .owner = static_cast<std::uint32_t>(archive_entry_uid(entry)),
      .group = static_cast<std::uint32_t>(archive_entry_gid(entry)),
      .device = is_device ? device : 0,
      .nanoseconds = has_time ? static_cast<std::uint32_t>(archive_entry_mtime_nsec(entry)) : 0,
      .seconds = has_time ? seconds : 0,
      .size = type == AE_IFREG ? static_cast<std::uint64_t>(archive_entry_size(entry)) : 0};
}

std::string text_or_empty(const char* text) {
  return text != nullptr ? text : "";
}

Result<TarEntry> tar_entry_from(archive_entry* entry) {
  TarEntry result{.path = text_or_empty(archive_entry_pathname(entry)), .inode = FL_TRY(inode_from(entry))};
  if (archive_entry_hardlink(entry) != nullptr) {
    result.hard_link_to = archive_entry_hardlink(entry);
    result.inode.size = 0;
  } else if (result.inode.type() == S_IFLNK) {
    result.content = text_or_empty(archive_entry_symlink(entry));
    if (result.content.empty() || result.content.size() >= PATH_MAX) {
      return fail(ErrorKind::failed, "it is a link with no target, or too long a one");
    }
  } else if (result.inode.type() == 0 || !std::ranges::contains(erofs::kFileTypes, result.inode.type())) {
    return fail(ErrorKind::failed, "it is of an unknown type");
  }
  archive_entry_xattr_reset(entry);
  const char* name = nullptr;
  const void* value = nullptr;
  for (std::size_t size = 0; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;) {
    result.attributes[name] = std::string_view(static_cast<const char*>(value), size);
  }
  return result;
}

}  // namespace

TarReader::TarReader(std::uint64_t limit)
    : limit_(limit),
      compressed_(archive_read_new(), &archive_read_free),
      tar_(archive_read_new(), &archive_read_free) {}

/// One reader only decompresses, and feeds the other. The digest is taken between them.
Result<std::unique_ptr<TarReader>> TarReader::open(const Fd& stream, std::uint64_t limit) {
  std::unique_ptr<TarReader> self(new TarReader(limit));
  archive* compressed = self->compressed_.get();
  archive_read_support_filter_gzip(compressed);
  archive_read_support_filter_zstd(compressed);
  archive_read_support_format_raw(compressed);
  archive_read_support_format_empty(compressed);
  archive_entry* stream_entry = nullptr;
  int status = archive_read_open_fd(compressed, stream.get(), kStreamBlockBytes);
  status = status == ARCHIVE_OK ? archive_read_next_header(compressed, &stream_entry) : status;
  if (status < ARCHIVE_OK) {
    return self->failure(compressed);
  }
  self->has_ended_ = status == ARCHIVE_EOF;

  const auto feed = [](archive*, void* data, const void** block) -> la_ssize_t {
    TarReader& reader = *static_cast<TarReader*>(data);
    const Result<std::string_view> bytes = reader.decompress_block();
    if (!bytes) {
      reader.decompression_error_ = bytes.error();
      return -1;
    }
    *block = bytes->data();
    return static_cast<la_ssize_t>(bytes->size());
  };
  archive_read_support_format_tar(self->tar_.get());
  archive_read_support_format_empty(self->tar_.get());
  if (archive_read_open(self->tar_.get(), self.get(), nullptr, feed, nullptr) != ARCHIVE_OK) {
    return self->failure(self->tar_.get());
  }
  return self;
}

Result<std::optional<TarEntry>> TarReader::next() {
  archive_entry* entry = nullptr;
  // A warning means a name that the C locale can't represent. libarchive returns its raw bytes, which is what
  // we want.
  const int status = archive_read_next_header(tar_.get(), &entry);
  if (status == ARCHIVE_EOF) {
    return std::nullopt;
  }
  if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
    return failure(tar_.get());
  }
  TarEntry result = FL_TRY(tar_entry_from(entry).transform_error(
      with_context(printable(text_or_empty(archive_entry_pathname(entry)).substr(0, PATH_MAX)))));
  if (result.inode.size > limit_ - file_bytes_) {
    return too_large();
  }
  file_bytes_ += result.inode.size;
  return result;
}

Result<> TarReader::read(std::span<char> out) {
  while (!out.empty()) {
    const la_ssize_t count = archive_read_data(tar_.get(), out.data(), out.size());
    if (count <= 0) {
      return failure(tar_.get());
    }
    out = out.subspan(count);
  }
  return {};
}

Result<std::string> TarReader::finish() {
  while (!FL_TRY(decompress_block()).empty()) {
  }
  return as_digest(digest_.finish());
}

Result<std::string_view> TarReader::decompress_block() {
  const void* block = nullptr;
  std::size_t size = 0;
  la_int64_t offset = 0;
  const int status =
      has_ended_ ? ARCHIVE_EOF : archive_read_data_block(compressed_.get(), &block, &size, &offset);
  has_ended_ = status == ARCHIVE_EOF;
  if (status < ARCHIVE_OK) {
    return failure(compressed_.get());
  }
  stream_bytes_ += size;
  if (stream_bytes_ > limit_) {
    return too_large();
  }
  const std::string_view bytes(static_cast<const char*>(block), size);
  digest_.add(bytes);
  return std::string_view(bytes);
}

std::unexpected<Error> TarReader::failure(archive* reader) const {
  if (decompression_error_) {
    return std::unexpected(*decompression_error_);
  }
  return fail(ErrorKind::failed, "it is cut short, or is no tar file that is plain, gzip or zstd: {}",
              printable(text_or_empty(archive_error_string(reader))));
}

std::unexpected<Error> TarReader::too_large() const {
  return fail(ErrorKind::too_large, "it unpacks past the limit of {}. --max-layer-size raises that",
              format_size(limit_));
}

}  // namespace feedline::image
