#include "cache/read/epochs.h"

#include "base/hash.h"

namespace feedline {
namespace {

/// More than a person opens by hand, and half of a loader's first batch.
constexpr std::uint64_t kFilesToGuess = 16;

/// A tally starts again after such a pause, so that glances never add up to an epoch.
constexpr Duration kForgetTallyAfter = 30s;

/// A reader that goes through the children in order is believed after this many, and this share of them.
constexpr std::uint64_t kChildrenInOrder = 8;
constexpr std::uint64_t kShareInOrder = 16;

/// An archive or a checkpoint that lies among the samples is not one of them.
constexpr std::uint64_t kSizeSpread = 8;

constexpr std::uint64_t kMaxTallies = 4096;
constexpr std::size_t kMaxChildren = 1024;

}  // namespace

Epochs::Epochs(std::string root, Catalog& catalog, Walker& walker, Guesses& guesses)
    : root_(std::move(root)), catalog_(catalog), walker_(walker), guesses_(guesses), tallies_(kMaxTallies) {}

void Epochs::note_read(const Object& object, bool whole, bool missed) {
  const std::vector<Candidate> candidates = count(object, whole, missed);
  for (const Candidate& candidate : candidates) {
    if (candidate.tally->files < kFilesToGuess) {
      return;
    }
    if (is_spread(candidate)) {
      guess(object.origin, candidate, true);
      // A guess that is not for a shuffled reader may get to this folder too late.
      if (candidate.tally->files < kFilesToGuess * candidate.children) {
        return;
      }
    }
  }
  if (!candidates.empty() && candidates.back().own_files >= kFilesToGuess) {
    guess(object.origin, candidates.back(), false);
  }
}

std::vector<Epochs::Candidate> Epochs::count(const Object& object, bool whole, bool wanted) {
  std::vector<Candidate> candidates;
  const std::string_view key = object.key;
  const MutexLock lock(mutex_);
  for (std::size_t end = root_.size(), slash = 0; slash != std::string_view::npos; end = slash + 1) {
    slash = key.find('/', end);
    const std::string_view prefix = key.substr(0, end);
    const std::shared_ptr<Tally>* known = tallies_.find(prefix);
    const std::shared_ptr<Tally>& tally = known != nullptr && (*known)->idle_for() < kForgetTallyAfter
                                              ? *known
                                              : tallies_.put(std::string(prefix), std::make_shared<Tally>());
    tally->note_read();
    if (whole && (tally->files >= kFilesToGuess || tally->first_files.insert(hash64(key)).second)) {
      ++tally->files;
      tally->largest = std::max(tally->largest.load(), object.size);
      if (slash == std::string_view::npos) {
        ++tally->own_files;
      } else if (tally->children.size() < kMaxChildren) {
        tally->children.insert(hash64(key.substr(end, slash - end)));
      }
    }
    if (wanted) {
      candidates.push_back({std::string(prefix), tally, tally->children.size(), tally->own_files});
    }
  }
  return candidates;
}

bool Epochs::is_spread(const Candidate& candidate) {
  const Listed listed = candidate.children > 1 ? catalog_.last_listing(candidate.prefix) : Listed();
  if (!listed.listing) {
    return false;
  }
  const std::uint64_t folders = std::min(listed.listing->folders(), kMaxChildren);
  // Shuffled reads meet a new child nearly every time, until they have met nearly all.
  const bool shuffled = 4 * candidate.children >= 3 * std::min(candidate.tally->files.load(), folders);
  return shuffled || candidate.children >= std::max(kChildrenInOrder, folders / kShareInOrder);
}

void Epochs::guess(const std::string& origin, const Candidate& candidate, bool recursive) {
  if (!candidate.tally->is_open_to_a_guess()) {
    return;
  }
  const auto asked = std::make_shared<std::uint64_t>(0);
  const auto is_ahead = [asked, tally = candidate.tally] { return *asked >= tally->files * tally->files; };
  const auto plan = [this, origin, candidate, recursive, asked](Sweep& sweep,
                                                                const auto& may_go_on) -> Result<> {
    const Walker::Visitor add = [&](const std::string& prefix, const Entry& entry) -> Result<> {
      if (entry.kind == Kind::folder ||
          entry.size > std::min(kSizeSpread * candidate.tally->largest, kMaxSampleBytes)) {
        return {};
      }
      return sweep.add(object_for(origin, prefix, entry), 0, [&] { return may_go_on() && ++*asked > 0; });
    };
    const Cancel stop = [&] { return !may_go_on(); };
    if (recursive) {
      return walker_.walk(candidate.prefix, add, [](const Error&) { return Result<>(); }, stop);
    }
    const Listed listed = FL_TRY(catalog_.list(candidate.prefix, stop));
    for (std::size_t index = 0; index < listed.listing->size(); ++index) {
      FL_TRY(add(candidate.prefix, listed.listing->at(index)));
    }
    return {};
  };
  guesses_.start(candidate.tally, keys_under(origin, candidate.prefix), plan, is_ahead);
}

}  // namespace feedline
