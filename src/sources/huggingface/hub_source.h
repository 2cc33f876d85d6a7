// This folder implements hf:// sources: a repository of the Hugging Face Hub at one commit (here), and a
// bucket of the Hub. The Hub allows an account only some thousand requests in five minutes, so a commit is
// listed once (CommitTree), and a file is resolved once (FileResolver).
#pragma once

#include "base/mutex.h"
#include "sources/branch_source.h"
#include "sources/huggingface/file_resolver.h"

namespace feedline {

/// One revision of one repository of the Hugging Face Hub.
class HubSource final : public BranchSource {
 public:
  /// `repository` is an address's bucket.
  HubSource(const std::string& repository, const Caller& caller, hub::SharedState& shared);

  Result<SourceIdentity> identify(const Cancel& cancel) const;

  Result<ListPage> list(const ListRequest& request, const Cancel& cancel) override;
  Result<ObjectInfo> stat(const std::string& key, const Cancel& cancel) override;
  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) override;
  [[nodiscard]] bool has_content_hashes() const override { return true; }
  [[nodiscard]] bool can_move() const override { return !hub::is_commit_id(revision_); }
  void check_out(std::string commit) override;

 private:
  using TreePtr = std::shared_ptr<const hub::CommitTree>;

  /// The commit that is checked out, or else the address's revision.
  std::string shown_revision();
  Error error_in(const FinalResponse& reply);
  Result<HttpResponse> get(const std::string& url, const Cancel& cancel);
  [[nodiscard]] std::string url_of(const std::string& key, const std::string& revision) const;
  [[nodiscard]] std::string state_key(std::string_view name) const;

  // These two also fail if the repository is gated and the token has no access, though anyone may list its
  // names. `find_commit` asks the Hub unless that has named the commit within `max_age`.
  Result<hub::Commit> fetch_commit(const std::string& revision, const Cancel& cancel);
  Result<hub::Commit> find_commit(const std::string& revision, Duration max_age, const Cancel& cancel);

  /// Gets one more page of the commit's recursive listing. Null unless the tree is complete.
  Result<TreePtr> extend_tree(const std::string& commit, const Cancel& cancel);
  Result<ListPage> get_page(const hub::Commit& commit, const ListRequest& request, const Cancel& cancel);

  Result<> read_at(const std::string& revision, const ReadRequest& request, const ByteSink& sink,
                   const Cancel& cancel);

  /// Reads all of a small file, and checks it before any of it is passed on.
  Result<std::string> read_whole(const std::string& url, const ReadRequest& request, const Cancel& cancel);

  const std::string repository_;
  const std::string revision_;  // Escaped.
  hub::Client client_;
  const std::string api_url_;
  hub::FileResolver files_;

  Mutex mutex_;
  std::string checked_out_ FL_GUARDED_BY(mutex_);
};

/// Splits an address's bucket into the repository and the escaped revision.
std::pair<std::string, std::string> split_revision(const std::string& bucket);

/// The origin of one revision, given that of the whole Hub. `revision` is escaped.
std::string origin_of_revision(std::string_view hub, std::string_view repository, std::string_view revision);

}  // namespace feedline
