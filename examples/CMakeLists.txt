# This also builds by itself, against an installed Drover.
cmake_minimum_required(VERSION 4.4)
if(NOT TARGET drover::drover)
  project(drover_examples LANGUAGES C CXX)
  find_package(drover REQUIRED)
endif()

foreach(example hello thousand_sessions custom_actor)
  add_executable(example_${example} ${example}.cpp)
  target_link_libraries(example_${example} PRIVATE drover::drover)
  if(COMMAND drover_options)
    drover_options(example_${example})
  endif()
endforeach()
