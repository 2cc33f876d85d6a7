// The part of EvictionPolicy that keeps the tree, and learns from reads.
#include "disk_cache/eviction_policy.h"

#include <algorithm>
#include <utility>

#include "base/packing.h"
#include "base/units.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// While no reuse interval is known, a folder is idle after 1/64 of the cache (up to 4 MiB) has been missed
/// elsewhere. That is little, since only a full cache evicts, and it evicts the oldest first.
constexpr std::uint64_t kMinIdleBytesShare = 64;
constexpr std::uint64_t kMinIdleBytesCap = 4 * kMiB;

/// Reuse intervals longer than this multiple of the capacity are ignored. The cache could hold only a small
/// part of such a dataset, which is not worth refusing new data for.
constexpr std::uint64_t kMaxCycleInCapacities = 8;

/// A node stays after its bytes are evicted, so that its reuse interval is learned if it is read again. Empty
/// nodes are pruned once there are about this many.
constexpr std::size_t kSpareNodes = 50'000;

/// Uses that are closer together than this count as one, so that cores seldom write to a shared node.
constexpr Duration kUseResolution = 1ms;

template <class Value>
void raise_to(std::atomic<Value>& stored, Value value) {
  if (value > stored.load()) {
    stored = value;
  }
}

}  // namespace

void EvictionPolicy::ReuseInterval::record(std::uint64_t interval) {
  raise_to(recent_[1], std::min(recent_[0].load(), interval));
  raise_to(recent_[0], interval);
}

void EvictionPolicy::ReuseInterval::age() {
  earlier_[0] = recent_[0].exchange(0);
  earlier_[1] = recent_[1].exchange(0);
}

std::uint64_t EvictionPolicy::ReuseInterval::typical() const {
  return std::max({recent_[1].load(), earlier_[1].load(), std::min(recent_[0].load(), earlier_[0].load())});
}

std::uint64_t EvictionPolicy::TreeNode::bytes() const {
  std::uint64_t total = 0;
  for (const ShardBytes& size : sizes) {
    total += size.bytes;
  }
  return total;
}

void EvictionPolicy::TreeNode::set_tenant(TenantAccount& next) {
  next.record_use();
  if (TenantAccount* before = std::exchange(tenant, &next); before != &next) {
    next.cached_bytes += bytes();
    if (before != nullptr) {
      before->cached_bytes -= bytes();
    }
  }
}

EvictionPolicy::EvictionPolicy(std::uint64_t capacity, const Clock& clock)
    : clock_(clock), capacity_(capacity), prune_at_(kSpareNodes) {}

void EvictionPolicy::record_read(std::string_view unit, std::uint64_t missed_bytes, TenantAccount* tenant) {
  const WallTime now = clock_.wall_now();
  const std::uint64_t unit_hash = hash64(unit);
  const std::array<std::uint64_t, 3> state = {
      static_cast<std::uint64_t>(now.time_since_epoch() / kUseResolution), missed_bytes_, idle_marks_};
  const std::uint64_t digest = hash64(bytes_of(state), unit_hash);
  if (std::atomic<std::uint64_t>& last = last_reads_.at(unit_hash % last_reads_.size()); last != digest) {
    last = digest;
    NodeTable& table = table_of(unit);
    const MutexLock lock(table.mutex);
    TreeNode& node = node_for(table, unit);
    touch(node, true, now);
    if (tenant != nullptr) {
      node.set_tenant(*tenant);
    }
  }
  if (missed_bytes > 0) {
    missed_bytes_ += missed_bytes;
  }
}

void EvictionPolicy::record_tenant(std::string_view unit, TenantAccount& tenant) {
  NodeTable& table = table_of(unit);
  const MutexLock lock(table.mutex);
  node_for(table, unit).set_tenant(tenant);
}

void EvictionPolicy::record_size(std::string_view unit, ShardId shard, std::uint64_t bytes, WallTime time) {
  NodeTable& table = table_of(unit);
  const MutexLock lock(table.mutex);
  TreeNode& node = node_for(table, unit);
  auto size = std::ranges::find(node.sizes, shard, &ShardBytes::shard);
  if (size == node.sizes.end()) {
    size = node.sizes.insert(size, {.shard = shard, .bytes = 0});
  }
  if (node.tenant != nullptr) {
    node.tenant->cached_bytes += bytes - size->bytes;
  }
  if (bytes > std::exchange(size->bytes, bytes)) {
    touch(node, false, time);
  }
  if (bytes == 0) {
    node.sizes.erase(size);
  }
  node.deferred_until = {};
}

void EvictionPolicy::mark_idle(std::string_view folder) {
  with_node(folder.substr(0, folder.size() - 1), [](TreeNode& node) { node.is_marked_idle = true; });
  ++idle_marks_;
}

void EvictionPolicy::defer(std::string_view unit, WallTime until) {
  with_node(unit, [&](TreeNode& node) { node.deferred_until = until; });
}

std::vector<ShardId> EvictionPolicy::shards_of(std::string_view unit) {
  std::vector<ShardBytes> sizes;
  with_node(unit, [&](const TreeNode& node) { sizes = node.sizes; });
  std::ranges::sort(sizes, std::greater(), &ShardBytes::bytes);
  std::vector<ShardId> shards(sizes.size());
  std::ranges::transform(sizes, shards.begin(), &ShardBytes::shard);
  return shards;
}

void EvictionPolicy::for_each(const std::function<void(const std::string&, std::uint64_t)>& visit) {
  for (NodeTable& table : tables_) {
    const MutexLock lock(table.mutex);
    for (const auto& [unit, node] : table.nodes) {
      if (const std::uint64_t bytes = node.bytes(); bytes > 0) {
        visit(unit, bytes);
      }
    }
  }
}

std::vector<std::string> EvictionPolicy::units_in(ShardId shard) {
  std::vector<std::string> units;
  for (NodeTable& table : tables_) {
    const MutexLock lock(table.mutex);
    for (const auto& [unit, node] : table.nodes) {
      if (std::ranges::contains(node.sizes, shard, &ShardBytes::shard)) {
        units.push_back(unit);
      }
    }
  }
  return units;
}

void EvictionPolicy::prune() {
  if (nodes_ <= prune_at_) {
    return;
  }
  // A folder whose last child is pruned may have been passed already, and then goes the next time.
  for (NodeTable& table : tables_) {
    const MutexLock lock(table.mutex);
    nodes_ -= std::erase_if(table.nodes, [](const auto& entry) {
      const TreeNode& node = entry.second;
      const bool is_empty = node.children == 0 && node.sizes.empty();
      if (is_empty) {
        --node.parent->children;
      }
      return is_empty;
    });
  }
  prune_at_ = (2 * nodes_) + kSpareNodes;
}

EvictionPolicy::TreeNode& EvictionPolicy::node_for(NodeTable& table, std::string_view path) {
  if (const auto found = table.nodes.find(path); found != table.nodes.end()) {
    return found->second;
  }
  TreeNode* parent = nullptr;
  {
    const MutexUnlock unlock(table.mutex);
    parent = &count_child(path);
  }
  const auto [entry, is_new] = table.nodes.try_emplace(std::string(path));
  if (is_new) {
    entry->second.parent = parent;
    ++nodes_;
  } else {
    --parent->children;
  }
  return entry->second;
}

EvictionPolicy::TreeNode& EvictionPolicy::count_child(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) {
    ++root_.children;
    return root_;
  }
  NodeTable& table = table_of(path.substr(0, slash));
  const MutexLock lock(table.mutex);
  TreeNode& parent = node_for(table, path.substr(0, slash));
  ++parent.children;
  return parent;
}

void EvictionPolicy::touch(TreeNode& unit, bool is_read, WallTime now) {
  const std::uint64_t missed_bytes = missed_bytes_;
  for (TreeNode* node = &unit; node != &root_; node = node->parent) {
    const WallTime used_time = node->used_time;
    if (is_read && used_time != WallTime()) {
      record_reuse(*node->parent, *node, now);
    }
    if (now - used_time >= (node == &unit ? 0s : kUseResolution)) {
      node->used_time = now;
    }
    raise_to(node->missed_bytes_at_use, missed_bytes);
    if (node->is_marked_idle) {
      node->is_marked_idle = false;
    }
  }
}

void EvictionPolicy::record_reuse(TreeNode& parent, const TreeNode& child, WallTime now) const {
  const std::uint64_t missed_bytes = missed_bytes_;
  const std::uint64_t interval = missed_since_use(child);
  if (interval > kMaxCycleInCapacities * capacity_) {
    return;
  }
  // Aging twice would forget all intervals, so only the read that moves the mark does it.
  if (std::uint64_t age_at = parent.intervals_age_at; missed_bytes > age_at) {
    const std::uint64_t next =
        missed_bytes + (2 * std::max(parent.reuse_in_bytes.typical(), min_idle_bytes()));
    if (parent.intervals_age_at.compare_exchange_strong(age_at, next)) {
      parent.reuse_in_bytes.age();
      parent.reuse_in_time.age();
    }
  }
  parent.reuse_in_bytes.record(interval);
  parent.reuse_in_time.record(elapsed(child.used_time, now));
  // Remember an unusually long interval for long enough that a second one can confirm it.
  if (interval > 2 * parent.reuse_in_bytes.typical()) {
    raise_to(parent.intervals_age_at, missed_bytes + interval);
  }
}

std::uint64_t EvictionPolicy::missed_since_use(const TreeNode& node) const {
  const std::uint64_t at_use = node.missed_bytes_at_use;  // Read first, since the total only grows.
  return missed_bytes_ - at_use;
}

std::uint64_t EvictionPolicy::min_idle_bytes() const {
  return std::min(capacity_ / kMinIdleBytesShare, kMinIdleBytesCap);
}

}  // namespace feedline
