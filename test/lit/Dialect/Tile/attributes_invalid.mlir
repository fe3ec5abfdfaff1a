// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_scope() attributes {a = #tile.scope<other>}

// -----

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_combiner() attributes {a = #tile.combiner<other>}

// -----

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_order() attributes {a = #tile.order<other>}

// -----

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_policy() attributes {a = #tile.policy<other>}

// -----

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_shuffle() attributes {a = #tile.shuffle<other>}

// -----

// expected-error @+2 {{failed to parse}}
// expected-error @below {{to be one of}}
func.func private @unknown_queue() attributes {a = #tile.queue<other>}

// -----

// expected-error @below {{invalid padded extent 0}}
func.func private @empty_extent() attributes {a = #tile.distributed<padded = [0], threads = [], registers = []>}

// -----

// expected-error @below {{invalid padded extent 4294967296}}
func.func private @size_overflows() attributes {a = #tile.distributed<padded = [4294967296, 4294967296], threads = [], registers = []>}

// -----

// expected-error @below {{invalid digit 0:1}}
func.func private @zero_radix() attributes {a = #tile.distributed<padded = [4], threads = [0:1], registers = [4:1]>}

// -----

// expected-error @below {{invalid digit 2:0}}
func.func private @replicated_register() attributes {a = #tile.distributed<padded = [4], threads = [4:1], registers = [2:0]>}

// -----

// expected-error @below {{digit 4:2 must have stride 4}}
func.func private @position_held_twice() attributes {a = #tile.distributed<padded = [16], threads = [4:1], registers = [4:2]>}

// -----

// expected-error @below {{digit 4:8 must have stride 4}}
func.func private @position_skipped() attributes {a = #tile.distributed<padded = [32], threads = [4:1], registers = [4:8]>}

// -----

// expected-error @below {{the digits cover 24 positions, but the padded shape has 32}}
func.func private @too_few_positions() attributes {a = #tile.distributed<padded = [4, 8], threads = [8:1], registers = [3:8]>}

// -----

// expected-error @below {{the digits cover 40 positions, but the padded shape has 32}}
func.func private @too_many_positions() attributes {a = #tile.distributed<padded = [4, 8], threads = [8:1], registers = [5:8]>}

// -----

// expected-error @below {{the digits cover too many positions}}
func.func private @positions_overflow() attributes {a = #tile.distributed<padded = [4], threads = [4294967296:1], registers = [4294967296:4294967296]>}

// -----

// expected-error @below {{panels are 16, 32, 64 or 128 bytes wide, not 48}}
func.func private @panel_width() attributes {a = #tile.swizzled<bytes = 48>}

// -----

// expected-error @below {{this IR has format version 2 : i64, but this build reads versions 1 to 1}}
module attributes {tile.version = 2} {}

// -----

// expected-error @below {{tile.target must be a string}}
module attributes {tile.target = 90} {}

// -----

// expected-error @below {{tile.outputs must list argument numbers}}
func.func private @output_out_of_range(!tile.ptr) attributes {tile.outputs = [1]}

// -----

// expected-error @below {{requires attribute 'function_type'}}
"func.func"() <{sym_name = "outputs_without_a_type"}> ({}) {tile.outputs = [0]} : () -> ()

// -----

// expected-error @below {{tile.outputs must list argument numbers}}
func.func private @negative_output(!tile.ptr) attributes {tile.outputs = array<i64: -1>}

// -----

// expected-error @below {{tile.name of argument 0 must be a string}}
func.func private @name(i32 {tile.name = 3})

// -----

// expected-error @below {{tile.multiple of argument 1 must be a positive integer}}
func.func private @multiple(i32, i32 {tile.multiple = 0})

// -----

// expected-error @below {{tile.overlap_set of argument 0 must be a non-negative integer on a pointer}}
func.func private @negative_overlap_set(!tile.ptr {tile.overlap_set = -1})

// -----

// expected-error @below {{tile.overlap_set of argument 1 must be a non-negative integer on a pointer}}
func.func private @integer_overlap_set(!tile.ptr {tile.overlap_set = 0}, i32 {tile.overlap_set = 0})

// -----

// expected-error @below {{must be scalar or symbol}}
func.func private @integer_tensor(i32 {tile.kind = "tensor"})

// -----

// expected-error @below {{must be tensor or pointer}}
func.func private @pointer_symbol(!tile.ptr {tile.kind = "symbol"})
