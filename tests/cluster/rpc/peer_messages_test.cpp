#include "cluster/rpc/peer_messages.h"

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(PeerMessages, DecryptOnlyWithTheirSecretAndContextAndEveryBitIntact) {
  const Cipher cipher("token");
  const std::string encrypted =
      encrypt_message(cipher, "here", ForgetRequest{.origin = "origin", .path = "a\xff path"});
  EXPECT_FALSE(encrypted.contains("path"));
  EXPECT_EQ(std::get<ForgetRequest>(must(decrypt_message(cipher, "here", encrypted))).path, "a\xff path");
  EXPECT_FALSE(decrypt_message(Cipher("other"), "here", encrypted));
  EXPECT_FALSE(decrypt_message(cipher, "there", encrypted));
  for (std::size_t index = 0; index < encrypted.size(); ++index) {
    std::string damaged = encrypted;
    damaged[index] ^= 1;
    EXPECT_FALSE(decrypt_message(cipher, "here", damaged));
    EXPECT_FALSE(decrypt_message(cipher, "here", encrypted.substr(0, index)));
  }
}

TEST(PeerMessages, OfAReleaseWithOtherFieldsAreAccepted) {
  const Cipher cipher("token");
  // In CBOR: ["agreed", {"later": 1}] and ["later", null].
  EXPECT_EQ(std::get<Ack>(must(decrypt_message(cipher, "",
                                               cipher.encrypt("",
                                                              "\x82\x66"
                                                              "agreed\xa1\x65later\x01"))))
                .bytes,
            0);
  EXPECT_EQ(decrypt_message(cipher, "", cipher.encrypt("", "\x82\x65later\xf6")).error().kind,
            ErrorKind::not_found);
}

TEST(PeerMessages, DecryptAsGivesOnlyTheExpectedType) {
  const Cipher cipher("token");
  const std::string encrypted = encrypt_message(cipher, "here", Ack{7});
  EXPECT_EQ(decrypt_as<Ack>(cipher, "here", encrypted).value_or({}).bytes, 7U);
  EXPECT_FALSE(decrypt_as<Refusal>(cipher, "here", encrypted));
  EXPECT_FALSE(decrypt_as<Ack>(cipher, "there", encrypted));
}

}  // namespace
}  // namespace feedline::cluster
