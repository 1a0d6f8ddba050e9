#include "probe/target.h"

#include "base/cleanup.h"
#include "base/system.h"
#include "base/text.h"
#include "symbols/binary_path.h"
#include "symbols/binary_symbols.h"
#include "symbols/build_id.h"
#include "symbols/debug_file.h"

// The kernel's name for a module that is given by name or path: "a/snd-pcm.ko" is "snd_pcm".
static char *module_name(const char *text)
{
	const char *slash = strrchr(text, '/');
	const char *file = slash ? slash + 1 : text;
	char *name = xstrndup(file, strcspn(file, "."));
	for (char *dash; (dash = strchr(name, '-'));)
		*dash = '_';
	return name;
}

static int open_binary(struct target *target, const char *name, struct failure *err)
{
	AUTO_FREE char *path = binary_find(name);
	if (!path)
		return refuse(err,
			      "no program or library is called %s, here or in any running process",
			      name);
	int result = elf_open(&target->elf, path, path, err);
	if (result == 0 && target->elf.type != ET_EXEC && target->elf.type != ET_DYN)
		return refuse(err, "%s is neither a program nor a shared library", path);
	return result;
}

// Succeeds without opening a file if none is named and none is found.
static int open_kernel_file(struct target *target, struct target_name name, bool for_dwarf,
			    struct failure *err)
{
	const char *path = name.vmlinux;
	if (name.module)
		path = strpbrk(name.module, "/.") ? name.module : NULL;
	target->btf_path =
		xstrdup(name.vmlinux && !name.module ? name.vmlinux : BTF_FOLDER "/vmlinux");
	if (!path && for_dwarf)
		debug_file_find_for_kernel(&target->elf, target->module);
	int result = path ? elf_open(&target->elf, path, path, err) : 0;
	if (!path || name.module || target->elf.fd < 0 ||
	    (result == 0 && elf_section(&target->elf, ".symtab") &&
	     elf_section(&target->elf, ".text")))
		return result;
	// The file of -k is no whole image, so it can only be BTF, which then gives the symbols
	// too.
	elf_close(&target->elf);
	if (!target_btf(target, NULL, err))
		return -EINVAL;
	btf_add_symbols(target->btf, &target->symbols);
	return 0;
}

static int add_kernel_symbols(struct target *target, const char *only_function, struct failure *err)
{
	// From Linux 6.6 on, the kernel itself refuses a name that several functions have.
	struct btf *btf = only_function && system_kernel_is_at_least(6, 6)
				  ? target_btf(target, target->module, err)
				  : NULL;
	if (!btf || btf_find_function(btf, only_function, &(struct type){ 0 }) != 1)
		return symbols_add_kallsyms(&target->symbols, target->module, err);
	struct buffer *name = APPEND(target->symbols.pools, target->symbols.pool_count);
	buffer_printf(name, "%s", only_function);
	*APPEND(target->symbols.items, target->symbols.count) = (struct symbol){
		.name = buffer_text(name), .module = target->module, .type = STT_FUNC
	};
	return 0;
}

int target_open(struct target *target, struct target_name name, struct target_needs needs,
		struct failure *err)
{
	*target = (struct target){ .is_kernel = !name.binary };
	if (target->is_kernel && name.module)
		target->module = module_name(name.module);
	int result = name.binary ? open_binary(target, name.binary, err)
				 : open_kernel_file(target, name, needs.types, err);
	if (result < 0)
		return result;
	if (!target->elf.path) {
		target->machine = machine_of_this_program();
		return target->btf ? 0 : add_kernel_symbols(target, needs.only_function, err);
	}
	target->machine = machine_find(target->elf.machine, target->elf.is_64);
	target->build_id =
		target->is_kernel ? elf_build_id(&target->elf) : build_id_or_checksum(&target->elf);
	if (!elf_section(&target->elf, ".debug_info"))
		debug_file_find(&target->debug_elf, &target->elf);

	// A module's sections all start at 0, until libdw has laid them out.
	if (target->elf.type == ET_REL && target_debug(target)) {
		debug_info_add_symbols(target->debug, &target->symbols);
		return 0;
	}
	if (binary_symbols_add(&target->symbols, &target->elf, &target->debug_elf, err) < 0)
		target->why_symbols_lack = xstrdup(err->message);
	return 0;
}

void target_close(struct target *target)
{
	debug_info_close(target->debug);
	symbols_deinit(&target->symbols);
	elf_close(&target->elf);
	elf_close(&target->debug_elf);
	elf_imports_deinit(&target->imports);
	free(target->import_calls.addresses);
	btf_close(target->module_btf);
	btf_close(target->btf);
	free(target->btf_path);
	free(target->btf_module);
	free(target->why_symbols_lack);
	free(target->module);
	free(target->build_id);
	*target = (struct target){ 0 };
}

const char *target_title(const struct target *target)
{
	if (target->elf.path)
		return target->elf.path;
	if (!text_after(target->btf_path, BTF_FOLDER))
		return target->btf_path;
	return target->module ? target->module : "the kernel";
}

bool target_read(const struct target *target, uint64_t address, uint64_t size, struct buffer *out)
{
	uint64_t offset;
	out->size = 0;
	return elf_offset_of(&target->elf, address, &offset) &&
	       elf_read(&target->elf, offset, size, out);
}

struct btf *target_btf(struct target *target, const char *module, struct failure *err)
{
	if (!target->btf && btf_open(&target->btf, target->btf_path, NULL, err) < 0)
		return NULL;
	if (!module)
		return target->btf;
	if (!target->module_btf || !text_equal(module, target->btf_module)) {
		btf_close(TAKE_PTR(target->module_btf));
		free(target->btf_module);
		target->btf_module = xstrdup(module);
		AUTO_FREE char *path = xasprintf(BTF_FOLDER "/%s", module);
		btf_open(&target->module_btf, path, target->btf, err);
	}
	return target->module_btf;
}

struct debug_info *target_debug(struct target *target)
{
	if (target->has_tried_debug)
		return target->debug;
	target->has_tried_debug = true;
	if (!target->elf.path)
		failure_set(&target->why_no_debug, 0,
			    "no file with this kernel's DWARF was found; name it with -k VMLINUX "
			    "or -m MODULE.ko");
	else if (!target->debug_elf.path && !debug_file_has_dwarf(&target->elf))
		failure_set(&target->why_no_debug, 0,
			    "%s has no DWARF, and no debug file of the same build was found; build "
			    "it with -g, or use $arg1 and the like",
			    target->elf.path);
	else
		debug_info_open(&target->debug, &target->elf,
				target->debug_elf.path ? &target->debug_elf : NULL,
				&target->why_no_debug);
	return target->debug;
}
