#include "inspect/system_names.h"

#include <stdlib.h>

#include "base/text.h"

enum {
	FIRST_KERNEL_ERRNO = 512 // these never reach a program, but are in traces
};

bool system_names_hold_for(const char *machine)
{
	static const char *const others[] = { "alpha", "mips", "parisc", "sparc" };
	FOR_EACH(other, others, ARRAY_SIZE(others))
		if (text_after(or_empty(machine), *other))
			return false;
	return true;
}

// Each word of the list ends in a space, and "-" stands for no name.
static struct span word_at(const char *list, uint64_t index)
{
	for (; index && *list; index--)
		list = strchr(list, ' ') + 1;
	return (struct span){ list, strcspn(list, "- ") };
}

struct span name_of_errno(uint64_t number)
{
	static const char names[] =
		"- PERM NOENT SRCH INTR IO NXIO 2BIG NOEXEC BADF CHILD AGAIN NOMEM ACCES FAULT "
		"NOTBLK BUSY EXIST XDEV NODEV NOTDIR ISDIR INVAL NFILE MFILE NOTTY TXTBSY FBIG "
		"NOSPC SPIPE ROFS MLINK PIPE DOM RANGE DEADLK NAMETOOLONG NOLCK NOSYS NOTEMPTY "
		"LOOP - NOMSG IDRM CHRNG L2NSYNC L3HLT L3RST LNRNG UNATCH NOCSI L2HLT BADE BADR "
		"XFULL NOANO BADRQC BADSLT - BFONT NOSTR NODATA TIME NOSR NONET NOPKG REMOTE "
		"NOLINK ADV SRMNT COMM PROTO MULTIHOP DOTDOT BADMSG OVERFLOW NOTUNIQ BADFD "
		"REMCHG LIBACC LIBBAD LIBSCN LIBMAX LIBEXEC ILSEQ RESTART STRPIPE USERS NOTSOCK "
		"DESTADDRREQ MSGSIZE PROTOTYPE NOPROTOOPT PROTONOSUPPORT SOCKTNOSUPPORT "
		"OPNOTSUPP PFNOSUPPORT AFNOSUPPORT ADDRINUSE ADDRNOTAVAIL NETDOWN NETUNREACH "
		"NETRESET CONNABORTED CONNRESET NOBUFS ISCONN NOTCONN SHUTDOWN TOOMANYREFS "
		"TIMEDOUT CONNREFUSED HOSTDOWN HOSTUNREACH ALREADY INPROGRESS STALE UCLEAN "
		"NOTNAM NAVAIL ISNAM REMOTEIO DQUOT NOMEDIUM MEDIUMTYPE CANCELED NOKEY "
		"KEYEXPIRED KEYREVOKED KEYREJECTED OWNERDEAD NOTRECOVERABLE RFKILL HWPOISON ";
	static const char kernel_names[] =
		"RESTARTSYS RESTARTNOINTR RESTARTNOHAND NOIOCTLCMD RESTART_RESTARTBLOCK "
		"PROBE_DEFER OPENSTALE NOPARAM - BADHANDLE NOTSYNC BADCOOKIE NOTSUPP TOOSMALL "
		"SERVERFAULT BADTYPE JUKEBOX IOCBQUEUED ";
	return number < FIRST_KERNEL_ERRNO ? word_at(names, number)
					   : word_at(kernel_names, number - FIRST_KERNEL_ERRNO);
}

struct span name_of_signal(uint64_t number)
{
	static const char names[] =
		"- HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT "
		"CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS ";
	return word_at(names, number);
}

bool value_of_enum(struct span name, unsigned kernel_version, uint64_t *value)
{
	// The values count up from 0, or from a number in hexadecimal after an @.
	static const struct {
		const char *prefix, *names;
		unsigned since; // the kernel's version
	} enums[] = {
		{ "HRTIMER_MODE_",
		  "ABS REL ABS_PINNED REL_PINNED ABS_SOFT REL_SOFT ABS_PINNED_SOFT "
		  "REL_PINNED_SOFT ABS_HARD REL_HARD ABS_PINNED_HARD REL_PINNED_HARD ",
		  0 },
		{ "IOPRIO_CLASS_", "NONE RT BE IDLE @7 INVALID ", 0 },
		{ "TCP_",
		  "@1 ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE "
		  "CLOSE_WAIT LAST_ACK LISTEN CLOSING NEW_SYN_RECV ",
		  0 },
		{ "PM_QOS_", "ADD_REQ UPDATE_REQ REMOVE_REQ ", 0 },
		{ "VMSCAN_THROTTLE_", "WRITEBACK ISOLATED NOPROGRESS CONGESTED ", 0 },
		{ "DID_",
		  "OK NO_CONNECT BUS_BUSY TIME_OUT BAD_TARGET ABORT PARITY ERROR RESET BAD_INTR "
		  "PASSTHROUGH SOFT_ERROR IMM_RETRY REQUEUE TRANSPORT_DISRUPTED "
		  "TRANSPORT_FAILFAST ",
		  0 },
		{ "SAM_STAT_",
		  "GOOD @2 CHECK_CONDITION @4 CONDITION_MET @8 BUSY @28 TASK_SET_FULL ", 0 },
		{ "SCSI_PROT_",
		  "NORMAL READ_INSERT WRITE_STRIP READ_STRIP WRITE_INSERT READ_PASS WRITE_PASS ",
		  0 },
		{ "ATA_PROT_", "NODATA PIO DMA @4 NCQ_NODATA @6 NCQ ", 408 },
		{ "ATAPI_PROT_", "@8 NODATA PIO DMA ", 408 },
		{ "ATA_CMD_",
		  "NOP @6 DSM @8 DEV_RESET @20 PIO_READ @24 PIO_READ_EXT READ_EXT "
		  "@2f READ_LOG_EXT PIO_WRITE @34 PIO_WRITE_EXT WRITE_EXT @3d WRITE_FUA_EXT "
		  "@40 VERIFY @42 VERIFY_EXT @47 READ_LOG_DMA_EXT @60 FPDMA_READ FPDMA_WRITE "
		  "@63 NCQ_NON_DATA FPDMA_SEND FPDMA_RECV @a0 PACKET ID_ATAPI @b0 SMART "
		  "@c4 READ_MULTI WRITE_MULTI @c8 READ @ca WRITE @e0 STANDBYNOW1 IDLEIMMEDIATE "
		  "STANDBY IDLE @e5 CHK_POWER SLEEP FLUSH @ea FLUSH_EXT @ec ID_ATA @ef "
		  "SET_FEATURES ",
		  0 },
		{ "HSM_", "ST_IDLE ST_FIRST ST ST_LAST ST_ERR ", 0 },
	};
	FOR_EACH(known, enums, ARRAY_SIZE(enums)) {
		size_t size = strlen(known->prefix);
		if (name.size <= size || memcmp(name.data, known->prefix, size) != 0 ||
		    kernel_version < known->since)
			continue;
		*value = 0;
		for (const char *at = known->names; *at; at = strchr(at, ' ') + 1) {
			if (span_equal(word_at(at, 0), span_from(name, size)))
				return true;
			*value = *at == '@' ? strtoull(at + 1, NULL, 16) : *value + 1;
		}
	}
	return false;
}
