// SPDX-License-Identifier: GPL-2.0
/*
 * Rust cannot call C macros or inline functions, so each is wrapped in a
 * function rust_helper_NAME(), which the bindings offer as NAME(). Likewise a
 * constant RUST_CONST_HELPER_NAME becomes NAME.
 *
 * This file is also bindgen's input.
 */

#include <linux/module.h>

#include "../bindings_helper.h"

#include "backport.c"
#include "rdma.c"
#include "support.c"

#ifdef MLXRS_TRACEPOINTS
#include "trace.c"
#endif
