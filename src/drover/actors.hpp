#pragma once

// Drover for users of CAF: the engine in your actor system, and your actors in its sessions.

#include <drover/engine/actor_engine.hpp>
#include <drover/engine/engine.hpp>
#include <drover/engine/loop_scheduler.hpp>
