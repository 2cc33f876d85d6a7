#include "cluster/etcd_address/etcd_address.h"

#include "support/scratch.h"

namespace feedline::cluster {
namespace {

TEST(EtcdAddress, IsReadAsPeopleTypeIt) {
  const EtcdAddress address =
      must(parse_etcd_address(" ETCD://One, [::1]:12379 ,/Team/\r\n", {{"ETCDCTL_USER", "me:a:b"}}));
  EXPECT_EQ(address.urls, (std::vector<std::string>{"http://one:2379", "http://[::1]:12379"}));
  EXPECT_EQ(std::tie(address.name, address.user, address.password), std::tuple("team", "me", "a:b"));
  EXPECT_EQ(must(parse_etcd_address("etcds://one", {})).urls.front(), "https://one:2379");
  for (const char* wrong : {"", "etcd://", "etcd:///name", "one:2379", "etcd://one:x", "etcd://one/a/b"}) {
    EXPECT_FALSE(parse_etcd_address(wrong, {})) << wrong;
  }
}

}  // namespace
}  // namespace feedline::cluster
