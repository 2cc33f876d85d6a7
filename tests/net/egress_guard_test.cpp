// These only classify addresses. Nothing here makes a connection or resolves a name.
#include "net/egress_guard.h"

#include <gtest/gtest.h>

#include "support/scratch.h"

namespace feedline {
namespace {

/// Whether a tenant may connect to `address`, to which the host of `url` has resolved.
bool may_reach(const Environment& settings, const char* address, const char* url = "http://host.test") {
  return EgressGuard::from(settings)
      .value()
      .check(RemoteHost::of(url).value(), IpNetwork::parse(address).value())
      .has_value();
}

TEST(EgressGuard, ByDefaultOnlyTheInternetIsReached) {
  for (const char* address :
       {"10.0.0.1",        "172.16.0.1",      "172.31.255.255",    "192.168.1.1",  "100.64.0.1",
        "100.127.255.255", "198.19.0.1",      "240.0.0.1",         "224.0.0.1",    "255.255.255.255",
        "fd00::1",         "fc00::1",         "fec0::1",           "ff02::1",      "2001:db8::1",
        "2001::1",         "::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:c0a8:101::1"}) {
    EXPECT_FALSE(may_reach({}, address)) << address;
    EXPECT_TRUE(may_reach({{"FEEDLINE_ALLOWED_HOSTS", "0.0.0.0/0,::/0"}}, address)) << address;
  }
  for (const char* address : {"11.0.0.1", "172.15.255.255", "172.32.0.0", "100.128.0.0", "169.253.0.1",
                              "2600::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"}) {
    EXPECT_TRUE(may_reach({}, address)) << address;
  }
}

TEST(EgressGuard, NothingAllowsTheLoopbackOrAMetadataAddress) {
  const Environment open{{"FEEDLINE_ALLOWED_HOSTS", "0.0.0.0/0,::/0,host.test"}};
  for (const char* address : {"127.0.0.1", "127.9.9.9", "0.0.0.0", "169.254.1.1", "168.63.129.16",
                              "100.100.100.200", "::1", "::", "::ffff:127.0.0.1", "::127.0.0.1",
                              "64:ff9b::169.254.1.1", "fe80::1", "febf::1", "fd00:ec2::1"}) {
    EXPECT_FALSE(may_reach(open, address)) << address;
    EXPECT_FALSE(may_reach(open, address, "https://data.s3.amazonaws.com")) << address;
  }
}

TEST(EgressGuard, ACloudsStorageMayHaveAPrivateAddress) {
  for (const char* url :
       {"https://s3.amazonaws.com", "https://my.data.s3.eu-west-1.amazonaws.com/key",
        "https://S3.AmazonAWS.com./", "https://data.s3-fips.dualstack.us-gov-west-1.amazonaws.com",
        "https://s3-us-west-2.amazonaws.com",
        "https://data.bucket.vpce-1a2b-3c4d.s3.us-east-1.vpce.amazonaws.com",
        "https://data--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com",
        "https://data.s3.cn-north-1.amazonaws.com.cn", "https://storage.googleapis.com",
        "https://storage-mine.p.googleapis.com", "https://account.blob.core.windows.net",
        "https://account.privatelink.blob.core.windows.net"}) {
    EXPECT_TRUE(may_reach({}, "10.0.0.1", url)) << url;
  }
  for (const char* url :
       {"http://s3.amazonaws.com", "https://s3.amazonaws.com:8443", "https://s3.amazonaws.com.host.test",
        "https://s3.amazonaws.com@host.test", "https://s3.notamazonaws.com", "https://amazonaws.com",
        "https://ec2-10-0-0-1.compute-1.amazonaws.com", "https://s3-mine.us-east-1.elb.amazonaws.com",
        "https://s3-mine.elb.us-east-1.amazonaws.com", "https://s3.execute-api.us-east-1.amazonaws.com",
        "https://notblob.core.windows.net", "https://compute.googleapis.com"}) {
    EXPECT_FALSE(may_reach({}, "10.0.0.1", url)) << url;
  }
}

TEST(EgressGuard, TheAdministratorAllowsNetworksHostsAndPorts) {
  const Environment settings{
      {"FEEDLINE_ALLOWED_HOSTS",
       " 10.1.2.3/16 ,10.2.0.1:9000,[FD00::1]:9000,\r\nHTTP://Minio.Test:9000/,*.corp.test,one.test.,"},
      {"AWS_ENDPOINT_URL", "https://ceph.test/"}};
  const std::vector<std::tuple<const char*, const char*, bool>> cases{
      {"10.1.255.1", "http://host.test", true},     {"::ffff:10.1.0.1", "http://host.test", true},
      {"10.0.255.1", "http://host.test", false},    {"10.2.0.1", "http://host.test:9000", true},
      {"10.2.0.1", "http://host.test:9001", false}, {"fd00::1", "http://[fd00::1]:9000", true},
      {"fd00::2", "http://[fd00::2]:9000", false},  {"10.9.0.1", "http://minio.test:9000", true},
      {"10.9.0.1", "http://minio.test", false},     {"10.9.0.1", "http://a.b.corp.test", true},
      {"10.9.0.1", "http://notcorp.test", false},   {"10.9.0.1", "http://one.test:1", true},
      {"10.9.0.1", "http://other.one.test", false}, {"10.9.0.1", "https://data.ceph.test", true},
      {"10.9.0.1", "https://ceph.test:8443", false}};
  for (const auto& [address, url, is_allowed] : cases) {
    EXPECT_EQ(may_reach(settings, address, url), is_allowed) << address << ' ' << url;
  }
  for (const char* entry :
       {"10.0.0.0/33", "10.0.0.256", "10.0.0", "host:port", "host:70000", "*", "a*.test", "http://"}) {
    const Result<EgressGuard> guard = EgressGuard::from({{"FEEDLINE_ALLOWED_HOSTS", entry}});
    ASSERT_FALSE(guard) << entry;
    EXPECT_TRUE(guard.error().message.contains(entry)) << guard.error().message;
  }
}

TEST(EgressGuard, TheClustersPublicRangesArePrivate) {
  const Scratch scratch;
  const std::string file = scratch.path() + "/networks";
  const Environment settings{{"FEEDLINE_PRIVATE_NETWORKS", "11.1.0.0/16"},
                             {"FEEDLINE_CLUSTER_NETWORKS", file}};
  EXPECT_FALSE(may_reach(settings, "11.1.0.1"));
  EXPECT_TRUE(may_reach(settings, "11.2.0.1"));
  ASSERT_TRUE(replace_file(file, "11.2.0.0/20\n2600:0:0:100::/56\n"));
  for (const char* address : {"11.2.0.1", "::ffff:11.2.15.255", "2600:0:0:1ff::1"}) {
    EXPECT_FALSE(may_reach(settings, address)) << address;
  }
  EXPECT_TRUE(may_reach(settings, "11.2.16.0"));
}

TEST(EgressGuard, AProxyIsBypassedAsNoProxySays) {
  const auto bypasses = [](const char* url, const char* list = "10.0.0.0/8, .svc,Corp.Test") {
    return RemoteHost::of(url).value().is_listed_in(list);
  };
  EXPECT_TRUE(bypasses("http://10.1.1.1:9000"));
  EXPECT_TRUE(bypasses("http://minio.storage.svc"));
  EXPECT_TRUE(bypasses("https://corp.test"));
  EXPECT_TRUE(bypasses("https://host.test", "*"));
  EXPECT_FALSE(bypasses("https://notcorp.test"));
  EXPECT_FALSE(bypasses("http://11.1.1.1"));
}

}  // namespace
}  // namespace feedline
