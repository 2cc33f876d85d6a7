// This folder implements gs:// sources, through the JSON API of Google Cloud Storage.
#pragma once

#include "sources/credentials/credential_provider.h"
#include "sources/gcs/gcs_writer.h"

namespace feedline {

/// One bucket of Google Cloud Storage. The SDK finds the credentials. The requests are our own, because the
/// SDK's can't be cancelled, which hedging and a reader's kill both need.
class GcsSource final : public Source {
 public:
  GcsSource(const std::string& bucket, const Caller& caller);

  Result<SourceIdentity> identify(const Cancel& cancel) { return provider_.identify(cancel); }

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;
  [[nodiscard]] bool lists_in_bulk() const override { return true; }
  SourceWriter& writer() override { return writer_; }

  /// The URL of `request` is relative to the service. Any status but a success is an error.
  Result<HttpResponse> send(const HttpRequest& request, const Cancel& cancel,
                            const HttpClient::BodySink& sink = {});

  /// "/b/BUCKET/o", and the same with a key.
  [[nodiscard]] const std::string& objects_path() const { return objects_path_; }
  [[nodiscard]] std::string path_of(const std::string& key) const {
    return objects_path_ + '/' + percent_encode(key);
  }

 private:
  const std::string objects_path_;
  const std::string billed_project_;
  CredentialProvider provider_;
  GcsWriter writer_{*this};
};

}  // namespace feedline
