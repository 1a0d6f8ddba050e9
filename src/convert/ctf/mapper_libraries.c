#include "convert/ctf/mapper_libraries.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_FILES = 4096, // in one process
	MAX_BUILD_ID = 64,
};

// The order matters: first the events that add a file, then those that remove one, and last those
// that only add a detail to the event before them.
enum library_event {
	LIBRARY_PRESENT,
	LIBRARY_LOAD,
	LIBRARY_OPEN,
	LIBRARY_MOPEN,
	LIBRARY_UNLOAD,
	LIBRARY_CLOSE,
	LIBRARY_BUILD_ID,
	LIBRARY_DEBUG_LINK,
};

// LTTng puts a load's build id and debug link in events of their own, so the load waits for them.
struct pending_load {
	struct ctf_stream stream; // has only the CPU that the load was on
	uint64_t time, base, name_id;
	int awaited; // how many of those events are still to come
	struct buffer fields;
};

void libraries_plan(struct event_plan *plan)
{
	static const struct {
		const char *name;
		enum library_event event;
	} known[] = {
		{ "statedump:bin_info", LIBRARY_PRESENT },
		{ "statedump:build_id", LIBRARY_BUILD_ID },
		{ "statedump:debug_link", LIBRARY_DEBUG_LINK },
		{ "lib:load", LIBRARY_LOAD },
		{ "lib:unload", LIBRARY_UNLOAD },
		{ "lib:build_id", LIBRARY_BUILD_ID },
		{ "lib:debug_link", LIBRARY_DEBUG_LINK },
		{ "dl:dlopen", LIBRARY_OPEN },
		{ "dl:dlmopen", LIBRARY_MOPEN },
		{ "dl:dlclose", LIBRARY_CLOSE },
		{ "dl:build_id", LIBRARY_BUILD_ID },
		{ "dl:debug_link", LIBRARY_DEBUG_LINK },
	};
	const char *name = text_after(plan->name, "lttng_ust_");
	FOR_EACH(row, known, ARRAY_SIZE(known)) {
		if (name && text_equal(name, row->name)) {
			plan->role = CTF_LIBRARY;
			plan->subtype = (int)row->event;
		}
	}
}

static struct loaded_file *file_at(struct track_owner *process, uint64_t base)
{
	FOR_EACH(file, process->files, process->file_count)
		if (file->base == base)
			return file;
	return NULL;
}

// The files stay in the order of their loads, so one that replaces another at its base goes last.
static void remember_file(struct track_owner *process, uint64_t base, const bt_field *payload)
{
	struct loaded_file *old = file_at(process, base);
	if (old) {
		free(old->path);
		free(old->build_id);
		const struct loaded_file *last = &process->files[--process->file_count];
		memmove(old, old + 1, (size_t)(last - old) * sizeof(*old));
	}
	if (process->file_count == MAX_FILES)
		return;
	*APPEND(process->files, process->file_count) =
		(struct loaded_file){ .base = base,
				      .size = ctf_number(payload, "memsz", 0),
				      .is_relocated = ctf_number(payload, "is_pic", true),
				      .path = xstrdup(ctf_text(ctf_member(payload, "path"))) };
	process->files_version++;
}

static void write_pending_load(struct mapper *m, struct track_owner *owner)
{
	AUTO_FREE struct pending_load *load = TAKE_PTR(owner->pending_load);
	if (!load)
		return;
	uint64_t track = tracks_named(&m->tracks, mapper_track_of(m, owner), "Libraries", 0, false);
	buffer_append(&m->fields, load->fields.data, load->fields.size);
	mapper_write(m, &(struct ctf_event){ .stream = &load->stream, .time = load->time }, track,
		     TRACK_EVENT_TYPE_INSTANT, load->name_id);
	buffer_deinit(&load->fields);
	for (size_t i = m->loader_count; i--;) {
		if (m->loaders[i] == owner) {
			m->loaders[i] = m->loaders[--m->loader_count];
			break;
		}
	}
}

uint64_t libraries_flush(struct mapper *m, uint64_t before)
{
	uint64_t earliest = UINT64_MAX;
	for (size_t i = m->loader_count; i--;) {
		if (m->loaders[i]->pending_load->time < before || before == UINT64_MAX)
			write_pending_load(m, m->loaders[i]);
		else
			earliest = MIN(earliest, m->loaders[i]->pending_load->time);
	}
	return earliest;
}

static void annotate_member(struct buffer *fields, const char *name, uint32_t kind,
			    const bt_field *payload, const char *member)
{
	uint64_t value;
	if (ctf_integer(ctf_member(payload, member), &value))
		annotate_number(fields, name, kind, value);
}

static void annotate_load(struct buffer *fields, const struct ctf_event *e,
			  const struct loaded_file *file)
{
	int subtype = e->plan->subtype;
	if (subtype == LIBRARY_PRESENT)
		annotate_number(fields, "already_loaded", DEBUG_ANNOTATION_BOOL_VALUE, true);
	annotate_text(fields, "path", file ? file->path : NULL);
	if (subtype == LIBRARY_OPEN || subtype == LIBRARY_MOPEN)
		annotate_text(fields, "file", file ? file->path : NULL);
	annotate_member(fields, "flags", DEBUG_ANNOTATION_POINTER_VALUE, e->payload, "flags");
	annotate_member(fields, "requested_namespace", DEBUG_ANNOTATION_INT_VALUE, e->payload,
			"nsid");
	annotate_member(fields, "base_address", DEBUG_ANNOTATION_POINTER_VALUE, e->payload,
			"baddr");
	if (file)
		annotate_number(fields, "memory_size", DEBUG_ANNOTATION_UINT_VALUE, file->size);
	annotate_text(fields, "build_id", file ? file->build_id : NULL);
}

// An unload also becomes a pending load, which has no details to wait for.
static void begin_load(struct mapper *m, const struct ctf_event *e, uint64_t base)
{
	static const char *const names[] = {
		[LIBRARY_PRESENT] = "load",  [LIBRARY_LOAD] = "load",
		[LIBRARY_OPEN] = "dlopen",   [LIBRARY_MOPEN] = "dlmopen",
		[LIBRARY_UNLOAD] = "unload", [LIBRARY_CLOSE] = "dlclose",
	};
	struct track_owner *owner = e->owner;
	struct track_owner *process = mapper_process_of(m, e);
	write_pending_load(m, owner);
	if (e->plan->subtype < LIBRARY_UNLOAD)
		remember_file(process, base, e->payload);
	struct pending_load *load = owner->pending_load = xmalloc(sizeof(*load));
	*APPEND(m->loaders, m->loader_count) = owner;
	*load = (struct pending_load){
		.stream.cpu = e->stream->cpu,
		.time = e->time,
		.base = base,
		.name_id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES,
				       names[e->plan->subtype]),
		.awaited = !!ctf_number(e->payload, "has_build_id", 0) +
			   !!ctf_number(e->payload, "has_debug_link", 0),
	};
	annotate_load(&load->fields, e, file_at(process, base));
	arguments_add_group(&m->interner, &load->fields, "common_context", e->context);
}

// In hex; empty if the event has none. The caller frees it.
static char *build_id_in(const bt_field *payload)
{
	const bt_field *bytes = ctf_member(payload, "build_id");
	struct span blob;
	if (bytes && ctf_blob(bytes, &blob))
		return text_of_hex(blob.data, MIN(blob.size, MAX_BUILD_ID));
	struct buffer text = { 0 };
	uint64_t length = 0;
	if (bytes &&
	    bt_field_class_type_is(bt.field_get_class_type(bytes), BT_FIELD_CLASS_TYPE_ARRAY))
		length = MIN(bt.field_array_get_length(bytes), MAX_BUILD_ID);
	for (uint64_t i = 0; i < length; i++) {
		uint64_t byte;
		if (ctf_integer(bt.field_array_borrow_element_field_by_index_const(bytes, i),
				&byte))
			buffer_printf(&text, "%02x", (uint8_t)byte);
	}
	return buffer_text(&text);
}

static void add_detail(struct mapper *m, const struct ctf_event *e, struct pending_load *load)
{
	load->awaited--;
	if (e->plan->subtype == LIBRARY_DEBUG_LINK) {
		annotate_text(&load->fields, "debug_link",
			      ctf_text(ctf_member(e->payload, "filename")));
		annotate_member(&load->fields, "debug_link_crc", DEBUG_ANNOTATION_UINT_VALUE,
				e->payload, "crc");
		return;
	}
	AUTO_FREE char *build_id = build_id_in(e->payload);
	annotate_text(&load->fields, "build_id", build_id);
	struct track_owner *process = mapper_process_of(m, e);
	struct loaded_file *file = file_at(process, load->base);
	if (file && !file->build_id) {
		file->build_id = TAKE_PTR(build_id);
		process->files_version++;
	}
}

bool libraries_write(struct mapper *m, const struct ctf_event *e)
{
	uint64_t base;
	if (!ctf_integer(ctf_member(e->payload, "baddr"), &base))
		return false;
	if (e->plan->subtype < LIBRARY_BUILD_ID)
		begin_load(m, e, base);
	else if (e->owner->pending_load && e->owner->pending_load->base == base)
		add_detail(m, e, e->owner->pending_load);
	else
		return false;
	if (e->owner->pending_load->awaited <= 0)
		write_pending_load(m, e->owner);
	return true;
}
