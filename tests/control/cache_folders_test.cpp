#include "control/cache_folders.h"

#include <fstream>

#include "support/scratch.h"

namespace feedline {
namespace {

class CacheFolders : public testing::Test {
 protected:
  using Folders = std::vector<std::string>;

  [[nodiscard]] std::string folder(const std::string& name) const { return scratch.path() + '/' + name; }

  [[nodiscard]] Result<Settings> load(const SettingFlags& flags,
                                      const std::string& from_variable = "") const {
    const Environment environment = {
        {"FEEDLINE_HOME", scratch.path()}, {"HOME", scratch.path()}, {"FEEDLINE_CACHE_DIR", from_variable}};
    return load_settings(flags, environment, must(find_home(environment)));
  }

  /// Does what a daemon's start does, and returns the worker's settings.
  [[nodiscard]] Settings start(const Folders& names) const {
    Settings settings;
    for (const std::string& name : names) {
      settings.cache_dirs.push_back(folder(name));
    }
    settings.cache_dir = choose_main_cache_folder(settings.cache_dirs, scratch.path());
    settle_cache_folders(settings, scratch.path());
    std::ofstream(settings.cache_dir + "/catalog.db") << "listings";
    return settings;
  }

  const Scratch scratch;
};

TEST_F(CacheFolders, AListIsReadAlikeFromFlagsTheVariableAndTheFile) {
  const Folders expected = {folder("a"), folder("b c")};
  EXPECT_EQ(must(load({{"cache-dir", format_text("~/a{0}~/b c/{0}", kItemEnd)}})).cache_dirs, expected);
  for (const char* list :
       {"~/a,~/b c", " ~/a/ , ~/b c ,", "~/a:~/b c", "~/a\r\n~/b c\r\n", "~/a,~/b c,~/./a"}) {
    EXPECT_EQ(must(load({}, list)).cache_dirs, expected) << list;
  }
  for (const char* value : {"['a', ' b c/']", "'a, b c'"}) {
    std::ofstream(folder("config.toml")) << "cache_dir = " << value;
    EXPECT_EQ(must(load({})).cache_dirs, expected) << value;
  }
}

TEST_F(CacheFolders, AnExistingFolderOrAColonWithinANameIsNotSplit) {
  must(make_private_folder(folder("a,b")));
  EXPECT_EQ(must(load({}, "~/a,b")).cache_dirs, Folders{folder("a,b")});
  EXPECT_EQ(must(load({}, "~/12:30")).cache_dirs, Folders{folder("12:30")});
}

TEST_F(CacheFolders, AListThatMakesNoSenseIsRefused) {
  for (const char* list : {",", "~/a,~/a/b", R"(["/a", "/b"])"}) {
    EXPECT_EQ(kind_of(load({}, list)), ErrorKind::usage) << list;
  }
  for (const char* text : {"cache-dir = []", "cache-dir = ['a', 1]", "tls-ca = ['a']"}) {
    std::ofstream(folder("config.toml")) << text;
    EXPECT_EQ(kind_of(load({})), ErrorKind::usage) << text;
  }
}

TEST_F(CacheFolders, TheMainFolderStaysWhenTheListIsReorderedOrGrows) {
  for (const Folders& names : {Folders{"a"}, {"b", "a"}, {"c", "b", "a"}}) {
    const Settings settings = start(names);
    EXPECT_EQ(settings.cache_dir, folder("a"));
    EXPECT_EQ(settings.cache_notices, Folders());
  }
}

TEST_F(CacheFolders, UnsentWritesInAnUnlistedFolderAreReportedUntilItIsListedAgain) {
  must(make_private_folder(start({"a", "b"}).cache_dir + "/unsent/workspace"));
  for (int starts = 0; starts < 2; ++starts) {
    const Settings settings = start({"b"});
    ASSERT_EQ(settings.cache_notices.size(), 1U);
    EXPECT_TRUE(settings.cache_notices[0].starts_with(folder("a") + " has unsent writes"));
  }
  must(make_private_folder(folder("b/volumes/local/volumes/model")));
  const Settings settings = start({"b", "a"});
  EXPECT_EQ(settings.cache_dir, folder("a"));
  ASSERT_EQ(settings.cache_notices.size(), 1U);
  EXPECT_TRUE(settings.cache_notices[0].starts_with(folder("b") + " has volumes"));
}

TEST_F(CacheFolders, AMainFolderThatFailsIsReplacedAndReported) {
  Settings settings = start({"a", "b"});
  std::filesystem::remove_all(folder("a"));
  std::ofstream(folder("a")) << "no folder";
  settle_cache_folders(settings, scratch.path());
  EXPECT_EQ(settings.cache_dir, folder("b"));
  ASSERT_EQ(settings.cache_notices.size(), 1U);
  EXPECT_TRUE(settings.cache_notices[0].starts_with(folder("a") + " was the main cache folder"));
}

}  // namespace
}  // namespace feedline
