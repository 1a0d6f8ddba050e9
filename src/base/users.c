#include "base/users.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

// UINT32_MAX is refused, because chown takes that value to mean "leave the owner as it is".
static bool parse_id(const char *text, uint32_t *id)
{
	uint64_t number;
	if (!text || !text_to_u64(text, &number) || number >= UINT32_MAX)
		return false;
	*id = (uint32_t)number;
	return true;
}

bool user_of_sudo(uid_t *uid)
{
	return parse_id(getenv("SUDO_UID"), uid);
}

bool user_is_trusted(uid_t uid)
{
	uid_t invoker;
	return uid == 0 || uid == geteuid() || (user_of_sudo(&invoker) && uid == invoker);
}

char *user_describe(uid_t uid)
{
	const struct passwd *entry = getpwuid(uid);
	return entry ? xasprintf("%s (%u)", entry->pw_name, (unsigned)uid)
		     : xasprintf("%u", (unsigned)uid);
}

int user_parse(const char *text, uid_t *uid, struct failure *err)
{
	if (parse_id(text, uid))
		return 0;
	const struct passwd *entry = getpwnam(text);
	if (!entry)
		return refuse(err, "there is no user \"%s\"", text);
	*uid = entry->pw_uid;
	return 0;
}

int group_parse(const char *text, gid_t *gid, struct failure *err)
{
	if (parse_id(text, gid))
		return 0;
	const struct group *entry = getgrnam(text);
	if (!entry)
		return refuse(err, "there is no group \"%s\"", text);
	*gid = entry->gr_gid;
	return 0;
}

void user_give_to_sudo(int fd)
{
	uid_t uid;
	gid_t gid = (gid_t)-1;
	parse_id(getenv("SUDO_GID"), &gid);
	if (geteuid() == 0 && user_of_sudo(&uid) && fchown(fd, uid, gid) < 0)
		return; // the file stays root's, which is the safe side
}
