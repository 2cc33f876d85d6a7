// This folder implements az:// sources. Azure's SDK builds, signs and parses every request but the ranged
// GET, and our HTTP client carries them.
#pragma once

#include "base/units.h"
#include "sources/credentials/credential_provider.h"
#include "sources/source_writer.h"

namespace feedline {

/// One container of Azure Blob Storage. Each part of an upload is one of Azure's blocks. The blocks of an
/// aborted upload are never visible, and Azure discards them after a week.
class AzureSource final : public Source, private SourceWriter {
 public:
  AzureSource(const std::string& container, const Caller& caller)
      : provider_("feedline-azure", container, caller) {}

  Result<SourceIdentity> identify(const Cancel& cancel) { return provider_.identify(cancel); }

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;
  SourceWriter& writer() override { return *this; }

 private:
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
  Result<> abort_upload(const Destination&, const std::string&, const Cancel&) override { return {}; }
  [[nodiscard]] Result<> check_key(std::string_view key) const override;
  [[nodiscard]] bool hides_uploads() const override { return true; }
  [[nodiscard]] bool stores_attributes() const override { return false; }
  /// Azure's limit for a synchronous copy.
  [[nodiscard]] std::uint64_t max_copy_size() const override { return 256 * kMiB; }

  /// Deletes the blob that another tool has left for a folder, under the folder's name without a slash.
  Result<> remove_marked_folder(const std::string& key, const Cancel& cancel);

  CredentialProvider provider_;
};

}  // namespace feedline
