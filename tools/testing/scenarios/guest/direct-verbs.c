// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints the errno of one of libmlx4's direct verbs. It is built as a program that is linked to
 * libmlx4, or as a plug-in, or with -DLOADER as a program that loads the plug-in late.
 */

#include <dlfcn.h>
#include <infiniband/mlx4dv.h>
#include <stdio.h>

#ifdef LOADER
static int query(struct ibv_context *context)
{
	int (*function)(struct ibv_context *) = dlsym(dlopen("./plug-in.so", RTLD_NOW), "query");

	return function(context);
}
#else
int query(struct ibv_context *context)
{
	struct mlx4dv_context attr = {};

	return mlx4dv_query_device(context, &attr);
}
#endif

int main(void)
{
	printf("%d\n", query(ibv_open_device(ibv_get_device_list(NULL)[0])));
	return 0;
}
