#include "read/hint_buffer.h"

namespace feedline {

class HintBuffer::Piece {
 public:
  Piece(HintBuffer& owner, std::string chunk_key, std::uint64_t offset_in_chunk)
      : key(std::move(chunk_key)), offset(offset_in_chunk), owner_(owner) {}
  Piece(Piece&&) = delete;
  ~Piece() { owner_.remove(*this); }

  const std::string key;
  const std::uint64_t offset;

  // It has either the first two or the third.
  SharedBuffer bytes;
  MemoryBudget::Allocation memory;
  std::unique_ptr<SpillFile::Extent> extent;

 private:
  HintBuffer& owner_;
};

/// A quarter of the memory is left for the endpoint's and the peers' fetches.
std::uint64_t HintBuffer::memory_limit() const {
  return overflow_.unread_limit() / 4 * 3;
}

/// A quarter of the room is left for gaps in the file, and for bytes that are announced late.
std::uint64_t HintBuffer::limit(bool uses_disk) const {
  return (memory_limit() + (uses_disk ? spill_file_.limit() : 0)) / 4 * 3;
}

HintBuffer::PiecePtr HintBuffer::put(const std::string& key, std::uint64_t offset, const SharedBuffer& bytes,
                                     bool uses_disk) {
  const auto piece = std::make_shared<Piece>(*this, key, offset);
  piece->memory =
      memory_bytes_ + bytes->size() <= memory_limit() ? overflow_.reserve(bytes->size()) : nullptr;
  if (piece->memory) {
    piece->bytes = bytes;
    memory_bytes_ += bytes->size();
  } else if (piece->extent = uses_disk ? spill_file_.write(bytes->view()) : nullptr; !piece->extent) {
    return nullptr;
  }
  const MutexLock lock(mutex_);
  index_.emplace(key, IndexEntry{{.offset = offset, .length = bytes->size()}, piece.get(), piece});
  count_ = index_.size();
  return piece;
}

HintBuffer::PiecePtr HintBuffer::find(const std::string& key, ByteRange range) {
  const MutexLock lock(mutex_);
  for (auto [entry, end] = index_.equal_range(key); entry != end; ++entry) {
    if (PiecePtr piece = entry->second.range.contains(range) ? entry->second.piece.lock() : nullptr) {
      return piece;
    }
  }
  return nullptr;
}

bool HintBuffer::read(const std::string& key, std::uint64_t offset, ReadOutput& out) {
  const PiecePtr piece = find(key, {.offset = offset, .length = out.size()});
  const SharedBuffer bytes = !piece ? nullptr : piece->extent ? piece->extent->read() : piece->bytes;
  if (bytes) {
    out.assign(bytes, offset - piece->offset);
  }
  return bytes != nullptr;
}

void HintBuffer::erase_prefix(std::string_view prefix) {
  const MutexLock lock(mutex_);
  std::erase_if(index_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  count_ = index_.size();
}

void HintBuffer::remove(const Piece& piece) {
  memory_bytes_ -= piece.bytes ? piece.bytes->size() : 0;
  const MutexLock lock(mutex_);
  const auto [first, end] = index_.equal_range(piece.key);
  const auto entry =
      std::find_if(first, end, [&](const auto& known) { return known.second.address == &piece; });
  if (entry != end) {
    index_.erase(entry);
    count_ = index_.size();
  }
}

}  // namespace feedline
