// A slab allocator for the records of an inode table. Memory is divided into blocks, and the records of a
// block have one size. A block whose last record is freed goes back to the system.
#pragma once

#include "inodes/inode_memory.h"

namespace feedline {

/// The place of a record, in units. 0 means no record.
using RecordOffset = std::uint32_t;

/// All of its state is in the memory. The second word of a free record belongs to the allocator.
class RecordAllocator {
 public:
  explicit RecordAllocator(InodeMemory& memory) : memory_(memory) {}

  [[nodiscard]] InodeMemory::Address address_of(RecordOffset offset) const {
    return memory_.layout().records + (offset * InodeMemory::kUnitBytes);
  }

  /// Whether a record begins, or once began, at `offset`. Any thread may call it.
  [[nodiscard]] bool is_start_of_record(RecordOffset offset) const;

  /// Whether so little room is left that no more inodes should be made. The rest is for their aliases and
  /// opens.
  [[nodiscard]] bool is_nearly_full() const;

  /// Returns 0 if the memory is full.
  RecordOffset allocate(std::uint32_t units);
  void free(RecordOffset offset, std::uint32_t units);

  // A conversion sets aside the blocks that the old table covered, places its records at their old offsets,
  // and then frees the blocks that got none. A record in the other blocks isn't reused until its whole block
  // is free.
  void begin_conversion(RecordOffset end);
  void place_converted(RecordOffset offset, std::uint32_t units);
  void free_unused_blocks();

 private:
  struct Block;
  struct State;

  [[nodiscard]] Block block(std::uint32_t number) const;
  void set_block(std::uint32_t number, const Block& block);
  [[nodiscard]] InodeMemory::Address address_of_list(std::uint32_t units) const;
  [[nodiscard]] std::uint32_t max_blocks() const;

  /// Returns 0 if the memory is full.
  std::uint32_t take_free_block();
  void free_block(std::uint32_t number);

  // Each size has a list of the blocks that have room.
  void add_to_list(std::uint32_t number, Block& added);
  void remove_from_list(Block& removed);

  InodeMemory& memory_;
};

}  // namespace feedline
