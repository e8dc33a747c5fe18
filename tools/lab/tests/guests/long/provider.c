// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Calls the verbs of samples/provider.rs through the uverbs file that is named,
 * since libibverbs has no library for that device.
 */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* Returns 0 or the error's number. */
#define CALL(verb, type, answer, ...) ({					\
	struct {								\
		struct ib_uverbs_cmd_hdr header;				\
		struct type body;						\
	} request = {								\
		{ verb, sizeof(request) / 4, sizeof(answer) / 4 },		\
		{ .response = (uintptr_t)&answer, __VA_ARGS__ },		\
	};									\
	write(file, &request, sizeof(request)) < 0 ? errno : 0;			\
})

static int create_cq(int file, unsigned int entries)
{
	struct ib_uverbs_create_cq_resp cq;

	return CALL(IB_USER_VERBS_CMD_CREATE_CQ, ib_uverbs_create_cq, cq,
		    .cqe = entries, .comp_channel = -1);
}

int main(int argc, char **argv)
{
	struct ib_uverbs_get_context_resp context;
	struct ib_uverbs_query_device_resp device;
	int file = open(argv[1], O_RDWR);

	if (file < 0)
		err(1, "%s", argv[1]);
	if (CALL(IB_USER_VERBS_CMD_GET_CONTEXT, ib_uverbs_get_context, context))
		err(1, "GET_CONTEXT");
	if (CALL(IB_USER_VERBS_CMD_QUERY_DEVICE, ib_uverbs_query_device, device))
		err(1, "QUERY_DEVICE");
	if (create_cq(file, device.max_cqe))
		err(1, "CREATE_CQ");
	if (create_cq(file, device.max_cqe + 1) != EINVAL)
		errx(1, "a CQ above max_cqe was not refused");
	printf("max_cqe %u\n", device.max_cqe);
	return 0;
}
