// This folder implements s3:// sources, for Amazon S3 and compatible object stores: requests, their
// signatures and checksums, and probes that find out what an object store really supports.
#pragma once

#include <atomic>

#include "net/http_client.h"
#include "sources/address/caller.h"
#include "sources/credentials/credential_provider.h"
#include "sources/s3/s3_writer.h"
#include "sources/s3/sigv4_signer.h"

namespace feedline {

/// Relative to the bucket.
std::string object_url(const std::string& key);

enum class S3Vendor : std::uint8_t { other, amazon, google };

/// One bucket of AWS or of a compatible object store. The SDK finds the credentials and the endpoint. The
/// requests are our own, because CPU time per request is what limits a first epoch.
class S3Source final : public Source {
 public:
  S3Source(const std::string& bucket, const Caller& caller);

  Result<SourceIdentity> identify(const Cancel& cancel) { return provider_.identify(cancel); }

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;
  std::optional<PresignedRequest> presign(const std::string& key, const std::string& version,
                                          const Cancel& cancel) override;
  [[nodiscard]] bool lists_in_bulk() const override { return true; }
  SourceWriter& writer() override { return writer_; }

  /// The URL of `request` is relative to the bucket. Any status but a success is an error.
  Result<HttpResponse> send(const HttpRequest& request, const Cancel& cancel,
                            const HttpClient::BodySink& sink = {});

  /// `other` until a request has shown more.
  [[nodiscard]] S3Vendor vendor() const { return vendor_; }

 private:
  HttpRequest signed_by(const Credentials& credentials, HttpRequest request);
  Result<HttpResponse> send_as(const Credentials& credentials, HttpRequest request, const Cancel& cancel,
                               const HttpClient::BodySink& sink);

  const bool requester_pays_;
  std::atomic<S3Vendor> vendor_ = S3Vendor::other;
  CredentialProvider provider_;
  S3Writer writer_;
  SigV4Signer signer_;
};

}  // namespace feedline
