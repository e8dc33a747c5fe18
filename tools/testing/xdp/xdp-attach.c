// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * xdp-attach INTERFACE ACTION [TARGET]: gives every frame one XDP action, in
 * native mode, until it is killed. ACTION is the number. A frame that is sent
 * back has its addresses swapped, and TARGET is the interface to redirect to.
 */
#include <err.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <net/if.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct bpf_insn program[32];
static unsigned int length;

static void emit(int code, int target, int source, int offset, int value)
{
	program[length++] = (struct bpf_insn){ code, target, source, offset, value };
}

static void swap_addresses(void)
{
	emit(BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(struct xdp_md, data), 0);
	emit(BPF_LDX | BPF_MEM | BPF_W, 3, 1, offsetof(struct xdp_md, data_end), 0);
	emit(BPF_ALU64 | BPF_MOV | BPF_X, 4, 2, 0, 0);
	emit(BPF_ALU64 | BPF_ADD | BPF_K, 4, 0, 0, ETH_HLEN);
	emit(BPF_JMP | BPF_JGT | BPF_X, 4, 3, 4 * ETH_ALEN / 2, 0);
	for (int at = 0; at < ETH_ALEN; at += 2) {
		emit(BPF_LDX | BPF_MEM | BPF_H, 4, 2, at, 0);
		emit(BPF_LDX | BPF_MEM | BPF_H, 5, 2, at + ETH_ALEN, 0);
		emit(BPF_STX | BPF_MEM | BPF_H, 2, 5, at, 0);
		emit(BPF_STX | BPF_MEM | BPF_H, 2, 4, at + ETH_ALEN, 0);
	}
}

int main(int argc, char **argv)
{
	union bpf_attr load = {}, link = {};
	int action = argc > 2 ? atoi(argv[2]) : 0, fd;

	if (argc != (action == XDP_REDIRECT ? 4 : 3))
		errx(2, "usage: xdp-attach INTERFACE ACTION [TARGET]");
	if (action == XDP_TX)
		swap_addresses();
	if (action == XDP_REDIRECT) {
		emit(BPF_ALU64 | BPF_MOV | BPF_K, 1, 0, 0, if_nametoindex(argv[3]));
		emit(BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, 0);
		emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect);
	} else {
		emit(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, action);
	}
	emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);

	load.prog_type = BPF_PROG_TYPE_XDP;
	load.insns = (uintptr_t)program;
	load.insn_cnt = length;
	load.license = (uintptr_t)"GPL";
	fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	if (fd < 0)
		err(1, "BPF_PROG_LOAD");

	link.link_create.prog_fd = fd;
	link.link_create.target_ifindex = if_nametoindex(argv[1]);
	link.link_create.attach_type = BPF_XDP;
	link.link_create.flags = XDP_FLAGS_DRV_MODE;
	if (syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof(link)) < 0)
		err(1, "BPF_LINK_CREATE");
	pause();
}
