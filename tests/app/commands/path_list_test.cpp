#include "app/commands/path_list.h"

#include <fstream>

#include "control/control_messages.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Settings, AFlagCountsBeforeAVariableAndThatBeforeTheFile) {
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

TEST(Settings, AMistakeInTheFileIsRefused) {
  for (const char* text :
       {"cache-sise = '1g'", "cache-size = 1g", "memory = 1979-05-27", "memory = '1g'\nMEMORY = '2g'"}) {
    EXPECT_EQ(kind_of(parse_config(text)), ErrorKind::usage) << text;
  }
}

TEST(PathList, HasNoRepeatsAndNothingThatAFolderCovers) {
  EXPECT_EQ(must(parse_path_list("a/b\n./a\na.txt\nc//d/\r\nc/d\n\n")),
            (std::vector<std::string>{"a.txt", "a", "c/d"}));
}

TEST(Address, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(must(parse_address(" S3://Bucket/Some/Prefix// \n")).text(), "s3://bucket/Some/Prefix");
  for (const char* text : {"s3://", "s3:///key", "s3://a b", "file://relative", "bucket/key", "gopher://x"}) {
    EXPECT_EQ(kind_of(parse_address(text)), ErrorKind::usage) << text;
  }
}

TEST(Address, OfTheHubHasATypeARevisionAndAPath) {
  for (const auto& [text, repository, path] :
       {std::tuple("HF://Owner/Name/", "Owner/Name", ""),
        {"hf://models/owner/name@v1.0/onnx/a.bin", "owner/name@v1.0", "onnx/a.bin"},
        {"hf://Datasets/owner/name@refs/convert/parquet/train",
         "datasets/owner/name@refs%2Fconvert%2Fparquet", "train"},
        {"hf://owner/name@refs%2Fpr%2F1", "owner/name@refs%2Fpr%2F1", ""},
        {"hf://gpt2@main/config.json", "gpt2@main", "config.json"}}) {
    const SourceAddress address = must(parse_address(text));
    EXPECT_EQ(std::pair(address.bucket, address.path),
              (std::pair<std::string, std::string>(repository, path)));
  }
  for (const char* text :
       {"hf://", "hf://datasets", "hf://owner/name@", "hf://../name", "hf://owner/name/../x"}) {
    EXPECT_EQ(kind_of(parse_address(text)), ErrorKind::usage) << text;
  }
}

TEST(Address, OfAServerKeepsItsSecretsOutOfItsText) {
  const SourceAddress address =
      must(parse_address("HTTPS://me:p%40ss@Host:8443/a b/c%2Bd.bin?signature=x%2F#part"));
  EXPECT_EQ(address.text(), "https://host:8443/a b/c+d.bin");
  EXPECT_EQ(address.login, "me:p@ss");
  EXPECT_EQ(address.target, "/a%20b/c%2Bd.bin?signature=x%2F");
}

TEST(Messages, CarryBytesThatAreNotText) {
  const Message decoded = must(decode_message(encode_message(Mount{.folder = "/caf\xE9", .ttl = kForever})));
  EXPECT_EQ(std::get<Mount>(decoded).folder, "/caf\xE9");
  EXPECT_EQ(std::get<Mount>(decoded).ttl, kForever);
}

}  // namespace
}  // namespace feedline
