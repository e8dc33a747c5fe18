// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Usage: next-kernel PCI_ADDRESS BAR0_ADDRESS
 *
 * Starts, by kexec, a few instructions that begin as mlx4 and ib_mthca do: they
 * turn the adapter's bus mastering on, and then reset it. They say so on the
 * serial console, and halt.
 */

#include <err.h>
#include <linux/kexec.h>
#include <linux/reboot.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD_ADDRESS 0x1000000
#define RESET_REGISTER 0xf0010
#define PRESENT_WRITABLE 0x3
#define HUGE_PAGE 0x80

/* kexec maps only RAM, so these tables map all of the first 4 GiB. */
static struct image {
	char code[4096];
	uint64_t level5[512], level4[512], level3[512], level2[4][512];
} image;

extern const char start[], config_address[], reset_address[], end[];
asm(".pushsection .rodata\n"
    "start:\n"
    /* The top table is the first after the code with five levels, and else the second. */
    "	lea start+4096(%rip), %rbx\n"
    "	mov %cr4, %rax\n"
    "	bt $12, %eax\n"
    "	jc 1f\n"
    "	add $4096, %rbx\n"
    "1:	mov %rbx, %cr3\n"
    /* Memory space and bus mastering, in the Command register. */
    "	mov config_address(%rip), %eax\n"
    "	mov $0xcf8, %dx\n"
    "	out %eax, %dx\n"
    "	mov $0xcfc, %dx\n"
    "	mov $6, %ax\n"
    "	out %ax, %dx\n"
    /* The read makes sure that the reset has arrived. */
    "	mov reset_address(%rip), %ebx\n"
    "	movl $0x01000000, (%rbx)\n"
    "	in %dx, %ax\n"
    "	lea message(%rip), %rsi\n"
    "	mov $end - message, %ecx\n"
    "	mov $0x3f8, %dx\n"
    "	rep outsb\n"
    "2:	hlt\n"
    "	jmp 2b\n"
    "config_address: .long 0\n"
    "reset_address: .long 0\n"
    "message: .ascii \"next-kernel: the adapter has been reset\\n\"\n"
    "end:\n"
    ".popsection\n");

static uint64_t link_to(const void *table)
{
	return (LOAD_ADDRESS + ((const char *)table - image.code)) | PRESENT_WRITABLE;
}

static void patch(const char *label, uint32_t value)
{
	memcpy(image.code + (label - start), &value, sizeof(value));
}

int main(int argc, char **argv)
{
	struct kexec_segment segment = {
		.buf = &image,
		.bufsz = sizeof(image),
		.mem = (void *)LOAD_ADDRESS,
		.memsz = sizeof(image),
	};
	unsigned int bus, device, function;
	uint64_t bar;

	if (argc != 3 || sscanf(argv[1], "0000:%x:%x.%x", &bus, &device, &function) != 3)
		errx(2, "usage: next-kernel PCI_ADDRESS BAR0_ADDRESS");
	bar = strtoull(argv[2], NULL, 0);
	if (!bar || bar >> 32)
		errx(2, "BAR 0 must lie below 4 GiB");

	memcpy(image.code, start, end - start);
	patch(config_address, 1u << 31 | bus << 16 | device << 11 | function << 8 | 4);
	patch(reset_address, bar + RESET_REGISTER);
	image.level5[0] = link_to(image.level4);
	image.level4[0] = link_to(image.level3);
	for (uint64_t gib = 0; gib < 4; gib++) {
		image.level3[gib] = link_to(image.level2[gib]);
		for (uint64_t page = 0; page < 512; page++)
			image.level2[gib][page] = gib << 30 | page << 21 | HUGE_PAGE | PRESENT_WRITABLE;
	}

	if (syscall(SYS_kexec_load, LOAD_ADDRESS, 1, &segment, KEXEC_ARCH_DEFAULT))
		err(1, "kexec_load");
	reboot(LINUX_REBOOT_CMD_KEXEC);
	err(1, "reboot");
}
