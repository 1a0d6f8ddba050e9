#include "recorder/persistent/armed_boot.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "base/worker.h"
#include "ftrace/control/control.h"
#include "ftrace/control/page_reader.h"
#include "output/file_name.h"
#include "output/folder_state.h"
#include "output/sync_rename.h"
#include "recorder/persistent/earlier_boot.h"
#include "recorder/persistent/saved_ring.h"
#include "symbols/kallsyms.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define SYMBOLS_SUFFIX "-symbols"
#define NEW_SUFFIX "-new"

enum {
	FORMAT_VERSION = 1,
	PIECE_BYTES = 64 << 10, // kallsyms is copied in such pieces, and the first has _text
	HEAD_BYTES = 256,	// the version and the boot id are within these
};

struct boot_files {
	int folder_fd;
	char *name, *symbols_name;
};

static void close_files(struct boot_files *files)
{
	close_fd(&files->folder_fd);
	free(files->name);
	free(files->symbols_name);
}

static struct boot_files find_files(const struct standing_plan *plan, struct failure *err)
{
	char *name = xasprintf(".%s" ARMED_BOOT_SUFFIX, plan->persistent_instance);
	return (struct boot_files){ folder_access_open(plan->directory, err), name,
				    xasprintf("%s" SYMBOLS_SUFFIX, name) };
}

static int remove_files(const struct boot_files *files)
{
	unlinkat(files->folder_fd, files->symbols_name, 0);
	int result = unlinkat(files->folder_fd, files->name, 0);
	file_sync_folder(files->folder_fd);
	return result;
}

// Writes `start`, and then what `source_fd` has unless that is -1. The file gets its name only if
// all that is within `max_bytes`. `spare_bytes` are allocated beyond its end. Returns its size, or
// a negative errno.
static int64_t replace_file(int folder_fd, const char *name, struct span start, int source_fd,
			    uint64_t max_bytes, uint64_t spare_bytes)
{
	AUTO_FREE char *new_name = xasprintf("%s" NEW_SUFFIX, name);
	unlinkat(folder_fd, new_name, 0);
	AUTO_CLOSE int fd =
		openat(folder_fd, new_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int result = fd < 0 ? -errno : fd_write_all(fd, start.data, start.size);
	uint64_t size = start.size;
	AUTO_FREE char *piece = xmalloc(PIECE_BYTES);
	for (ssize_t count;
	     result == 0 && source_fd >= 0 && (count = read(source_fd, piece, PIECE_BYTES)) != 0;) {
		size += (uint64_t)MAX(count, 0);
		if (count < 0)
			result = -errno;
		else if (size > max_bytes)
			result = -EDQUOT;
		else
			result = fd_write_all(fd, piece, (size_t)count);
	}
	if (result == 0 && spare_bytes) // a disk that cannot reserve may still have room later
		fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)size, (off_t)spare_bytes);
	if (result == 0)
		result =
			sync_and_rename(fd, folder_fd, new_name, name, SYNC_FAILURE_KEEPS_OLD_NAME);
	if (result < 0)
		unlinkat(folder_fd, new_name, 0);
	return result < 0 ? result : (int64_t)size;
}

// Fills `start` with the first part of kallsyms. Returns the address of _text there, or 0.
static uint64_t read_text_address(int symbols_fd, struct buffer *start)
{
	char piece[4096];
	for (ssize_t count;
	     start->size < PIECE_BYTES && (count = read(symbols_fd, piece, sizeof(piece))) > 0;)
		buffer_append(start, piece, (size_t)count);
	const char *text = buffer_text(start), *line = strstr(text, " _text\n");
	while (line && line > text && line[-1] != '\n')
		line--;
	return line ? strtoull(line, NULL, 16) : 0;
}

int armed_boot_save(const struct tracefs *top, const struct standing_plan *plan,
		    struct trace_folder *folder, struct failure *err)
{
	if (!plan->persistent_instance)
		return 0;
	AUTO(close_files) struct boot_files files = find_files(plan, err);
	AUTO(tracefs_close) struct tracefs fs = { .fd = -1 };
	struct page_layout layout;
	if (files.folder_fd < 0 ||
	    tracefs_open_instance(&fs, top, plan->persistent_instance, err) < 0 ||
	    tracefs_page_layout(&fs, &layout, err) < 0)
		return -EIO;

	AUTO(buffer_deinit) struct buffer boot = { 0 };
	AUTO(buffer_deinit) struct buffer first_symbols = { 0 };
	AUTO_FREE char *boot_id = system_boot_id();
	AUTO_CLOSE int symbols_fd = kallsyms_open_running(err);
	wire_uint(&boot, ARMED_BOOT_VERSION, FORMAT_VERSION);
	wire_string(&boot, ARMED_BOOT_BOOT_ID, or_empty(boot_id));
	earlier_boot_describe(&plan->config, &boot);
	uint64_t text_address = WAIT_FOR(read_text_address(symbols_fd, &first_symbols));
	wire_uint(&boot, ARMED_BOOT_TEXT_ADDRESS, text_address);
	uint64_t spare_bytes = WAIT_FOR(saved_ring_describe(&fs, &layout, &boot));
	int64_t size = WAIT_FOR(
		replace_file(files.folder_fd, files.name, span_of(&boot), -1, 0, spare_bytes));
	if (size < 0)
		return fail(err, (int)-size, "cannot write %s/%s", plan->directory, files.name);
	folder_state_charge(folder, size);
	if (!text_address || !earlier_boot_wants_symbols(plan))
		return 0;

	uint64_t max_bytes = budget_left(&folder->share, URGENCY_REQUEST);
	size = WAIT_FOR(replace_file(files.folder_fd, files.symbols_name, span_of(&first_symbols),
				     symbols_fd, max_bytes, 0));
	if (size < 0)
		log_warning("%s: the trace of a reset will lack the kernel's symbols: %s",
			    plan->message->name,
			    size == -EDQUOT ? "today's budget has no room for them"
					    : strerror((int)-size));
	else
		folder_state_charge(folder, size);
	return 0;
}

static bool is_of_this_boot(int fd)
{
	uint8_t head[HEAD_BYTES];
	ssize_t size = WAIT_FOR(pread(fd, head, sizeof(head), 0));
	AUTO_FREE char *saved =
		wire_get_string((struct span){ head, (size_t)MAX(size, 0) }, ARMED_BOOT_BOOT_ID);
	AUTO_FREE char *running = system_boot_id();
	return text_equal(saved, or_empty(running));
}

void armed_boot_forget(const struct standing_plan *plan)
{
	if (!plan->persistent_instance)
		return;
	AUTO(close_files) struct boot_files files = find_files(plan, &(struct failure){ 0 });
	AUTO_CLOSE int fd = WAIT_FOR(folder_access_open_own(files.folder_fd, files.name, O_RDONLY));
	if (fd >= 0 && is_of_this_boot(fd))
		WAIT_FOR(remove_files(&files));
}

static void unmap(struct span *file)
{
	if (file->size)
		munmap((void *)file->data, file->size);
	*file = NO_BYTES;
}

// Returns 0 or a negative errno.
static int map_file(int fd, struct span *file)
{
	struct stat status;
	unmap(file);
	void *data = fstat(fd, &status) < 0
			     ? MAP_FAILED
			     : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (data == MAP_FAILED)
		return -errno;
	*file = (struct span){ data, (size_t)status.st_size };
	return 0;
}

// True if the instance holds the pages of the boot that `boot` describes. From Linux 6.15 the
// kernel says where the code of the pages' boot was. With KASLR, another address reveals a boot in
// between, in which we did not run.
static bool has_pages_of(const struct tracefs *fs, struct span boot,
			 const struct page_layout *layout)
{
	AUTO_FREE char *info = file_text(fs->fd, "last_boot_info");
	uint64_t saved = wire_get_uint(boot, ARMED_BOOT_TEXT_ADDRESS);
	uint64_t reported = info && strstr(info, "[kernel]") ? strtoull(info, NULL, 16) : 0;
	return control_holds_earlier_boot(fs) && (!saved || !reported || saved == reported) &&
	       layout->size == wire_get_uint(boot, ARMED_BOOT_PAGE_SIZE);
}

// The time of the CPU's last page in the file. After a second reset, newer kernels give again what
// was read before it.
static uint64_t saved_until(struct span boot, uint32_t cpu, const struct page_layout *layout)
{
	uint64_t time = 0;
	FOR_EACH_NUMBERED(page, boot, ARMED_BOOT_PAGE) {
		struct span content = wire_get_bytes(page->bytes, ARMED_BOOT_PAGE_CONTENT);
		if (wire_get_uint(page->bytes, ARMED_BOOT_PAGE_CPU) == cpu &&
		    content.size == layout->size)
			time = load_u64(content.data, layout->big_endian);
	}
	return time;
}

static int append_pages_of(const struct tracefs *fs, uint32_t cpu, struct span boot,
			   struct page_batch *batch, int fd)
{
	AUTO_CLOSE int pipe_fd = page_reader_open(fs, cpu);
	AUTO(buffer_deinit) struct buffer pages = { 0 };
	uint64_t until = saved_until(boot, cpu, &batch->layout);
	for (; pipe_fd >= 0; pages.size = 0) {
		page_reader_read(pipe_fd, batch);
		if (!batch->count)
			break;
		FOR_EACH(page, batch->pages, batch->count) {
			if (load_u64(page->iov_base, batch->layout.big_endian) > until)
				saved_ring_add_page(cpu,
						    (struct span){ page->iov_base, page->iov_len },
						    &pages);
		}
		int result = fd_write_all(fd, pages.data, pages.size);
		if (result < 0 || fdatasync(fd) < 0)
			return result < 0 ? result : -errno;
	}
	return 0;
}

// Moves the earlier boot's pages from the kernel to the file. `boot` is the file so far. Returns 0
// or a negative errno.
static int append_pages(const struct tracefs *top, const char *instance, struct span boot, int fd)
{
	AUTO(tracefs_close) struct tracefs fs;
	struct page_layout layout;
	struct failure ignored;
	if (tracefs_open_instance(&fs, top, instance, &ignored) < 0 ||
	    tracefs_page_layout(&fs, &layout, &ignored) < 0 || !has_pages_of(&fs, boot, &layout))
		return 0;
	// A second reset may have cut the last page short. The new ones are written over it.
	size_t whole = 0;
	FOR_EACH_FIELD(field, boot)
		whole += field->whole.size;
	if (lseek(fd, (off_t)whole, SEEK_SET) < 0)
		return -errno;
	AUTO(page_batch_deinit) struct page_batch batch;
	page_batch_init(&batch, &layout);
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&fs);
	int result = 0;
	FOR_EACH(cpu, cpus.items, cpus.count)
		if (result == 0)
			result = append_pages_of(&fs, *cpu, (struct span){ boot.data, whole },
						 &batch, fd);
	return result;
}

static int make_trace(const struct standing_plan *plan, const struct boot_files *files,
		      struct span boot, struct trace_folder *folder, struct failure *err)
{
	struct kallsyms *symbols = NULL;
	AUTO_CLOSE int fd =
		WAIT_FOR(folder_access_open_own(files->folder_fd, files->symbols_name, O_RDONLY));
	if (fd >= 0)
		WAIT_FOR(kallsyms_read(&symbols, fd, files->symbols_name, err));
	int result = earlier_boot_write(plan, boot, symbols, folder, err);
	kallsyms_destroy(symbols);
	memory_release();
	return result;
}

int armed_boot_rescue(const struct tracefs *top, const struct standing_plan *plan,
		      struct trace_folder *folder, struct failure *err)
{
	if (!plan->persistent_instance)
		return 0;
	AUTO(close_files) struct boot_files files = find_files(plan, err);
	if (files.folder_fd < 0)
		return files.folder_fd;
	AUTO_CLOSE int fd = WAIT_FOR(folder_access_open_own(files.folder_fd, files.name, O_RDWR));
	if (fd < 0 || is_of_this_boot(fd))
		return 0;

	AUTO(unmap) struct span boot = NO_BYTES;
	int result = WAIT_FOR(map_file(fd, &boot));
	size_t size_before = boot.size;
	if (wire_get_uint(boot, ARMED_BOOT_VERSION) > FORMAT_VERSION)
		return refuse(err,
			      "%s/%s is from a newer traceferry; start that, or remove the file",
			      plan->directory, files.name);
	if (result == 0)
		result = WAIT_FOR(append_pages(top, plan->persistent_instance, boot, fd));
	if (result == 0)
		result = WAIT_FOR(map_file(fd, &boot));
	if (result < 0)
		return fail(err, -result, "cannot save the events of the earlier boot in %s/%s",
			    plan->directory, files.name);
	folder_state_charge(folder, (int64_t)(boot.size - size_before));
	if (!wire_get_bytes(boot, ARMED_BOOT_PAGE).data)
		log_warning(
			"%s: the earlier boot ended while this was recording, but its events "
			"have not survived: the power was cut, or the reserved memory has moved",
			plan->message->name);
	else if (make_trace(plan, &files, boot, folder, err) < 0)
		return -EIO;
	WAIT_FOR(remove_files(&files));
	return 0;
}
