#include "sources/address/source_address.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(Address, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(must(parse_address(" S3://Bucket/Some/Prefix// \n")).text(), "s3://Bucket/Some/Prefix");
  EXPECT_EQ(must(parse_address("GS://Bucket/Prefix")).text(), "gs://bucket/Prefix");
  for (const char* text : {"s3://", "s3:///key", "s3://a b", "file://relative", "bucket/key", "gopher://x"}) {
    EXPECT_EQ(kind_of(parse_address(text)), ErrorKind::usage) << text;
  }
}

TEST(Address, MayBePastedFromAnotherTool) {
  const char* access_point = "s3://arn:aws:s3:us-west-2:123456789012:accesspoint:models/a";
  for (const auto& [text, meant] :
       {std::pair("s3a://bucket/a", "s3://bucket/a"),
        {"S3N://bucket/a/", "s3://bucket/a"},
        {"gcs://bucket/a", "gs://bucket/a"},
        {"abfs://container/a", "az://container/a"},
        {"s3://Tenant:Bucket/a", "s3://Tenant:Bucket/a"},
        {"arn:aws:s3:::bucket/a", "s3://bucket/a"},
        {"arn:aws:s3:us-west-2:123456789012:accesspoint/models/a", access_point},
        {access_point, access_point},
        {"https://huggingface.co/owner/name", "hf://owner/name"},
        {"https://hf.co/datasets/owner/name/tree/main/train?x=y", "hf://datasets/owner/name/train"},
        {"https://huggingface.co/owner/name/blob/v1/a%20b.bin", "hf://owner/name@v1/a b.bin"},
        {"https://huggingface.co/owner/name/resolve/main/a",
         "https://huggingface.co/owner/name/resolve/main/a"},
        {"https://bucket.s3.amazonaws.com/file", "https://bucket.s3.amazonaws.com/file"}}) {
    EXPECT_EQ(must(parse_address(text)).text(), meant) << text;
  }
}

TEST(Address, ThatCannotWorkIsCorrectedInTheError) {
  for (const auto& [text, advice] :
       {std::pair("/data/set", "file:///data/set"),
        {"https://my.bucket.s3.eu-west-1.amazonaws.com/a/", "s3://my.bucket/a"},
        {"https://s3.amazonaws.com/bucket", "s3://bucket"},
        {"https://eu-west-1.console.aws.amazon.com/s3/buckets/bucket?prefix=a/b/&x=y", "s3://bucket/a/b"},
        {"https://console.cloud.google.com/storage/browser/bucket/a;tab=objects", "gs://bucket/a"},
        {"https://storage.googleapis.com/bucket/a/", "gs://bucket/a"},
        {"https://lake.blob.core.windows.net/container", "AZURE_STORAGE_ACCOUNT=lake"},
        {"abfss://container@lake.dfs.core.windows.net/a", "az://container/a"},
        {"https://id.r2.cloudflarestorage.com/bucket", "AWS_ENDPOINT_URL=https://id.r2"},
        {"arn:aws:s3::123456789012:accesspoint/name.mrap", "multi-region"},
        {"s3://localhost:9000/bucket", "s3://BUCKET"}}) {
    const Result<SourceAddress> address = parse_address(text);
    ASSERT_EQ(kind_of(address), ErrorKind::usage) << text;
    EXPECT_TRUE(address.error().message.contains(advice)) << address.error().message;
  }
}

TEST(Address, OfTheHubHasATypeARevisionAndAPath) {
  for (const auto& [text, repository, path] :
       {std::tuple("HF://Owner/Name/", "Owner/Name", ""),
        {"hf://models/owner/name@v1.0/onnx/a.bin", "owner/name@v1.0", "onnx/a.bin"},
        {"hf://Datasets/owner/name@refs/convert/parquet/train",
         "datasets/owner/name@refs%2Fconvert%2Fparquet", "train"},
        {"hf://owner/name@refs%2Fpr%2F1", "owner/name@refs%2Fpr%2F1", ""},
        {"HF:///", "", ""},
        {"hf://Buckets/owner/name/logs/", "buckets/owner/name", "logs"},
        {"https://huggingface.co/buckets/owner/name/tree/logs", "buckets/owner/name", "logs"},
        {"hf://gpt2@main/config.json", "gpt2@main", "config.json"}}) {
    const SourceAddress address = must(parse_address(text));
    EXPECT_EQ(std::pair(address.bucket, address.path),
              (std::pair<std::string, std::string>(repository, path)));
  }
  for (const char* text : {"hf://buckets/name", "hf://buckets/owner/name@main", "hf://datasets",
                           "hf://owner/name@", "hf://../name", "hf://owner/name/../x"}) {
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
