// Stands in for import.c in a build without libbabeltrace2.
#include "convert/ctf/import.h"

int ctf_import(struct conversion *conversion, const struct boot *boot,
	       const struct strings *folders, struct failure *err)
{
	(void)boot;
	(void)conversion;
	return refuse(err,
		      "%s is CTF, which this build cannot read: configure it with -Dctf=enabled",
		      folders->items[0]);
}
