#include "app/commands/path_list.h"

#include "support/scratch.h"

namespace feedline {
namespace {

TEST(PathList, HasNoDuplicatesAndNothingThatAFolderCovers) {
  EXPECT_EQ(must(parse_path_list("a/b\n./a\na.txt\nc//d/\r\nc/d\n\n")),
            (std::vector<std::string>{"a.txt", "a", "c/d"}));
}

}  // namespace
}  // namespace feedline
