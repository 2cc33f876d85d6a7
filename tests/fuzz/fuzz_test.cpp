#include "fuzz/fuzz.h"

#include <gtest/gtest-spi.h>

#include <fstream>

#include "app/commands/path_list.h"
#include "control/control_messages.h"
#include "metadata/folder_attributes.h"
#include "sources/credentials/credentials.h"
#include "sources/rest/rest.h"
#include "sources/s3/s3_responses.h"
#include "support/memory_bucket.h"
#include "view/view.h"
#include "write/journal/journal_rows.h"

namespace feedline {
namespace {

TEST(Fuzz, AParserThatRejectsEverythingFails) {
  EXPECT_NONFATAL_FAILURE(fuzz("valid", [](const std::string&) { return false; }),
                          "the valid input is rejected");
}

TEST(Fuzz, SizesAndTimes) {
  fuzz("12.5 GiB", [](const std::string& text) {
    const std::uint64_t size = parse_size(text).value_or(0);
    EXPECT_TRUE(parse_size(format_size(size)));
    return size > 0;
  });
  fuzz("1h 30.5m", [](const std::string& text) {
    const Duration time = parse_duration(text).value_or(0s);
    EXPECT_TRUE(time >= 0s && time <= kForever);
    return time > 0s;
  });
}

TEST(Fuzz, AddressesAndPathLists) {
  fuzz("s3://bucket/some/prefix/", [](const std::string& text) {
    const SourceAddress address = parse_address(text).value_or(SourceAddress());
    EXPECT_FALSE(address.bucket.contains('/') || address.path.starts_with('/') ||
                 address.path.ends_with('/'));
    return !address.bucket.empty();
  });
  fuzz("./a/b.jpg\r\nc/\n", [](const std::string& text) {
    const auto paths = parse_path_list(text).value_or({});
    for (const std::string& path : paths) {
      EXPECT_FALSE(path.starts_with('/') || ('/' + path + '/').contains("/../"));
    }
    return !paths.empty();
  });
}

TEST(Fuzz, EscapesAndCredentials) {
  fuzz("a b+c%41/\xC3\xA9", [](const std::string& text) {
    EXPECT_EQ(form_decode(percent_encode(text)), text);
    EXPECT_LE(form_decode(text).size(), text.size());
    EXPECT_FALSE(printable(text).contains('\n'));
    return !form_decode(text).empty();
  });
  fuzz(encode_credentials({.url = "http://127.0.0.1/bucket", .region = "us-east-1", .access_key = "key"}),
       [](const std::string& text) {
         const Credentials credentials = decode_credentials(text);
         EXPECT_EQ(decode_credentials(encode_credentials(credentials)).url, credentials.url);
         return !credentials.url.empty();
       });
}

TEST(Fuzz, ResponsesOfS3) {
  fuzz(
      "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true</"
      "IsTruncated><NextContinuationToken>t"
      "</NextContinuationToken><Contents><Key>a%20b</Key><ETag>&quot;e&quot;</ETag><Size>12345678</"
      "Size><LastModified>"
      "2024-01-01T00:00:00Z</LastModified></Contents><CommonPrefixes><Prefix>c/</Prefix></CommonPrefixes></"
      "ListBucketResult>",
      [](const std::string& xml) {
        const ListPage page = parse_s3_listing(xml).value_or({});
        for (const ObjectInfo& object : page.objects) {
          EXPECT_TRUE(object.size < (1UL << 48U) && object.modified >= WallTime());
        }
        return !page.objects.empty() && !page.folders.empty();
      });
  fuzz("<Error><Code>Odd</Code><Message>text</Message><Region>eu-west-1</Region></Error>",
       [](const std::string& xml) {
         const S3ErrorResponse parsed = parse_s3_error({.status = 400, .body = xml}, true);
         EXPECT_FALSE(parsed.error.message.contains('\n') || parsed.region.contains('/'));
         return !parsed.region.empty();
       });
  fuzz("Mon, 01 Jan 2024 00:00:00 GMT", [](const std::string& text) {
    const HttpResponse response{
        .status = 206,
        .headers = {
            {"etag", "e"}, {"content-length", "9"}, {"last-modified", text}, {"content-range", text}}};
    const WallTime modified = must(parse_s3_head("key", response)).modified;
    EXPECT_GE(modified, WallTime());
    EXPECT_FALSE(check_range({"key", "e", 9, 1, 2}, response, "e"));
    return modified > WallTime();
  });
}

TEST(Fuzz, SettingsAndMessages) {
  fuzz("cache-size = \"1g\"\npatience = 1.5\ndisable = [\"resend\"]\n", [](const std::string& text) {
    const std::size_t count = parse_config(text).value_or({}).size();
    EXPECT_LE(count, setting_specs().size());
    return count > 0;
  });
  fuzz(
      encode_message(StartPreload{.target = {.identity = SourceIdentity{"a", "b"}}, .paths = {{"path"}}}),
      [](const std::string& bytes) {
        const Message message = decode_message(bytes).value_or(Stop());
        EXPECT_EQ(must(decode_message(encode_message(message))).index(), message.index());
        return std::holds_alternative<StartPreload>(message);
      },
      4);
}

TEST(Fuzz, RecordsAndListings) {
  fuzz(encode_record({.version = "etag",
                      .size = 9,
                      .cached_bytes = 9,
                      .file = 1,
                      .principals = {1, 2},
                      .checksums = {3}}),
       [](const std::string& bytes) {
         const auto encoded = decode_record(bytes).transform(encode_record);
         EXPECT_EQ(encoded.value_or(bytes), bytes);
         return encoded.has_value();
       });
  ListingPage::Builder builder;
  builder.add_folder("folder");
  builder.add_object("file", {.version = "etag", .size = 9});
  const ListingPage valid = std::move(builder).finish("");
  fuzz(std::string(valid.row_bytes()).append(valid.text()), [&](const std::string& bytes) {
    const std::size_t cut = std::min(bytes.size(), valid.row_bytes().size());
    const ListingPage listing =
        ListingPage::decode(bytes.substr(0, cut), bytes.substr(cut)).value_or(ListingPage());
    for (std::size_t index = 0; index < listing.size(); ++index) {
      EXPECT_TRUE(is_valid_name(listing.at(index).name));
    }
    return listing.size() == valid.size();
  });
}

TEST(Fuzz, ModesAndTimes) {
  const FolderAttributes valid{{"a b", {.version = "etag", .mode = kModeGiven | 0700}},
                               {"folder", {.mode = kTimeGiven, .modified = WallTime(-5s)}}};
  EXPECT_EQ(parse_attributes(format_attributes(valid)), valid);
  fuzz(format_attributes(valid), [](const std::string& text) {
    EXPECT_EQ(parse_attributes(format_attributes(parse_attributes(text))), parse_attributes(text));
    return !parse_attributes(text).empty();
  });
}

TEST(Fuzz, JournalRecords) {
  const Scratch scratch;
  std::atomic<std::uint64_t> total = 0;
  writing::StagingArea staging(scratch.path(), total);
  writing::WorkspaceState valid{.notices = {"told"}};
  const auto file = valid.files[7] = std::make_shared<writing::OverlayFile>();
  file->id = 7;
  file->handles = {1, 2};
  file->content.layers.emplace_back().add(3, {.length = 9, .staged = staging.recover_file(2)});
  valid.set_file(valid.entry_at("folder/name"), file);
  valid.changes[1] =
      std::make_shared<writing::Change>(writing::Change{.serial = 1, .path = "folder/name", .file = file});
  const auto all_of = [](const writing::WorkspaceState& state) {
    writing::JournalRows rows;
    rows.record_all(state);
    return rows.text();
  };
  fuzz(
      all_of(valid),
      [&](const std::string& rows) {
        writing::WorkspaceState state;
        writing::WorkspaceState again;
        if (!apply_rows(rows, state, staging) || !apply_rows(all_of(state), again, staging)) {
          return false;
        }
        EXPECT_EQ(all_of(again), all_of(state));
        return all_of(state) == rows;
      },
      4);
}

TEST(Fuzz, TheFilesOfTheCache) {
  MemoryBucket bucket;
  const std::map<std::string, std::string> objects = {{"small", noise(1000)},
                                                      {"large", noise(kChunkBytes + 1000)}};
  for (const auto& [key, bytes] : objects) {
    bucket.put(key, bytes);
  }
  // Returns whether the cache had all the bytes.
  const auto read_all = [&](const std::string& folder) {
    const auto cache = must(Cache::open({.folder = folder, .capacity = 64 * kMiB, .memory = 32 * kMiB}));
    View view(*cache, {{"memory", "reader"}, bucket.source()}, {});
    for (const auto& [key, expected] : objects) {
      const ListingEntry entry =
          must(view.catalog().look_up("", key, never_cancel)).entry.value_or(ListingEntry());
      std::string bytes(entry.size, '\0');
      must(view.read(object_for("memory", "", entry), 0, bytes, never_cancel));
      EXPECT_TRUE(bytes == expected) << key;
    }
    return cache->counters().fetched_bytes == 0;
  };
  const Scratch filled;
  read_all(filled.path());
  for (const auto& file : std::filesystem::recursive_directory_iterator(filled.path())) {
    const auto with_content = [&](const std::string& content) {
      const Scratch copy;
      std::filesystem::copy(filled.path(), copy.path(), std::filesystem::copy_options::recursive);
      std::ofstream(copy.path() / file.path().lexically_relative(filled.path())) << content;
      return read_all(copy.path());
    };
    if (file.is_regular_file() && file.file_size() > 0) {
      fuzz(must(read_file(file.path(), kGiB)), with_content, 100);
    }
  }
}

}  // namespace
}  // namespace feedline
