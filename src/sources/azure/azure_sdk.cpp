#include "sources/azure/azure_sdk.h"

#include <azure/core/base64.hpp>
#include <azure/storage/blobs/blob_sas_builder.hpp>
#include <azure/storage/common/storage_exception.hpp>

#include "base/dates.h"
#include "base/packing.h"
#include "crypto/checksum.h"
#include "sources/rest/rest.h"

namespace feedline::azure {
namespace {

namespace Http = Azure::Core::Http;
using Azure::Storage::StorageSharedKeyCredential;

constexpr Duration kCopySasValidity = 1h;
constexpr const char* kApiVersion = "2021-08-06";

class StringBodyStream final : public Azure::Core::IO::BodyStream {
 public:
  explicit StringBodyStream(std::string bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] std::int64_t Length() const override { return std::ssize(bytes_); }

 private:
  std::size_t OnRead(std::uint8_t* out, std::size_t count, const Azure::Core::Context&) override {
    count = bytes_.copy(reinterpret_cast<char*>(out), count, offset_);
    offset_ += count;
    return count;
  }

  const std::string bytes_;
  std::size_t offset_ = 0;
};

class Transport final : public Http::HttpTransport {
 public:
  Transport(HttpClient& http, const Credentials& credentials, const SdkCall& call)
      : http_(http), credentials_(credentials), call_(call) {}

  std::unique_ptr<Http::RawResponse> Send(Http::Request& request,
                                          const Azure::Core::Context& context) override {
    const std::vector<std::uint8_t> text = request.GetBodyStream()->ReadToEnd(context);
    HttpRequest ours{
        .method = request.GetMethod().ToString(),
        .url = request.GetUrl().GetAbsoluteUrl(),
        .body = call_.body.value_or(payload_of({reinterpret_cast<const char*>(text.data()), text.size()})),
        .send_once = request.GetMethod() == Http::HttpMethod::Put};
    ours.headers.append_range(request.GetHeaders());
    if (!credentials_.session_token.empty()) {
      ours.headers.emplace_back("authorization", "Bearer " + credentials_.session_token);
    }
    Result<HttpResponse> response = http_.send(ours, call_.cancel);
    if (!response) {
      failure_ = response.error();
      throw Http::TransportException(failure_->message);
    }
    auto theirs =
        std::make_unique<Http::RawResponse>(1, 1, static_cast<Http::HttpStatusCode>(response->status), "");
    for (const auto& [name, value] : response->headers) {
      theirs->SetHeader(name, value);
    }
    theirs->SetBodyStream(std::make_unique<StringBodyStream>(std::move(response->body)));
    return theirs;
  }

  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

 private:
  HttpClient& http_;
  const Credentials& credentials_;
  const SdkCall& call_;
  std::optional<Error> failure_;
};

/// Gives each request that has a body its CRC64, before the SDK signs it. The SDK's own option for that is
/// missing where a list of blocks is committed.
class ChecksumPolicy final : public Http::Policies::HttpPolicy {
 public:
  /// `body_crc` is the CRC64 of the `SdkCall::body`, or empty if the body is the SDK's own.
  explicit ChecksumPolicy(std::string body_crc) : body_crc_(std::move(body_crc)) {}

  std::unique_ptr<Http::RawResponse> Send(Http::Request& request, Http::Policies::NextHttpPolicy next,
                                          const Azure::Core::Context& context) const override {
    if (Azure::Core::IO::BodyStream& body = *request.GetBodyStream(); body.Length() > 0) {
      std::string crc = body_crc_;
      if (crc.empty()) {
        crc = Checksum(Checksum::Algorithm::crc64nvme).add(bytes_of(body.ReadToEnd(context))).finish();
        body.Rewind();
      }
      std::ranges::reverse(crc);  // Azure has the least significant byte first.
      request.SetHeader("x-ms-content-crc64", to_base64(crc));
    }
    return next.Send(request, context);
  }

  [[nodiscard]] std::unique_ptr<HttpPolicy> Clone() const override {
    return std::make_unique<ChecksumPolicy>(body_crc_);
  }

 private:
  const std::string body_crc_;
};

Error error_of(int status, std::string_view code, std::string_view message, const Credentials& credentials) {
  ErrorKind kind = kind_of_status(status);
  if (credentials.is_anonymous() &&
      (kind == ErrorKind::denied || code == "ResourceNotFound" || code == "PublicAccessNotPermitted")) {
    return {ErrorKind::denied,
            "no credentials were found, and the container is not public. Set AZURE_STORAGE_KEY or "
            "AZURE_STORAGE_SAS_TOKEN, or run `az login`"};
  }
  if (code == "ContainerNotFound") {
    return {ErrorKind::failed, "there is no such container. Check its name and the account"};
  }
  if (code == "Crc64Mismatch") {
    return checksum_mismatch();
  }
  // Whoever commits a blob discards the blocks that others have staged for it.
  kind = code == "BlobAlreadyExists" || code == "InvalidBlockList" ? ErrorKind::stale : kind;
  kind = code == "APINotImplemented" ? ErrorKind::must_copy : kind;
  return {kind,
          format_text("the store answers {} {}{}", status,
                      quoted_message(format_text("{}: {}", code, message.substr(0, message.find('\n')))),
                      kind == ErrorKind::denied ? ". Check the key, or that the identity has the role "
                                                  "Storage Blob Data Reader, or to write Contributor"
                                                : "")};
}

/// Shared Key, for a GET whose only headers are these three and If-Match. The blank lines are the absent
/// headers.
Result<std::string> signature_of(const HttpRequest& get, const Credentials& credentials) try {
  const auto header = [&](const char* name) { return value_of(get.headers, name); };
  const std::string statement =
      format_text("GET\n\n\n\n\n\n\n\n{}\n\n\n\nx-ms-date:{}\nx-ms-range:{}\nx-ms-version:{}\n/{}{}",
                  header("if-match"), header("x-ms-date"), header("x-ms-range"), header("x-ms-version"),
                  credentials.access_key, get.url.substr(get.url.find('/', get.url.find("//") + 2)));
  const std::vector<std::uint8_t> key = Azure::Core::Convert::Base64Decode(credentials.secret_key);
  return format_text("SharedKey {}:{}", credentials.access_key,
                     to_base64(hmac_sha256(bytes_of(key), statement)));
} catch (const std::exception&) {
  return fail(ErrorKind::denied, "the account's key is not in Base64");
}

Container container_for(const Credentials& credentials, std::shared_ptr<Transport> transport,
                        const std::string& crc64) {
  Azure::Storage::Blobs::BlobClientOptions options;
  options.Retry.MaxRetries = 0;
  options.PerOperationPolicies.push_back(std::make_unique<ChecksumPolicy>(crc64));
  options.Transport.Transport = std::move(transport);
  if (!credentials.secret_key.empty()) {
    auto key = std::make_shared<StorageSharedKeyCredential>(credentials.access_key, credentials.secret_key);
    return Container(credentials.url, std::move(key), options);
  }
  const std::string query = credentials.signed_query.empty() ? "" : '?' + credentials.signed_query;
  return Container(credentials.url + query, options);
}

}  // namespace

Result<> call_sdk(CredentialProvider& provider, const SdkCall& call,
                  const std::function<void(const Container&, const Credentials&)>& work) {
  const std::string crc64 =
      call.body ? FL_TRY(checksum_of(Checksum::Algorithm::crc64nvme, *call.body, call.cancel)) : "";
  return provider.with_credentials(call.cancel, [&](const Credentials& credentials) -> Result<> {
    const auto transport = std::make_shared<Transport>(provider.http(credentials), credentials, call);
    try {
      work(container_for(credentials, transport, crc64), credentials);
      return {};
    } catch (const Azure::Storage::StorageException& storage_error) {
      return std::unexpected(error_of(static_cast<int>(storage_error.StatusCode), storage_error.ErrorCode,
                                      storage_error.Message, credentials));
    } catch (const std::exception& error) {
      return std::unexpected(transport->failure().value_or(Error{
          .message = format_text("the key or the answer is not Azure's ({}). Check the key and the endpoint",
                                 quoted_message(error.what()))}));
    }
  });
}

Result<> get_range(CredentialProvider& provider, const ReadRequest& request, const HttpClient::BodySink& sink,
                   const Cancel& cancel) {
  return provider.with_credentials(cancel, [&](const Credentials& credentials) -> Result<> {
    HttpRequest get{.url = format_text("{}/{}", credentials.url, percent_encode(request.key, "/")),
                    .headers = {{"if-match", quoted_tag(request.version)},
                                {"x-ms-date", format_date(WallClock::now(), DateForm::http)},
                                {"x-ms-range", byte_range(request)},
                                {"x-ms-version", kApiVersion}}};
    if (!credentials.secret_key.empty()) {
      get.headers.emplace_back("authorization", FL_TRY(signature_of(get, credentials)));
    } else if (!credentials.session_token.empty()) {
      get.headers.emplace_back("authorization", "Bearer " + credentials.session_token);
    } else if (!credentials.signed_query.empty()) {
      get.url += '?' + credentials.signed_query;
    }
    const HttpResponse response = FL_TRY(provider.http(credentials).send(get, cancel, sink));
    const std::string_view code = response.header("x-ms-error-code");
    return response.ok() ? Result<>() : std::unexpected(error_of(response.status, code, "", credentials));
  });
}

std::string url_to_copy(const Container& container, const Credentials& credentials, const std::string& key) {
  std::string url = container.GetBlobClient(key).GetUrl();
  if (credentials.secret_key.empty()) {
    return url;
  }
  Azure::Storage::Sas::BlobSasBuilder sas;
  sas.Protocol = Azure::Storage::Sas::SasProtocol::HttpsAndHttp;
  sas.ExpiresOn = WallClock::now() + kCopySasValidity;
  sas.BlobContainerName = credentials.url.substr(credentials.url.rfind('/') + 1);
  sas.BlobName = key;
  sas.Resource = Azure::Storage::Sas::BlobSasResource::Blob;
  sas.SetPermissions(Azure::Storage::Sas::BlobSasPermissions::Read);
  return url +
         sas.GenerateSasToken(StorageSharedKeyCredential(credentials.access_key, credentials.secret_key));
}

}  // namespace feedline::azure
