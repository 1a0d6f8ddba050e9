// A plugin for QEMU's user-mode emulators that counts the program's instructions. Its one argument
// is count=FILE. The file's first 8 bytes hold the count so far, in the host's byte order.
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

// Debian installs no header for plugins. A block is a run of instructions without a jump.
struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*call)(unsigned, size_t),
					  int flags, size_t argument);
size_t qemu_plugin_tb_n_insns(const struct block *block);
int qemu_plugin_install(uint64_t id, const void *information, int argc, char **argv);

#ifndef INTERFACE_VERSION
#define INTERFACE_VERSION 1
#endif
int qemu_plugin_version = INTERFACE_VERSION;

static _Atomic uint64_t *count;

static void on_executed(unsigned cpu, size_t instructions)
{
	(void)cpu;
	*count += instructions;
}

static void on_translated(uint64_t id, struct block *block)
{
	(void)id;
	qemu_plugin_register_vcpu_tb_exec_cb(block, on_executed, 0, qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t id, const void *information, int argc, char **argv)
{
	(void)information;
	int fd = argc == 1 ? open(argv[0] + strlen("count="), O_RDWR) : -1;
	count = mmap(NULL, sizeof(*count), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (count == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translated);
	return 0;
}
