#include "stacks/code_files.h"

#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/string_table.h"
#include "base/text.h"
#include "stacks/library_rules.h"
#include "symbols/binary_symbols.h"
#include "symbols/debug_file.h"
#include "symbols/elf_fields.h"
#include "symbols/go_table.h"

enum {
	MAX_OPEN_FILES = 128,
	MAX_SITES = 1 << 18, // of one file; then they are forgotten
	// A program's first instructions, and the dynamic linker's, often have no rules.
	START_CODE_SIZE = 128,
	FILE_BYTES = 512, // are charged for each file, besides its contents
};

struct known_site {
	const char *name;
	size_t rule; // its number in `rules`
};

struct file_contents {
	struct elf_file elf; // its descriptor is closed between passes
	struct frame_table frames;
	struct go_table go;
	struct function_names names;
	struct string_table rules;
	struct map site_numbers; // from twice the address, plus 1 for a return, to an index plus 1
	struct known_site *sites;
	size_t site_count;
};

static void begin_parsing(const struct code_files *files, const struct code_file *file)
{
	*files->parsed = file->identity;
	alarm(CODE_FILES_PARSE_TIMEOUT_S);
}

static void end_parsing(const struct code_files *files)
{
	alarm(0);
	*files->parsed = (struct file_identity){ 0 };
}

static struct file_identity identity_of(const struct stat *status)
{
	return (struct file_identity){ status->st_dev, status->st_ino,
				       (uint64_t)status->st_ctim.tv_sec * NS_PER_S +
					       (uint64_t)status->st_ctim.tv_nsec };
}

static bool is_same(struct file_identity a, struct file_identity b)
{
	return a.device == b.device && a.inode == b.inode && a.change_ns == b.change_ns;
}

static uint64_t key_of(struct file_identity identity)
{
	return hash_mix(hash_mix(identity.device, identity.inode), identity.change_ns);
}

static void forget_sites(struct file_contents *contents)
{
	map_deinit(&contents->site_numbers);
	string_table_deinit(&contents->rules);
	free(TAKE_PTR(contents->sites));
	contents->site_count = 0;
}

static void drop_contents(struct code_file *file)
{
	AUTO_FREE struct file_contents *contents = TAKE_PTR(file->contents);
	if (!contents)
		return;
	forget_sites(contents);
	elf_close(&contents->elf);
	frame_table_deinit(&contents->frames);
	go_table_deinit(&contents->go);
	function_names_deinit(&contents->names);
}

static void destroy_file(struct code_files *files, struct code_file *file)
{
	if (map_get_pointer(&files->by_identity, key_of(file->identity)) == file)
		map_remove(&files->by_identity, key_of(file->identity));
	drop_contents(file);
	free(file->path);
	free(file->code);
	buffer_deinit(&file->build_id);
	free(file);
}

void code_files_deinit(struct code_files *files)
{
	FOR_EACH(file, files->items, files->count)
		destroy_file(files, *file);
	free(files->items);
	map_deinit(&files->by_identity);
}

static bool is_open(const struct code_file *file)
{
	return file->contents && file->contents->elf.fd >= 0;
}

// Closes all files if more than `allowed` are open. The vDSO stays, since it cannot be opened
// again.
static void close_files(const struct code_files *files, size_t allowed)
{
	size_t count = 0;
	FOR_EACH(file, files->items, files->count)
		count += is_open(*file);
	if (count <= allowed)
		return;
	FOR_EACH(file, files->items, files->count)
		if (is_open(*file) && *file != files->vdso)
			close_fd(&(*file)->contents->elf.fd);
}

// False if it is another file by now.
static bool open_elf(const struct code_file *file, const char *where, struct elf_file *elf)
{
	struct stat status;
	return elf_open(elf, where, where, &(struct failure){ 0 }) == 0 &&
	       fstat(elf->fd, &status) == 0 && is_same(identity_of(&status), file->identity);
}

static void read_contents(struct file_contents *contents)
{
	const struct elf_file *elf = &contents->elf;
	AUTO(elf_close) struct elf_file debug_elf = { 0 };
	if (!elf_section(elf, ".symtab"))
		debug_file_find(&debug_elf, elf);
	function_names_load(&contents->names, elf, &debug_elf);
	frame_table_read(&contents->frames, elf);
	go_table_read(&contents->go, elf);
}

static void open_contents(struct code_files *files, struct code_file *file, const char *where)
{
	close_files(files, MAX_OPEN_FILES);
	AUTO(elf_close) struct elf_file elf = { 0 };
	begin_parsing(files, file);
	if (open_elf(file, where, &elf)) {
		bool is_new = !file->contents;
		if (is_new)
			file->contents = xcalloc(1, sizeof(*file->contents));
		// The two are swapped, so that the earlier one is freed on return.
		struct elf_file closed = file->contents->elf;
		file->contents->elf = elf;
		elf = closed;
		if (is_new)
			read_contents(file->contents);
	}
	end_parsing(files);
}

static void read_build_id_and_segments(struct code_file *file, const struct elf_file *elf)
{
	AUTO_FREE char *hex = elf_build_id(elf);
	for (const char *at = or_empty(hex); *at; at += 2)
		buffer_append(&file->build_id,
			      &(uint8_t){ (uint8_t)strtoul((char[]){ at[0], at[1], 0 }, NULL, 16) },
			      1);
	FOR_EACH(segment, elf->segments, elf->segment_count)
		if (segment->type == PT_LOAD && segment->flags & PF_X)
			*APPEND(file->code, file->code_count) = *segment;
}

struct code_file *code_files_open(struct code_files *files, const char *where, const char *path)
{
	struct stat status;
	bool exists = where && stat(where, &status) == 0;
	struct file_identity identity = exists ? identity_of(&status) : (struct file_identity){ 0 };
	struct code_file *file = map_get_pointer(&files->by_identity, key_of(identity));
	if (exists && file && is_same(file->identity, identity))
		return code_file_share(file);

	file = *APPEND(files->items, files->count) = xmalloc(sizeof(*file));
	*file = (struct code_file){ .id = ++files->last_id,
				    .path = xstrdup(path),
				    .identity = identity,
				    .users = 1,
				    .used_ns = files->now_ns };
	if (!exists)
		return file;
	map_set(&files->by_identity, key_of(identity), (uintptr_t)file);
	FOR_EACH(banned, files->banned, files->banned_count)
		if (is_same(*banned, identity))
			return file;
	open_contents(files, file, where);
	if (file->contents)
		read_build_id_and_segments(file, &file->contents->elf);
	return file;
}

// All processes of our word size have the vDSO that we have. It ends with its section headers.
struct code_file *code_files_open_vdso(struct code_files *files)
{
	if (files->vdso)
		return code_file_share(files->vdso);
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	const uint8_t *image = (const uint8_t *)getauxval(AT_SYSINFO_EHDR);
	const struct elf_file *elf =
		&(struct elf_file){ .is_64 = sizeof(long) == 8, .big_endian = HOST_IS_BIG_ENDIAN };
	AUTO_CLOSE int fd = (int)syscall(SYS_memfd_create, "vdso", 0);
	AUTO_FREE char *where = NULL;
	if (image && fd >= 0 &&
	    fd_write_all(fd, image,
			 (size_t)(ELF_GET(image, Ehdr, e_shoff) +
				  ELF_GET(image, Ehdr, e_shnum) * ELF_SIZE(Shdr))) == 0)
		where = xasprintf("/proc/self/fd/%d", fd);
	files->vdso = code_files_open(files, where, "[vdso]");
	return code_file_share(files->vdso);
}

// Go saves the link register at the bottom of a frame, unless the function has none.
static void make_go_rule(struct go_frame frame, struct rule *rule)
{
	*rule = (struct rule){ .kind = frame.is_outermost ? RULE_OUTERMOST : RULE_CALL };
	if (frame.is_outermost || frame.switches_stack)
		return;
	int32_t size = (int32_t)(frame.size & INT32_MAX >> 1);
	if (REGISTER_LINK < 0 || !size) {
		rule_make_for_leaf(rule, size);
	} else {
		rule_set(rule, REGISTER_PC, rule_add_load(rule, REGISTER_SP, 0), 0);
		rule_set(rule, REGISTER_SP, REGISTER_SP, size);
	}
}

// Whether code without a rule is likely to be a program's entry, or where a new thread begins.
static bool starts_thread(const struct elf_file *elf, uint64_t address, const char *name)
{
	uint64_t entry = elf->machine == EM_ARM ? elf->entry & ~UINT64_C(1) : elf->entry;
	name = or_empty(name) + strspn(or_empty(name), "_");
	return (entry && address - entry < START_CODE_SIZE && (!*name || strstr(name, "start"))) ||
	       text_equal(name, "clone") || text_equal(name, "clone3");
}

static void add_site(struct file_contents *contents, uint64_t address, bool is_return)
{
	const char *name = function_names_at(&contents->names, address);
	struct go_frame frame;
	struct rule rule;
	if (go_table_frame(&contents->go, address, &frame))
		make_go_rule(frame, &rule);
	else
		library_rules_find(&contents->elf, &contents->frames, address, is_return, &rule);
	if (rule.kind == RULE_NONE && starts_thread(&contents->elf, address, name))
		rule.kind = RULE_OUTERMOST;
	if (contents->site_count == MAX_SITES)
		forget_sites(contents);
	*APPEND(contents->sites, contents->site_count) = (struct known_site){
		name, string_table_add(&contents->rules, (struct span){ &rule, rule_size(&rule) })
	};
	map_set(&contents->site_numbers, 2 * address + is_return, contents->site_count);
}

static const struct rule no_rule;

bool code_file_recall(struct code_files *files, struct code_file *file, uint64_t address,
		      bool is_return, struct code_site *site)
{
	struct file_contents *contents = file->contents;
	*site = (struct code_site){ .rule = &no_rule };
	file->used_ns = files->now_ns;
	if (!contents)
		return !file->code_count;
	size_t number = (size_t)map_get(&contents->site_numbers, 2 * address + is_return);
	if (!number && !is_open(file))
		return false;
	if (!number) {
		begin_parsing(files, file);
		add_site(contents, address, is_return);
		end_parsing(files);
		number = contents->site_count;
	}
	const struct known_site *known = &contents->sites[number - 1];
	*site = (struct code_site){ string_table_get(&contents->rules, known->rule).data,
				    known->name };
	return true;
}

struct code_site code_file_read(struct code_files *files, struct code_file *file, const char *where,
				uint64_t address, bool is_return)
{
	struct code_site site;
	if (where)
		open_contents(files, file, where);
	code_file_recall(files, file, address, is_return, &site);
	return site;
}

static size_t bytes_of(const struct code_file *file)
{
	const struct file_contents *contents = file->contents;
	if (!contents)
		return FILE_BYTES;
	return FILE_BYTES + contents->names.bytes + contents->frames.rows.size +
	       contents->go.bytes.size + contents->rules.bytes.size +
	       contents->site_numbers.capacity * sizeof(struct map_slot);
}

void code_files_trim(struct code_files *files, size_t kept_bytes, uint64_t unused_since_ns)
{
	close_files(files, 0);
	size_t bytes = 0, kept = 0;
	FOR_EACH(file, files->items, files->count)
		bytes += bytes_of(*file);
	bool has_freed = false;
	FOR_EACH(place, files->items, files->count) {
		struct code_file *file = *place;
		if (bytes > kept_bytes && file->used_ns < unused_since_ns && file != files->vdso) {
			bytes -= bytes_of(file);
			has_freed |= file->contents != NULL;
			drop_contents(file);
		}
		if (file->users || file->contents)
			files->items[kept++] = file;
		else
			destroy_file(files, file);
	}
	files->count = kept;
	if (has_freed)
		memory_release();
}
