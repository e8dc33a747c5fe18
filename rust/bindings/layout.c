// SPDX-License-Identifier: GPL-2.0
/*
 * bindgen asserts that rustc lays each structure out as libclang does. This
 * file asserts the same figures against the compiler and the flags that the
 * kernel is built with.
 */

#include <linux/build_bug.h>
#include <linux/stddef.h>

#include "bindings_helper.h"
#include "layout_generated.h"
