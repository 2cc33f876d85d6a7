#include "database/sqlite_salvage.h"

#include <fcntl.h>

#include <array>
#include <map>
#include <optional>

#include "base/packing.h"
#include "os/fd.h"

namespace feedline {
namespace {

constexpr std::size_t kLogHeaderBytes = 32;
constexpr std::size_t kFrameHeaderBytes = 24;
constexpr std::size_t kPageNumberBytes = 4;

std::uint32_t big_endian_at(std::string_view bytes, std::size_t offset, std::size_t size = 4) {
  std::uint32_t number = 0;
  for (const char byte : bytes.substr(std::min(offset, bytes.size()), size)) {
    number = (number << 8U) | static_cast<unsigned char>(byte);
  }
  return number;
}

using LogChecksum = std::array<std::uint32_t, 2>;

LogChecksum stored_checksum(std::string_view header) {
  return {big_endian_at(header, header.size() - 8), big_endian_at(header, header.size() - 4)};
}

/// SQLite sums the words in the byte order of the machine that wrote them.
LogChecksum add_to_checksum(LogChecksum sum, std::string_view bytes) {
  while (const std::optional<LogChecksum> words = unpack<LogChecksum>(bytes)) {
    sum[0] += (*words)[0] + sum[1];
    sum[1] += (*words)[1] + sum[0];
  }
  return sum;
}

/// What a write-ahead log has committed, including the frames whose checksums are wrong.
struct CommittedLog {
  std::map<std::uint32_t, std::uint64_t> offsets;  ///< Of each page's last content, by its number.
  std::optional<std::uint32_t> database_pages;     ///< As of the last commit, if that is intact.
  bool is_damaged = false;
};

CommittedLog read_committed_log(const Fd& file) {
  CommittedLog log;
  std::string header(kLogHeaderBytes, '\0');
  if (!read_at(file, header, 0)) {
    return log;
  }
  LogChecksum previous = stored_checksum(header);
  bool has_bad_checksum = add_to_checksum({}, header.substr(0, 24)) != previous;
  std::map<std::uint32_t, std::uint64_t> uncommitted;
  std::string frame(kFrameHeaderBytes + kSqlitePageBytes, '\0');
  for (std::uint64_t offset = kLogHeaderBytes; read_at(file, frame, offset); offset += frame.size()) {
    const std::string_view head = std::string_view(frame).substr(0, kFrameHeaderBytes);
    const int same_salts = (big_endian_at(head, 8) == big_endian_at(header, 16) ? 1 : 0) +
                           (big_endian_at(head, 12) == big_endian_at(header, 20) ? 1 : 0);
    if (same_salts == 0) {
      break;  // The frame belongs to an earlier log, or was never written.
    }
    const LogChecksum sum = add_to_checksum(add_to_checksum(previous, head.substr(0, 8)),
                                            std::string_view(frame).substr(kFrameHeaderBytes));
    previous = stored_checksum(head);
    has_bad_checksum = has_bad_checksum || same_salts < 2 || sum != previous;
    uncommitted[big_endian_at(head, 0)] = offset + kFrameHeaderBytes;
    if (const std::uint32_t pages = big_endian_at(head, 4); pages > 0) {
      for (const auto& [page, position] : std::exchange(uncommitted, {})) {
        log.offsets[page] = position;
      }
      log.database_pages = sum == previous ? std::optional(pages) : std::nullopt;
      log.is_damaged = has_bad_checksum;
    }
  }
  return log;
}

/// A file that is missing reads as an empty one.
Result<Fd> open_if_exists(const std::string& path) {
  Result<Fd> file = open_file(path, O_RDONLY);
  return failed_as(file, ErrorKind::not_found) ? Fd() : std::move(file);
}

/// The pages of a database as of its last commit. They count from 1.
class CommittedPages {
 public:
  CommittedPages(Fd file, Fd log_file)
      : file_(std::move(file)), log_file_(std::move(log_file)), log_(read_committed_log(log_file_)) {}

  /// A page that can't be read is all zeros.
  [[nodiscard]] std::string read(std::uint32_t number) const {
    std::string page(kSqlitePageBytes, '\0');
    const auto logged = log_.offsets.find(number);
    const Result<> filled = logged != log_.offsets.end()
                                ? read_at(log_file_, page, logged->second)
                                : read_at(file_, page, (std::uint64_t{number} - 1) * kSqlitePageBytes);
    return filled ? page : std::string(kSqlitePageBytes, '\0');
  }

  [[nodiscard]] std::uint32_t count() const {
    const std::uint64_t most = (size_of(file_) / kSqlitePageBytes) + log_.offsets.size();
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(most, log_.database_pages.value_or(UINT32_MAX)));
  }

 private:
  const Fd file_;
  const Fd log_file_;
  const CommittedLog log_;
};

/// Takes a number of up to nine bytes off the front.
std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (unsigned count = 1; !bytes.empty(); ++count) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    if (count == 9) {
      return (number << 8U) | byte;
    }
    number = (number << 7U) | (byte & 0x7FU);
    if (byte < 0x80U) {
      break;
    }
  }
  return number;
}

/// The kinds of pages that hold rows, by their first byte. A table WITHOUT ROWID is stored as an index.
enum class PageKind : std::uint8_t { inner_index = 2, leaf_index = 10, leaf_table = 13 };

/// How much of a record lies in its cell. The rest is in a chain of overflow pages.
std::uint64_t bytes_in_cell(PageKind kind, std::uint64_t record_bytes) {
  constexpr std::uint64_t kLeast = ((kSqlitePageBytes - 12) * 32 / 255) - 23;
  const std::uint64_t most =
      kind == PageKind::leaf_table ? kSqlitePageBytes - 35 : ((kSqlitePageBytes - 12) * 64 / 255) - 23;
  if (record_bytes <= most) {
    return record_bytes;
  }
  const std::uint64_t filling = kLeast + ((record_bytes - kLeast) % (kSqlitePageBytes - kPageNumberBytes));
  return filling <= most ? filling : kLeast;
}

/// `cell` goes on to the end of its page. A cell that is not a row of two blobs is skipped.
Result<> salvage_cell(const CommittedPages& pages, PageKind kind, std::string_view cell,
                      const SalvagedRowSink& sink) {
  constexpr std::uint64_t kEmptyBlobType = 12;
  cell.remove_prefix(kind == PageKind::inner_index ? std::min(kPageNumberBytes, cell.size()) : 0);
  const std::uint64_t record_bytes = take_varint(cell);
  if (kind == PageKind::leaf_table) {
    take_varint(cell);  // The row's ID.
  }
  std::string_view types = cell;
  const std::uint64_t header_bytes = take_varint(types);
  const std::uint64_t first_bytes = (take_varint(types) - kEmptyBlobType) / 2;
  const std::uint64_t second_bytes = (take_varint(types) - kEmptyBlobType) / 2;
  if (record_bytes > INT32_MAX || std::max({header_bytes, first_bytes, second_bytes}) > record_bytes ||
      header_bytes + first_bytes + second_bytes != record_bytes) {
    return {};
  }
  std::string record(cell.substr(0, bytes_in_cell(kind, record_bytes)));
  for (std::uint32_t next = big_endian_at(cell, record.size()); next != 0 && record.size() < record_bytes;) {
    const std::string overflow = pages.read(next);
    record.append(overflow, kPageNumberBytes, record_bytes - record.size());
    next = big_endian_at(overflow, 0);
  }
  if (record.size() < record_bytes) {
    return {};
  }
  const std::string_view columns = std::string_view(record).substr(header_bytes);
  return sink(columns.substr(0, first_bytes), columns.substr(first_bytes));
}

Result<> salvage_page(const CommittedPages& pages, std::string_view page, const SalvagedRowSink& sink) {
  const auto kind = static_cast<PageKind>(page.front());
  if (kind != PageKind::inner_index && kind != PageKind::leaf_index && kind != PageKind::leaf_table) {
    return {};
  }
  const std::size_t cells = big_endian_at(page, 3, 2);
  const std::string_view pointers = page.substr(kind == PageKind::inner_index ? 12 : 8, 2 * cells);
  for (std::size_t offset = 0; offset < pointers.size(); offset += 2) {
    const std::size_t start = std::min<std::size_t>(big_endian_at(pointers, offset, 2), page.size());
    FL_TRY(salvage_cell(pages, kind, page.substr(start), sink));
  }
  return {};
}

}  // namespace

bool has_damaged_log(const std::string& path) {
  const Result<Fd> file = open_file(path + "-wal", O_RDONLY);
  return file && read_committed_log(*file).is_damaged;
}

Result<> salvage_rows(const std::string& path, const SalvagedRowSink& sink) {
  Fd file = FL_TRY(open_if_exists(path));
  const CommittedPages pages(std::move(file), FL_TRY(open_if_exists(path + "-wal")));
  // The first page holds only the header and the schema.
  for (std::uint32_t number = 2, last = pages.count(); number <= last; ++number) {
    FL_TRY(salvage_page(pages, pages.read(number), sink));
  }
  return {};
}

}  // namespace feedline
