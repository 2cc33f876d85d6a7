#include "disk_cache/cache_record.h"

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// An object of at least this size is likely a model or a shard, which is used and evicted on its own.
constexpr std::uint64_t kHugeBytes = 64 * kMiB;

constexpr std::size_t kMaxPrincipals = 8;

struct RecordHeader {
  std::uint64_t size;
  std::uint64_t cached_bytes;
  FileId file;
  std::int64_t pinned_until;
  std::uint32_t position;
  std::uint16_t principals;
  std::uint16_t checksums;
};

/// A key is the origin and the folder, a NUL, the mark, the name and another NUL. The last NUL ensures that
/// no key is a prefix of a neighbour's.
std::string marked_record_key(std::string_view origin, std::string_view key, char mark) {
  const std::string_view folder = parent_prefix(key);
  constexpr std::size_t kSeparators = 4;
  std::string marked;
  marked.reserve(origin.size() + key.size() + kSeparators);
  marked.append(origin).append({'/'}).append(folder).append({'\0', mark});
  marked.append(key.substr(folder.size())).push_back('\0');
  return marked;
}

constexpr char kPlainMark = 'p';
constexpr char kHugeMark = 'h';

}  // namespace

PrincipalId principal_id(std::string_view principal) {
  return hash64(principal);
}

void CacheRecord::add_principal(PrincipalId principal) {
  if (!std::ranges::contains(principals, principal)) {
    if (principals.size() >= kMaxPrincipals) {
      principals.erase(principals.begin());
    }
    principals.push_back(principal);
  }
}

std::string encode_record(const CacheRecord& record) {
  const RecordHeader header{.size = record.size,
                            .cached_bytes = record.cached_bytes,
                            .file = record.file,
                            .pinned_until = record.pinned_until.time_since_epoch().count(),
                            .position = static_cast<std::uint32_t>(record.position),
                            .principals = static_cast<std::uint16_t>(record.principals.size()),
                            .checksums = static_cast<std::uint16_t>(record.checksums.size())};
  std::string bytes;
  bytes.reserve(sizeof header + bytes_of(record.principals).size() + bytes_of(record.checksums).size() +
                record.version.size());
  bytes.append(bytes_of(header)).append(bytes_of(record.principals)).append(bytes_of(record.checksums));
  bytes.append(record.version);
  return bytes;
}

std::optional<CacheRecord> decode_record(std::string_view bytes) {
  const auto header = unpack<RecordHeader>(bytes);
  if (!header || header->cached_bytes > header->size) {
    return std::nullopt;
  }
  auto principals = unpack<PrincipalId>(bytes, header->principals);
  auto checksums = unpack<std::uint64_t>(bytes, header->checksums);
  if (!principals || !checksums) {
    return std::nullopt;
  }
  return CacheRecord{.version = std::string(bytes),
                     .size = header->size,
                     .cached_bytes = header->cached_bytes,
                     .file = header->file,
                     .position = header->position,
                     .pinned_until = WallTime(Duration(header->pinned_until)),
                     .principals = *std::move(principals),
                     .checksums = *std::move(checksums)};
}

std::string record_key(const Object& object) {
  return object.size < kHugeBytes
             ? plain_record_key(object.origin, object.key)
             : huge_record_prefix(object.origin, object.key) + percent_encode(object.version) + '\0';
}

std::string_view eviction_unit_of(std::string_view record_key) {
  const std::string_view folder_and_mark = record_key.substr(0, record_key.find('\0') + 2);
  return folder_and_mark.ends_with(kPlainMark) ? folder_and_mark : record_key;
}

std::string display_name_of_unit(std::string_view unit) {
  const std::vector<std::string_view> parts = split(unit, '\0');
  return std::string(parts.front()).append(parts.size() > 2 ? parts[1].substr(1) : "");
}

std::string record_prefix_of_folder(std::string_view origin, std::string_view prefix) {
  return format_text("{}/{}", origin, prefix);
}

std::vector<std::string> record_prefixes_of(const std::string& origin, const std::string& path) {
  std::vector<std::string> prefixes = {record_prefix_of_folder(origin, as_prefix(path))};
  if (!path.empty()) {
    prefixes.insert(prefixes.end(), {plain_record_key(origin, path), huge_record_prefix(origin, path)});
  }
  return prefixes;
}

std::string plain_record_key(std::string_view origin, std::string_view key) {
  return marked_record_key(origin, key, kPlainMark);
}

std::string huge_record_prefix(std::string_view origin, std::string_view key) {
  return marked_record_key(origin, key, kHugeMark);
}

}  // namespace feedline
