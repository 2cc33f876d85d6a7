#include "sources/content_hash.h"

#include "base/text.h"

namespace feedline {

Digest git_blob_digest(std::uint64_t size) {
  Digest digest(Digest::Algorithm::sha1);
  digest.add(format_text("blob {}{}", size, '\0'));
  return digest;
}

ContentHash::ContentHash(std::string version, std::uint64_t size)
    : version_(std::move(version)),
      digest_(is_sha256(version_) ? Digest(Digest::Algorithm::sha256) : git_blob_digest(size)) {}

ContentHash& ContentHash::add(std::string_view bytes) {
  digest_.add(bytes);
  return *this;
}

bool ContentHash::matches() {
  return to_hex(digest_.finish()) == version_;
}

}  // namespace feedline
