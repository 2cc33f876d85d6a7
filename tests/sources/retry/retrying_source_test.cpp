#include "sources/retry/retrying_source.h"

#include "support/memory_bucket.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(RetryingSource, ResumesABodyWhereItWasCut) {
  MemoryBucket bucket(3);
  const std::string bytes = noise(100'000);
  bucket.put("file", bytes);
  bucket.set_fault_share(0.5);
  RetryingSource source(bucket.source(), {});
  const ObjectInfo object = must(source.stat("file", never_cancel));
  std::string received;
  const ByteSink sink = [&](std::string_view piece) -> Result<> {
    received += piece;
    return {};
  };
  for (int round = 0; round < 3; ++round) {
    must(source.read({"file", object.version, object.size, 0, object.size}, sink, never_cancel));
  }
  EXPECT_TRUE(received == bytes + bytes + bytes);
  EXPECT_EQ(bucket.sent_bytes(), received.size());
  EXPECT_GT(bucket.requests(), 4U);
}

TEST(RetryingSource, HedgesARequestThatGetsNoResponse) {
  MemoryBucket bucket;
  bucket.put("file", "bytes");
  bucket.stall(1);
  RetryingSource source(bucket.source(), {.stall_timeout = kForever});
  EXPECT_EQ(must(source.stat("file", never_cancel)).size, 5U);
  EXPECT_EQ(bucket.requests(), 2U);
}

TEST(RetryingSource, GivesUpAfterItsTimeoutWithTheLastError) {
  MemoryBucket bucket;
  bucket.set_fault_share(1);
  RetryingSource source(bucket.source(), {.timeout = 50ms});
  const Result<ObjectInfo> outcome = source.stat("file", never_cancel);
  ASSERT_EQ(kind_of(outcome), ErrorKind::unavailable);
  EXPECT_TRUE(outcome.error().message.starts_with("a seeded fault"));
}

TEST(RetryingSource, DoesNotRetryAPermanentError) {
  MemoryBucket bucket;
  RetryingSource source(bucket.source(), {});
  EXPECT_EQ(kind_of(source.stat("missing", never_cancel)), ErrorKind::not_found);
  EXPECT_EQ(bucket.requests(), 1U);
}

}  // namespace
}  // namespace feedline
