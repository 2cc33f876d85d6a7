// A shell script stands in for the vendor's program, so nothing here uses an SDK or the network.
#include "sources/credentials/credential_provider.h"

#include "base/thread_group.h"
#include "base/units.h"
#include "support/scratch.h"

namespace feedline {
namespace {

class CredentialProviderTest : public testing::Test {
 protected:
  CredentialProviderTest() {
    must(replace_file(scratch.path() + "/script", "echo >> runs\ncat output\n"));
    set_access_key("old");
  }

  void set_access_key(const std::string& key) const {
    must(replace_file(scratch.path() + "/output", encode_credentials({.access_key = key})));
  }

  [[nodiscard]] std::size_t runs() const { return must(read_file(scratch.path() + "/runs", kKiB)).size(); }

  const Scratch scratch;
  // The program's first argument is the bucket's name, which the shell takes as its script.
  CredentialProvider provider{std::filesystem::path("/bin/sh").lexically_relative(program_folder()),
                              "script",
                              {.environment = {{"PATH", "/usr/bin:/bin"}}, .directory = scratch.path()}};
};

TEST_F(CredentialProviderTest, ConcurrentCallersShareOneRunOfTheProgram) {
  must(parallel_for(8, 8, [&](std::size_t) {
    return provider.current(never_cancel).transform([](const auto& found) {
      EXPECT_EQ(found->access_key, "old");
    });
  }));
  EXPECT_EQ(runs(), 1U);
}

TEST_F(CredentialProviderTest, ADeniedRequestIsSentAgainWithNewCredentials) {
  const auto old = must(provider.current(never_cancel));
  set_access_key("new");
  std::vector<std::string> tried;
  must(provider.with_credentials(never_cancel, [&](const Credentials& credentials) {
    return tried.emplace_back(credentials.access_key) == "new" ? Result<>()
                                                               : fail(ErrorKind::denied, "denied");
  }));
  EXPECT_EQ(tried, (std::vector<std::string>{"old", "new"}));

  // A request that was denied at the same time finds them without another run.
  EXPECT_TRUE(provider.refresh_after_denial(old, "", never_cancel));
  EXPECT_EQ(runs(), 2U);
}

TEST_F(CredentialProviderTest, ARenewalNeverFallsBackToAnonymousAccess) {
  const auto old = must(provider.current(never_cancel));
  set_access_key("");
  EXPECT_FALSE(provider.refresh_after_denial(old, "", never_cancel));
  EXPECT_EQ(runs(), 2U);
  EXPECT_EQ(must(provider.current(never_cancel))->access_key, "old");
}

}  // namespace
}  // namespace feedline
