// Uploads whose parts come in any order, and outlive the worker. docs/disk-formats.md has the layout.
//
// The checksums of a part's blocks are kept in memory. The next worker has only the MD5 in the part's name,
// so it checks the whole part against that, and makes the checksums again as it does so.
#pragma once

#include <map>

#include "base/mutex.h"
#include "objects/spooled_body.h"

namespace feedline::objects {

/// Thread-safe.
class MultipartStaging {
 public:
  struct StagedPart {
    unsigned number = 0;
    std::string tag;  ///< The MD5 of its bytes, in hexadecimal.
    std::uint64_t size = 0;
    WallTime time;
    HttpHeaders digests;                      ///< What the caller knows of the bytes. It isn't stored.
    std::shared_ptr<const Checksums> blocks;  ///< Null if an earlier worker received the part.
  };

  struct StagedUpload {
    std::string id;           ///< That of a later upload is greater.
    std::string destination;  ///< Says where it goes. Only the caller gives it and the headers a meaning.
    HttpHeaders headers;
    WallTime began;
    WallTime time;  ///< Of its last part.
    std::map<unsigned, StagedPart> parts;
    std::map<std::string, std::string> originals;  ///< Digests of a copied object's key, and of its version.
  };

  explicit MultipartStaging(Cache& cache);

  /// No header may hold a line break.
  Result<std::string> begin(const std::string& destination, const HttpHeaders& headers);

  /// These fail as `not_found` for an upload that is unknown, or that goes to another place.
  Result<> check(const std::string& id, const std::string& destination);
  Result<StagedUpload> find(const std::string& id, const std::string& destination);
  Result<> add(const std::string& id, const std::string& destination, StagedPart part,
               const SpooledBody& body);

  /// Precedes the `add` of a part that is copied. Fails as `exists` if another version of the same object was
  /// noted before, so that an upload never mixes two.
  Result<> record_original(const std::string& id, const std::string& destination, const Object& original);

  /// The pieces end to end. Reading gives the bytes that were added, or fails: as `stale` once a piece is
  /// replaced or the upload has ended. A piece that turns out damaged, now or then, leaves the upload.
  Result<Payload> join(const std::string& id, std::vector<StagedPart> parts, const Cancel& cancel);

  void end(const std::string& id);

  /// Ends those that nobody has added to for long.
  void end_abandoned();

  /// With only their IDs, places and times.
  std::vector<StagedUpload> all();

 private:
  void recover(const std::string& id);
  Result<Checksums> rehash(const std::string& id, const StagedPart& part, const Cancel& cancel);
  Result<> read_part(const std::string& id, const StagedPart& part, std::uint64_t offset,
                     std::span<char> out);
  Error discard(const std::string& id, const StagedPart& part, Error damage);
  [[nodiscard]] std::string path_of(const std::string& id, const StagedPart& part) const;
  Result<StagedUpload*> find_locked(const std::string& id, const std::string& destination);

  const std::string folder_;
  std::atomic<std::uint64_t>& staged_bytes_;

  Mutex mutex_;
  std::map<std::string, StagedUpload> uploads_;  // Guarded by mutex_.
};

}  // namespace feedline::objects
