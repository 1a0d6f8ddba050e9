// The tokens of protobuf's text format.
#pragma once

#include <stddef.h>

#include "base/buffer.h"
#include "base/failure.h"

// The token of a punctuation mark is that character.
enum {
	TOKEN_END = 0,
	TOKEN_WORD = 256,
	TOKEN_STRING
};

struct text_lexer {
	const char *source_name, *start, *pos, *end;
	int token;
	const char *token_start;
	struct buffer value; // the current word, or the current string with its escapes undone
};

// Reads the first token of a borrowed text. Whatever the outcome, text_lexer_deinit must follow.
int text_lexer_init(struct text_lexer *lexer, const char *source_name, const char *text,
		    size_t size, struct failure *err);
void text_lexer_deinit(struct text_lexer *lexer);

// Reads the next token. Returns -EINVAL for a bad string, or for a character that starts no token.
int text_lexer_next(struct text_lexer *lexer, struct failure *err);

// Puts "SOURCE:LINE:COLUMN" of `place` before the message in err.
void text_lexer_locate(const struct text_lexer *lexer, const char *place, struct failure *err);

// Like refuse, for a mistake at `place` in the text.
#define text_lexer_refuse(lexer, place, err, ...) \
	(failure_set(err, 0, __VA_ARGS__), text_lexer_locate(lexer, place, err), -EINVAL)
