#include "crypto/digest.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/params.h>

#include <array>
#include <utility>

namespace feedline {
namespace {

using DigestBuffer = std::array<unsigned char, EVP_MAX_MD_SIZE>;

/// Looking an algorithm up takes longer than hashing a request's head.
const EVP_MD* openssl_digest(Digest::Algorithm algorithm) {
  static const std::array kAlgorithms{EVP_MD_fetch(nullptr, "MD5", nullptr),
                                      EVP_MD_fetch(nullptr, "SHA1", nullptr),
                                      EVP_MD_fetch(nullptr, "SHA256", nullptr)};
  return kAlgorithms.at(std::to_underlying(algorithm));
}

EVP_MAC_CTX* new_hmac_context() {
  const std::unique_ptr<EVP_MAC, decltype(&EVP_MAC_free)> hmac(EVP_MAC_fetch(nullptr, "HMAC", nullptr),
                                                               &EVP_MAC_free);
  EVP_MAC_CTX* context = EVP_MAC_CTX_new(hmac.get());
  std::string digest = "SHA256";
  const std::array parameters{OSSL_PARAM_construct_utf8_string("digest", digest.data(), 0),
                              OSSL_PARAM_construct_end()};
  EVP_MAC_CTX_set_params(context, parameters.data());
  return context;
}

const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

Digest::Digest(Algorithm algorithm) : context_(EVP_MD_CTX_new(), &EVP_MD_CTX_free) {
  EVP_DigestInit_ex2(context_.get(), openssl_digest(algorithm), nullptr);
}

Digest& Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Digest::finish() {
  DigestBuffer digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  EVP_DigestInit_ex2(context_.get(), nullptr, nullptr);
  return {digest.begin(), digest.begin() + size};
}

std::string md5(std::string_view bytes) {
  return Digest(Digest::Algorithm::md5).add(bytes).finish();
}

std::string sha256(std::string_view bytes) {
  thread_local Digest digest(Digest::Algorithm::sha256);
  return digest.add(bytes).finish();
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
  // Making a context costs several times as much as using it.
  thread_local const std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)> context(new_hmac_context(),
                                                                                       &EVP_MAC_CTX_free);
  DigestBuffer digest{};
  std::size_t size = 0;
  // Given no key, OpenSSL reuses the precomputed state of the previous key. That is the usual case, since all
  // of a day's requests are signed with the same key.
  thread_local std::string last_key;
  if (!key.empty() && constant_time_equals(key, last_key)) {
    EVP_MAC_init(context.get(), nullptr, 0, nullptr);
  } else {
    last_key = key;
    EVP_MAC_init(context.get(), unsigned_data(last_key), last_key.size(), nullptr);
  }
  EVP_MAC_update(context.get(), unsigned_data(bytes), bytes.size());
  EVP_MAC_final(context.get(), digest.data(), &size, digest.size());

  return {digest.begin(), digest.begin() + size};
}

bool constant_time_equals(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), unsigned_data(bytes),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), unsigned_data(text),
                                   static_cast<int>(text.size()));
  const std::size_t padding = text.size() - (text.find_last_not_of('=') + 1);
  bytes.resize(std::cmp_less(size, padding) ? 0 : size - padding);
  return bytes;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex(2 * bytes.size(), '0');
  for (auto next = hex.begin(); const unsigned char byte : bytes) {
    *next++ = kDigits[byte / kDigits.size()];
    *next++ = kDigits[byte % kDigits.size()];
  }
  return hex;
}

}  // namespace feedline
