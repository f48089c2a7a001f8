#pragma once

#include <vector>

#include "core/base/bytes.h"
#include "core/events/target.h"

// Sites, events and outcomes as bytes: what a trace stores, and what a live program's probe sends.
// docs/traces.md gives the layout. Every take_ function throws Error for bytes that make no sense.
namespace detcheck {

void put_site(ByteWriter& out, const Site& site);
const Site* take_site(ByteReader& in);

// Sites are numbered from 1 in the order they were put; 0 is none.
void put_event(ByteWriter& out, const Event& event, uint32_t site);
// Overwrites `event`, and reuses its memory.
void take_event(ByteReader& in, const std::vector<const Site*>& sites, Event& event);

// Without the program's output, which may hold anything.
void put_outcome(ByteWriter& out, const Outcome& outcome);
Outcome take_outcome(ByteReader& in);

}  // namespace detcheck
