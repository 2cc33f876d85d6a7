#include "prefetch/model_shards.h"

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(ModelShards, AreDistinguishedFromCheckpoints) {
  EXPECT_TRUE(
      are_shards_of_one_model("model-00001-of-00004.safetensors", "model-00003-of-00004.safetensors"));
  EXPECT_TRUE(are_shards_of_one_model("consolidated.00.pth", "consolidated.01.pth"));
  EXPECT_FALSE(are_shards_of_one_model("model-00001-of-00004.safetensors", "model-00001-of-00004.bin"));
  EXPECT_FALSE(are_shards_of_one_model("q4-00001-of-00002.gguf", "q8-00002-of-00002.gguf"));
  EXPECT_FALSE(are_shards_of_one_model("epoch-1.pt", "epoch-2.pt"));
}

}  // namespace
}  // namespace feedline
