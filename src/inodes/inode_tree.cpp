#include "inodes/inode_tree.h"

#include <algorithm>

#include "crypto/hash.h"

namespace feedline {
namespace {

constexpr std::uint32_t kMinBuckets = 1024;

/// The index shrinks once it has this many times more buckets than inodes.
constexpr std::uint32_t kMaxBucketsPerInode = 2;

/// Unused buckets go back to the system in pieces of 64 KiB.
constexpr std::uint32_t kBucketsPerRelease = 16'384;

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

void InodeTree::attach(RecordOffset offset, RecordOffset parent) {
  InodeRecord folder = records_.get(parent);
  folder.attached = push_sibling(folder.attached, offset);
  records_.set(parent, folder);
  InodeRecord record = records_.get(offset);
  record.parent = parent;
  add_to_bucket(offset, record);
  resize_index(1);
}

void InodeTree::detach(RecordOffset offset) {
  const InodeRecord record = records_.get(offset);
  if (record.parent == 0) {
    return;
  }
  std::ranges::replace(cursors_, offset, record.next_sibling);
  InodeRecord folder = records_.get(record.parent);
  folder.attached = remove_sibling(folder.attached, record);
  records_.set(record.parent, folder);

  const InodeMemory::Address bucket = bucket_of(record.parent, records_.text_of(offset, record).name());
  auto before = memory_.load<RecordOffset>(bucket);
  if (before == offset) {
    memory_.store(bucket, record.next_in_bucket);
  } else {
    while (records_.get(before).next_in_bucket != offset) {
      before = records_.get(before).next_in_bucket;
    }
    records_.update(before, [&](InodeRecord& other) { other.next_in_bucket = record.next_in_bucket; });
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
    records_.update(first, [&](InodeRecord& next) { next.previous_sibling = offset; });
  }
  records_.update(offset, [&](InodeRecord& record) {
    record.previous_sibling = 0;
    record.next_sibling = first;
  });
  return offset;
}

RecordOffset InodeTree::remove_sibling(RecordOffset first, const InodeRecord& record) {
  if (record.next_sibling != 0) {
    records_.update(record.next_sibling,
                    [&](InodeRecord& next) { next.previous_sibling = record.previous_sibling; });
  }
  if (record.previous_sibling == 0) {
    return record.next_sibling;
  }
  records_.update(record.previous_sibling,
                  [&](InodeRecord& previous) { previous.next_sibling = record.next_sibling; });
  return first;
}

InodeMemory::Address InodeTree::address_of_bucket(std::uint32_t number) const {
  return memory_.layout().buckets + (number * sizeof(RecordOffset));
}

InodeMemory::Address InodeTree::bucket_of(RecordOffset parent, std::string_view name) const {
  const std::uint32_t buckets = roots().buckets;
  const std::uint32_t range = std::bit_ceil(buckets);
  const std::uint32_t number = static_cast<std::uint32_t>(hash64(name, parent)) & (range - 1);
  return address_of_bucket(number < buckets ? number : number - (range / 2));
}

void InodeTree::add_to_bucket(RecordOffset offset, InodeRecord record) {
  const InodeMemory::Address bucket = bucket_of(record.parent, records_.text_of(offset, record).name());
  record.next_in_bucket = memory_.load<RecordOffset>(bucket);
  records_.set(offset, record);
  memory_.store(bucket, offset);
}

void InodeTree::redistribute(std::uint32_t number) {
  auto offset = memory_.load<RecordOffset>(address_of_bucket(number));
  memory_.store(address_of_bucket(number), RecordOffset{0});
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
    redistribute(added - std::bit_floor(added));
  }
  while (state.buckets > std::max(kMinBuckets, kMaxBucketsPerInode * state.indexed)) {
    const std::uint32_t removed = --state.buckets;
    set_roots(state);
    redistribute(removed);
    // The piece that follows is released, since the same transaction may add a bucket again.
    if (removed % kBucketsPerRelease == 0) {
      memory_.release(address_of_bucket(removed + kBucketsPerRelease),
                      kBucketsPerRelease * sizeof(RecordOffset));
    }
  }
}

}  // namespace feedline
