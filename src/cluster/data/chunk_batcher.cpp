#include "cluster/data/chunk_batcher.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

/// Two, so that one batch is in transit while the previous one is written to disk.
constexpr unsigned kSendersOfCached = 2;

/// A batch that has to be fetched takes as long as its slowest object.
constexpr unsigned kSendersOfFetched = 6;

constexpr std::size_t kMaxBatch = 64;

}  // namespace

ChunkResponse check_chunk_response(PeerMessage message, Buffer raw, std::uint64_t size) {
  if (const auto* refusal = std::get_if<Refusal>(&message)) {
    return {.refusal = *refusal};
  }
  if (const auto* ack = std::get_if<Ack>(&message)) {
    return {.ack = *ack};
  }
  const auto* chunk = std::get_if<ChunkHeader>(&message);
  const bool is_intact =
      chunk != nullptr && raw.size() == size && checksums_of(raw.view()) == chunk->checksums;
  return is_intact ? ChunkResponse{.bytes = std::move(raw)} : ChunkResponse();
}

ChunkResponse ChunkBatcher::request(const Peer& peer, MissPolicy miss_policy, WantedChunks want,
                                    const Cancel& cancel) {
  const unsigned max_senders = miss_policy == MissPolicy::cached_only ? kSendersOfCached : kSendersOfFetched;
  Waiter own_waiter{.want = std::move(want)};
  MutexLock lock(mutex_);
  Queue& queue = queues_[{peer.id, miss_policy}];
  queue.waiting.push_back(&own_waiter);
  own_waiter.wakeup.wait(
      lock, [&] { return own_waiter.is_done || (!own_waiter.is_taken && queue.senders < max_senders); });
  if (own_waiter.is_done) {
    return std::move(own_waiter.response);
  }

  std::erase(queue.waiting, &own_waiter);
  std::vector<Waiter*> batch{&own_waiter};
  for (; !queue.waiting.empty() && batch.size() < kMaxBatch; queue.waiting.pop_front()) {
    batch.emplace_back(queue.waiting.front())->is_taken = true;
  }
  const auto wake_next = [&] {
    if (!queue.waiting.empty() && queue.senders < max_senders) {
      queue.waiting.front()->wakeup.notify_one();
    }
  };
  ++queue.senders;
  wake_next();
  lock.unlock();
  send(*peer.client, miss_policy, batch, cancel);
  lock.lock();
  --queue.senders;
  wake_next();
  return std::move(own_waiter.response);
}

void ChunkBatcher::send(PeerClient& client, MissPolicy miss_policy, const std::vector<Waiter*>& batch,
                        const Cancel& cancel) {
  GetChunks request{.reader = identity_, .effort = miss_policy, .asker = self_};
  for (const Waiter* waiter : batch) {
    request.wants.push_back(waiter->want);
  }
  auto next = batch.begin();
  const PeerClient::Receiver receive = [&](PeerMessage message, Buffer raw) -> Result<> {
    if (next == batch.end()) {
      return fail(ErrorKind::failed, "it sends more than was asked for");
    }
    Waiter& waiter = **next++;
    const std::uint64_t size = waiter.want.part ? waiter.want.part->length : waiter.want.size;
    finish(waiter, check_chunk_response(std::move(message), std::move(raw), size));
    return {};
  };
  if (client.is_up()) {
    std::ignore = client.call(std::move(request), receive, cancel);
  }
  std::for_each(next, batch.end(), [&](Waiter* waiter) { finish(*waiter, {}); });
}

void ChunkBatcher::finish(Waiter& waiter, ChunkResponse response) {
  const MutexLock lock(mutex_);
  waiter.response = std::move(response);
  waiter.is_done = true;
  waiter.wakeup.notify_one();
}

}  // namespace feedline::cluster
