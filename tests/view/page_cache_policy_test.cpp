#include "support/memory_bucket.h"
#include "support/scratch.h"
#include "view/view.h"

namespace feedline {
namespace {

TEST(PageCachePolicy, OnlyWeightsThatOneProcessHasOpenBypassThePageCache) {
  MemoryBucket bucket;
  const Scratch scratch;
  const auto cache =
      must(Cache::open({.folder = scratch.path(), .capacity = 64 * kMiB, .memory = 32 * kMiB}));
  View view(*cache, {{"memory", "reader"}, bucket.source()}, {});
  const auto put = [&](const std::string& key) {
    bucket.put(key, noise(2 * kChunkBytes));
    return Object{"memory", key, must(bucket.source()->stat(key, never_cancel)).version, 2 * kChunkBytes};
  };
  const auto policy_of = [&](const Object& object, bool is_only_open, bool passthrough_works) {
    const PageCachePolicy policy = view.page_cache_policy(object, is_only_open, passthrough_works);
    return format_text("{}{}{}", policy.direct_io ? "direct" : "buffered",
                       policy.awaits_passthrough ? ", awaits" : "",
                       policy.drop_pages_after_close ? ", drops" : "");
  };
  const Object weights = put("model.safetensors");
  EXPECT_EQ(policy_of(put("model/tokens.bin"), true, true), "buffered");
  EXPECT_EQ(policy_of(weights, false, true), "buffered");
  EXPECT_EQ(policy_of(weights, true, true), "direct, drops");
  EXPECT_EQ(policy_of(weights, true, false), "direct");
  must(view.fetcher().fetch(weights, {.count = 2}, {}, never_cancel));
  EXPECT_EQ(policy_of(weights, true, true), "direct, awaits");
  EXPECT_EQ(policy_of(weights, true, false), "buffered");
}

}  // namespace
}  // namespace feedline
