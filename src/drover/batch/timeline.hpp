#pragma once

#include <drover/batch/html.hpp>

namespace drover::batch {

/// When each attempt ran. The time between a batch's runs is left out.
class Timeline {
 public:
  struct Span {
    std::int64_t start = 0;  ///< In milliseconds.
    std::int64_t length = 0;
    std::size_t task = 0;    ///< Its place on the page.
    std::string_view state;  ///< A class of the page's style.
    std::string label;
    std::size_t lane = 0;
  };

  explicit Timeline(std::vector<Span> spans);

  std::int64_t length() const { return length_; }
  std::size_t lanes() const { return lanes_; }
  Html draw() const;

 private:
  std::vector<Span> spans_;
  std::vector<std::int64_t> gaps_;
  std::int64_t length_ = 0;
  std::size_t lanes_ = 0;
};

}  // namespace drover::batch
