#include "app/kubernetes/publisher.h"

#include <unistd.h>

#include "app/cli/daemon.h"
#include "app/supervisor/final_sync.h"
#include "base/log.h"
#include "base/thread_group.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kRewarmInterval = 10min;

/// The kubelet gives up after two minutes, and shows a cause only if it is told one.
constexpr Duration kKubeletTurn = 100s;

/// An upload that ends sooner is not worth an event.
constexpr Duration kUnsentEventDelay = 3s;
constexpr Duration kUnsentPoll = 500ms;

StartPreload preload_of(const Mount& mount, bool detach) {
  return {.target = mount.source, .detach = detach, .here = true};
}

}  // namespace

Result<> Publisher::publish(const csi::Publication& publication, const Cancel& cancel) {
  Wish wish = FL_TRY(parse_attributes(publication));
  Target& source = wish.mount.source;
  FL_TRY(tenants_.check(wish.tenant.name_space, source.address, source.store));
  source.caller = FL_TRY(tenants_.caller_for(wish.tenant));
  const std::optional<MountStatus> there = FL_TRY(mounted_on(publication.folder, cancel));
  FL_TRY(records_.note(wish.mount, wish.pod, there.has_value()));
  if (!there) {
    return mount(wish, cancel);
  }
  // A volume's mount has the version's number added.
  if (!there->source.starts_with(source.address.text()) || there->writes != wish.mount.writes) {
    return fail(ErrorKind::exists, "{} is mounted there already, {}", there->source, name_of(there->writes));
  }
  if (wish.preloading == Preloading::awaited && is_due(publication.folder)) {
    if (const Result<> begun = order(preload_of(wish.mount, true), cancel); !begun) {
      log::warning("{}", begun.error().message);
    }
  }
  return {};
}

/// What is awaited comes first, so that a mount stands for a finished preload, and the kernel can serve a
/// volume.
Result<> Publisher::mount(const Wish& wish, const Cancel& cancel) {
  const Mount& mount = wish.mount;
  if (wish.preloading == Preloading::awaited) {
    const Cancel is_late = cancel_after(kKubeletTurn);
    const Result<> fetched = order(preload_of(mount, false), [&] { return cancel() || is_late(); });
    if (!fetched && is_late()) {
      return fail(ErrorKind::unavailable, "{} is still being preloaded", mount.source.address.text());
    }
    // The mount says whether a source may be empty.
    FL_TRY(fetched || fetched.error().kind == ErrorKind::not_found ? Result<>() : fetched);
    is_due(mount.folder);
  }
  FL_TRY(order(mount, cancel));
  if (const Result<> blocked = mount.writes == Writes::back ? blocker_.add() : Result<>(); !blocked) {
    std::ignore = order(Unmount{mount.folder}, cancel);
    return blocked;
  }
  if (wish.preloading == Preloading::detached) {
    std::ignore = order(preload_of(mount, true), cancel);  // Its readers fetch what it doesn't.
  }
  return {};
}

Result<> Publisher::unpublish(const std::string& folder, const Cancel& cancel) {
  const PublicationRecord record = records_.find(folder);
  FL_TRY(record.is_writable ? unmount_and_send(folder, record.pod, cancel)
                            : unmount(folder, record.pod, cancel));
  if (::rmdir(folder.c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", folder);
  }
  const MutexLock lock(mutex_);
  preloaded_.erase(folder);
  return {};
}

Result<> Publisher::unmount(const std::string& folder, const PodName& pod, const Cancel& cancel) {
  const Result<Done> gone = expect<Done>(ask_running(home_, Unmount{folder}, cancel));
  if (!gone) {
    return gone.error().kind == ErrorKind::not_found ? Result<>() : std::unexpected(gone.error());
  }
  warn_of_unsent(pod, gone->summary);  // It also tells of conflicts, and tells of each only once.
  return {};
}

Result<> Publisher::unmount_and_send(const std::string& folder, const PodName& pod, const Cancel& cancel) {
  const Cancel is_over = [&, is_late = cancel_after(kKubeletTurn)] { return cancel() || is_late(); };
  std::string reported;
  const Ticker reporter(kUnsentEventDelay, [&] {
    const std::string unsent = unsent_of(folder, is_over).value_or(reported);
    warn_of_unsent(pod, std::exchange(reported, unsent) == unsent ? "" : unsent);
  });
  // The daemon sends while the bucket takes it, and unmounts then or when this call hangs up.
  FL_TRY(unmount(folder, pod, is_over));
  for (;;) {
    const std::string unsent = FL_TRY(unsent_of(folder, cancel));
    if (unsent.empty()) {
      return {};
    }
    if (!sleep_for(kUnsentPoll, is_over)) {
      return fail(ErrorKind::unavailable, "{}", unsent);
    }
  }
}

Result<std::string> Publisher::unsent_of(const std::string& folder, const Cancel& cancel) const {
  const Status status = FL_TRY(expect<Status>(ask_running(home_, GetStatus(), cancel)));
  if (!status.problem.empty()) {
    return fail(ErrorKind::unavailable, "cannot tell whether all is sent: {}", status.problem);
  }
  const auto found = std::ranges::find_if(status.workspaces, [&](const WorkspaceStatus& workspace) {
    return workspace.folder == folder && has_unsent(workspace.uploads);
  });
  return found == status.workspaces.end() ? "" : describe_unsent(*found);
}

/// The kubelet makes no event of a failure to unmount.
void Publisher::warn_of_unsent(const PodName& pod, const std::string& message) {
  if (!pod.name.empty() && !message.empty()) {
    api_.warn({{"metadata", {{"namespace", pod.name_space}, {"name", pod.name}, {"uid", pod.uid}}}},
              {{"apiVersion", "v1"}, {"kind", "Pod"}}, kUnsentWritesReason, message);
  }
}

Result<> Publisher::order(const Message& command, const Cancel& cancel) const {
  return expect<Done>(ask_running(home_, command, cancel)).transform([](const Done&) {});
}

Result<std::optional<MountStatus>> Publisher::mounted_on(const std::string& folder,
                                                         const Cancel& cancel) const {
  const Status status = FL_TRY(expect<Status>(ask_running(home_, GetStatus(), cancel)));
  const auto found = std::ranges::find(status.mounts, folder, &MountStatus::folder);
  return found == status.mounts.end() ? std::nullopt : std::optional(*found);
}

bool Publisher::is_due(const std::string& folder) {
  const MutexLock lock(mutex_);
  const auto [last, is_new] = preloaded_.try_emplace(folder, SteadyClock::now());
  if (!is_new && SteadyClock::now() - last->second < kRewarmInterval) {
    return false;
  }
  last->second = SteadyClock::now();
  return true;
}

}  // namespace feedline::kubernetes
