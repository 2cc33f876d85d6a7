#include "app/worker/workspaces.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "base/random.h"
#include "control/control_channel.h"
#include "control/mount_variables.h"
#include "net/tenant.h"
#include "sources/address/storage_options.h"

namespace feedline {
namespace {

constexpr std::uint64_t kMaxLabelBytes = 16 * kMiB;

constexpr const char* kAdviceOnUnsent =
    "\nTheir bytes are kept. Mend the cause and run `feedline unsent retry PATH`, or give them up with "
    "`feedline unsent discard PATH --save-to DIR`";
constexpr std::size_t kMaxNamedUnsent = 20;

/// A label is an AttachMount whose ID identifies the mount's inode table.
Result<AttachMount> read_label(const std::string& folder) {
  return expect<AttachMount>(read_file(folder + "/label", kMaxLabelBytes).and_then(decode_message));
}

Result<> write_label(const std::string& folder, AttachMount label) {
  drop_unneeded_variables(label.mount);
  FL_TRY(make_private_folder(folder));
  FL_TRY(replace_file(folder + "/label", encode_message(label)));
  for (const char* above : {"/..", "/../.."}) {
    FL_TRY(sync_to_disk(FL_TRY(open_file(folder + above, O_RDONLY | O_DIRECTORY))));
  }
  return {};
}

/// Earlier releases stored the command's whole environment in the label. This removes the unneeded variables,
/// and all variables of a damaged workspace, which is never uploaded.
void scrub_labels(const std::string& parent) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(parent, error); it != std::filesystem::end(it);
       it.increment(error)) {
    const std::string folder = it->path();
    ::unlink((folder + "/label.new").c_str());
    Result<AttachMount> label = read_label(folder);
    if (!label) {
      continue;
    }
    Caller& caller = label->mount.source.caller;
    // A folder with an extension is the saved copy of a damaged workspace, or is being removed.
    const bool is_set_aside = it->path().has_extension() && !std::exchange(caller, {}).environment.empty();
    if (is_set_aside || drop_unneeded_variables(label->mount)) {
      if (const Result<> written = write_label(folder, *label); !written) {
        log::warning("cannot remove unneeded variables from {}: {}", folder, written.error().message);
      }
    }
  }
}

/// The folder is renamed first, so that a kill leaves nothing that looks like lost writes.
void remove_folder(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::rename(folder, folder + ".done", ignored);
  std::filesystem::remove_all(folder + ".done", ignored);
}

std::string origin_of(const Mount& mount) {
  return mount.source.identity.value_or(SourceIdentity()).origin;
}

/// What was written under an encryption must not be sent by a mount that has none.
bool can_take_over(const Mount& earlier, const Mount& later) {
  const Environment& old_variables = earlier.source.caller.environment;
  const Environment& new_variables = later.source.caller.environment;
  return origin_of(earlier) == origin_of(later) && earlier.source.address.path == later.source.address.path &&
         tenant_in(old_variables) == tenant_in(new_variables) &&
         (storage_options_in(old_variables).sse.empty() || !storage_options_in(new_variables).sse.empty());
}

bool overlaps(std::string_view left, std::string_view right) {
  return is_within(left, right) || is_within(right, left);
}

/// An empty origin matches all sources. A tenant's target matches only that tenant's mounts.
bool matches_target(const Target& target, const std::string& origin, const Mount& mount) {
  const std::string tenant = tenant_in(target.caller.environment);
  return origin.empty() ||
         (origin == origin_of(mount) && overlaps(mount.source.address.path, target.address.path) &&
          (tenant.empty() || tenant == tenant_in(mount.source.caller.environment)));
}

std::string address_of(const Mount& mount, const std::string& path) {
  SourceAddress address = mount.source.address;
  address.path = path;
  return address.text();
}

void add_to_status(UploadStatus& status, const Mount& mount, const writing::Backlog& backlog) {
  status.files += backlog.files;
  status.bytes += backlog.bytes;
  for (const auto& [path, cause] : backlog.failures) {
    status.failed.push_back({.path = address_of(mount, path), .cause = cause});
  }
  status.notices.append_range(backlog.notices);
}

}  // namespace

Result<std::shared_ptr<writing::Workspace>> Workspaces::open(const Mount& mount, std::shared_ptr<View> view,
                                                             std::shared_ptr<InodeTable> inodes,
                                                             InodeId root) {
  const AttachMount label{.id = static_cast<std::uint64_t>(writing::mount_id_of(*inodes, root)),
                          .mount = mount};
  const MutexLock lock(mutex_);
  const std::string folder = choose_folder(label);
  FL_TRY(write_label(folder, label));
  FL_TRY(open_in_folder(folder, {.mount = mount, .mounted = true, .root = root}, std::move(view),
                        std::move(inodes)));
  for (const auto& [other, opened] : open_) {
    offer_credentials(mount.source, opened);
  }
  return open_.at(folder).workspace;
}

std::string Workspaces::choose_folder(const AttachMount& label) {
  std::optional<std::string> left_behind;
  for (const auto& [folder, other] : unopened_labels()) {
    if (other && other->id == label.id) {
      return folder;
    }
    left_behind = other && can_take_over(other->mount, label.mount) ? folder : left_behind;
  }
  for (const auto& [folder, opened] : open_) {
    if (!opened.mounted && can_take_over(opened.mount, label.mount)) {
      opened.workspace->close();
      return open_.extract(auto(folder)).key();
    }
  }
  return left_behind.value_or(format_text("{}/{:016x}", folder_, random_id()));
}

void Workspaces::detach(const std::shared_ptr<writing::Workspace>& workspace) {
  workspace->on_unmount();
  const MutexLock lock(mutex_);
  for (auto& [folder, opened] : open_) {
    opened.mounted = opened.mounted && opened.workspace != workspace;
  }
}

void Workspaces::resume() {
  const MutexLock lock(mutex_);
  scrub_labels(folder_);
  for (const auto& [folder, label] : unopened_labels()) {
    std::error_code ignored;
    const bool was_never_used =
        !label && std::distance(std::filesystem::directory_iterator(folder, ignored), {}) <= 1;
    if (was_never_used || folder.ends_with(".done")) {
      std::filesystem::remove_all(folder, ignored);
    } else if (const Result<> resumed = label ? resume(folder, *label) : std::unexpected(label.error());
               !resumed) {
      log::error("cannot send the writes in {}: {}", folder, resumed.error().message);
      unusable_[folder] = resumed.error();
    }
  }
}

Result<> Workspaces::resume(const std::string& folder, const AttachMount& label) {
  std::shared_ptr<InodeTable> inodes =
      FL_TRY(InodeTable::open(Fd(::memfd_create("feedline-nodes", MFD_CLOEXEC))));
  FL_TRY(open_in_folder(folder, {.mount = label.mount}, FL_TRY(open_view_(label.mount)), std::move(inodes)));
  open_.at(folder).workspace->on_unmount();
  for (const auto& [other, opened] : open_) {
    if (opened.mounted) {
      offer_credentials(opened.mount.source, open_.at(folder));
    }
  }
  return {};
}

Result<> Workspaces::open_in_folder(const std::string& folder, OpenWorkspace opened,
                                    std::shared_ptr<View> view, std::shared_ptr<InodeTable> inodes) {
  const writing::WorkspaceOptions options{.folder = folder,
                                          .write_back = opened.mount.writes == WriteMode::back,
                                          .wait_timeout = retry_timeout_,
                                          .root = opened.root,
                                          .size_limit_file = opened.mount.size_limit_file};
  opened.workspace = FL_TRY(writing::Workspace::open(std::move(view), std::move(inodes), options));
  open_[folder] = std::move(opened);
  unusable_.erase(folder);
  return {};
}

std::map<std::string, Result<AttachMount>> Workspaces::unopened_labels() const {
  std::map<std::string, Result<AttachMount>> found;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error); it != std::filesystem::end(it);
       it.increment(error)) {
    if (it->path().extension() == ".done") {
      found.emplace(it->path(), fail(ErrorKind::not_found, "it was being removed"));
    } else if (!it->path().has_extension() && !open_.contains(it->path())) {
      found.emplace(it->path(), read_label(it->path()));
    }
  }
  return found;
}

void Workspaces::reap() {
  const MutexLock lock(mutex_);
  std::erase_if(open_, [](const auto& entry) {
    const auto& [folder, opened] = entry;
    const bool is_done = !opened.mounted && opened.workspace->is_drained();
    if (is_done) {
      opened.workspace->close();
      remove_folder(folder);
    }
    return is_done;
  });
}

Result<Done> Workspaces::sync(const Sync& command, const std::string& origin, const Cancel& cancel) {
  using SyncMode = writing::Workspace::SyncMode;
  const SyncMode mode = command.brief ? SyncMode::stop_at_outage : SyncMode::wait_out_outages;
  UploadStatus left;
  std::string lines;
  MutexLock lock(mutex_);
  for (const auto& [folder, error] : origin.empty() ? unusable_ : decltype(unusable_)()) {
    lines += format_text("\n  {}: {}", folder, error.message);
  }
  for (std::string folder; open_.upper_bound(folder) != open_.end(); lock.lock()) {
    const auto [next, opened] = *open_.upper_bound(folder);
    lock.unlock();
    const Result<writing::Backlog> backlog = matches_target(command.target, origin, opened.mount)
                                                 ? opened.workspace->sync(mode, cancel)
                                                 : writing::Backlog();
    if (failed_as(backlog, ErrorKind::cancelled) && !cancel()) {
      continue;  // A new mount has taken it over.
    }
    add_to_status(left, opened.mount, FL_TRY(backlog));
    for (const auto& [path, cause] : backlog->failures) {
      lines += format_text("\n  {}: {}", printable(address_of(opened.mount, path)), cause);
    }
    for (const std::string& path : backlog->waiting) {
      lines += format_text("\n  {}: waits for its turn", printable(address_of(opened.mount, path)));
    }
    folder = next;
  }

  std::string report =
      lines.empty() && left.files == 0
          ? ""
          : format_text("not sent: {}, {}{}", count_of(left.files, "file"), format_size(left.bytes), lines);
  for (const std::string& notice : left.notices) {
    report.append(report.empty() ? "" : "\n").append(notice);
  }
  if (report.empty() || command.brief) {
    return Done{report};
  }
  return fail(ErrorKind::failed, "{}{}", report, left.files > 0 ? kAdviceOnUnsent : "");
}

UnsentList Workspaces::list_unsent(const Target& target, const std::string& origin) {
  UnsentList list;
  for (const OpenWorkspace& opened : matching(target, origin)) {
    for (const writing::UnsentChanges::Item& item : opened.workspace->unsent().list(target.address.path)) {
      list.changes.push_back(
          {.path = address_of(opened.mount, item.path),
           .action = std::string(item.action),
           .bytes = item.bytes,
           .state = std::string(item.state),
           .cause = item.cause,
           .waits_for = item.waits_for.empty() ? "" : address_of(opened.mount, item.waits_for)});
    }
  }
  return list;
}

Result<Done> Workspaces::retry_unsent(const UnsentCommand& command, const std::string& origin,
                                      const Identify& identify, const Cancel& cancel) {
  const std::size_t before = list_unsent(command.target, origin).changes.size();
  for (const OpenWorkspace& opened : matching(command.target, origin)) {
    // The shell may have no credentials, or those of another object store. Then only the mount's are tried.
    Target source{.address = opened.mount.source.address, .caller = command.caller};
    if (const Result<SourceIdentity> identity = identify(source)) {
      source.identity = *identity;
      const MutexLock lock(mutex_);
      offer_credentials(source, opened);
    }
    FL_TRY(opened.workspace->unsent().retry(command.target.address.path,
                                            [&] { return opened.workspace->is_closed() || cancel(); }));
  }
  std::vector<UnsentChange> left = list_unsent(command.target, origin).changes;
  std::erase_if(left,
                [](const UnsentChange& change) { return change.cause.empty() && change.waits_for.empty(); });
  if (left.empty()) {
    return Done{before == 0 ? "Nothing is unsent" : "Sent " + count_of(before, "change")};
  }
  std::string lines;
  for (const UnsentChange& change : left | std::views::take(kMaxNamedUnsent)) {
    lines += format_text("\n  {}: {}", printable(change.path),
                         change.cause.empty() ? "waits for " + printable(change.waits_for) : change.cause);
  }
  return fail(ErrorKind::failed, "not sent: {}{}{}", count_of(left.size(), "change"), lines, kAdviceOnUnsent);
}

Result<Done> Workspaces::discard_unsent(const UnsentCommand& command, const std::string& origin,
                                        const Cancel& cancel) {
  writing::UnsentChanges::Discarded all;
  for (const OpenWorkspace& opened : matching(command.target, origin)) {
    const auto discarded =
        FL_TRY(opened.workspace->unsent().discard(command.target.address.path, command.save_to,
                                                  [&] { return opened.workspace->is_closed() || cancel(); }));
    all.changes += discarded.changes;
    all.saved_files += discarded.saved_files;
  }
  if (all.changes == 0) {
    return fail(ErrorKind::not_found, "nothing is unsent at {}. `feedline unsent` lists what is",
                printable(command.target.address.text()));
  }
  const std::string saved =
      format_text(", and saved {} in {}", count_of(all.saved_files, "file"), command.save_to);
  return Done{"Discarded " + count_of(all.changes, "change") + (command.save_to.empty() ? "" : saved)};
}

void Workspaces::offer_credentials(const Target& source) {
  const MutexLock lock(mutex_);
  for (const auto& [folder, opened] : open_) {
    offer_credentials(source, opened);
  }
}

void Workspaces::offer_credentials(const Target& source, const OpenWorkspace& opened) {
  const Target& destination = opened.mount.source;
  const bool can_use = source.identity && source.identity != destination.identity &&
                       source.identity->origin == origin_of(opened.mount) &&
                       is_within(destination.address.path, source.address.path) &&
                       tenant_in(source.caller.environment) == tenant_in(destination.caller.environment);
  if (!can_use || opened.workspace->backlog().files == 0) {
    return;
  }
  Mount other{.source = source, .writes = opened.mount.writes};
  // Only the credentials are borrowed.
  set_storage_options(other.source.caller.environment, storage_options_in(destination.caller.environment));
  if (const Result<std::shared_ptr<View>> view = open_view_(other)) {
    opened.workspace->unsent().offer_credentials(*view);
  }
}

std::vector<Workspaces::OpenWorkspace> Workspaces::matching(const Target& target, const std::string& origin) {
  std::vector<OpenWorkspace> found;
  const MutexLock lock(mutex_);
  for (const auto& [folder, opened] : open_) {
    if (matches_target(target, origin, opened.mount)) {
      found.push_back(opened);
    }
  }
  return found;
}

void Workspaces::add_backlog(const std::shared_ptr<writing::Workspace>& workspace, UploadStatus& status) {
  const MutexLock lock(mutex_);
  for (const auto& [folder, opened] : open_) {
    if (opened.workspace == workspace) {
      add_to_status(status, opened.mount, workspace->backlog());
    }
  }
}

void Workspaces::fill_status(DaemonStatus& status) {
  const MutexLock lock(mutex_);
  for (const auto& [folder, opened] : open_) {
    const writing::Backlog backlog = opened.workspace->backlog();
    status.workspaces.push_back(
        {.source = opened.mount.source.address.text(), .folder = opened.mount.folder});
    add_to_status(status.workspaces.back().uploads, opened.mount, backlog);
    add_to_status(status.uploads, opened.mount, backlog);
  }
  for (const auto& [folder, error] : unusable_) {
    status.uploads.failed.push_back({.path = folder, .cause = error.message});
  }
}

}  // namespace feedline
