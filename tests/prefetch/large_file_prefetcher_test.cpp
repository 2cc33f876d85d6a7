#include "prefetch/large_file_prefetcher.h"

#include "prefetch/readahead_policy.h"
#include "support/prefetch_path.h"

namespace feedline {
namespace {

class LargeFilePrefetcherTest : public testing::Test, public PrefetchPath {
 public:
  ~LargeFilePrefetcherTest() override { stop(); }

  Object put_chunks(const std::string& key, std::uint64_t chunks) {
    return put(key, noise(chunks * kChunkBytes));
  }

  void miss(const Object& object, std::initializer_list<std::uint64_t> chunks) {
    for (const std::uint64_t chunk : chunks) {
      record_read(object, chunk, true);
    }
  }

  /// Each chunk is a seek, since it lies before the last.
  void seek_backwards(const Object& object, std::uint64_t from, std::uint64_t seeks) {
    for (std::uint64_t seek = 0; seek < seeks; ++seek) {
      record_read(object, from - (2 * seek), true);
    }
  }

  void read_through(const Object& object) {
    for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
      prefetcher.record_read(object, chunk * kChunkBytes, object.bytes_in(chunk), true);
      drain();
    }
  }

  /// The keys that were read since the last call.
  std::set<std::string> prefetched_keys() {
    std::set<std::string> keys;
    for (const std::string& read : prefetched()) {
      keys.insert(read.substr(0, read.find(' ')));
    }
    return keys;
  }

  void record_read(const Object& object, std::uint64_t chunk, bool missed) {
    prefetcher.record_read(object, chunk * kChunkBytes, 4 * kKiB, missed);
  }

  LargeFilePrefetcher prefetcher{"", catalog, fetcher, scheduler, runner};
};

TEST(ReadaheadPolicy, TheWindowGrowsWithTheDistanceReadUpToALimit) {
  EXPECT_EQ(readahead_window(3), 18U);
  EXPECT_EQ(readahead_window(42), 252U);
  EXPECT_EQ(readahead_window(43), 256U);
  EXPECT_EQ(readahead_window(1000, max_readahead_window(2000)), 2500U);
}

TEST_F(LargeFilePrefetcherTest, ASequentialReaderGetsAGrowingWindowInShortRequests) {
  const Object file = put_chunks("archive.tar", 32);
  prefetcher.record_read(file, 0, kChunkBytes, true);
  prefetcher.record_read(file, kChunkBytes, kChunkBytes, true);
  EXPECT_EQ(prefetched(), Reads());
  miss(file, {2});
  const Reads window = prefetched();
  ASSERT_EQ(window.size(), 9U);
  EXPECT_EQ(window.front(), "archive.tar 3+1");
  EXPECT_EQ(window.back(), "archive.tar 18+2");
  record_read(file, 3, false);
  EXPECT_EQ(prefetched(),
            (Reads{"archive.tar 20+2", "archive.tar 22+2", "archive.tar 24+2", "archive.tar 26+2"}));
}

TEST_F(LargeFilePrefetcherTest, AWholeFirstChunkOfWeightsStartsReadahead) {
  const Object weights = put_chunks("model.safetensors", 17);
  miss(weights, {0});
  prefetcher.record_read(put_chunks("archive.tar", 17), 0, kChunkBytes, true);
  EXPECT_EQ(prefetched(), Reads());
  prefetcher.record_read(weights, 0, kChunkBytes, true);
  EXPECT_EQ(prefetched(), (Reads{"model.safetensors 1+1", "model.safetensors 2+2", "model.safetensors 4+2"}));
}

TEST_F(LargeFilePrefetcherTest, ASampleIsFetchedToItsEndAfterTwoChunks) {
  miss(put_chunks("clip.mp4", 6), {0, 1});
  EXPECT_EQ(prefetched(), (Reads{"clip.mp4 2+2", "clip.mp4 4+2"}));
}

TEST_F(LargeFilePrefetcherTest, APauseEndsASequentialStream) {
  const Object file = put_chunks("archive.tar", 17);
  miss(file, {0, 1});
  clock.advance(31s);
  miss(file, {2});
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(LargeFilePrefetcherTest, ReadsThatHitStartNoReadahead) {
  const Object file = put_chunks("archive.tar", 17);
  clock.advance(1min);
  for (std::uint64_t chunk = 0; chunk < 8; ++chunk) {
    record_read(file, chunk, false);
  }
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(LargeFilePrefetcherTest, AReaderThatSeeksOftenGetsTheWholeFile) {
  const Object file = put_chunks("records.db", 72);
  seek_backwards(file, 70, 31);
  EXPECT_EQ(prefetched(), Reads());
  miss(file, {8});
  const Reads reads = prefetched();
  ASSERT_EQ(reads.size(), 9U);
  EXPECT_EQ(reads.front(), "records.db 8+8");
  EXPECT_EQ(reads.back(), "records.db 0+8");
}

TEST_F(LargeFilePrefetcherTest, AGuessInALargeFileStaysAMultipleOfTheReadsAhead) {
  const Object large{.origin = identity.origin, .key = "records.db", .version = "1", .size = 2 * kGiB};
  seek_backwards(large, 1000, 32);
  EXPECT_EQ(source.take_reads(6 * 32 / kChunksPerGroup).size(), 6 * 32 / kChunksPerGroup);
  clock.advance(31s);
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(LargeFilePrefetcherTest, ReadaheadGoesOnIntoTheShardThatTheStrideSuggestsThoughTheCacheIsFull) {
  fill_disk();
  std::vector<Object> shards;
  shards.reserve(8);
  for (int number = 0; number < 8; ++number) {
    shards.push_back(put_chunks(format_text("train-{:04}.tar", number), 4));
  }
  read_through(shards[1]);
  EXPECT_EQ(prefetched_keys(), std::set<std::string>{"train-0001.tar"});
  record_read(shards[3], 0, true);
  EXPECT_EQ(prefetched_keys(), std::set<std::string>{"train-0003.tar"});
  read_through(shards[3]);
  EXPECT_EQ(prefetched_keys(), std::set<std::string>{"train-0005.tar"});
  std::string out(4, '\0');
  EXPECT_TRUE(must(fetcher.read_cached(shards[5], 0, out, never_cancel)));
}

TEST_F(LargeFilePrefetcherTest, APipelinesOtherComponentsAreFetchedInTheSameVariant) {
  put("sd/model_index.json", R"({"_class_name": "P", "unet": ["diffusers", "U"], "vae": ["diffusers", "V"],
                                 "text_encoder": ["transformers", "T"], "safety_checker": [null, null]})");
  for (const char* key : {"sd/unet/diffusion_pytorch_model.safetensors", "sd/vae/diffusion_pytorch_model.bin",
                          "sd/vae/diffusion_pytorch_model.safetensors", "sd/text_encoder/model.safetensors",
                          "sd/text_encoder/model.fp16-00001-of-00002.safetensors",
                          "sd/text_encoder/model-00002-of-00002.fp16.safetensors",
                          "sd/safety_checker/model.fp16.safetensors", "runs/last/model.safetensors"}) {
    put(key, "weights");
  }
  seek_backwards(put_chunks("sd/unet/diffusion_pytorch_model.fp16.safetensors", 12), 11, 6);
  EXPECT_EQ(prefetched_keys(),
            (std::set<std::string>{"sd/model_index.json", "sd/unet/diffusion_pytorch_model.fp16.safetensors",
                                   "sd/vae/diffusion_pytorch_model.safetensors",
                                   "sd/text_encoder/model.fp16-00001-of-00002.safetensors",
                                   "sd/text_encoder/model-00002-of-00002.fp16.safetensors"}));
  seek_backwards(put_chunks("runs/best/model.safetensors", 12), 11, 6);
  EXPECT_EQ(prefetched_keys(), std::set<std::string>{"runs/best/model.safetensors"});
}

TEST_F(LargeFilePrefetcherTest, AFewSeeksInAHugeFileFetchNothingMore) {
  const Object huge{.origin = identity.origin, .key = "records.db", .version = "1", .size = 100 * kGiB};
  for (std::uint64_t chunk = 0; chunk < huge.chunks(); chunk += 1000) {
    record_read(huge, chunk, true);
  }
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(LargeFilePrefetcherTest, ScatteredReadsThatLieCloseTogetherGetNoReadahead) {
  const Object file = put_chunks("film.mp4", 64);
  miss(file, {10, 13, 14, 40, 25});
  // The kernel reads this much around a fault in a mapping.
  for (std::uint64_t chunk = 50; chunk < 54; ++chunk) {
    prefetcher.record_read(file, chunk * kChunkBytes, kChunkBytes, true);
  }
  EXPECT_EQ(prefetched(), Reads());
}

TEST_F(LargeFilePrefetcherTest, AReaderThatTakesALittleOfEachChunkGetsReadahead) {
  miss(put_chunks("archive.tar", 32), {0, 1, 2, 3, 4, 5});
  EXPECT_TRUE(std::ranges::contains(prefetched(), "archive.tar 6+2"));
}

TEST_F(LargeFilePrefetcherTest, EachOfManyWorkersInOneFileGetsReadahead) {
  const Object huge{.origin = identity.origin, .key = "records.db", .version = "1", .size = 100 * kGiB};
  for (std::uint64_t step = 0; step < 5; ++step) {
    for (std::uint64_t worker = 0; worker < 64; ++worker) {
      prefetcher.record_read(huge, ((worker * 1024) + step) * kChunkBytes, kChunkBytes, true);
      drain();
    }
  }
  const Reads reads = prefetched();
  EXPECT_TRUE(std::ranges::contains(reads, "records.db 5+1"));
  EXPECT_TRUE(std::ranges::contains(reads, format_text("records.db {}+1", (63 * 1024) + 5)));
}

TEST_F(LargeFilePrefetcherTest, ReadingPastTheHeaderOfWeightsFetchesTheFollowingShardsFirst) {
  put_chunks("model-1-of-3.safetensors", 2);
  const Object second = put_chunks("model-2-of-3.safetensors", 17);
  put_chunks("model-3-of-3.safetensors", 2);
  put_chunks("other-1-of-3.safetensors", 2);
  must(catalog.list("", never_cancel));
  miss(second, {16, 14, 12, 10, 8});
  EXPECT_EQ(prefetched(), Reads());
  miss(second, {6});
  EXPECT_EQ(prefetched(), (Reads{"model-2-of-3.safetensors 0+8", "model-2-of-3.safetensors 8+8",
                                 "model-2-of-3.safetensors 16+1", "model-3-of-3.safetensors 0+2",
                                 "model-1-of-3.safetensors 0+2"}));
}

}  // namespace
}  // namespace feedline
