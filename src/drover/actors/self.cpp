#include <drover/actors/self.hpp>
#include <drover/io/log.hpp>

namespace drover {

Timer::~Timer() {
  if (self_ != nullptr) self_->cancel(id_);
}

// CAF's own handlers print on stdout, which belongs to the program, and lose an exception's text.
Self::Self(caf::actor_config& config) : caf::event_based_actor(config) {
  set_default_handler(
      [](caf::scheduled_actor*, caf::message_view& view) -> caf::result<caf::message> {
        auto& content = view.content();
        if (content.match_elements<Invoke>()) {
          content.get_mutable_as<Invoke>(0).job();
          return caf::delegated<caf::message>{};
        }
        io::log_error("an actor got a message that it does not know");
        return caf::sec::unexpected_message;
      });
  set_exception_handler([](caf::scheduled_actor*, std::exception_ptr& exception) {
    const auto error = attempt([&]() -> Done { std::rethrow_exception(exception); }).error();
    io::log_error("an actor failed: " + error.message);
    return caf::make_error(caf::sec::runtime_error, error.message);
  });
  set_error_handler([](caf::error&) {});
  set_exit_handler([this](caf::exit_msg&) { on_stop(); });
  set_down_handler([this](caf::down_msg& down) {
    if (auto entry = watched_.extract(down.source)) entry.mapped()(down.reason);
  });
}

// In CAF 0.17 only a request's timeout can be cancelled, so a timer is a request to nobody.
Timer Self::after(Duration delay, io::Job job) {
  const auto id = new_request_id(caf::message_priority::normal).response_id();
  add_multiplexed_response_handler(id, {[job = std::move(job)](const caf::error&) { job(); }});
  clock().set_request_timeout(now() + delay, this, id);
  return {this, id};
}

void Self::cancel(caf::message_id timer) {
  if (multiplexed_responses_.erase(timer) > 0) clock().cancel_request_timeout(this, timer);
}

void Self::watch(const caf::actor& other, std::function<void(const caf::error&)> on_end) {
  if (watched_.insert_or_assign(other.address(), std::move(on_end)).second) monitor(other);
}

void Self::unwatch(const caf::actor& other) {
  if (watched_.erase(other.address()) > 0) demonitor(other);
}

std::shared_ptr<const caf::actor> Self::keep(std::shared_ptr<void> object) {
  const void* key = object.get();
  kept_.emplace(key, std::move(object));
  return {new caf::actor(this), [this, key](const caf::actor* handle) {
            const std::unique_ptr<const caf::actor> owned(handle);
            tell(*handle, Invoke{[this, key] { kept_.erase(key); }});
          }};
}

void Self::on_exit() {
  watched_.clear();
  kept_.clear();
}

}  // namespace drover
