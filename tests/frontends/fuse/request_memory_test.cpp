// A killed worker runs no destructor. So a test stands in for a kill by opening the memory a second time,
// while the first worker's blocks are still taken.
#include "frontends/fuse/kernel/request_memory.h"

#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <thread>

#include "base/packing.h"
#include "frontends/fuse/kernel/mount_point.h"
#include "support/scratch.h"

namespace feedline::fuse {
namespace {

using Block = RequestMemory::Block;

std::string request_bytes(std::uint32_t opcode, std::uint64_t id, std::string_view body) {
  const fuse_in_header header{.len = static_cast<std::uint32_t>(sizeof(fuse_in_header) + body.size()),
                              .opcode = opcode,
                              .unique = id};
  return pack(header).append(body);
}

std::vector<std::string> bytes_in(const std::vector<Block>& blocks) {
  std::vector<std::string> requests;
  requests.reserve(blocks.size());
  for (const Block& block : blocks) {
    requests.emplace_back(std::string_view(block.request()));
  }
  return requests;
}

class RequestMemoryTest : public testing::Test {
 protected:
  RequestMemory& start_worker() {
    return *workers_.emplace_back(must(RequestMemory::open(Fd(::dup(file_.get())), {.has_writes = true})));
  }

  std::vector<Block> recover_all() {
    return start_worker().recover([](std::uint64_t) { return true; });
  }

  [[nodiscard]] std::uint64_t resident_bytes() const {
    struct stat status{};
    EXPECT_EQ(::fstat(file_.get(), &status), 0);
    return static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE;
  }

  const Fd file_ = must(RequestMemory::create());
  std::vector<std::unique_ptr<RequestMemory>> workers_;
};

TEST_F(RequestMemoryTest, ManyRequestsComeBackInOrderAfterEachOfSeveralKills) {
  RequestMemory& first = start_worker();
  std::vector<std::string> requests;
  std::vector<Block> blocks;
  for (std::uint64_t index = 1; index <= 300; ++index) {
    const bool is_large = index % 100 == 0;
    requests.push_back(request_bytes(FUSE_WRITE, 2 * index, noise(is_large ? kMiB : index, index)));
    blocks.push_back(is_large ? first.take_buffer() : first.take_slot());
    blocks.back().store(requests.back());
  }
  const std::vector<Block> second = recover_all();
  EXPECT_TRUE(bytes_in(second) == requests);

  // The second worker's own requests go elsewhere.
  Block added = workers_.back()->take_slot();
  added.store(requests.emplace_back(request_bytes(FUSE_LOOKUP, 1000, "name")));
  EXPECT_TRUE(bytes_in(recover_all()) == requests);
}

TEST_F(RequestMemoryTest, AWriteThatHasReleasedItsBytesComesBackWithoutThem) {
  RequestMemory& worker = start_worker();
  Block buffer = worker.take_buffer();
  Block slot = worker.take_slot();
  buffer.store(request_bytes(FUSE_WRITE, 2, noise(kMiB)));
  slot.store(buffer.request().first(kWriteHeaderBytes));
  const std::vector expected{std::string(std::string_view(slot.request()))};
  const std::vector<Block> second = recover_all();
  EXPECT_EQ(bytes_in(second), expected);
  EXPECT_EQ(bytes_in(recover_all()), expected);
  EXPECT_EQ(expected.front().size(), kWriteHeaderBytes);
}

TEST_F(RequestMemoryTest, ForgetsAndInterruptsAreNeverRepeated) {
  RequestMemory& worker = start_worker();
  std::vector<Block> blocks;
  for (const std::uint32_t opcode : {FUSE_FORGET, FUSE_BATCH_FORGET, FUSE_INTERRUPT}) {
    blocks.emplace_back(worker.take_slot()).store(request_bytes(opcode, 2 * opcode, "body"));
  }
  EXPECT_TRUE(recover_all().empty());
}

TEST_F(RequestMemoryTest, ABufferKeepsOnlyThePagesThatItNeeds) {
  Block buffer = start_worker().take_buffer();
  EXPECT_GT(resident_bytes(), kMiB);
  const std::string request = request_bytes(FUSE_WRITE, 2, noise(20 * kKiB + 1));
  buffer.store(request);
  buffer.shrink_to_fit();
  EXPECT_LT(resident_bytes(), 40 * kKiB);
  EXPECT_TRUE(std::string_view(buffer.request()) == request);
  buffer = {};
  EXPECT_LT(resident_bytes(), 16 * kKiB);
}

TEST_F(RequestMemoryTest, TheKernelSaysWhetherARequestHasHadItsReply) {
  const Scratch folder;
  const Result<Fd> device =
      ::geteuid() == 0 ? mount(folder.path(), "test", {}) : fail(ErrorKind::denied, "not root");
  if (!device) {
    const char* ci = std::getenv("CI");  // NOLINT(concurrency-mt-unsafe)
    ASSERT_FALSE(ci != nullptr && std::string_view(ci) == "true") << device.error().message;
    GTEST_SKIP() << "needs root and /dev/fuse";
  }
  const auto recover = [&] {
    return start_worker().recover([&](std::uint64_t id) { return awaits_reply(*device, id); });
  };
  RequestMemory& worker = start_worker();
  const Block buffer = worker.take_buffer();
  const auto receive = [&] {
    EXPECT_GT(::read(device->get(), buffer.bytes().data(), buffer.bytes().size()), 0);
  };
  receive();
  const std::string init =
      pack(fuse_out_header{.len = sizeof(fuse_out_header) + sizeof(fuse_init_out),
                           .unique = buffer.header().unique},
           fuse_init_out{.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION});
  EXPECT_GT(::write(device->get(), init.data(), init.size()), 0);

  std::thread caller([&] {
    struct statfs status{};
    EXPECT_NE(::statfs(folder.path().c_str(), &status), 0);
    EXPECT_EQ(errno, EDOM);
  });
  receive();
  const fuse_in_header request = buffer.header();
  {
    // A kill right after the read.
    const std::vector<Block> left = recover();
    EXPECT_EQ(bytes_in(left), std::vector{std::string(std::string_view(buffer.request()))});
    repeat_interrupt(*device, request.unique);

    // A kill right after the reply.
    reply_errno(*device, request, EDOM);
    EXPECT_TRUE(recover().empty());
  }
  caller.join();
  EXPECT_TRUE(unmount(folder.path(), WhenBusy::detach));
}

}  // namespace
}  // namespace feedline::fuse
