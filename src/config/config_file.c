#include "config/config_file.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/nearest.h"
#include "base/text.h"
#include "wire/reader.h"
#include "wire/schema.h"
#include "wire/text_format.h"
#include "wire/text_lexer.h"

enum {
	MAX_TYPO_EDITS = 2 // a word that is further from a field's name is not worth a suggestion
};

int config_file_read(struct config_file *file, const char *path, struct failure *err)
{
	bool is_input = text_equal(path, "-");
	*file = (struct config_file){ .name = is_input ? "standard input" : path };
	AUTO_CLOSE int fd = is_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	int result = fd < 0 ? -errno : fd_read_all(fd, &file->content);
	buffer_text(&file->content); // so that the data is not NULL, even for an empty file
	if (result == -EFBIG)
		return refuse(err, "%s: larger than the limit of %d MiB", file->name,
			      TEXT_FORMAT_MAX_SIZE >> 20);
	return result < 0 ? fail(err, -result, "cannot read %s", file->name) : 0;
}

void config_file_deinit(struct config_file *file)
{
	buffer_deinit(&file->content);
}

// The word that the text starts with, after any byte order mark, blanks and comments. The caller
// frees it. NULL if the text starts with something else.
static char *first_word(const struct config_file *file)
{
	AUTO(text_lexer_deinit) struct text_lexer lexer;
	struct failure ignored;
	if (text_lexer_init(&lexer, file->name, (const char *)file->content.data,
			    file->content.size, &ignored) < 0 ||
	    lexer.token != TOKEN_WORD)
		return NULL;
	return span_to_text(span_of(&lexer.value));
}

bool config_file_is_standing(const struct config_file *file)
{
	AUTO_FREE char *word = first_word(file);
	if (!word)
		return false;
	const struct schema_type *type = schema_find("ServiceConfig");
	FOR_EACH(field, type->members, type->member_count)
		if (text_equal(field->name, word))
			return true;
	return false;
}

static int parse(const struct config_file *file, const char *type, struct buffer *out,
		 struct failure *err)
{
	return text_format_parse(type, file->name, (const char *)file->content.data,
				 file->content.size, out, err);
}

// TraceConfig itself has no packed, fixed-size or floating-point fields.
static bool is_encoded_as(const struct wire_field *field, const struct schema_member *member)
{
	switch (member->kind) {
	case SCHEMA_MESSAGE:
		return field->type == WIRE_DELIMITED && wire_is_whole(field->bytes);
	case SCHEMA_STRING:
	case SCHEMA_BYTES:
		return field->type == WIRE_DELIMITED;
	default:
		return field->type == WIRE_VARINT;
	}
}

// Whole fields alone would prove too little, because short text can be valid protobuf: a newline is
// the tag of `buffers`. So at least one field must be known, and each known one encoded as its type
// demands. Unknown fields may be those of a newer Perfetto.
static bool is_binary_trace_config(struct span content)
{
	const struct schema_type *type = schema_find("TraceConfig");
	bool has_known_field = false;
	FOR_EACH_FIELD(field, content) {
		const struct schema_member *member = schema_member_numbered(type, field->number);
		if (!member)
			continue;
		if (!is_encoded_as(field, member))
			return false;
		has_known_field = true;
	}
	return has_known_field && wire_is_whole(content);
}

// A config of standing sessions with a misspelt first field is parsed as a TraceConfig. The parser
// then suggests only a field of TraceConfig, so this adds the likelier one to its message.
static void suggest_standing_field(const struct config_file *file, struct failure *err)
{
	AUTO_FREE char *word = first_word(file);
	if (!word)
		return;
	struct nearest standing = schema_nearest_member(schema_find("ServiceConfig"), word);
	struct nearest trace = schema_nearest_member(schema_find("TraceConfig"), word);
	if (standing.distance > MAX_TYPO_EDITS || standing.distance >= trace.distance)
		return;
	struct failure cause = *err;
	failure_set(err, 0, "%s; for standing sessions, the nearest is \"%s\"", cause.message,
		    standing.best);
}

int config_file_to_trace_config(const struct config_file *file, struct buffer *out,
				struct failure *err)
{
	if (config_file_is_standing(file))
		return refuse(err,
			      "%s describes standing sessions; it is for `traceferry service -c`",
			      file->name);
	size_t before = out->size;
	int result = parse(file, "TraceConfig", out, err);
	if (result == 0 && out->size == before)
		return refuse(err, "%s is empty", file->name);
	if (result == 0)
		return 0;
	if (!is_binary_trace_config(span_of(&file->content))) {
		suggest_standing_field(file, err);
		return result;
	}
	out->size = before;
	buffer_append(out, file->content.data, file->content.size);
	return 0;
}

int config_file_to_standing(const struct config_file *file, struct buffer *out, struct failure *err)
{
	int result = parse(file, "ServiceConfig", out, err);
	struct buffer other = { 0 };
	struct failure ignored;
	if (result < 0 && config_file_to_trace_config(file, &other, &ignored) == 0)
		failure_set(err, 0,
			    "%s is a TraceConfig; give it to `traceferry record -c`, or put it "
			    "inside session { trace_config { } }",
			    file->name);
	buffer_deinit(&other);
	return result;
}
