#include "cache/cluster/batches.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

/// One batch is on its way while the last is being stored.
constexpr unsigned kSendersPerMember = 2;
constexpr std::size_t kMaxBatch = 64;

}  // namespace

Arrival arrival_of(Message message, std::string raw, std::uint64_t size) {
  if (const auto* refusal = std::get_if<Refusal>(&message)) {
    return {.refusal = *refusal};
  }
  const auto* chunk = std::get_if<Chunk>(&message);
  const bool is_intact = chunk != nullptr && raw.size() == size && checksums_of(raw) == chunk->checksums;
  return is_intact ? Arrival{.bytes = std::move(raw)} : Arrival();
}

Arrival Batches::look(const Peer& peer, Want want) {
  Waiter me{.want = std::move(want)};
  MutexLock lock(mutex_);
  Queue& queue = queues_[peer.id];
  queue.waiting.push_back(&me);
  me.called.wait(lock, [&] { return me.is_done || (!me.is_taken && queue.senders < kSendersPerMember); });
  if (me.is_done) {
    return std::move(me.arrival);
  }

  std::erase(queue.waiting, &me);
  std::vector<Waiter*> batch{&me};
  for (; !queue.waiting.empty() && batch.size() < kMaxBatch; queue.waiting.pop_front()) {
    batch.emplace_back(queue.waiting.front())->is_taken = true;
  }
  const auto call_next = [&] {
    if (!queue.waiting.empty() && queue.senders < kSendersPerMember) {
      queue.waiting.front()->called.notify_one();
    }
  };
  ++queue.senders;
  call_next();
  lock.unlock();
  send(*peer.link, batch);
  lock.lock();
  --queue.senders;
  call_next();
  return std::move(me.arrival);
}

void Batches::send(Link& link, const std::vector<Waiter*>& batch) {
  GetChunks question{.reader = reader_};
  for (const Waiter* waiter : batch) {
    question.wants.push_back(waiter->want);
  }
  auto next = batch.begin();
  const Link::Receiver receive = [&](Message message, std::string raw) -> Result<> {
    if (next == batch.end()) {
      return fail(ErrorKind::failed, "it sends more than was asked for");
    }
    Waiter& waiter = **next++;
    finish(waiter, arrival_of(std::move(message), std::move(raw), waiter.want.size));
    return {};
  };
  if (link.is_up()) {
    std::ignore = link.call(std::move(question), receive, never_cancel);
  }
  std::for_each(next, batch.end(), [&](Waiter* waiter) { finish(*waiter, {}); });
}

void Batches::finish(Waiter& waiter, Arrival arrival) {
  const MutexLock lock(mutex_);
  waiter.arrival = std::move(arrival);
  waiter.is_done = true;
  waiter.called.notify_one();
}

}  // namespace feedline::cluster
