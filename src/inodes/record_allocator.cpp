#include "inodes/record_allocator.h"

namespace feedline {
namespace {

/// A block is 64 KiB, or about 700 inodes. That is the largest page size, and only whole pages can be given
/// back.
constexpr std::uint32_t kBlockUnits = 4096;
constexpr std::uint32_t kReservedBlocks = 4096;

// In place of a block's record size.
constexpr std::uint32_t kFreeBlock = 0;
constexpr std::uint32_t kConvertedBlock = UINT32_MAX;

constexpr InodeMemory::Address kFreeLinkAddress = sizeof(InodeMemory::Word);

}  // namespace

/// Block 0 is never in a list, so 0 ends one.
struct RecordAllocator::Block {
  std::uint32_t units;       // Of each record.
  std::uint32_t used_units;  // No record has ever been beyond these.
  std::uint32_t records;
  RecordOffset first_free;
  std::uint32_t previous;
  std::uint32_t next;

  [[nodiscard]] bool has_room() const { return first_free != 0 || used_units + units <= kBlockUnits; }
};

/// It is followed by the first block of each size's list.
struct RecordAllocator::State {
  std::uint32_t blocks;  // How many have ever been used.
  std::uint32_t first_free_block;
};

bool RecordAllocator::is_start_of_record(RecordOffset offset) const {
  const Block holder = block(offset / kBlockUnits);
  const std::uint32_t within = offset % kBlockUnits;
  return holder.units == kConvertedBlock ||
         (holder.units != kFreeBlock && within < holder.used_units && within % holder.units == 0);
}

bool RecordAllocator::is_nearly_full() const {
  const auto state = memory_.load<State>(memory_.layout().allocator);
  return state.first_free_block == 0 && state.blocks + kReservedBlocks >= max_blocks();
}

RecordOffset RecordAllocator::allocate(std::uint32_t units) {
  auto number = memory_.load<std::uint32_t>(address_of_list(units));
  Block holder{.units = units};
  if (number != 0) {
    holder = block(number);
  } else if (number = take_free_block(); number != 0) {
    add_to_list(number, holder);
  } else {
    return 0;
  }
  RecordOffset offset = holder.first_free;
  if (offset != 0) {
    holder.first_free = memory_.load<RecordOffset>(address_of(offset) + kFreeLinkAddress);
  } else {
    offset = (number * kBlockUnits) + holder.used_units;
    holder.used_units += units;
  }
  ++holder.records;
  if (!holder.has_room()) {
    remove_from_list(holder);
  }
  set_block(number, holder);
  return offset;
}

void RecordAllocator::free(RecordOffset offset, std::uint32_t units) {
  std::uint32_t number = offset / kBlockUnits;
  Block holder = block(number);
  if (holder.units == kConvertedBlock) {
    for (; number <= (offset + units - 1) / kBlockUnits; ++number) {
      holder = block(number);
      --holder.records;
      set_block(number, holder);
      if (holder.records == 0) {
        free_block(number);
      }
    }
    return;
  }
  if (!holder.has_room()) {
    add_to_list(number, holder);
  }
  memory_.store(address_of(offset) + kFreeLinkAddress, std::exchange(holder.first_free, offset));
  // The only block with room stays, or else one inode that comes and goes would cost a page fault each time.
  if (--holder.records == 0 && (holder.previous != 0 || holder.next != 0)) {
    remove_from_list(holder);
    free_block(number);
  } else {
    set_block(number, holder);
  }
}

void RecordAllocator::begin_conversion(RecordOffset end) {
  memory_.store(memory_.layout().allocator,
                State{.blocks = static_cast<std::uint32_t>(divide_up(end, kBlockUnits))});
}

void RecordAllocator::place_converted(RecordOffset offset, std::uint32_t units) {
  for (std::uint32_t number = offset / kBlockUnits; number <= (offset + units - 1) / kBlockUnits; ++number) {
    set_block(number, {.units = kConvertedBlock, .records = block(number).records + 1});
  }
}

void RecordAllocator::free_unused_blocks() {
  for (std::uint32_t number = memory_.load<State>(memory_.layout().allocator).blocks; number-- > 0;) {
    if (block(number).units == kFreeBlock) {
      free_block(number);
      memory_.commit();
    }
  }
}

RecordAllocator::Block RecordAllocator::block(std::uint32_t number) const {
  return memory_.load<Block>(memory_.layout().blocks + (number * sizeof(Block)));
}

void RecordAllocator::set_block(std::uint32_t number, const Block& block) {
  memory_.store(memory_.layout().blocks + (number * sizeof(Block)), block);
}

InodeMemory::Address RecordAllocator::address_of_list(std::uint32_t units) const {
  return memory_.layout().allocator + sizeof(State) + (units * sizeof(std::uint32_t));
}

std::uint32_t RecordAllocator::max_blocks() const {
  const InodeMemory::Layout& layout = memory_.layout();
  // A reader without the lock may read a little beyond a record that is being freed.
  return static_cast<std::uint32_t>((layout.end - layout.records) / (kBlockUnits * InodeMemory::kUnitBytes)) -
         1;
}

std::uint32_t RecordAllocator::take_free_block() {
  auto state = memory_.load<State>(memory_.layout().allocator);
  std::uint32_t number = state.first_free_block;
  if (number != 0) {
    state.first_free_block = block(number).next;
  } else if (state.blocks < max_blocks()) {
    number = state.blocks++;
  }
  memory_.store(memory_.layout().allocator, state);
  return number;
}

/// The caller allocates nothing more before its commit, which would erase it.
void RecordAllocator::free_block(std::uint32_t number) {
  auto state = memory_.load<State>(memory_.layout().allocator);
  set_block(number, {.units = kFreeBlock, .next = state.first_free_block});
  state.first_free_block = number != 0 ? number : state.first_free_block;
  memory_.store(memory_.layout().allocator, state);
  memory_.release(address_of(number * kBlockUnits), kBlockUnits * InodeMemory::kUnitBytes);
}

void RecordAllocator::add_to_list(std::uint32_t number, Block& added) {
  added.previous = 0;
  added.next = memory_.load<std::uint32_t>(address_of_list(added.units));
  if (added.next != 0) {
    Block next = block(added.next);
    next.previous = number;
    set_block(added.next, next);
  }
  memory_.store(address_of_list(added.units), number);
}

void RecordAllocator::remove_from_list(Block& removed) {
  if (removed.previous != 0) {
    Block previous = block(removed.previous);
    previous.next = removed.next;
    set_block(removed.previous, previous);
  } else {
    memory_.store(address_of_list(removed.units), removed.next);
  }
  if (removed.next != 0) {
    Block next = block(removed.next);
    next.previous = removed.previous;
    set_block(removed.next, next);
  }
  removed.previous = 0;
  removed.next = 0;
}

}  // namespace feedline
