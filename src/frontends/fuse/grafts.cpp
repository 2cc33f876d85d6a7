#include "frontends/fuse/grafts.h"

#include <ranges>
#include <set>

#include "base/log.h"
#include "frontends/fuse/wire.h"

namespace feedline::fuse {
namespace {

/// A name that a notice doesn't reach still expires by itself.
constexpr Duration kNoticeLimit = 5s;

}  // namespace

void Grafts::recover(const Open& open) {
  std::vector<NodeId> shown;
  for (const auto& [root, entry] : nodes_.children(kRootNode)) {
    Result<Backing> backing = open(entry.version, root);
    if (!backing) {
      log::warning("cannot show {}: {}", entry.name, backing.error().message);
      uproot(root);
      continue;
    }
    router_.add(root, entry.name, entry.version, *std::move(backing));
    if (nodes_.child(kRootNode, entry.name) == root) {
      shown.push_back(root);
    }
  }
  router_.show(shown);
}

Result<Instant> Grafts::show(std::span<const Name> names, const Open& open) {
  const std::map<std::string, NodeId> before = router_.shown();
  Result<> outcome;
  std::vector<NodeId> roots;
  for (const Name& name : names) {
    if (const Result<NodeId> root = graft(name, open)) {
      roots.push_back(*root);
    } else {
      outcome = std::unexpected(about(name.name)(root.error()));
    }
  }
  router_.show(roots);
  for (const auto& [name, root] : before) {
    if (!std::ranges::contains(roots, root)) {
      nodes_.retire(root);
      tell_kernel(name, root);
    }
  }
  // At the top of all names, the kernel remembers no absence.
  const bool has_absences = router_.layout() == Router::Layout::one_name && router_.shown() != before;
  return outcome.transform([&] { return has_absences ? router_.absences_expire() : Instant(); });
}

Router::Branches Grafts::prune() {
  Router::Branches pruned;
  const std::map<std::string, NodeId> shown = router_.shown();
  std::set<NodeId> lingering;
  for (const auto& branch : router_.branches()) {
    if (std::ranges::contains(shown | std::views::values, branch->root)) {
      continue;
    }
    // The router and this loop hold it, and so does any request in progress.
    if (branch.use_count() <= 2 && nodes_.lookups(branch->root) <= 1 &&
        nodes_.children(branch->root).empty()) {
      uproot(branch->root);
      pruned.push_back(branch);
    } else {
      lingering.insert(branch->root);
    }
  }
  // The kernel would keep the name of a file that was in use, and so its source, until memory runs short.
  if (!lingering.empty()) {
    nodes_.for_each([&](NodeId, const Node& node) {
      if (node.parent != 0 && lingering.contains(node.root)) {
        notices_.send(drop_name_notice(node.parent, node.entry.name), [] { return true; });
      }
    });
  }
  return pruned;
}

/// A root counts one lookup of our own, so that it outlasts the kernel's.
Result<NodeId> Grafts::graft(const Name& name, const Open& open) {
  for (const auto& branch : router_.branches()) {
    if (branch->id == name.id && nodes_.child(kRootNode, name.name) == branch->root) {
      return branch->root;
    }
  }
  const NodeId root =
      FL_TRY(nodes_.remember(kRootNode, {.name = name.name, .kind = Kind::folder, .version = name.id}));
  Result<Backing> backing = open(name.id, root);
  if (!backing) {
    uproot(root);
    return std::unexpected(backing.error());
  }
  router_.add(root, name.name, name.id, *std::move(backing));
  return root;
}

void Grafts::uproot(NodeId root) {
  router_.remove(root);
  nodes_.forget(root, UINT64_MAX);
}

void Grafts::tell_kernel(const std::string& name, NodeId old_root) {
  const Cancel too_long = [deadline = SteadyClock::now() + kNoticeLimit] {
    return SteadyClock::now() > deadline;
  };
  if (router_.layout() == Router::Layout::all_names) {
    notices_.send(drop_name_notice(kRootNode, name), too_long);
    return;
  }
  for (const auto& [id, entry] : nodes_.children(old_root)) {
    notices_.send(drop_name_notice(kRootNode, entry.name), too_long);
  }
}

}  // namespace feedline::fuse
