#include "crypto/cipher.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <memory>

#include "crypto/digest.h"

namespace feedline {
namespace {

constexpr std::size_t kNonceBytes = 12;
constexpr std::size_t kTagBytes = 16;

using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

// NOLINTNEXTLINE(*-const-cast): the library only reads what it is given to read.
unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
}

/// Encrypts or decrypts `in` to `out`, and makes or checks the tag.
bool run_cipher(bool encrypts, std::string_view key, std::string_view nonce, std::string_view context,
                std::string_view in, std::string_view out, std::string_view tag) {
  static const EVP_CIPHER* const kAlgorithm = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  const CipherContext state(EVP_CIPHER_CTX_new(), &EVP_CIPHER_CTX_free);
  int size = 0;
  return EVP_CipherInit_ex2(state.get(), kAlgorithm, raw(key), raw(nonce), encrypts ? 1 : 0, nullptr) == 1 &&
         EVP_CipherUpdate(state.get(), nullptr, &size, raw(context), static_cast<int>(context.size())) == 1 &&
         EVP_CipherUpdate(state.get(), raw(out), &size, raw(in), static_cast<int>(in.size())) == 1 &&
         (encrypts || EVP_CIPHER_CTX_ctrl(state.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, raw(tag)) == 1) &&
         EVP_CipherFinal_ex(state.get(), raw(out), &size) == 1 &&
         (!encrypts || EVP_CIPHER_CTX_ctrl(state.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, raw(tag)) == 1);
}

}  // namespace

Cipher::Cipher(std::string_view secret, std::string_view other_secret) {
  const auto add = [&](std::string_view one) {
    keys_.push_back(
        {.encryption = hmac_sha256(one, "feedline seal"), .mac = hmac_sha256(one, "feedline mark")});
  };
  add(secret);
  if (!other_secret.empty() && other_secret != secret) {
    add(other_secret);
  }
}

std::string Cipher::encrypt(std::string_view context, std::string_view bytes) const {
  std::string encrypted(kNonceBytes + kTagBytes + bytes.size(), '\0');
  const std::string_view all = encrypted;
  RAND_bytes(raw(all), kNonceBytes);
  run_cipher(true, keys_.front().encryption, nonce_of(all), context, bytes,
             all.substr(kNonceBytes + kTagBytes), all.substr(kNonceBytes));
  return encrypted;
}

std::optional<std::string> Cipher::decrypt(std::string_view context, std::string_view encrypted) const {
  if (encrypted.size() < kNonceBytes + kTagBytes) {
    return std::nullopt;
  }
  std::string bytes(encrypted.size() - kNonceBytes - kTagBytes, '\0');
  const bool is_intact = std::ranges::any_of(keys_, [&](const Keys& keys) {
    return run_cipher(false, keys.encryption, nonce_of(encrypted), context,
                      encrypted.substr(kNonceBytes + kTagBytes), bytes, encrypted.substr(kNonceBytes));
  });
  return is_intact ? std::optional(std::move(bytes)) : std::nullopt;
}

std::string Cipher::mac(std::string_view bytes) const {
  return to_hex(hmac_sha256(keys_.front().mac, bytes));
}

std::vector<std::string> Cipher::accepted_macs(std::string_view bytes) const {
  std::vector<std::string> macs(keys_.size());
  std::ranges::transform(keys_, macs.begin(),
                         [&](const Keys& keys) { return to_hex(hmac_sha256(keys.mac, bytes)); });
  return macs;
}

std::string_view Cipher::nonce_of(std::string_view encrypted) {
  return encrypted.substr(0, kNonceBytes);
}

}  // namespace feedline
