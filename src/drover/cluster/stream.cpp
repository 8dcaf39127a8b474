#include <drover/cluster/stream.hpp>

#include <algorithm>
#include <numeric>

namespace drover::cluster {

std::vector<Stream::Receipt> settle(Stream& stream, std::vector<Stream::Append> messages,
                                    const Now& now) {
  using enum Stream::Outcome;
  std::vector<Stream::Receipt> settled(messages.size());
  std::vector<std::size_t> places(messages.size());
  std::ranges::iota(places, 0);
  for (const auto deadline = now() + patience; !messages.empty();) {
    auto receipts = stream.append(messages);
    auto sent = std::exchange(messages, {});
    const auto sent_places = std::exchange(places, {});
    for (std::size_t i = 0; i < sent.size(); ++i) {
      auto& receipt = settled[sent_places[i]] = std::move(receipts[i]);
      if (receipt.outcome == refused) {
        if (const auto last = stream.last(sent[i].key); last && last->data == sent[i].data)
          receipt = {stored, last->seq};
      } else if (receipt.outcome == unknown) {
        if (now() >= deadline)
          throw Failure(ErrorCode::storage_error, "NATS stores nothing: " + receipt.reason);
        messages.push_back(std::move(sent[i]));
        places.push_back(sent_places[i]);
      }
    }
  }
  return settled;
}

std::string key_of(const SessionId& session) {
  // Anything else could be a wildcard.
  auto key = given_or_new(session).value;
  std::ranges::replace(key, '.', '~');
  return key;
}

SessionId session_of(std::string key) {
  std::ranges::replace(key, '~', '.');
  return {std::move(key)};
}

}  // namespace drover::cluster
