#include "sources/huggingface/hub_source.h"

#include "base/units.h"
#include "net/url.h"
#include "sources/content_hash.h"
#include "sources/rest/rest.h"

namespace feedline {
namespace {

/// A commit's names never change, but the right to list them may. The listings of one walk share one check.
constexpr Duration kCommitCheckInterval = 5s;

/// The check only improves an error, since the Hub also checks each request for a file.
constexpr Duration kGateCheckInterval = 10min;

/// A file up to this size is read with one request, so it can be checked before anyone gets a byte.
constexpr std::uint64_t kMaxWholeFileBytes = kMiB;

/// The token of a page from memory is this, the commit, and the last key. Any other is a link of the Hub's.
constexpr std::string_view kTreeToken = " ";

std::string api_path_of(const std::string& repository) {
  const bool has_type = repository.contains('/') && is_hub_type(repository.substr(0, repository.find('/')));
  return format_text("/api/{}{}", has_type ? "" : "models/", repository);
}

}  // namespace

std::pair<std::string, std::string> split_revision(const std::string& bucket) {
  const std::size_t at = bucket.find('@');
  return {bucket.substr(0, at), at == std::string::npos ? hub::kDefaultBranch : bucket.substr(at + 1)};
}

std::string origin_of_revision(std::string_view hub, std::string_view repository, std::string_view revision) {
  return format_text("{}/{}@{}", hub, repository, revision);
}

HubSource::HubSource(const std::string& repository, const Caller& caller, hub::SharedState& shared)
    : repository_(split_revision(repository).first),
      revision_(split_revision(repository).second),
      client_(caller, shared),
      api_url_(client_.url_of(api_path_of(repository_))),
      files_(client_, {.repository = repository_,
                       .version_in = hub::version_in,
                       .link_to_server = [this](const std::string& key,
                                                const FinalResponse& reply) -> Result<hub::Link> {
                         const std::string_view commit = reply.response.header("x-repo-commit");
                         return commit.empty() ? hub::Link{.url = reply.url, .is_of_one_version = false}
                                               : hub::Link{.url = url_of(key, percent_encode(commit))};
                       },
                       .error_of = std::bind_front(&HubSource::error_in, this)}) {}

Result<SourceIdentity> HubSource::identify(const Cancel& /*cancel*/) const {
  SourceIdentity identity = FL_TRY(client_.identify());
  identity.origin = origin_of_revision(identity.origin, repository_, revision_);
  return identity;
}

/// Each page that is listed by itself earns a page of the recursive listing. So a walk takes at most twice
/// the requests of that listing, and one folder of a huge repository doesn't wait for all of it.
Result<ListPage> HubSource::list(const ListRequest& request, const Cancel& cancel) {
  if (request.prefix == kRefsPrefix) {
    return hub::parse_refs(FL_TRY(get(api_url_ + "/refs", cancel)).body, request.prefix);
  }
  const bool goes_on_in_tree = request.token.starts_with(kTreeToken);
  const std::string_view position = goes_on_in_tree ? std::string_view(request.token).substr(1) : "";
  const std::string revision =
      goes_on_in_tree ? std::string(position.substr(0, hub::kCommitDigits)) : shown_revision();
  Result<hub::Commit> commit = find_commit(revision, kCommitCheckInterval, cancel);
  if (const auto known = client_.shared().commits.find(state_key(revision));
      known && !commit && is_outage(commit.error())) {
    commit = *known;
  }
  const std::string id = FL_TRY(commit).id;
  TreePtr tree = FL_TRY(extend_tree(id, cancel));
  while (!tree && goes_on_in_tree) {
    tree = FL_TRY(extend_tree(id, cancel));  // It was complete, and has left the memory since.
    const auto state = client_.shared().trees.find(state_key(id));
    if (state && (*state)->state() == hub::CommitTree::State::abandoned) {
      return fail(ErrorKind::failed, "the Hub's listing of the commit {} has changed", id);
    }
  }
  if (tree && (request.token.empty() || goes_on_in_tree)) {
    const std::string after(position.substr(std::min(position.size(), hub::kCommitDigits)));
    ListPage page = tree->list(request, after, commit->time);
    page.next_token = page.next_token.empty() ? "" : format_text("{}{}{}", kTreeToken, id, page.next_token);
    return page;
  }
  ListPage page = FL_TRY(get_page(*commit, request, cancel));
  hub::restrict_to(request, page);
  return page;
}

Result<HubSource::TreePtr> HubSource::extend_tree(const std::string& commit, const Cancel& cancel) {
  using State = hub::CommitTree::State;
  hub::SharedState& shared = client_.shared();
  const std::string key = state_key(commit);
  const auto extending = FL_TRY(shared.requests.lead(key, cancel));
  const auto tree = shared.trees.find(key).value_or(std::make_shared<hub::CommitTree>());
  if (tree->state() == State::incomplete) {
    Result<ListPage> page =
        get_page({.id = commit}, {.recursive = true, .token = tree->next_token()}, cancel);
    if (page) {
      tree->add(*std::move(page));
    } else if (page.error().kind == ErrorKind::failed) {
      tree->abandon();  // A mirror may lack recursive listings.
    } else {
      return std::unexpected(page.error());
    }
    shared.trees.put(key, tree, tree->size() + kPageSize);
  }
  return tree->state() == State::complete ? tree : nullptr;
}

Result<ListPage> HubSource::get_page(const hub::Commit& commit, const ListRequest& request,
                                     const Cancel& cancel) {
  const std::string_view folder = trim(request.prefix, "/");
  const std::string url =
      format_text("{}/tree/{}{}{}?recursive={}&limit={}", api_url_, commit.id, folder.empty() ? "" : "/",
                  percent_encode(folder), request.recursive, request.limit);
  return client_.get_page(url, request.token, commit.time, std::bind_front(&HubSource::error_in, this),
                          cancel);
}

Result<ObjectInfo> HubSource::stat(const std::string& key, const Cancel& cancel) {
  if (key == kHeadKey) {
    const hub::Commit head = FL_TRY(fetch_commit(revision_, cancel));
    return ObjectInfo{.key = key, .version = head.id, .modified = head.time};
  }
  const hub::Commit commit = FL_TRY(find_commit(shown_revision(), kForever, cancel));
  ObjectInfo object = FL_TRY(files_.stat(key, url_of(key, commit.id), cancel));
  object.modified = commit.time;
  return object;
}

Result<> HubSource::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  const std::string revision = shown_revision();
  Result<> read = read_at(revision, request, sink, cancel);
  // The branch's head may have the version: a peer may be reading a newer commit, or ours may be deleted.
  if (failed_as(read, ErrorKind::stale) && revision != revision_) {
    const Result<> at_head = read_at(revision_, request, sink, cancel);
    read = failed_as(at_head, ErrorKind::stale) ? read : at_head;
  }
  return read;
}

Result<> HubSource::read_at(const std::string& revision, const ReadRequest& request, const ByteSink& sink,
                            const Cancel& cancel) {
  const std::string url = url_of(request.key, revision);
  return request.length == request.size && request.size <= kMaxWholeFileBytes
             ? read_whole(url, request, cancel).and_then(sink)
             : files_.read(request, url, sink, cancel);
}

Result<std::string> HubSource::read_whole(const std::string& url, const ReadRequest& request,
                                          const Cancel& cancel) {
  std::string bytes;
  const auto is_intact = [&] { return ContentHash(request.version, request.size).add(bytes).matches(); };
  const auto take = [&](const HttpResponse&, std::string_view piece) -> Result<> {
    bytes += piece;
    return bytes.size() > request.size ? fail(ErrorKind::too_large, "it has grown") : Result<>();
  };
  const Result<FinalResponse> reply = client_.send({.url = url}, cancel, take);
  if (!failed_as(reply, ErrorKind::too_large) && !FL_TRY(reply).response.ok()) {
    return std::unexpected(missing_as_stale(error_in(*reply)));
  }
  if (is_intact()) {
    return bytes;
  }
  // The file has changed, which resolving it shows, or it was damaged on its way.
  bytes.clear();
  FL_TRY(files_.read(request, url, append_to(bytes), cancel));
  if (!is_intact()) {
    return fail(ErrorKind::failed, "the bytes that the Hub sends don't have the hash that it lists");
  }
  return bytes;
}

void HubSource::check_out(std::string commit) {
  const MutexLock lock(mutex_);
  checked_out_ = std::move(commit);
}

std::string HubSource::shown_revision() {
  const MutexLock lock(mutex_);
  return checked_out_.empty() ? revision_ : checked_out_;
}

std::string HubSource::url_of(const std::string& key, const std::string& revision) const {
  return client_.url_of(format_text("/{}/resolve/{}/{}", repository_, revision, percent_encode(key, "/")));
}

std::string HubSource::state_key(std::string_view name) const {
  return format_text("{}{} {}", client_.account(), repository_, name);
}

Result<HttpResponse> HubSource::get(const std::string& url, const Cancel& cancel) {
  FinalResponse reply = FL_TRY(client_.send({.url = url}, cancel));
  if (!reply.response.ok()) {
    return std::unexpected(error_in(reply));
  }
  return std::move(reply.response);
}

Error HubSource::error_in(const FinalResponse& reply) {
  const std::string revision = shown_revision();
  if (revision != revision_ && reply.url.contains(revision) &&
      reply.response.header("x-error-code") == "RevisionNotFound") {
    return {ErrorKind::stale,
            format_text("the commit {} is gone from the Hub. `feedline refresh` shows the branch's new one",
                        revision)};
  }
  return client_.error_in(reply);
}

Result<hub::Commit> HubSource::find_commit(const std::string& revision, Duration max_age,
                                           const Cancel& cancel) {
  const std::optional<hub::Commit> known = client_.shared().commits.find(state_key(revision), max_age);
  return known ? *known : fetch_commit(revision, cancel);
}

Result<hub::Commit> HubSource::fetch_commit(const std::string& revision, const Cancel& cancel) {
  hub::SharedState& shared = client_.shared();
  if (!shared.readable_repositories.find(state_key(""), kGateCheckInterval)) {
    // A mirror may lack this route, so only the error GatedRepo counts.
    const FinalResponse check = FL_TRY(client_.send({.url = api_url_ + "/auth-check"}, cancel));
    if (check.response.header("x-error-code") == "GatedRepo") {
      return std::unexpected(client_.error_in(check));
    }
    if (!is_outage(client_.error_in(check))) {
      shared.readable_repositories.put(state_key(""), true);
    }
  }
  const Result<HttpResponse> response =
      get(format_text("{}/revision/{}?expand=sha&expand=lastModified", api_url_, revision), cancel);
  if (failed_as(response, ErrorKind::not_found)) {
    return fail(ErrorKind::failed, "there is no such repository or revision. Check them, and HF_ENDPOINT");
  }
  hub::Commit commit = FL_TRY(hub::parse_revision(FL_TRY(response).body));
  shared.commits.put(state_key(commit.id), commit);
  return commit;
}

}  // namespace feedline
