// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Stands under the names that other releases of libibverbs look for, to say why they get no provider. */

#include <stdio.h>

static __attribute__((constructor)) void explain(void)
{
	fprintf(stderr,
		"libmlxrs: built for version %d of libibverbs' private interface, and this libibverbs has another. Rebuild mlxrs-provider. The stock provider is used meanwhile.\n",
		BUILT_FOR);
}
