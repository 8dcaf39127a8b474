#pragma once

// Drover for any C++ program. It needs no CAF header; `<drover/actors.hpp>` is for those who use
// CAF.

#include <drover/engine/engine.hpp>
