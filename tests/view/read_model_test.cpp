// Random reads, changes, evictions, faults, damage and restarts, compared with a map of strings.
// FEEDLINE_TEST_SEED repeats one run.
#include <fcntl.h>

#include "support/memory_bucket.h"
#include "support/scratch.h"
#include "view/preload.h"

namespace feedline {
namespace {

constexpr std::uint64_t kModelCapacity = 8 * kMiB;
constexpr const char* kOrigin = "memory";

class ReadModel {
 public:
  explicit ReadModel(std::uint64_t seed) : random_(seed), bucket_(seed) { restart(); }

  void step() {
    const std::vector<std::pair<double, void (ReadModel::*)()>> steps = {
        {15, &ReadModel::put},      {3, &ReadModel::erase},  {20, &ReadModel::open},
        {40, &ReadModel::read},     {6, &ReadModel::list},   {3, &ReadModel::evict},
        {2, &ReadModel::preload},   {3, &ReadModel::damage}, {2, &ReadModel::restart},
        {3, &ReadModel::set_faults}};
    std::discrete_distribution<std::size_t> choice(
        steps.size(), 0, static_cast<double>(steps.size()),
        [&](double at) { return steps[static_cast<std::size_t>(at)].first; });
    (this->*steps[choice(random_)].second)();
    EXPECT_LE(cache_->disk_cache().totals().used, kModelCapacity);
  }

 private:
  struct OpenedFile {
    Object object;
    std::string bytes;
  };

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  std::string any_folder() { return format_text("folder{}/", below(3)); }
  std::string any_key() { return format_text("{}file{}", any_folder(), below(6)); }

  void put() {
    const std::string key = any_key();
    const std::array<std::uint64_t, 6> sizes{0,           below(100),      below(200'000),
                                             kChunkBytes, kChunkBytes + 1, below(4 * kChunkBytes)};
    bucket_.put(key, reference_[key] = noise(sizes.at(below(sizes.size())), random_()));
    cache_->refresh(kOrigin, key);
  }

  void erase() {
    const std::string key = any_key();
    bucket_.erase(key);
    reference_.erase(key);
    cache_->refresh(kOrigin, key);
  }

  void open() {
    const std::string key = any_key();
    const std::string folder(parent_prefix(key));
    const std::optional<ListingEntry> entry =
        must(view_->catalog().look_up(folder, key.substr(folder.size()), never_cancel)).entry;
    ASSERT_EQ(entry.has_value(), reference_.contains(key)) << key;
    if (entry) {
      opened_.at(below(opened_.size())) = {object_for(kOrigin, folder, *entry), reference_[key]};
    }
  }

  /// Two readers at once. Each gets the bytes that were opened, or ESTALE if those are no longer the
  /// object's.
  void read() {
    const OpenedFile& file = opened_.at(below(opened_.size()));
    const bool replaced =
        !reference_.contains(file.object.key) ||
        direct_->stat(file.object.key, never_cancel).value_or({}).version != file.object.version;
    const auto check = [&](std::uint64_t offset, std::uint64_t length) {
      std::string bytes(length, '\0');
      const Result<std::uint64_t> count = view_->read(file.object, offset, bytes, never_cancel);
      if (count) {
        EXPECT_TRUE(bytes.substr(0, *count) == file.bytes.substr(offset, length))
            << file.object.key << " at " << offset;
      } else {
        EXPECT_TRUE(replaced && count.error().kind == ErrorKind::stale) << count.error().message;
      }
    };
    const std::jthread other(check, below(file.bytes.size() + 1), below(100'000));
    check(0, below(3 * kChunkBytes));
  }

  void list() {
    const std::string folder = any_folder();
    const TimedListing listed = must(view_->walker().visit(folder, never_cancel));
    EXPECT_EQ(listed.listing->size(), std::ranges::count_if(reference_, [&](const auto& object) {
                return object.first.starts_with(folder);
              }));
  }

  void evict() { cache_->evict(kOrigin, below(2) == 0 ? any_key() : std::string(trim(any_folder(), "/"))); }

  void preload() {
    LocalPreload all(*view_, select_for_preload(*view_, std::nullopt, false, never_cancel));
    must(all.run(never_cancel));
    EXPECT_EQ(all.progress().files, reference_.size());
  }

  void damage() {
    std::error_code vanished;
    for (const auto& file : std::filesystem::directory_iterator(scratch_.path() + "/data/00", vanished)) {
      const std::uint64_t offset = below(file.file_size(vanished) / 2 + 1);
      if (const Result<Fd> opened = open_file(file.path(), O_WRONLY); opened && below(2) == 0) {
        must(write_at(*opened, "damage", offset));
      } else if (below(2) == 0) {
        resize_file(file.path(), offset, vanished);
      }
    }
  }

  void set_faults() { bucket_.set_fault_share(below(2) == 0 ? 0.1 : 0); }

  /// Sometimes restarts as another principal, which must be authorized before it reads what is cached.
  void restart() {
    view_.reset();
    cache_.reset();
    cache_ = must(Cache::open({.folder = scratch_.path(), .capacity = kModelCapacity, .memory = 32 * kMiB}));
    view_ = std::make_unique<View>(
        *cache_, OpenedSource{{kOrigin, std::to_string(below(2))}, bucket_.source()}, View::Options());
  }

  std::mt19937_64 random_;
  Scratch scratch_;
  MemoryBucket bucket_;
  std::unique_ptr<Source> direct_ = std::make_unique<RetryingSource>(bucket_.source(), RetryPolicy());
  std::map<std::string, std::string> reference_;
  std::array<OpenedFile, 4> opened_;
  std::unique_ptr<Cache> cache_;
  std::unique_ptr<View> view_;
};

TEST(ReadModel, TheCacheAgreesWithTheReference) {
  const auto chosen = parse_number<std::uint64_t>(variable(current_environment(), {"FEEDLINE_TEST_SEED"}));
  for (std::uint64_t seed = chosen.value_or(1); seed <= chosen.value_or(4) && !HasFailure(); ++seed) {
    SCOPED_TRACE(format_text("FEEDLINE_TEST_SEED={}", seed));
    ReadModel model(seed);
    for (int step = 0; step < 500 && !HasFailure(); ++step) {
      ASSERT_NO_THROW(model.step());
    }
  }
}

}  // namespace
}  // namespace feedline
