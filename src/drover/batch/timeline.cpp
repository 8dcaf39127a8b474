#include <drover/batch/figures.hpp>
#include <drover/batch/timeline.hpp>

#include <algorithm>
#include <queue>

namespace drover::batch {
namespace {

constexpr std::int64_t least_gap = 100;
constexpr std::int64_t rounding = 2;
constexpr std::size_t lane_pixels = 14;
constexpr std::size_t max_pixels = 280;
constexpr int axis_steps = 4;

template <class T>
using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

}  // namespace

Timeline::Timeline(std::vector<Span> spans) : spans_(std::move(spans)) {
  std::ranges::sort(spans_, {}, &Span::start);
  auto left_out = spans_.empty() ? 0 : spans_.front().start;
  LeastFirst<std::pair<std::int64_t, std::size_t>> busy;
  LeastFirst<std::size_t> free;
  for (auto& span : spans_) {
    if (const auto gap = span.start - left_out - length_; gap > least_gap) {
      left_out += gap;
      gaps_.push_back(length_);
    }
    span.start -= left_out;
    for (; !busy.empty() && busy.top().first <= span.start + rounding; busy.pop())
      free.push(busy.top().second);
    if (free.empty()) free.push(lanes_++);
    span.lane = free.top();
    free.pop();
    busy.emplace(span.start + span.length, span.lane);
    length_ = std::max(length_, span.start + span.length);
  }
}

Html Timeline::draw() const {
  if (length_ == 0) return {};
  auto out =
      html(R"(<section class="card"><h2>Timeline{}</h2>)"
           R"(<svg role="img" aria-label="When each task ran" viewBox="0 0 {} {}" )"
           R"(preserveAspectRatio="none" height="{}">)",
           Html{gaps_.empty() ? "" : " <small>dashes mark where the batch was run again</small>"},
           length_, lanes_, std::min(lanes_ * lane_pixels, max_pixels));
  for (const auto& span : spans_) {
    // A little shorter, so that neighbours stay apart.
    const auto length = static_cast<double>(std::max<std::int64_t>(span.length, 1));
    const auto width = length - std::min(length / 5, static_cast<double>(length_) / 600);
    out += html(R"(<rect class="{}" data-n="{}" x="{}" y="{}.1" width="{:.1f}" height=".8">)"
                "<title>{}</title></rect>",
                span.state, span.task, span.start, span.lane, width, span.label);
  }
  for (const auto at : gaps_) out += html(R"(<line x1="{0}" x2="{0}" y2="{1}"/>)", at, lanes_);
  out += html(R"(</svg><div class="axis">)");
  for (int step = 0; step <= axis_steps; ++step)
    out += html("<span>{}</span>",
                short_time(Seconds(std::chrono::milliseconds(length_)) * step / axis_steps));
  return out += html("</div></section>\n");
}

}  // namespace drover::batch
