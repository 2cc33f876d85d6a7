#pragma once

#include "base/payload.h"
#include "sources/source.h"

namespace feedline {

/// Where an object is to appear. A key that ends in a slash is a folder, which may be there already.
struct Destination {
  std::string key;
  std::string replaces;    ///< The version that must be there. If empty, none may be.
  std::uint16_t mode = 0;  ///< This and the time count only where the writer `keeps_attributes`.
  WallTime modified;
  std::uint64_t write_id = 0;  ///< Tells this upload from others to the key, and stays across restarts.
  ObjectMetadata
      metadata;  ///< A bucket stores it with what is put or uploaded. A whole `copy` keeps the original's.
  /// If set, it is told of each failed attempt that may have made the object.
  std::function<void()> on_lost_response;
};

struct UploadPart {
  std::string upload;   ///< From `begin_upload`.
  unsigned number = 0;  ///< From 1. Sending a number again replaces the part.
  std::uint64_t offset = 0;
};

/// Changes the objects of a source. Thread-safe.
///
/// An object appears whole or not at all, and is durable when the call returns. A call fails as `stale` if
/// the destination, an original or an upload is not what it was said to be. Those that make an object return
/// its version, and those that send a part return its tag. A bucket verifies each payload by a checksum, and
/// a call whose bytes were damaged on the way fails as `unavailable`.
class SourceWriter {
 public:
  SourceWriter() = default;
  SourceWriter(SourceWriter&&) = delete;
  virtual ~SourceWriter() = default;

  virtual Result<std::string> put(const Destination& to, const Payload& bytes, const Cancel& cancel) = 0;
  /// Copies all of an object within the source. The original may be gone afterwards, so this is for moving
  /// it.
  virtual Result<std::string> copy(const Destination& to, const ReadRequest& original,
                                   const Cancel& cancel) = 0;
  /// An empty version stands for any. What is already gone is no error, nor is a folder that has to stay.
  virtual Result<> remove(const std::string& key, const std::string& version, const Cancel& cancel) = 0;

  virtual Result<std::string> begin_upload(const Destination& to, const Cancel& cancel) = 0;
  /// Every part but the last has 5 MiB or more.
  virtual Result<std::string> put_part(const Destination& to, const UploadPart& part, const Payload& bytes,
                                       const Cancel& cancel) = 0;
  /// Fails as `must_copy` in a store that can't do it, and the bytes then have to be put.
  virtual Result<std::string> copy_part(const Destination& to, const UploadPart& part,
                                        const ReadRequest& original, const Cancel& cancel) = 0;
  /// `tags` are those of the first parts, which make up `size` bytes. Later ones are dropped.
  virtual Result<std::string> finish_upload(const Destination& to, const std::string& upload,
                                            const std::vector<std::string>& tags, std::uint64_t size,
                                            const Cancel& cancel) = 0;
  /// An empty `upload` stands for one whose beginning was never answered. It holds no bytes, and may stay.
  virtual Result<> abort_upload(const Destination& to, const std::string& upload, const Cancel& cancel) = 0;

  /// Refuses a key that could never be stored. It does no I/O.
  [[nodiscard]] virtual Result<> check_key(std::string_view key) const = 0;
  /// Whether listings give back the mode and the time of a destination.
  [[nodiscard]] virtual bool stores_attributes() const = 0;
  /// A larger object is copied faster in parts, or only so.
  [[nodiscard]] virtual std::uint64_t max_copy_size() const = 0;
};

/// That of a source which can't be written.
SourceWriter& read_only_writer();

// Steps that the writers of buckets share.

/// The version that is there now, or none.
Result<std::string> current_version(Source& source, const std::string& key, const Cancel& cancel);

/// For a store that may not honour a request's condition.
Result<> expect_version(Source& source, const std::string& key, const std::string& version,
                        const Cancel& cancel);

/// Whether a range of an object equals the same range of `bytes`. That of a version which is gone doesn't.
Result<bool> range_equals(Source& source, const ReadRequest& range, const Payload& bytes,
                          const Cancel& cancel);

/// `Writer::put`, by way of a call that stores an object on the destination's condition. An object that has a
/// folder's key already may hold bytes, so it is left as it is.
Result<std::string> put_object(Source& source, const Destination& to,
                               const std::function<Result<std::string>(const Destination&)>& put,
                               const Cancel& cancel);

/// `Writer::remove`, by way of a call that deletes the object, or that version of it.
Result<> remove_version(Source& source, const std::string& key, const std::string& version,
                        const std::function<Result<>()>& remove, const Cancel& cancel);

Result<> check_bucket_key(std::string_view key);

}  // namespace feedline
