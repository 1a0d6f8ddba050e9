#include "probe/imports.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/decoder.h"

enum {
	STUB_SIZE = 16,
	STUB_ALIGNMENT = 8,
};

// Where there is a .plt.sec, calls go there and not to .plt.
static const char *const stub_sections[] = { ".plt.sec", ".plt", ".plt.got", ".iplt" };

// These call nothing back, and throw nothing. The last two are C++'s operator delete.
static const char plain_functions[] =
	" atoi atol calloc clock_gettime free getenv getpid malloc memchr memcmp memcpy memmove"
	" memset mmap munmap pthread_mutex_lock pthread_mutex_unlock realloc sched_yield snprintf"
	" strchr strcmp strcpy strdup strlen strncmp strrchr strstr strtol strtoul time"
	" _ZdlPv _ZdlPvm ";
// The same, except that the stack is unwound if a thread is cancelled in them.
static const char waiting_functions[] =
	" accept clock_nanosleep close connect epoll_wait fclose fdatasync fflush fopen fprintf"
	" fputs fread fsync fwrite ioctl nanosleep open open64 poll pread pread64 printf"
	" pthread_cond_wait pthread_join putchar puts pwrite pwrite64 read recv select sem_wait"
	" send sleep usleep waitpid write __fprintf_chk __printf_chk ";

static const struct elf_imports *imports_of(struct target *target)
{
	if (!target->imports.names.data)
		elf_imports_read(&target->imports, &target->elf);
	return &target->imports;
}

const char *import_of_slot(struct target *target, uint64_t slot)
{
	const struct elf_import *import = slot ? elf_import_at(imports_of(target), slot) : NULL;
	return import ? import->name : NULL;
}

bool import_of_stub(struct target *target, uint64_t address, const char **name)
{
	FOR_EACH(section_name, stub_sections, ARRAY_SIZE(stub_sections)) {
		const struct elf_section *section = elf_section(&target->elf, *section_name);
		if (!section || address - section->address >= section->size)
			continue;
		AUTO(buffer_deinit) struct buffer code = { 0 };
		target_read(target, address, STUB_SIZE, &code);
		*name = import_of_slot(target,
				       decode_stub(target->machine, span_of(&code), address));
		return true;
	}
	return false;
}

uint64_t import_stub_of(struct target *target, const char *name)
{
	const struct elf_import *import = elf_import_named(imports_of(target), name);
	if (!import)
		return 0;
	FOR_EACH(section_name, stub_sections, ARRAY_SIZE(stub_sections)) {
		const struct elf_section *section = elf_section(&target->elf, *section_name);
		AUTO(buffer_deinit) struct buffer code = { 0 };
		elf_read_section(&target->elf, section, &code);
		for (size_t at = 0; at < code.size; at += STUB_ALIGNMENT)
			if (decode_stub(target->machine, span_from(span_of(&code), at),
					section->address + at) == import->slot)
				return section->address + at;
	}
	return 0;
}

const uint64_t *import_calls_of(struct target *target, const char *name, size_t *count)
{
	const struct elf_import *import = elf_import_named(imports_of(target), name);
	const struct elf_section *text = elf_section(&target->elf, ".text");
	struct import_calls *calls = &target->import_calls;
	if (import && text && import != calls->import && target->elf.machine == EM_X86_64) {
		AUTO(buffer_deinit) struct buffer code = { 0 };
		elf_read_section(&target->elf, text, &code);
		free(calls->addresses);
		*calls = (struct import_calls){ .import = import };
		// FF 15 is call *DISTANCE(%rip).
		for (size_t at = 0; at + 1 < code.size; at++)
			if (code.data[at] == 0xff && code.data[at + 1] == 0x15 &&
			    decode_instruction(target->machine, span_from(span_of(&code), at),
					       text->address + at)
					    .data == import->slot)
				*APPEND(calls->addresses, calls->count) = text->address + at;
	}
	*count = import == calls->import ? calls->count : 0;
	return calls->addresses;
}

static bool uses(struct target *target, const char *name)
{
	return elf_import_named(imports_of(target), name);
}

bool import_is_harmless(struct target *target, const char *name)
{
	// A signal's handler can run below any function, and these would let it walk or switch
	// stacks.
	if (uses(target, "swapcontext") || uses(target, "setcontext") ||
	    uses(target, "backtrace") ||
	    (uses(target, "__cxa_throw") && (uses(target, "signal") || uses(target, "sigaction"))))
		return false;
	AUTO_FREE char *word = xasprintf(" %s ", name);
	if (strstr(plain_functions, word))
		return true;
	// A library does not know whether its threads get cancelled.
	bool is_program = elf_section(&target->elf, ".interp");
	return strstr(waiting_functions, word) && is_program && !uses(target, "pthread_cancel");
}
