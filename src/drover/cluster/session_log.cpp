#include <drover/cluster/lease.hpp>
#include <drover/cluster/session_log.hpp>
#include <drover/cluster/wire.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::cluster {
namespace {

/// One message of a record. This is the stored format, with `io::Write` and `Title`.
struct Part {
  std::uint64_t earlier = 0;  ///< The session's message before it; 0 for its first.
  std::size_t place = 0;
  std::size_t count = 0;  ///< 0 marks the session as destroyed.
  Title title{};
  Event::Time time{};
  std::string bytes{};
};

Head head_at(std::uint64_t seq, const Part& part) {
  return {seq, part.count > 0, part.title, part.time};
}

}  // namespace

std::vector<std::optional<Head>> SessionLog::append(const std::vector<Record>& records) {
  const auto time = wall_time();
  std::vector<std::optional<Head>> heads;
  std::vector<std::string> bodies;
  for (const auto& record : records) {
    heads.emplace_back(record.behind);
    bodies.push_back(encode(record.writes));
  }
  const auto size = records_.max_bytes() / 2;
  for (std::size_t place = 0;; ++place) {
    std::vector<Stream::Append> parts;
    std::vector<std::size_t> whose;
    for (std::size_t i = 0; i < records.size(); ++i) {
      const auto count = (bodies[i].size() + size - 1) / size;
      const auto& head = heads[i];
      if (!head || place >= count) continue;
      whose.push_back(i);
      parts.push_back({key_of(records[i].session),
                       encode(Part{head->exists ? head->seq : 0, place, count, records[i].title,
                                   time, bodies[i].substr(place * size, size)}),
                       head->seq});
    }
    if (parts.empty()) return heads;
    for (const auto& [i, receipt] :
         std::views::zip(whose, settle(records_, std::move(parts), now_))) {
      heads[i].reset();
      if (receipt.outcome == Stream::Outcome::stored)
        heads[i] = {receipt.seq, true, records[i].title, time};
    }
  }
}

Head SessionLog::head(const SessionId& session) {
  const auto last = records_.last(key_of(session));
  return last ? head_at(last->seq, decode<Part>(last->data)) : Head{};
}

std::string SessionLog::owner(const Head& head) {
  return holds_lease(leases_, head.title.worker) ? head.title.worker : "";
}

std::optional<Head> SessionLog::claim(const SessionId& session, const Head& seen,
                                      const Title& title) {
  if (!owner(seen).empty()) return std::nullopt;
  return append({{session, seen, title}}).front();
}

SessionLog::Reading SessionLog::read(const SessionId& session, std::uint64_t after) {
  auto message = records_.last(key_of(session));
  if (!message) return {};
  std::vector<std::pair<std::uint64_t, Part>> chain{{message->seq, decode<Part>(message->data)}};
  Reading reading{head_at(message->seq, chain.front().second), {}, after};
  if (!reading.head.exists || message->seq == after) return reading;
  for (std::uint64_t seq = 0; (seq = chain.back().second.earlier) != after && seq != 0;) {
    message = records_.at(seq);
    if (!message && !head(session).exists) return {};
    if (!message) {
      throw Failure(ErrorCode::history_lost,
                    fmt::format("NATS no longer has all of session `{}`", session.value));
    }
    chain.emplace_back(seq, decode<Part>(message->data));
  }
  if (chain.back().second.earlier == 0) {
    reading.begun = chain.back().second.time;
    reading.through = 0;
  }
  std::string body;
  for (const auto& [seq, part] : chain | std::views::reverse) {
    // What is left of a record whose writer died goes here.
    if (part.place == 0) body.clear();
    body += part.bytes;
    if (part.place + 1 < part.count) continue;
    reading.writes.append_range(decode<std::vector<io::Write>>(body) | std::views::as_rvalue);
    reading.through = seq;
  }
  return reading;
}

bool SessionLog::destroy(const SessionId& session, const Head& seen) {
  const auto key = key_of(session);
  const auto mark = settle(records_, {{key, encode(Part{.earlier = seen.seq}), seen.seq}}, now_);
  if (mark.front().outcome != Stream::Outcome::stored) return false;
  // The mark goes last, so that no part of the session is ever taken for all of it.
  records_.erase(key, mark.front().seq);
  records_.erase(key, mark.front().seq + 1);
  return true;
}

std::vector<SessionId> SessionLog::sessions() {
  auto all = records_.keys({}) | std::views::transform(session_of) | std::ranges::to<std::vector>();
  std::ranges::sort(all);
  return all;
}

std::size_t SessionLog::prune(Event::Time time,
                              const std::function<bool(const SessionId&)>& may_go) {
  std::size_t count = 0;
  for (const auto& session : sessions()) {
    const auto seen = head(session);
    if (seen.time < time && owner(seen).empty() && may_go(session) && destroy(session, seen))
      count += seen.exists ? 1 : 0;
  }
  return count;
}

}  // namespace drover::cluster
