// The links between the records of an inode table: each folder's list of children, the list of open states,
// and a hash index by parent and name. The index grows and shrinks by one bucket at a time (linear hashing),
// so nothing is ever rehashed at once. All of it lies in the shared memory, so a new worker has nothing to
// rebuild.
#pragma once

#include <list>

#include "inodes/inode_records.h"

namespace feedline {

/// One thread at a time may call its methods, but any may call `root`.
class InodeTree {
 public:
  /// The next child in a pass over a folder. If that child leaves the folder, it moves on by itself.
  using Cursor = std::list<RecordOffset>::iterator;

  InodeTree(InodeMemory& memory, InodeRecords& records) : memory_(memory), records_(records) {}

  /// Makes the root. New inodes get generations above `generation`.
  void initialize(std::uint32_t generation);

  [[nodiscard]] RecordOffset root() const;
  std::uint32_t next_generation();

  /// Adds a record to the index and to its parent's list, under the parent and the name that it has.
  void attach(RecordOffset offset);

  /// Takes a record out of the index and of its parent's list. Its `parent` field is left for the caller to
  /// change, so that a reader without the lock never sees an inode without a parent during a rename.
  void detach(RecordOffset offset);

  /// Calls `visit` with each child that has this name, linked or not, until it returns false.
  template <class Visit>
  void for_each_named(RecordOffset parent, std::string_view name, Visit visit) const {
    const Slot slot = slot_of(parent, name);
    const auto bucket = memory_.load<Bucket>(slot.bucket);
    for (RecordOffset offset = (bucket.filter & slot.filter_bit) != 0 ? bucket.first : 0; offset != 0;) {
      const InodeRecord record = records_.get(offset);
      if (record.parent == parent && records_.text_of(offset, record).name() == name &&
          !visit(offset, record)) {
        return;
      }
      offset = record.next_in_bucket;
    }
  }

  /// The child to which the name resolves, or 0.
  [[nodiscard]] RecordOffset linked_child(RecordOffset parent, std::string_view name) const;

  Cursor open_cursor(RecordOffset parent);
  void close_cursor(Cursor cursor) { cursors_.erase(cursor); }

  /// The records of open states are linked like siblings.
  [[nodiscard]] RecordOffset first_open_state() const;
  void add_open_state(RecordOffset offset);
  void remove_open_state(RecordOffset offset);

 private:
  struct Roots;

  /// The filter has a bit for each record that was added since the chain was last empty. So adding a name
  /// seldom has to look at other records, each of which would be a cache miss.
  struct Bucket {
    RecordOffset first;
    std::uint32_t filter;
  };

  /// Where a name belongs.
  struct Slot {
    InodeMemory::Address bucket;
    std::uint32_t filter_bit;
  };

  [[nodiscard]] Roots roots() const;
  void set_roots(const Roots& roots);

  // These two return the list's new first record.
  RecordOffset push_sibling(RecordOffset first, RecordOffset offset);
  RecordOffset remove_sibling(RecordOffset first, const InodeRecord& record);

  [[nodiscard]] InodeMemory::Address address_of_bucket(std::uint32_t number) const;
  [[nodiscard]] Slot slot_of(RecordOffset parent, std::string_view name) const;
  void add_to_bucket(RecordOffset offset, const InodeRecord& record);

  /// Empties a bucket into those that its records belong to now.
  void redistribute(std::uint32_t number);
  void prefetch_chains_after(std::uint32_t number) const;
  void resize_index(int change);

  InodeMemory& memory_;
  InodeRecords& records_;
  std::list<RecordOffset> cursors_;
};

}  // namespace feedline
