#pragma once

#include "base/units.h"
#include "net/http_client.h"
#include "sources/s3/s3_capabilities.h"
#include "sources/source_writer.h"

namespace feedline {

/// Every body is sent with a checksum, and every change with its condition. Many compatible object stores
/// ignore conditions, so a call first checks the destination with a HEAD, unless it is a PUT and the object
/// store is known to honour them.
class S3Writer final : public SourceWriter {
 public:
  S3Writer(S3Source& source, std::string bucket) : source_(source), bucket_(std::move(bucket)) {}

  Result<std::string> put(const Destination& to, const Payload& bytes, const Cancel& cancel) override;
  Result<std::string> copy(const Destination& to, const ReadRequest& original, const Cancel& cancel) override;
  Result<> remove(const std::string& key, const std::string& version, const Cancel& cancel) override;
  Result<std::set<std::string>> remove_many(std::span<const Removal> objects, const Cancel& cancel) override;
  Result<std::string> begin_upload(const Destination& to, const Cancel& cancel) override;
  Result<std::string> put_part(const Destination& to, const UploadPart& part, const Payload& bytes,
                               const Cancel& cancel) override;
  Result<std::string> copy_part(const Destination& to, const UploadPart& part, const ReadRequest& original,
                                const Cancel& cancel) override;
  Result<std::string> finish_upload(const Destination& to, const std::string& upload,
                                    const std::vector<std::string>& tags, std::uint64_t size,
                                    const Cancel& cancel) override;
  Result<> abort_upload(const Destination& to, const std::string& upload, const Cancel& cancel) override;
  [[nodiscard]] Result<> check_key(std::string_view key) const override { return check_bucket_key(key); }
  [[nodiscard]] bool stores_attributes() const override { return false; }
  [[nodiscard]] bool removes_in_bulk() const override { return true; }
  [[nodiscard]] bool hides_uploads() const override { return true; }
  /// S3 copies up to 5 GiB in one request, but at the speed of one connection.
  [[nodiscard]] std::uint64_t max_copy_size() const override { return 256 * kMiB; }

 private:
  /// Sends a copy whose original must have this version, and returns the ETag of the result.
  using SendCopy = std::function<Result<std::string>(const std::string& version)>;

  Result<std::string> upload(const Destination& to, const Payload& bytes, const Cancel& cancel);

  /// Fails as `stale` unless the destination has the expected version. Returns its generation if the object
  /// store is Google's.
  Result<std::string> check_destination(const Destination& to, const Cancel& cancel);

  /// Sends a request that is to replace the destination. `generation` is from `check_destination`, or empty.
  Result<HttpResponse> send_to(const Destination& to, const std::string& generation,
                               const HttpRequest& request, const Cancel& cancel);

  /// Succeeds only if the bytes came from the original's version. `honoured` records whether the object store
  /// enforces that itself.
  Result<std::string> copy_version(const ReadRequest& original, std::atomic<Support>& honoured,
                                   const SendCopy& send, const Cancel& cancel);
  [[nodiscard]] HttpRequest copy_request(std::string url, const std::string& key,
                                         const std::string& version) const;

  S3Source& source_;
  const std::string bucket_;
  S3Capabilities capabilities_{source_};

  // Whether the object store honours x-amz-copy-source-if-match.
  std::atomic<Support> source_condition_of_copy_ = Support::unknown;
  std::atomic<Support> source_condition_of_part_ = Support::unknown;
};

}  // namespace feedline
