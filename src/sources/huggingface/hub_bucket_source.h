#pragma once

#include "sources/huggingface/file_resolver.h"

namespace feedline {

/// A storage bucket of the Hugging Face Hub. It has no commits, and a version is a file's Xet hash.
class HubBucketSource final : public Source {
 public:
  /// `bucket` is buckets/OWNER/NAME.
  HubBucketSource(const std::string& bucket, const Caller& caller, hub::SharedState& shared);

  Result<SourceIdentity> identify(const Cancel& cancel) const;

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;

 private:
  [[nodiscard]] std::string url_of(const std::string& key) const;

  const std::string bucket_;
  hub::Client client_;
  hub::FileResolver files_;
};

}  // namespace feedline
