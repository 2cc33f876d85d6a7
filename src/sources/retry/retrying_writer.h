#pragma once

#include "sources/retry/retry.h"
#include "sources/retry/upload_admission.h"
#include "sources/source_writer.h"

namespace feedline {

/// Retries a writer's calls after transient errors. A call whose response was lost has already had its
/// effect, so `stale` may mean that the destination holds the caller's own bytes. An error from reading a
/// payload is returned as it is, with no retry.
class RetryingWriter final : public SourceWriter {
 public:
  RetryingWriter(SourceWriter& inner, Duration timeout, CongestionControl& congestion)
      : inner_(inner), timeout_(timeout), congestion_(congestion) {}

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
  [[nodiscard]] Result<> check_key(std::string_view key) const override { return inner_.check_key(key); }
  [[nodiscard]] bool stores_attributes() const override { return inner_.stores_attributes(); }
  [[nodiscard]] bool removes_in_bulk() const override { return inner_.removes_in_bulk(); }
  [[nodiscard]] bool hides_uploads() const override { return inner_.hides_uploads(); }
  [[nodiscard]] std::uint64_t max_copy_size() const override { return inner_.max_copy_size(); }

 private:
  /// `write` is given a wrapper of `bytes`, whose reads count as progress against the stall timeout.
  template <class Write, class Response = std::invoke_result_t<Write, const Payload&, const Cancel&>>
  Response with_retries(Duration stall_timeout, const Payload& bytes, const Cancel& cancel,
                        const Write& write);
  void record_result(const Result<>& result);

  SourceWriter& inner_;
  const Duration timeout_;
  CongestionControl& congestion_;
  UploadAdmission admission_{congestion_};
};

}  // namespace feedline
