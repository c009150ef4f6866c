// A user's job does not declare its mesh, so this finds it. docs/explaining.md gives the rules.

#pragma once

#include "record/run.hpp"

namespace lockstep {

/// The axis that a process group's name or a DeviceMesh's dimension stands for, as "mesh_tp" and
/// "PIPELINE_MODEL_PARALLEL_GROUP" do.
std::optional<Axis> axis_named(std::string_view name);

/// From the text of --layout, such as "tp=2,pp=4". Its `replicate` is the `dp`, or 0 if that is not given.
Mesh layout_from_text(std::string_view text);

/// Sets the mesh and each rank's place, or else Flaw::unknown_layout. The run must have its timeline.
/// `named` has, in the order of Run::ranks, the groups that each rank is in, the most telling first.
void find_mesh(Run& run, const std::vector<std::vector<ProcessGroup>>& named,
               const std::optional<Mesh>& given);

}  // namespace lockstep
