#pragma once

#include "sources/gcs/gcs_responses.h"
#include "sources/source_writer.h"

namespace feedline {

class GcsSource;

/// A part is a hidden object beside its destination. The last step composes them, and deletes them. Each
/// upload and each compose request names the CRC32C of its result, which the object store verifies.
class GcsWriter final : public SourceWriter {
 public:
  explicit GcsWriter(GcsSource& source) : source_(source) {}

  Result<std::string> put(const Destination& to, const Payload& bytes, const Cancel& cancel) override;
  Result<std::string> copy(const Destination& to, const ReadRequest& original, const Cancel& cancel) override;
  Result<> remove(const std::string& key, const std::string& version, const Cancel& cancel) override;
  Result<std::string> begin_upload(const Destination& to, const Cancel& cancel) override;
  Result<std::string> put_part(const Destination& to, const UploadPart& part, const Payload& bytes,
                               const Cancel& cancel) override;
  Result<std::string> copy_part(const Destination& to, const UploadPart& part, const ReadRequest& original,
                                const Cancel& cancel) override;
  Result<std::string> finish_upload(const Destination& to, const std::string& upload,
                                    const std::vector<std::string>& tags, std::uint64_t size,
                                    const Cancel& cancel) override;
  Result<> abort_upload(const Destination& to, const std::string& upload, const Cancel& cancel) override;
  [[nodiscard]] Result<> check_key(std::string_view key) const override;
  [[nodiscard]] bool stores_attributes() const override { return false; }
  [[nodiscard]] std::uint64_t max_copy_size() const override { return UINT64_MAX; }

 private:
  // These return the object that they have made.
  Result<gcs::Component> upload(const Destination& to, const std::string& options, const Payload& bytes,
                                const Cancel& cancel);
  Result<gcs::Rewrite> rewrite(const ReadRequest& original, const std::string& key,
                               const std::string& options, const Cancel& cancel);
  Result<gcs::Component> compose(const Destination& to, const std::string& options,
                                 std::span<const gcs::Component> components, const Cancel& cancel);

  GcsSource& source_;
};

}  // namespace feedline
