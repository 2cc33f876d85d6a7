#include "write/state/pending_upload.h"

namespace feedline::writing {
namespace {

constexpr std::uint64_t kFirstPartBytes = 8 * kMiB;
constexpr unsigned kPartsPerSize = 1000;

}  // namespace

std::uint64_t size_of_part(unsigned index) {
  return kFirstPartBytes << (index / kPartsPerSize);
}

std::uint64_t offset_of_part(unsigned index) {
  return ((size_of_part(index) - kFirstPartBytes) * kPartsPerSize) +
         ((index % kPartsPerSize) * size_of_part(index));
}

unsigned part_at(std::uint64_t offset) {
  unsigned first = 0;
  while (offset_of_part(first + kPartsPerSize) <= offset) {
    first += kPartsPerSize;
  }
  return first + static_cast<unsigned>((offset - offset_of_part(first)) / size_of_part(first));
}

void PendingUpload::mark_outdated(std::uint64_t offset, std::uint64_t end) {
  for (auto part = parts.lower_bound(part_at(offset));
       part != parts.end() && offset_of_part(part->first) < end; ++part) {
    part->second = PartState::outdated;
  }
}

}  // namespace feedline::writing
