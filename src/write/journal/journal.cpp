#include "write/journal/journal.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/packing.h"
#include "base/units.h"
#include "crypto/hash.h"

namespace feedline::writing {
namespace {

constexpr std::uint64_t kAlignment = 8;
constexpr std::uint64_t kMaxReadSegmentBytes = 4 * kGiB;

/// A segment is filled with zeros ahead of its records, in this many steps. Overwriting zeros changes no
/// metadata, so a flush needn't wait for the file system's own journal.
constexpr std::uint64_t kPreallocationsPerSegment = 16;

/// Room for the rows of some fifty requests.
constexpr std::uint64_t kReservedBytes = 16 * kKiB;

struct SegmentHeader {
  std::array<char, 4> magic{'F', 'L', 'J', '\n'};
  std::uint32_t format = Journal::kFormat;
};

struct JournalRecordHeader {
  std::uint64_t checksum;
  std::uint32_t bytes;
  std::uint32_t rows;
  std::uint64_t synced;  // How much of the segment was known to be on the disk.
};

std::uint64_t aligned(std::uint64_t size) {
  return divide_up(size, kAlignment) * kAlignment;
}

/// The checksum covers the record's position, so a copy of a record among a user's bytes is not valid.
std::uint64_t checksum_of(std::string_view record, const StagingFile& segment, std::uint64_t position) {
  return hash64(record.substr(sizeof(JournalRecordHeader::checksum)), hash64(pack(segment.id(), position)));
}

std::string record_of(std::string_view rows, std::string_view bytes, std::uint64_t synced,
                      const StagingFile& segment, std::uint64_t position) {
  std::string record = pack(JournalRecordHeader{.bytes = static_cast<std::uint32_t>(bytes.size()),
                                                .rows = static_cast<std::uint32_t>(rows.size()),
                                                .synced = synced});
  record.reserve(aligned(sizeof(JournalRecordHeader) + bytes.size() + rows.size()));
  record.append(bytes).append(rows);
  record.replace(0, sizeof(JournalRecordHeader::checksum), pack(checksum_of(record, segment, position)));
  record.resize(aligned(record.size()));
  return record;
}

std::optional<JournalRecordHeader> header_at(std::string_view text, const StagingFile& segment,
                                             std::uint64_t position) {
  std::string_view rest = text.substr(std::min(position, text.size()));
  const auto header = unpack<JournalRecordHeader>(rest);
  if (!header || header->rows == 0 || header->synced > position ||
      std::uint64_t{header->bytes} + header->rows > rest.size()) {
    return std::nullopt;
  }
  const std::string_view record =
      text.substr(position, sizeof(JournalRecordHeader) + header->bytes + header->rows);
  return checksum_of(record, segment, position) == header->checksum ? header : std::nullopt;
}

/// Whether a later record says that the one at `position` had reached the disk.
bool was_synced(std::string_view text, const StagingFile& segment, std::uint64_t position) {
  for (std::uint64_t later = position + kAlignment; later < text.size(); later += kAlignment) {
    if (const auto header = header_at(text, segment, later); header && header->synced > position) {
      return true;
    }
  }
  return false;
}

}  // namespace

Result<Journal::ReplayResult> Journal::replay(const ApplyRows& apply) {
  for (const std::shared_ptr<StagingFile>& segment : FL_TRY(staging_.begin_recovery())) {
    const std::string text = FL_TRY(read_file(segment->path(), kMaxReadSegmentBytes));
    std::string_view start = text;
    const SegmentHeader segment_header = unpack<SegmentHeader>(start).value_or(SegmentHeader());
    if (segment_header.magic == SegmentHeader().magic &&
        (segment_header.format == 0 || segment_header.format > kFormat)) {
      return fail(ErrorKind::failed, "{} was written by a later release of Feedline", segment->path());
    }
    std::uint64_t position = sizeof(SegmentHeader);
    std::uint64_t synced = 0;
    while (const auto header = header_at(text, *segment, position)) {
      if (!apply(std::string_view(text).substr(position + sizeof(JournalRecordHeader) + header->bytes,
                                               header->rows),
                 segment_header.format)) {
        return ReplayResult::damaged;
      }
      position += aligned(sizeof(JournalRecordHeader) + header->bytes + header->rows);
      synced = header->synced;
    }
    if (was_synced(text, *segment, position)) {
      return ReplayResult::damaged;
    }
    // Otherwise the segment's start was cut short, and the segment before it still counts.
    if (position > sizeof(SegmentHeader)) {
      // The last worker may have died before a flush, or after one that failed.
      const MutexLock lock(mutex_);
      file_ = FL_TRY(segment->open());
      unsynced_ = text.substr(synced, position - synced);
      synced_ = synced;
      end_ = synced + unsynced_.size();
      must_rewrite_ = true;
      break;
    }
  }
  return ReplayResult::intact;
}

Result<> Journal::start_segment(std::string_view rows) {
  // The rows may name bytes in the old segment, or in files that are new.
  FL_TRY(sync());
  const std::shared_ptr<StagingFile> segment = FL_TRY(staging_.create(StagingArea::Purpose::journal));
  const StagingFile::SharedFd file = FL_TRY(segment->open());
  const std::string start = pack(SegmentHeader()) + record_of(rows, "", 0, *segment, sizeof(SegmentHeader));
  const Result<> written =
      staging_.write(*file, start, 0).and_then([&] { return staging_.sync(*file); }).and_then([&] {
        return staging_.sync_folder();
      });
  if (!written) {
    ::unlink(segment->path().c_str());  // If it were whole, it would hide what is appended to the old one.
    return written;
  }
  segment->update_disk_usage(*file);
  segment_ = segment;
  file_ = file;
  end_ = synced_ = preallocated_ = start.size();
  limit_ = (2 * start.size()) + segment_bytes_;
  return {};
}

Result<> Journal::reserve(std::uint64_t bytes) {
  return preallocate(end_ + bytes + kReservedBytes).transform_error(with_context("the journal"));
}

bool Journal::is_reserved() const {
  return end_ + kReservedBytes <= preallocated_;
}

Journal::DataLocation Journal::next_data_location() const {
  return {.segment = segment_, .position = end_ + sizeof(JournalRecordHeader)};
}

Result<> Journal::append(std::string_view rows, std::string_view bytes) {
  const std::string record = record_of(rows, bytes, synced_, *segment_, end_);
  FL_TRY(preallocate(end_ + record.size()));
  FL_TRY(staging_.write(*file_, record, end_));
  const MutexLock lock(mutex_);
  unsynced_ += record;
  end_ += record.size();
  return {};
}

Result<> Journal::preallocate(std::uint64_t end) {
  if (end <= preallocated_) {
    return {};
  }
  const std::string zeros(end - preallocated_ + (segment_bytes_ / kPreallocationsPerSegment), '\0');
  const Result<> written = staging_.write(*file_, zeros, preallocated_);
  segment_->update_disk_usage(*file_);
  preallocated_ += written ? zeros.size() : 0;
  return written;
}

Result<> Journal::sync() {
  const std::uint64_t end = end_;
  if (synced_ == end) {
    return {};
  }
  FL_TRY(must_rewrite_ ? rewrite_unsynced() : Result<>());
  if (const Result<> synced = staging_.sync(*file_); !synced) {
    std::ignore = rewrite_unsynced();  // At once, since the bytes of small files are read from the segment.
    return synced;
  }
  const MutexLock lock(mutex_);
  unsynced_.erase(0, end - synced_);
  synced_ = end;
  return {};
}

/// After a failed flush, Linux takes the pages for clean and may drop them. A second flush would succeed, and
/// write nothing.
Result<> Journal::rewrite_unsynced() {
  MutexLock lock(mutex_);
  const std::string records = unsynced_;
  lock.unlock();
  Result<> written = staging_.write(*file_, records, synced_);
  must_rewrite_ = !written;
  return written;
}

}  // namespace feedline::writing
