#include <drover/io/sender.hpp>

#include <sys/socket.h>

#include <utility>

namespace drover::io {
namespace {

/// Fewer are not worth waking a thread.
constexpr std::size_t least_to_hand_over = 8;

}  // namespace

void Sender::send(int socket, std::string_view bytes, Then then) {
  if (gathered_.empty()) loop_.post([this] { dispatch(); });
  gathered_.push_back({socket, bytes, std::move(then)});
}

void Sender::dispatch() {
  auto parcels = std::exchange(gathered_, {});
  const auto write = [](std::vector<Parcel>& all) {
    for (auto& parcel : all) {
      const auto sent = ::send(parcel.socket, parcel.bytes.data(), parcel.bytes.size(),
                               MSG_DONTWAIT | MSG_NOSIGNAL);
      parcel.sent = sent > 0 ? static_cast<std::size_t>(sent) : 0;
    }
  };
  const auto report = [](const std::vector<Parcel>& all) {
    for (const auto& parcel : all) parcel.then(parcel.sent);
  };
  if (!thread_ || parcels.size() < least_to_hand_over) return write(parcels), report(parcels);
  thread_->post([&loop = loop_, write, report, away = std::move(parcels)]() mutable {
    write(away);
    loop.post([report, back = std::move(away)] { report(back); });
  });
}

}  // namespace drover::io
