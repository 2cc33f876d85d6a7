#include "sources/retry/upload_admission.h"

#include "base/units.h"
#include "support/scratch.h"

namespace feedline {
namespace {

TEST(UploadAdmission, KeepsLargeUploadsWithinTheWindowAndLetsSmallOnesPass) {
  const CongestionControl congestion({.initial_window = 2 * kLargeRequestWeight});
  UploadAdmission admission(congestion);
  const Cancel at_once = [] { return true; };
  UploadAdmission::Slot first = must(admission.admit(5 * kMiB, at_once));
  const UploadAdmission::Slot second = must(admission.admit(5 * kMiB, at_once));
  EXPECT_EQ(kind_of(admission.admit(5 * kMiB, at_once)), ErrorKind::cancelled);
  EXPECT_TRUE(admission.admit(kKiB, at_once));
  first.reset();
  EXPECT_TRUE(admission.admit(5 * kMiB, at_once));
}

}  // namespace
}  // namespace feedline
