//===- TileOps.td - Operations of the tile dialect -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_TILE_OPS
#define TILEC_TILE_OPS

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "Tile/TileAttrs.td"

// Ops that order threads, or talk to the host, read and write this resource. It
// keeps them alive and in order without claiming that they touch a buffer.
def Tile_Control : Resource<"::tilec::tile::ControlResource">;
def Tile_Ordered
    : MemoryEffects<[MemRead<Tile_Control>, MemWrite<Tile_Control>]>;

include "Tile/AssumeOps.td"
include "Tile/BufferOps.td"
include "Tile/ExternOps.td"
include "Tile/LaunchOps.td"
include "Tile/LayoutOps.td"
include "Tile/MathOps.td"
include "Tile/PartitionOps.td"
include "Tile/ProgramOps.td"
include "Tile/GroupOps.td"
include "Tile/ScheduleOps.td"
include "Tile/LoadOps.td"
include "Tile/SchedulerOps.td"
include "Tile/WarpOps.td"

#endif // TILEC_TILE_OPS
