#include "inodes/inode_tree.h"

#include <algorithm>

#include "crypto/hash.h"

namespace feedline {
namespace {

constexpr std::uint32_t kMinBuckets = 1024;

/// The index shrinks once it has this many times more buckets than inodes.
constexpr std::uint32_t kMaxBucketsPerInode = 2;

/// Unused buckets go back to the system in pieces of 64 KiB.
constexpr std::uint32_t kBucketsPerRelease = 8192;

/// Buckets are split in order, so their records can be prefetched this many splits ahead.
constexpr std::uint32_t kPrefetchDistance = 4;

}  // namespace

struct InodeTree::Roots {
  RecordOffset root;
  RecordOffset first_open_state;
  std::uint32_t generation;
  std::uint32_t buckets;
  std::uint32_t indexed;  // How many records the buckets have.
};

void InodeTree::initialize(std::uint32_t generation) {
  const RecordOffset root = records_.add({.kind = EntryKind::folder, .state = RecordState::other}, {"", ""});
  set_roots({.root = root, .generation = generation, .buckets = kMinBuckets});
}

RecordOffset InodeTree::root() const {
  return memory_.load<RecordOffset>(memory_.layout().roots + offsetof(Roots, root));
}

std::uint32_t InodeTree::next_generation() {
  Roots state = roots();
  state.generation = std::max(state.generation + 1, 1U);
  set_roots(state);
  return state.generation;
}

void InodeTree::attach(RecordOffset offset) {
  const InodeRecord record = records_.get(offset);
  const RecordOffset first = records_.link(record.parent, RecordLink::first_child);
  records_.set_link(record.parent, RecordLink::first_child, push_sibling(first, offset));
  add_to_bucket(offset, record);
  resize_index(1);
}

void InodeTree::detach(RecordOffset offset) {
  const InodeRecord record = records_.get(offset);
  if (record.parent == 0) {
    return;
  }
  std::ranges::replace(cursors_, offset, record.next_sibling);
  const RecordOffset first = records_.link(record.parent, RecordLink::first_child);
  records_.set_link(record.parent, RecordLink::first_child, remove_sibling(first, record));

  const Slot slot = slot_of(record.parent, records_.text_of(offset, record).name());
  const auto bucket = memory_.load<Bucket>(slot.bucket);
  if (RecordOffset before = bucket.first; before == offset) {
    memory_.store(slot.bucket, Bucket{.first = record.next_in_bucket,
                                      .filter = record.next_in_bucket != 0 ? bucket.filter : 0});
  } else {
    while (records_.link(before, RecordLink::next_in_bucket) != offset) {
      before = records_.link(before, RecordLink::next_in_bucket);
    }
    records_.set_link(before, RecordLink::next_in_bucket, record.next_in_bucket);
  }
  resize_index(-1);
}

RecordOffset InodeTree::linked_child(RecordOffset parent, std::string_view name) const {
  RecordOffset found = 0;
  for_each_named(parent, name, [&](RecordOffset offset, const InodeRecord& record) {
    found = record.state == RecordState::linked ? offset : 0;
    return found == 0;
  });
  return found;
}

InodeTree::Cursor InodeTree::open_cursor(RecordOffset parent) {
  return cursors_.insert(cursors_.end(), parent != 0 ? records_.get(parent).attached : 0);
}

RecordOffset InodeTree::first_open_state() const {
  return roots().first_open_state;
}

void InodeTree::add_open_state(RecordOffset offset) {
  Roots state = roots();
  state.first_open_state = push_sibling(state.first_open_state, offset);
  set_roots(state);
}

void InodeTree::remove_open_state(RecordOffset offset) {
  Roots state = roots();
  state.first_open_state = remove_sibling(state.first_open_state, records_.get(offset));
  set_roots(state);
}

InodeTree::Roots InodeTree::roots() const {
  return memory_.load<Roots>(memory_.layout().roots);
}

void InodeTree::set_roots(const Roots& roots) {
  memory_.store(memory_.layout().roots, roots);
}

RecordOffset InodeTree::push_sibling(RecordOffset first, RecordOffset offset) {
  if (first != 0) {
    records_.set_link(first, RecordLink::previous_sibling, offset);
  }
  records_.set_link(offset, RecordLink::previous_sibling, 0);
  records_.set_link(offset, RecordLink::next_sibling, first);
  return offset;
}

RecordOffset InodeTree::remove_sibling(RecordOffset first, const InodeRecord& record) {
  if (record.next_sibling != 0) {
    records_.set_link(record.next_sibling, RecordLink::previous_sibling, record.previous_sibling);
  }
  if (record.previous_sibling == 0) {
    return record.next_sibling;
  }
  records_.set_link(record.previous_sibling, RecordLink::next_sibling, record.next_sibling);
  return first;
}

InodeMemory::Address InodeTree::address_of_bucket(std::uint32_t number) const {
  return memory_.layout().buckets + (number * sizeof(Bucket));
}

InodeTree::Slot InodeTree::slot_of(RecordOffset parent, std::string_view name) const {
  constexpr unsigned kFilterHashBits = 5;
  const std::uint32_t buckets = roots().buckets;
  const std::uint32_t range = std::bit_ceil(buckets);
  const std::uint64_t hash = hash64(name, parent);
  const std::uint32_t number = static_cast<std::uint32_t>(hash) & (range - 1);
  return {.bucket = address_of_bucket(number < buckets ? number : number - (range / 2)),
          .filter_bit = 1U << (hash >> (64 - kFilterHashBits))};
}

void InodeTree::add_to_bucket(RecordOffset offset, const InodeRecord& record) {
  const Slot slot = slot_of(record.parent, records_.text_of(offset, record).name());
  const auto bucket = memory_.load<Bucket>(slot.bucket);
  records_.set_link(offset, RecordLink::next_in_bucket, bucket.first);
  memory_.store(slot.bucket, Bucket{.first = offset, .filter = bucket.filter | slot.filter_bit});
}

void InodeTree::prefetch_chains_after(std::uint32_t number) const {
  const auto prefetch = [&](RecordOffset offset) {
    memory_.prefetch(records_.allocator().address_of(offset));
    memory_.prefetch(records_.allocator().address_of(offset) + sizeof(InodeRecord) + InodeMemory::kUnitBytes);
  };
  prefetch(memory_.load<Bucket>(address_of_bucket(number + (2 * kPrefetchDistance))).first);
  // The first record of this nearer bucket has arrived by now.
  if (const RecordOffset first = memory_.load<Bucket>(address_of_bucket(number + kPrefetchDistance)).first;
      first != 0) {
    prefetch(records_.link(first, RecordLink::next_in_bucket));
  }
}

void InodeTree::redistribute(std::uint32_t number) {
  RecordOffset offset = memory_.load<Bucket>(address_of_bucket(number)).first;
  memory_.store(address_of_bucket(number), Bucket{});
  while (offset != 0) {
    const InodeRecord record = records_.get(offset);
    add_to_bucket(std::exchange(offset, record.next_in_bucket), record);
  }
}

void InodeTree::resize_index(int change) {
  Roots state = roots();
  state.indexed += change;
  set_roots(state);
  if (state.indexed > state.buckets) {
    const std::uint32_t added = state.buckets++;
    set_roots(state);
    const std::uint32_t split = added - std::bit_floor(added);
    prefetch_chains_after(split);
    redistribute(split);
  }
  while (state.buckets > std::max(kMinBuckets, kMaxBucketsPerInode * state.indexed)) {
    const std::uint32_t removed = --state.buckets;
    set_roots(state);
    redistribute(removed);
    // The piece that follows is released, since the same transaction may add a bucket again.
    if (removed % kBucketsPerRelease == 0) {
      memory_.release(address_of_bucket(removed + kBucketsPerRelease), kBucketsPerRelease * sizeof(Bucket));
    }
  }
}

}  // namespace feedline
