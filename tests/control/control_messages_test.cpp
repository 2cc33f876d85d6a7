#include "control/control_messages.h"

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Messages, CarryBytesThatAreNotText) {
  const Message decoded = must(decode_message(encode_message(Mount{.folder = "/caf\xE9", .ttl = kForever})));
  EXPECT_EQ(std::get<Mount>(decoded).folder, "/caf\xE9");
  EXPECT_EQ(std::get<Mount>(decoded).ttl, kForever);
}

}  // namespace
}  // namespace feedline
