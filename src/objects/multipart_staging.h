// Stages the parts of S3 clients' multipart uploads on the cache's disk. Parts may arrive in any order, and
// survive a worker restart. docs/disk-formats.md has the layout.
//
// The checksums of a part's blocks are only in memory. A restarted worker has just the MD5 in the part's file
// name, so it checks the whole part against that MD5, and recomputes the checksums as it does so.
//
// When the cache is nearly full, a part is spilled to hidden objects of the source, and only their names are
// staged.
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
    HttpHeaders digests;                      ///< The caller's checksums of the part. In memory only.
    std::shared_ptr<const Checksums> blocks;  ///< Null if an earlier worker received the part.
    std::vector<ObjectInfo>
        spilled;  ///< The objects that hold its bytes, unless they are local. Keys lack their folder.

    [[nodiscard]] std::uint64_t local_bytes() const { return spilled.empty() ? size : 0; }
  };

  struct StagedUpload {
    std::string id;           ///< A later upload has a greater ID.
    std::string destination;  ///< Like the headers, it is opaque to this class.
    HttpHeaders headers;
    WallTime began;
    WallTime time;  ///< When the last part arrived.
    std::map<unsigned, StagedPart> parts;
    std::map<std::string, std::string> originals;  ///< Of copied objects: key's digest to version's digest.
    std::string
        spilled_to;  ///< The destination, once a part may have been spilled. It outlasts the upload's end.
  };

  /// Gives its sink exactly the part's bytes, and returns the checksums that it knows of them.
  using Fill = std::function<Result<HttpHeaders>(const ByteSink& sink)>;

  /// The view that a destination lies in, or null if there is none any more.
  using FindView = std::function<std::shared_ptr<View>(const std::string& destination)>;

  MultipartStaging(Cache& cache, FindView find_view);

  /// No header may hold a line break.
  Result<std::string> begin(const std::string& destination, const HttpHeaders& headers);

  /// These fail as `not_found` for an upload that is unknown, or that has another destination.
  Result<> check(const std::string& id, const std::string& destination);
  Result<StagedUpload> find(const std::string& id, const std::string& destination);
  Result<StagedPart> add(const std::string& id, const std::string& destination, unsigned number,
                         std::uint64_t size, const Fill& fill, const Cancel& cancel);

  /// Call this before adding a copied part. Fails as `exists` if an earlier part came from another version of
  /// the same object, so that an upload never mixes two versions.
  Result<> record_original(const std::string& id, const std::string& destination, const Object& original);

  /// Concatenates the parts. Reading gives exactly the bytes that were added, or fails: as `stale` once a
  /// part is replaced or the upload has ended. A part that is found damaged, by this call or by a read, is
  /// removed from the upload.
  Result<Payload> join(View& view, const std::string& id, std::vector<StagedPart> parts,
                       const Cancel& cancel);

  /// Where the bytes of `join` lie. Empty if all are local.
  static std::vector<BodySegment> segments_of(const View& view, const std::string& id,
                                              const std::vector<StagedPart>& parts);

  void end(const std::string& id);

  /// Ends the uploads that have received no part for a day.
  void end_abandoned();

  /// All uploads, with only their IDs, destinations and times.
  std::vector<StagedUpload> all();

 private:
  void recover(const std::string& id) FL_REQUIRES(mutex_);
  Result<> spool(const std::string& id, const std::string& destination, StagedPart& part, const Fill& fill,
                 SpooledBody& body);
  Result<> spill(const std::string& id, const std::string& destination, StagedPart& part, const Fill& fill,
                 const Cancel& cancel);

  /// `write` makes the part's file under the path that it is given.
  Result<> keep(const std::string& id, const std::string& destination, StagedPart part,
                const std::function<Result<>(const std::string& path)>& write);
  bool remove_spilled(const StagedUpload& upload);
  Result<Checksums> rehash(const std::string& id, const StagedPart& part, const Cancel& cancel);
  Result<> read_part(const std::string& id, const StagedPart& part, std::uint64_t offset,
                     std::span<char> out);
  Error discard(const std::string& id, const StagedPart& part, Error damage);
  [[nodiscard]] std::string path_of(const std::string& id, const StagedPart& part) const;
  Result<StagedUpload*> find_locked(const std::string& id, const std::string& destination)
      FL_REQUIRES(mutex_);

  Cache& cache_;
  const FindView find_view_;
  const std::string folder_;
  std::atomic<std::uint64_t>& staged_bytes_;
  std::atomic<std::uint64_t> arriving_bytes_ = 0;  // Of the parts that will be local, and are not staged yet.

  Mutex mutex_;
  std::map<std::string, StagedUpload> uploads_ FL_GUARDED_BY(mutex_);  // By ID.
};

}  // namespace feedline::objects
