#include "write/state/pending_upload.h"

namespace feedline::writing {
namespace {

constexpr unsigned kPartsPerLargerSize = 800;

/// Consecutive parts of one size.
struct PartRun {
  unsigned first = 0;
  unsigned count = PartLayout::kEqualParts;
  std::uint64_t offset = 0;
  std::uint64_t part_bytes = 0;

  [[nodiscard]] PartRun next() const {
    return {.first = first + count,
            .count = kPartsPerLargerSize,
            .offset = offset + (count * part_bytes),
            .part_bytes = 2 * part_bytes};
  }
};

PartRun run_of(const PartLayout& layout, unsigned index) {
  PartRun run{.part_bytes = layout.first_part_bytes};
  while (run.next().first <= index) {
    run = run.next();
  }
  return run;
}

}  // namespace

std::uint64_t PartLayout::size_of(unsigned index) const {
  return run_of(*this, index).part_bytes;
}

std::uint64_t PartLayout::offset_of(unsigned index) const {
  const PartRun run = run_of(*this, index);
  return run.offset + ((index - run.first) * run.part_bytes);
}

unsigned PartLayout::part_at(std::uint64_t offset) const {
  PartRun run{.part_bytes = first_part_bytes};
  while (run.next().offset <= offset) {
    run = run.next();
  }
  return run.first + static_cast<unsigned>((offset - run.offset) / run.part_bytes);
}

void PendingUpload::mark_outdated(std::uint64_t offset, std::uint64_t end) {
  for (auto part = parts.lower_bound(layout.part_at(offset));
       part != parts.end() && layout.offset_of(part->first) < end; ++part) {
    part->second.is_outdated = true;
  }
}

Checksums PendingUpload::checksums(std::uint64_t size) const {
  Checksums all;
  for (const auto& [index, part] : parts) {
    if (layout.offset_of(index) < size) {
      all.append_range(part.checksums);
    }
  }
  return all.size() == divide_up(size, kBlockBytes) ? all : Checksums();
}

}  // namespace feedline::writing
