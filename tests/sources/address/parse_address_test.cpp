#include "sources/address/source_address.h"
#include "support/scratch.h"

namespace feedline {
namespace {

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

}  // namespace
}  // namespace feedline
