#include "control/settings.h"

#include <fstream>

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Settings, AFlagOverridesAVariableWhichOverridesTheFile) {
  const Scratch scratch;
  const Environment environment = {
      {"FEEDLINE_HOME", scratch.path()}, {"FEEDLINE_MEMORY", "2g"}, {"FEEDLINE_PATIENCE", "2m"}};
  std::ofstream(scratch.path() + "/config.toml")
      << "cache-size = '1g'\nmemory = '1g'\npatience = 60\ndisable = ['resend']";
  const Settings settings =
      must(load_settings({{"patience", "3m"}}, environment, must(find_home(environment))));
  EXPECT_EQ(settings.cache_size, kGiB);
  EXPECT_EQ(settings.memory, 2 * kGiB);
  EXPECT_EQ(settings.patience, 3min);
  EXPECT_FALSE(settings.resend);
  EXPECT_EQ(settings.cache_dir, scratch.path() + "/cache");
}

TEST(Settings, AQuotaIsASizeOrAShare) {
  const Scratch scratch;
  const Environment environment = {{"FEEDLINE_HOME", scratch.path()}};
  const auto with = [&](const char* list) {
    return load_settings({{"tenant-quota", list}}, environment, must(find_home(environment)));
  };
  const TenantQuotas quotas = must(with("50 %, Team = 2GiB")).tenant_quotas;
  EXPECT_EQ(quotas.at("*").share, 0.5);
  EXPECT_EQ(quotas.at("team").bytes, 2 * kGiB);
  for (const char* list : {"team=101%", "team=", "team=nan%", "team"}) {
    EXPECT_EQ(kind_of(with(list)), ErrorKind::usage) << list;
  }
}

TEST(Settings, AMistakeInTheFileIsRefused) {
  for (const char* text :
       {"cache-sise = '1g'", "cache-size = 1g", "memory = 1979-05-27", "memory = '1g'\nMEMORY = '2g'"}) {
    EXPECT_EQ(kind_of(parse_config(text)), ErrorKind::usage) << text;
  }
}

}  // namespace
}  // namespace feedline
