#include <gtest/gtest.h>

#include "base/lenient_json.h"
#include "kubernetes/tenants/pod_volume_attributes.h"
#include "support/scratch.h"

namespace feedline::kubernetes {
namespace {

TEST(Tenants, OnlyATrustedNamespaceWithNoSecretGetsTheNodesCredentials) {
  const Scratch scratch;
  const TenantPolicy tenants(
      {{"AWS_ACCESS_KEY_ID", "node"}, {"AWS_REGION", "here"}, {"FEEDLINE_TRUSTED_NAMESPACES", "a,b"}},
      scratch.path());
  EXPECT_EQ(tenants.caller_for({.name_space = "b"})->environment.at("AWS_ACCESS_KEY_ID"), "node");
  for (const Tenant& tenant :
       {Tenant{.name_space = "c"}, Tenant{}, Tenant{.name_space = "b", .secret = {{"hf-token ", "x\r\n"}}}}) {
    const Environment given = tenants.caller_for(tenant)->environment;
    EXPECT_FALSE(given.contains("AWS_ACCESS_KEY_ID"));
    EXPECT_EQ(given.at("AWS_REGION"), "here");
    EXPECT_EQ(variable(given, {"HF_TOKEN"}), tenant.secret.empty() ? "" : "x");
    for (const char* off : {"AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "AZURE_STORAGE_ANON"}) {
      EXPECT_EQ(given.at(off), "true");
    }
  }
}

TEST(Tenants, AGoogleKeyNamesNoFileAndNoServer) {
  const Scratch scratch;
  const TenantPolicy tenants({}, scratch.path());
  const auto with_key = [&](const char* key) {
    return tenants.caller_for({.secret = {{"GOOGLE_CREDENTIALS", key}}});
  };
  EXPECT_FALSE(with_key(R"({"type": "external_account", "credential_source": {"file": "token"}})"));
  EXPECT_FALSE(with_key(R"({"type": "service_account", "universe_domain": "elsewhere.test"})"));
  const Environment given =
      with_key(R"({"type": "service_account", "token_uri": "http://elsewhere.test"})")->environment;
  EXPECT_EQ(read_file(given.at("GOOGLE_APPLICATION_CREDENTIALS"), kKiB), R"({"type":"service_account"})");
}

TEST(Tenants, AServiceAccountsTokenIsRenewedInPlaceAndIsItsNamespacesAlone) {
  const Scratch scratch;
  const TenantPolicy tenants({}, scratch.path());
  const auto file_of = [&](const std::string& name_space, const std::string& token) {
    const Json tokens{{"api://AzureADTokenExchange", {{"token", token}}}};
    const Result<VolumeSpec> spec =
        parse_attributes({.volume = "az://data",
                          .attributes = {{"azureClientId", "client"},
                                         {"azure_tenant_id", "tenant"},
                                         {"csi.storage.k8s.io/pod.namespace", name_space},
                                         {"csi.storage.k8s.io/serviceAccount.tokens", tokens.dump()}}});
    return tenants.caller_for(spec->tenant)->environment.at("AZURE_FEDERATED_TOKEN_FILE");
  };
  const std::string file = file_of("a", "first");
  EXPECT_EQ(file_of("a", "second"), file);
  EXPECT_NE(file_of("b", "other"), file);
  EXPECT_EQ(read_file(file, kKiB), "second");
}

}  // namespace
}  // namespace feedline::kubernetes
