#include "volumes/verified_pieces.h"

#include <algorithm>

namespace feedline::volume {
namespace {

constexpr std::size_t kRecentPieces = 16;

/// Far more than a machine has readers, in about 6 MiB.
constexpr std::uint64_t kPiecesWithChecksums = 16'384;

}  // namespace

VerifiedPieces::VerifiedPieces() : checksums_(kPiecesWithChecksums) {}

void VerifiedPieces::add(std::uint32_t number, SharedBuffer bytes, std::uint64_t bytes_read) {
  MutexLock lock(mutex_);
  recent_.push_back({.number = number, .bytes = std::move(bytes), .bytes_read = bytes_read});
  if (recent_.size() <= kRecentPieces) {
    return;
  }
  const RecentPiece oldest = std::move(recent_.front());
  recent_.pop_front();
  lock.unlock();
  if (oldest.bytes_read < oldest.bytes->size()) {
    auto checksums = std::make_shared<const Checksums>(checksums_of(oldest.bytes->view()));
    lock.lock();
    checksums_.put(std::to_string(oldest.number), std::move(checksums));
  }
}

std::optional<Slice> VerifiedPieces::find_bytes(std::uint32_t number, std::uint64_t offset,
                                                std::uint64_t length) {
  const MutexLock lock(mutex_);
  const auto piece = std::ranges::find(recent_, number, &RecentPiece::number);
  if (piece == recent_.end() || offset + length > piece->bytes->size()) {
    return std::nullopt;
  }
  piece->bytes_read += length;
  return Slice{.buffer = piece->bytes, .bytes = piece->bytes->view().substr(offset, length)};
}

std::shared_ptr<const Checksums> VerifiedPieces::find_checksums(std::uint32_t number) {
  const MutexLock lock(mutex_);
  const auto* checksums = checksums_.find(std::to_string(number));
  return checksums != nullptr ? *checksums : nullptr;
}

}  // namespace feedline::volume
