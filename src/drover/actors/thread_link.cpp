#include <drover/actors/thread_link.hpp>
#include <drover/codex/requests.hpp>

namespace drover {

ThreadLink::ThreadLink(Self& self, SessionHandle session,
                       std::function<void(OpenedThread)> on_opened)
    : self_(self), session_(std::move(session)), on_opened_(std::move(on_opened)) {}

void ThreadLink::open(OpenThread request) {
  state_ = State::opening;
  self_.ask(session_->thread, std::move(request),
            [this](Result<OpenedThread> opened) { on_reply(std::move(opened)); });
}

void ThreadLink::on_reply(Result<OpenedThread> opened) {
  state_ = State::open;
  if (std::exchange(unwanted_, false)) {
    if (opened.ok() && opened.value().notice) publish(*session_, {}, *opened.value().notice);
    return release();
  }
  if (!opened.ok()) {
    failure_ = opened.error();
    return release(*failure_);
  }
  // Not before: a launcher that is out of reach leaves it unknown, whatever is tried meanwhile.
  unconfirmed_ = false;
  thread_ = opened.value().id;
  is_blank_ = opened.value().is_blank;
  on_opened_(std::move(opened.value()));
}

void ThreadLink::release(const Error& reason) {
  if (state_ == State::closed || state_ == State::releasing) return;
  if (state_ == State::opening) {
    if (!std::exchange(unwanted_, true)) tell(session_->process, DropLease{reason});
    return;
  }
  state_ = State::releasing;
  if (!std::exchange(is_blank_, false)) return tell(session_->process, DropLease{reason});
  self_.ask(session_->rpc, Call{codex::inject_items(thread_, {codex::neutral_item()})},
            [this, reason](const auto&) {
              if (state_ == State::releasing) tell(session_->process, DropLease{reason});
            });
}

bool ThreadLink::on_lost(const LeaseLost& lost) {
  // An opening hears of it by its own reply.
  if (state_ == State::closed || state_ == State::opening) return false;
  state_ = State::closed;
  thread_.clear();
  is_blank_ = false;
  unconfirmed_ |= lost.unconfirmed;
  return true;
}

}  // namespace drover
