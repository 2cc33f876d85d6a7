#include "volumes/erofs/index_tables.h"

#include "crypto/digest.h"
#include "crypto/hash.h"

namespace feedline::volume {

ContentHash hash_content(std::string_view bytes) {
  ContentHash hash{};
  sha256(bytes).copy(hash.data(), hash.size());
  return hash;
}

Piece describe_piece(std::string_view bytes) {
  return {.hash = hash_content(bytes),
          .checksum = hash64(bytes),
          .bytes = static_cast<std::uint32_t>(bytes.size())};
}

bool is_intact(const Piece& piece, std::string_view bytes) {
  return bytes.size() == piece.bytes && hash64(bytes) == piece.checksum;
}

std::string name_of(BuildId id) {
  return format_text("{:016x}", id);
}

std::string name_of(const ContentHash& hash) {
  return to_hex({hash.data(), hash.size()});
}

}  // namespace feedline::volume
