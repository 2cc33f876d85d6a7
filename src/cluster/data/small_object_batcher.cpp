#include "cluster/data/small_object_batcher.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

/// Two, so that one batch is in transit while the previous one is written to disk.
constexpr unsigned kSendersPerMember = 2;
constexpr std::size_t kMaxBatch = 64;

}  // namespace

ChunkResponse check_chunk_response(PeerMessage message, Buffer raw, std::uint64_t size) {
  if (const auto* refusal = std::get_if<Refusal>(&message)) {
    return {.refusal = *refusal};
  }
  const auto* chunk = std::get_if<ChunkHeader>(&message);
  const bool is_intact =
      chunk != nullptr && raw.size() == size && checksums_of(raw.view()) == chunk->checksums;
  return is_intact ? ChunkResponse{.bytes = std::move(raw)} : ChunkResponse();
}

ChunkResponse SmallObjectBatcher::get_if_cached(const Peer& peer, WantedChunks want) {
  Waiter own_waiter{.want = std::move(want)};
  MutexLock lock(mutex_);
  Queue& queue = queues_[peer.id];
  queue.waiting.push_back(&own_waiter);
  own_waiter.wakeup.wait(lock, [&] {
    return own_waiter.is_done || (!own_waiter.is_taken && queue.senders < kSendersPerMember);
  });
  if (own_waiter.is_done) {
    return std::move(own_waiter.response);
  }

  std::erase(queue.waiting, &own_waiter);
  std::vector<Waiter*> batch{&own_waiter};
  for (; !queue.waiting.empty() && batch.size() < kMaxBatch; queue.waiting.pop_front()) {
    batch.emplace_back(queue.waiting.front())->is_taken = true;
  }
  const auto wake_next = [&] {
    if (!queue.waiting.empty() && queue.senders < kSendersPerMember) {
      queue.waiting.front()->wakeup.notify_one();
    }
  };
  ++queue.senders;
  wake_next();
  lock.unlock();
  send(*peer.client, batch);
  lock.lock();
  --queue.senders;
  wake_next();
  return std::move(own_waiter.response);
}

void SmallObjectBatcher::send(PeerClient& client, const std::vector<Waiter*>& batch) {
  GetChunks request{.reader = identity_};
  for (const Waiter* waiter : batch) {
    request.wants.push_back(waiter->want);
  }
  auto next = batch.begin();
  const PeerClient::Receiver receive = [&](PeerMessage message, Buffer raw) -> Result<> {
    if (next == batch.end()) {
      return fail(ErrorKind::failed, "it sends more than was asked for");
    }
    Waiter& waiter = **next++;
    finish(waiter, check_chunk_response(std::move(message), std::move(raw), waiter.want.size));
    return {};
  };
  if (client.is_up()) {
    std::ignore = client.call(std::move(request), receive, never_cancel);
  }
  std::for_each(next, batch.end(), [&](Waiter* waiter) { finish(*waiter, {}); });
}

void SmallObjectBatcher::finish(Waiter& waiter, ChunkResponse response) {
  const MutexLock lock(mutex_);
  waiter.response = std::move(response);
  waiter.is_done = true;
  waiter.wakeup.notify_one();
}

}  // namespace feedline::cluster
