#include "app/worker/sessions.h"

#include <ranges>

#include "base/log.h"
#include "cache/cluster/cluster.h"

namespace feedline {
namespace {

using Layout = fuse::Router::Layout;

/// A look goes through all of a mount's inodes, so it may take only a share of the time.
constexpr Duration kPruneInterval = 1s;
constexpr int kPruneShare = 100;

Layout layout_of(const Address& address) {
  if (!address.is_in_tree()) {
    return Layout::one_source;
  }
  return address.bucket.empty() ? Layout::all_names : Layout::one_name;
}

bool shows(const Mount& mount, const NamedSource& named) {
  const Address& address = mount.source.address;
  return address.is_in_tree() && (address.bucket.empty() || address.bucket == named.name);
}

}  // namespace

Result<> Sessions::attach(const Attach& command, std::vector<Fd> descriptors, std::shared_ptr<Meter> meter) {
  reap();  // What the last mount of this source left unsent is then ready to be taken over.
  const MutexLock changing(changing_);
  if (const MutexLock lock(mutex_); held_.contains(command.id)) {
    return {};
  }
  if (descriptors.size() != 3) {
    return fail(ErrorKind::failed, "the mount's descriptors did not arrive. Raise the limit on open files");
  }
  const Mount& mount = command.mount;
  const Layout layout = layout_of(mount.source.address);
  const bool writable = mount.writes != Writes::none;
  cluster::Cluster* cluster = views_.cluster();
  const fuse::Session::Options options{
      .layout = layout,
      .features = {.writable = writable,
                   .skip_opens = mount.profile == Profile::training && settings_.no_open,
                   .passthrough = settings_.passthrough && (!writable || layout != Layout::one_source),
                   .shared_locks =
                       mount.writes == Writes::through && cluster != nullptr && cluster->has_locks()},
      .resend = settings_.resend,
      .cluster = cluster};
  std::shared_ptr<NodeTable> nodes = FL_TRY(NodeTable::open(
      descriptors[1], layout == Layout::one_source ? NodeTable::Shape::tree : NodeTable::Shape::forest));
  fuse::Handover handover{
      .device = std::move(descriptors[0]), .notices = std::move(descriptors[2]), .init = command.init};
  const Held held{.mount = mount,
                  .meter = std::move(meter),
                  .session = std::make_shared<fuse::Session>(std::move(handover), std::move(nodes),
                                                             views_.cache(), options)};

  if (layout == Layout::one_source) {
    held.session->router().add(kRootNode, "", "", FL_TRY(open_backing(mount, held, kRootNode)));
  } else {
    held.session->grafts().recover(opener_for(held));
    if (const Result<Instant> shown = show_sources(held); !shown) {
      log::warning("cannot show all of {}: {}", mount.source.address.text(), shown.error().message);
    }
  }
  if (const Result<> started = held.session->start(); !started) {
    let_go(held.session->router().branches());
    return started;
  }
  const MutexLock lock(mutex_);
  held_.emplace(command.id, held);
  return {};
}

Result<> Sessions::show_sources(const Cancel& cancel) {
  Result<> outcome;
  Instant forgotten;
  MutexLock changing(changing_);
  const std::vector<Held> sessions = all();
  for (const Held& held : sessions) {
    const Result<Instant> shown = held.mount.source.address.is_in_tree() ? show_sources(held) : Instant();
    forgotten = std::max(forgotten, shown.value_or({}));
    outcome =
        shown ? outcome : std::unexpected(about("cannot show it in " + held.mount.folder)(shown.error()));
  }
  changing.unlock();
  for (const Held& held : sessions) {
    held.session->grafts().settle([&] { return !held.mount.source.address.is_in_tree() || cancel(); });
  }
  std::ignore = sleep_for(forgotten - SteadyClock::now(), cancel);
  return outcome;
}

Result<> Sessions::check_apart(const NamedSource& named) {
  for (const Held& held : all()) {
    FL_TRY(shows(held.mount, named) ? feedline::check_apart(named.source.address, held.mount.folder)
                                    : Result<>());
  }
  return {};
}

void Sessions::reap() {
  std::vector<Held> ended;
  const MutexLock changing(changing_);
  {
    const MutexLock lock(mutex_);
    std::erase_if(held_, [&](const auto& entry) {
      return entry.second.session->has_ended() && ended.emplace_back(entry.second).session;
    });
  }
  for (const Held& held : ended) {
    let_go(held.session->router().branches());
  }
  if (resumed_ && SteadyClock::now() > next_prune_ && sources_.has_retired()) {
    prune();
  }
  workspaces_.reap();
}

void Sessions::for_each_of(const std::string& origin, const std::function<void(fuse::SourceFiles&)>& visit) {
  for (const Held& held : all()) {
    for (const auto& branch : held.session->router().branches()) {
      if (branch->backing.view->origin() == origin) {
        visit(*branch->files);
      }
    }
  }
}

std::vector<MountStatus> Sessions::status() {
  std::vector<MountStatus> mounts;
  MutexLock lock(mutex_);
  const std::map<std::uint64_t, Held> sessions = held_;
  lock.unlock();
  for (const auto& [id, held] : sessions) {
    MountStatus& mount = mounts.emplace_back(MountStatus{.id = id});
    for (const auto& branch : held.session->router().branches()) {
      mount.passthrough = mount.passthrough || branch->files->uses_passthrough();
      workspaces_.add_backlog(branch->backing.workspace, mount.uploads);
    }
  }
  return mounts;
}

std::vector<Sessions::Held> Sessions::all() {
  const MutexLock lock(mutex_);
  return held_ | std::views::values | std::ranges::to<std::vector>();
}

Result<fuse::Backing> Sessions::open_backing(const Mount& mount, const Held& held, NodeId root) {
  fuse::Backing backing{.view = FL_TRY(views_.open(mount, held.meter))};
  if (mount.writes != Writes::none) {
    backing.workspace = FL_TRY(workspaces_.open(mount, backing.view, held.session->nodes(), root));
  }
  return backing;
}

/// A branch is a mount of its source, with the flags of the tree's.
fuse::Grafts::Open Sessions::opener_for(const Held& held) {
  return [this, &held](const std::string& id, NodeId root) -> Result<fuse::Backing> {
    const NamedSource named = narrowed(FL_TRY(sources_.with_id(id)), held.mount.source.address.path);
    Mount mount = held.mount;
    mount.source = named.source;
    mount.single_object =
        named.single_object || (mount.single_object && !held.mount.source.address.path.empty());
    mount.writes = named.writable ? mount.writes : Writes::none;
    return open_backing(mount, held, root);
  };
}

Result<Instant> Sessions::show_sources(const Held& held) {
  std::vector<fuse::Grafts::Name> names;
  for (const NamedSource& named : FL_TRY(sources_.current())) {
    if (shows(held.mount, named)) {
      names.push_back({.name = named.name, .id = named.id});
    }
  }
  return held.session->grafts().show(names, opener_for(held));
}

void Sessions::let_go(const fuse::Router::Branches& branches) {
  for (const auto& branch : branches) {
    views_.cache().store().retire(branch->backing.view->origin(), branch->backing.view->root());
    if (branch->backing.workspace) {
      workspaces_.detach(branch->backing.workspace);
    }
  }
}

void Sessions::prune() {
  const Instant start = SteadyClock::now();
  std::set<std::string> in_use;
  for (const Held& held : all()) {
    if (held.mount.source.address.is_in_tree()) {
      let_go(held.session->grafts().prune());
    }
    for (const auto& branch : held.session->router().branches()) {
      in_use.insert(branch->id);
    }
  }
  next_prune_ = start + std::max(kPruneInterval, kPruneShare * (SteadyClock::now() - start));
  sources_.forget_retired_but(in_use);
}

}  // namespace feedline
