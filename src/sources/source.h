// This folder defines what a source is: a bucket, web site, hub or folder that holds versioned objects.
// `Source` (here) lists and reads them, and `SourceWriter` changes them. Each kind of source implements the
// two in a subfolder. `factory/` picks one for an address, and `retry/` adds retries, hedging and congestion
// control around it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/result.h"
#include "net/http_headers.h"

namespace feedline {

/// A key with this suffix is a symbolic link, and its bytes are the target. It is rclone's convention.
inline constexpr std::string_view kLinkSuffix = ".rclonelink";

/// A name that starts with this is Feedline's own, and is never shown.
inline constexpr std::string_view kInternalPrefix = ".feedline-";

/// A mode has permission bits, with setuid, setgid and sticky, and these flags. Without the first flag, the
/// bits say nothing.
inline constexpr std::uint16_t kPermissionBits = 07777;
inline constexpr std::uint16_t kModeGiven = 1U << 12U;
/// The time was set on purpose, and is not just that of the last write.
inline constexpr std::uint16_t kTimeGiven = 1U << 13U;

/// An ID that is unset stands for that of whoever has mounted the source.
struct Owner {
  static constexpr std::uint32_t kUnset = UINT32_MAX;

  /// Leaves an ID unset if it is this process's own.
  static Owner of(std::uint32_t user, std::uint32_t group);

  std::uint32_t user = kUnset;
  std::uint32_t group = kUnset;

  bool operator==(const Owner&) const = default;
};

/// The version of a marker that stands for a real folder.
inline constexpr const char* kFolderVersion = "folder";

/// The most that S3 puts on a page.
inline constexpr unsigned kPageSize = 1000;

/// What a bucket stores beside an object's bytes, named as in S3's headers. object_metadata.h has the names.
using ObjectMetadata = HttpHeaders;

struct ObjectInfo {
  std::string key;
  std::string version;  ///< Opaque. It differs whenever the bytes do.
  std::uint64_t size = 0;
  WallTime modified;
  std::uint16_t mode = 0;
  Owner owner;
  ObjectMetadata metadata;  ///< Only `Source::stat` of a bucket fills it.
};

struct ListRequest {
  /// Empty, or ends in a slash. For a source that `lists_in_bulk`, it may also end inside a name.
  std::string prefix;
  bool recursive = false;
  std::string start_after;  ///< Only for sources that `lists_in_bulk`.
  std::string token;        ///< From the page before.
  unsigned limit = kPageSize;
};

/// A page may be short or empty, and in any order. Only an empty `next_token` marks the end.
struct ListPage {
  std::vector<ObjectInfo> objects;
  std::vector<std::string> folders;  ///< Whole prefixes, which end in a slash. None if recursive.
  std::string next_token;
  std::vector<ObjectInfo> folder_details;  ///< One for each folder, where those have modes and times.
};

struct ReadRequest {
  std::string key;
  std::string version;
  std::uint64_t size = 0;  ///< Of that version.
  std::uint64_t offset = 0;
  std::uint64_t length = 0;  ///< Not 0, and within the size.
};

/// Receives bytes in order, on any one thread at a time. An error ends the read.
using ByteSink = std::function<Result<>(std::string_view bytes)>;

/// `bytes` must outlive the result.
inline ByteSink append_to(std::string& bytes) {
  return [&bytes](std::string_view piece) {
    bytes += piece;
    return Result<>();
  };
}

/// For a request that names a version: if nothing is there, that version is gone.
inline Error missing_as_stale(Error error) {
  error.kind = error.kind == ErrorKind::not_found ? ErrorKind::stale : error.kind;
  return error;
}

/// A GET of one version of one object, which anyone may send for a few minutes, with any range.
struct PresignedRequest {
  std::string url;
  HttpHeaders headers;
};

class SourceWriter;

/// A flat set of objects, such as a bucket, as seen with one set of credentials. Thread-safe.
class Source {
 public:
  Source() = default;
  Source(Source&&) = delete;
  virtual ~Source() = default;

  /// A prefix under which there is nothing gives an empty page.
  virtual Result<ListPage> list(const ListRequest& request, const Cancel& cancel) = 0;

  virtual Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) = 0;

  /// Gives `sink` the whole range, or a part from its start and then an error. Every byte belongs to
  /// the version that was asked for. If that one is replaced or deleted, and the bucket keeps no old
  /// versions, the error is `stale`.
  virtual Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) = 0;

  /// Whether a read has found this version replaced or deleted, and has gone on from the bucket's history.
  virtual bool is_superseded(const std::string& /*key*/, const std::string& /*version*/) { return false; }

  /// Nothing if this kind of source can't grant access to one object without revealing the credentials.
  virtual std::optional<PresignedRequest> presign(const std::string& /*key*/, const std::string& /*version*/,
                                                  const Cancel& /*cancel*/) {
    return std::nullopt;
  }

  /// Whether each version is a hash of the object's bytes, which ContentHash checks. A read of all of an
  /// object of up to 1 MiB is then checked already.
  [[nodiscard]] virtual bool has_content_hashes() const { return false; }

  /// Whether a listing can start at any key, and costs the same with or without recursion.
  [[nodiscard]] virtual bool lists_in_bulk() const { return false; }

  /// Whether a folder may exist by itself, and not just as a prefix of keys. It can then be renamed in one
  /// step, and a recursive listing may omit it if it is empty. A request may be needed to turn this false.
  [[nodiscard]] virtual bool may_have_real_folders() const { return false; }

  /// Whether a request blocks a thread, as one to a file system does, so that only a few hundred may be in
  /// flight.
  [[nodiscard]] virtual bool blocks_thread() const { return false; }

  /// By default the source is read-only: every change fails as `denied`.
  virtual SourceWriter& writer();
};

/// The first page that has a name, or else the last page.
Result<ListPage> first_page(Source& source, ListRequest request, const Cancel& cancel);

/// All objects beneath a prefix.
Result<std::vector<ObjectInfo>> list_all(Source& source, const std::string& prefix, const Cancel& cancel);

}  // namespace feedline
