#include "write/state/pending_upload.h"

namespace feedline::writing {
namespace {

constexpr std::uint64_t kSmallestPartBytes = 5 * kMiB;
constexpr unsigned kSmallestParts = 2000;
constexpr unsigned kPartsPerLargerSize = 800;

static_assert(kSmallestPartBytes % kChunkBytes == 0);

/// Consecutive parts of one size.
struct PartRun {
  unsigned first = 0;
  unsigned count = kSmallestParts;
  std::uint64_t offset = 0;
  std::uint64_t part_bytes = kSmallestPartBytes;

  [[nodiscard]] PartRun next() const {
    return {.first = first + count,
            .count = kPartsPerLargerSize,
            .offset = offset + (count * part_bytes),
            .part_bytes = 2 * part_bytes};
  }
};

PartRun run_of(unsigned index) {
  PartRun run;
  while (run.next().first <= index) {
    run = run.next();
  }
  return run;
}

}  // namespace

std::uint64_t size_of_part(unsigned index) {
  return run_of(index).part_bytes;
}

std::uint64_t offset_of_part(unsigned index) {
  const PartRun run = run_of(index);
  return run.offset + ((index - run.first) * run.part_bytes);
}

unsigned part_at(std::uint64_t offset) {
  PartRun run;
  while (run.next().offset <= offset) {
    run = run.next();
  }
  return run.first + static_cast<unsigned>((offset - run.offset) / run.part_bytes);
}

void PendingUpload::mark_outdated(std::uint64_t offset, std::uint64_t end) {
  for (auto part = parts.lower_bound(part_at(offset));
       part != parts.end() && offset_of_part(part->first) < end; ++part) {
    part->second.is_outdated = true;
  }
}

Checksums PendingUpload::checksums(std::uint64_t size) const {
  Checksums all;
  for (const auto& [index, part] : parts) {
    if (offset_of_part(index) < size) {
      all.append_range(part.checksums);
    }
  }
  return all.size() == divide_up(size, kBlockBytes) ? all : Checksums();
}

}  // namespace feedline::writing
