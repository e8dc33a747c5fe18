// SPDX-License-Identifier: GPL-2.0
/* What layout.c does, for the structures of the net crate. */

#include <linux/build_bug.h>
#include <linux/stddef.h>

#include "net_helper.h"
#include "net_layout_generated.h"
