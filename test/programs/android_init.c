// android_init NAME... -- COMMAND...: runs the command as Android's init would, with a bound socket
// /dev/socket/NAME for each name.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int at = 1;
	for (; at < argc && strcmp(argv[at], "--") != 0; at++) {
		struct sockaddr_un address = { .sun_family = AF_UNIX };
		char variable[128], number[16];
		snprintf(address.sun_path, sizeof(address.sun_path), "/dev/socket/%s", argv[at]);
		int fd = socket(AF_UNIX, SOCK_STREAM, 0);
		if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
			return 1;
		snprintf(variable, sizeof(variable), "ANDROID_SOCKET_%s", argv[at]);
		for (char *letter = variable; *letter; letter++)
			*letter = isalnum((unsigned char)*letter) ? *letter : '_';
		snprintf(number, sizeof(number), "%d", fd);
		setenv(variable, number, 1);
	}
	if (at + 1 < argc)
		execvp(argv[at + 1], argv + at + 1);
	return 127;
}
