// Parses the responses of the Hugging Face Hub. A version is the hash by which Git or its LFS knows a file.
#pragma once

#include "net/http_client.h"
#include "sources/source.h"

namespace feedline::hub {

inline constexpr const char* kDefaultBranch = "main";
inline constexpr std::size_t kCommitDigits = 40;

/// A page of a tree, with its folders. The token is the link to the next one. `modified` is for the files
/// that have no time of their own.
Result<ListPage> parse_tree(const HttpResponse& response, WallTime modified);

/// Drops from a page what `request` has not asked for.
void restrict_to(const ListRequest& request, ListPage& page);

/// The branches and tags, as BranchSource::kRefsPrefix describes.
ListPage parse_refs(std::string_view json, const std::string& prefix);

struct Commit {
  std::string id;
  WallTime time;
};

/// The commit that a revision names.
Result<Commit> parse_revision(std::string_view json);

/// Whether a revision is a commit's whole ID, and not a branch or a tag.
bool is_commit_id(std::string_view revision);

/// From the response for a file, or from a redirect to it.
std::string version_in(const HttpResponse& response);

Error parse_error(const HttpResponse& response, bool had_token);

}  // namespace feedline::hub
